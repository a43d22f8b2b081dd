-- What 0.1.0 printed for TABLES in mod.rs.
BEGIN;
SET LOCAL client_min_messages = warning;

CREATE SCHEMA IF NOT EXISTS "tagcache";
GRANT USAGE ON SCHEMA "tagcache" TO PUBLIC;

-- Tags are separated by spaces. NULL stands for everything.
-- If tagcache connects as another role, grant that role SELECT, UPDATE and DELETE on this table.
CREATE TABLE IF NOT EXISTS "tagcache".outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    tags text
);

CREATE OR REPLACE FUNCTION "tagcache".invalidate(tag text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $code$
BEGIN
    IF $1 <> '' THEN
        INSERT INTO "tagcache".outbox (tags) VALUES ($1);
        PERFORM pg_notify('tagcache', '');
    END IF;
END
$code$;

CREATE OR REPLACE FUNCTION "tagcache".invalidate(tags text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $code$
BEGIN
    IF array_to_string($1, ' ') <> '' THEN
        INSERT INTO "tagcache".outbox (tags) VALUES (array_to_string($1, ' '));
        PERFORM pg_notify('tagcache', '');
    END IF;
END
$code$;

CREATE OR REPLACE FUNCTION "tagcache".invalidate_all() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $code$
BEGIN
    IF true THEN
        INSERT INTO "tagcache".outbox (tags) VALUES (NULL);
        PERFORM pg_notify('tagcache', '');
    END IF;
END
$code$;

GRANT EXECUTE ON FUNCTION "tagcache".invalidate(text), "tagcache".invalidate(text[]), "tagcache".invalidate_all() TO PUBLIC;

-- The triggers of an earlier run go first, so that a table that is no longer mapped loses its own.
DO $code$
DECLARE
    old_function regprocedure;
BEGIN
    FOR old_function IN
        SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE n.nspname = 'tagcache' AND p.proname ~ '^tagcache_table_[0-9]+$'
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', old_function);
    END LOOP;
END
$code$;

CREATE FUNCTION "tagcache".tagcache_table_0() RETURNS trigger
LANGUAGE plpgsql SECURITY INVOKER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $code$
DECLARE
    tagcache_tags text[];
BEGIN
    BEGIN
        IF TG_OP = 'INSERT' THEN
            tagcache_tags := ARRAY(SELECT DISTINCT tag FROM (
                SELECT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')]) AS tag FROM new_rows changed
            ) named LIMIT 50000 + 1);
        ELSIF TG_OP = 'UPDATE' THEN
            tagcache_tags := ARRAY(SELECT DISTINCT tag FROM (
                SELECT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')]) AS tag FROM old_rows changed
                UNION ALL SELECT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')]) AS tag FROM new_rows changed
            ) named LIMIT 50000 + 1);
        ELSIF TG_OP = 'DELETE' THEN
            tagcache_tags := ARRAY(SELECT DISTINCT tag FROM (
                SELECT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')]) AS tag FROM old_rows changed
            ) named LIMIT 50000 + 1);
        ELSE
            tagcache_tags := NULL;
        END IF;
    EXCEPTION WHEN undefined_column THEN
        RAISE WARNING 'tagcache: %, so everything is invalidated', SQLERRM;
    END;
    IF tagcache_tags IS NULL OR cardinality(tagcache_tags) > 50000 THEN
        PERFORM "tagcache".invalidate_all();
    ELSE
        PERFORM "tagcache".invalidate(tagcache_tags);
    END IF;
    RETURN NULL;
END
$code$;

DO $code$
DECLARE
    target regclass;
    event record;
BEGIN
    -- A column that does not exist fails here, not in the application's writes.
    PERFORM FROM (SELECT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')]) AS tag FROM "books" changed LIMIT 0) checked;
    -- A statement fires the triggers of the table that it names, and of no other in its family.
    IF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = '"books"'::regclass) THEN
        RAISE EXCEPTION '% is a partition or a child table; map its parent instead', '"books"';
    END IF;
    FOR target IN
        WITH RECURSIVE family (id) AS (
            SELECT '"books"'::regclass::oid
            UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
        ) SELECT id FROM family
    LOOP
        FOR event IN SELECT * FROM (VALUES
            ('insert', 'REFERENCING NEW TABLE AS new_rows'),
            ('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
            ('delete', 'REFERENCING OLD TABLE AS old_rows'),
            ('truncate', '')
        ) AS events (name, transition) LOOP
            EXECUTE format('CREATE TRIGGER tagcache_248901c2_0_%s AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION %s()',
                event.name, event.name, target, event.transition, '"tagcache".tagcache_table_0');
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER tagcache_248901c2_0_%s', target, event.name);
        END LOOP;
    END LOOP;
END
$code$;

COMMIT;
