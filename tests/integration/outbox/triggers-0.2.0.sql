-- The triggers of 0.2.0, for TABLES in mod.rs.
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
-- The triggers run as the writer. This allows no more than the functions below do.
GRANT INSERT (tags) ON "tagcache".outbox TO PUBLIC;

CREATE OR REPLACE FUNCTION "tagcache".invalidate(tag text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $code$
BEGIN
    IF $1 <> '' THEN
        INSERT INTO "tagcache".outbox (tags) VALUES ($1);
    END IF;
END
$code$;

CREATE OR REPLACE FUNCTION "tagcache".invalidate(tags text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $code$
BEGIN
    IF array_to_string($1, ' ') <> '' THEN
        INSERT INTO "tagcache".outbox (tags) VALUES (array_to_string($1, ' '));
    END IF;
END
$code$;

CREATE OR REPLACE FUNCTION "tagcache".invalidate_all() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $code$
BEGIN
    IF true THEN
        INSERT INTO "tagcache".outbox (tags) VALUES (NULL);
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
LANGUAGE plpgsql SECURITY INVOKER SET timezone = 'UTC' AS $code$
-- Mapping 98a9e23243df0ae5
DECLARE
    tagcache_tags text[] := '{}';
    tagcache_old record;
    tagcache_new record;
    tagcache_rows int := 0;
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            FOR tagcache_old IN SELECT * FROM old_rows LIMIT 2 LOOP
                tagcache_rows := tagcache_rows + 1;
            END LOOP;
            -- The usual UPDATE has one row, and is spared the join.
            IF tagcache_rows = 1 THEN
                SELECT * INTO tagcache_new FROM new_rows;
                IF record_image_ne(tagcache_old, tagcache_new) IS NOT FALSE THEN
                    tagcache_tags := tagcache_tags || ARRAY['book:' || (to_jsonb(tagcache_new."id") #>> '{}'), 'author:' || (to_jsonb(tagcache_new."author") #>> '{}')];
                    IF record_image_ne(ROW(tagcache_old."id", tagcache_old."author"), ROW(tagcache_new."id", tagcache_new."author")) IS NOT FALSE THEN
                        tagcache_tags := tagcache_tags || ARRAY['book:' || (to_jsonb(tagcache_old."id") #>> '{}'), 'author:' || (to_jsonb(tagcache_old."author") #>> '{}')];
                    END IF;
                END IF;
            ELSIF tagcache_rows > 1 THEN
                -- The two tables list their rows in the same order.
                tagcache_tags := ARRAY(SELECT DISTINCT unnest(CASE WHEN record_image_ne((earlier.fields), (later.fields)) IS NOT FALSE THEN ARRAY['book:' || (to_jsonb((earlier.fields)."id") #>> '{}'), 'author:' || (to_jsonb((earlier.fields)."author") #>> '{}'), 'book:' || (to_jsonb((later.fields)."id") #>> '{}'), 'author:' || (to_jsonb((later.fields)."author") #>> '{}')] END)
                    FROM (SELECT row_number() OVER () AS place, tagcache_row AS fields FROM old_rows tagcache_row) earlier
                    FULL JOIN (SELECT row_number() OVER () AS place, tagcache_row AS fields FROM new_rows tagcache_row) later USING (place) LIMIT 50000 + 1);
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            tagcache_tags := ARRAY(SELECT DISTINCT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')])
                    FROM new_rows changed LIMIT 50000 + 1);
        ELSIF TG_OP = 'DELETE' THEN
            tagcache_tags := ARRAY(SELECT DISTINCT unnest(ARRAY['book:' || (to_jsonb(changed."id") #>> '{}'), 'author:' || (to_jsonb(changed."author") #>> '{}')])
                    FROM old_rows changed LIMIT 50000 + 1);
        ELSE
            tagcache_tags := NULL;
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception
        OR serialization_failure OR deadlock_detected THEN
        RAISE WARNING 'tagcache: %, so everything is invalidated', SQLERRM;
        tagcache_tags := NULL;
    END;
    IF cardinality(tagcache_tags) BETWEEN 1 AND 50000 THEN
        INSERT INTO "tagcache".outbox (tags) VALUES (array_to_string(tagcache_tags, ' '));
    ELSIF cardinality(tagcache_tags) IS DISTINCT FROM 0 THEN
        PERFORM "tagcache".invalidate_all();
    END IF;
    RETURN NULL;
END
$code$;

DO $code$
DECLARE
    tagcache_target regclass;
    tagcache_event record;
BEGIN
    -- A column that does not exist fails here, not in the application's writes.
    PERFORM CASE WHEN record_image_ne(tagcache_row, tagcache_row) IS NOT FALSE THEN ARRAY['book:' || (to_jsonb(tagcache_row."id") #>> '{}'), 'author:' || (to_jsonb(tagcache_row."author") #>> '{}'), 'book:' || (to_jsonb(tagcache_row."id") #>> '{}'), 'author:' || (to_jsonb(tagcache_row."author") #>> '{}')] END FROM "books" tagcache_row LIMIT 0;
    -- A statement fires the triggers of the table that it names, and of no other in its family.
    IF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = '"books"'::regclass) THEN
        RAISE EXCEPTION '% is a partition or a child table; map its parent instead', '"books"';
    END IF;
    FOR tagcache_target IN
        WITH RECURSIVE family (id) AS (
            SELECT '"books"'::regclass::oid
            UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
        ) SELECT id FROM family
    LOOP
        FOR tagcache_event IN SELECT * FROM (VALUES
            ('insert', 'REFERENCING NEW TABLE AS new_rows'),
            ('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
            ('delete', 'REFERENCING OLD TABLE AS old_rows'),
            ('truncate', '')
        ) AS events (name, transition) LOOP
            EXECUTE format('CREATE TRIGGER tagcache_248901c2_0_%s AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION %s()',
                tagcache_event.name, tagcache_event.name, tagcache_target, tagcache_event.transition, '"tagcache".tagcache_table_0');
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER tagcache_248901c2_0_%s', tagcache_target, tagcache_event.name);
        END LOOP;
    END LOOP;
END
$code$;

-- Whatever changed without these triggers was never announced.
INSERT INTO "tagcache".outbox (tags) VALUES (NULL);

COMMIT;
