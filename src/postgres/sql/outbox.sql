BEGIN
    IF to_regclass({outbox_name}) IS NULL THEN
        CREATE SCHEMA IF NOT EXISTS {schema};
        -- If tagcache connects as another role, grant that role SELECT, UPDATE and DELETE on this table.
        CREATE UNLOGGED TABLE {schema}.outbox (created_at timestamptz NOT NULL DEFAULT clock_timestamp(), tags text);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = {outbox_name}::regclass AND attname = 'xid') THEN
        TRUNCATE {schema}.outbox;
        -- No publication includes an unlogged table. A crash or a failover empties it, and replicas notice those.
        -- `tags` are separated by spaces. `built_in` has one on each line, and `row_changes` is JSON for tags from SQL.
        -- A row with none of the three stands for everything.
        ALTER TABLE {schema}.outbox SET UNLOGGED, DROP COLUMN IF EXISTS id,
            ADD COLUMN built_in text, ADD COLUMN row_changes text, ADD COLUMN xid xid8 NOT NULL DEFAULT pg_current_xact_id();
        CREATE INDEX ON {schema}.outbox (xid);
        {grants}
        INSERT INTO {schema}.outbox (tags) VALUES (NULL);
    END IF;

    -- No NOTIFY: it holds a global lock through the commit, so writers would take turns at the disk.
    CREATE OR REPLACE FUNCTION {schema}.invalidate(tag text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {one};

    CREATE OR REPLACE FUNCTION {schema}.invalidate(tags text[]) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {many};

    CREATE OR REPLACE FUNCTION {schema}.invalidate_all() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {all};

    -- The rows that `since` could not see. The index passes over the dead rows that a long snapshot keeps.
    CREATE OR REPLACE FUNCTION {schema}.rows_after(since pg_snapshot, most bigint) RETURNS SETOF tid
    LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS {rows_after};

    -- A tag for each combination of the pieces' values, where an array gives each of its items.
    CREATE OR REPLACE FUNCTION {schema}.tags_of(pieces jsonb[]) RETURNS text
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $tags_of$
    DECLARE
        tags text[] := ARRAY[''];
        piece jsonb;
    BEGIN
        FOREACH piece IN ARRAY pieces LOOP
            tags := ARRAY(
                SELECT tag || (item #>> '{{}}') FROM unnest(tags) tag, jsonb_path_query(piece, 'lax $[*][*][*][*][*][*]') item
                WHERE item <> 'null' LIMIT {max_tags} + 1
            );
            IF cardinality(tags) > {max_tags} THEN
                RAISE EXCEPTION 'an array gives too many tags';
            END IF;
        END LOOP;
        RETURN nullif(array_to_string(tags, ' '), '');
    END $tags_of$;

    GRANT EXECUTE ON FUNCTION {functions} TO PUBLIC;
END
