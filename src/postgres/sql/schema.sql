-- All that the analyser knows about the database, as one JSON text. A `version` shows changes that were undone.
-- With this path, definitions are printed with the schema of each table.
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL jit = off;
WITH schemas AS MATERIALIZED (
    SELECT oid, nspname, nspacl FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), outboxes AS MATERIALIZED (
    SELECT pronamespace AS oid FROM pg_proc WHERE proname = 'invalidate_all'
), watches AS MATERIALIZED (
    SELECT tgrelid, min(watch) AS watch, count(DISTINCT p.oid) = 1
            AND bit_or(tgtype) FILTER (WHERE tgtype & 1 = 0 AND tgenabled IN ('A', 'O')) = 60 AS is_complete,
        bool_or(tgtype & 1 = 1 AND tgenabled IN ('A', 'R')) AS has_row_trigger,
        sum(t.xmin::text::bigint + p.version) AS version
    FROM pg_trigger t JOIN (
        SELECT oid, xmin::text::bigint AS version, substring(prosrc FROM '-- Watches ([^\n]*)') AS watch FROM pg_proc
        WHERE proname ~ '^{function_prefix}[0-9]+$' AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = {schema})
        OFFSET 0
    ) p ON p.oid = t.tgfoid
    GROUP BY tgrelid
), subscribed AS MATERIALIZED (
    SELECT srrelid AS oid FROM pg_subscription_rel UNION SELECT relid FROM pg_subscription_rel, pg_partition_tree(srrelid)
), relations AS (
    SELECT c.oid::bigint AS id, n.nspname AS schema, c.relname AS name, c.relkind AS kind,
        ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = c.oid ORDER BY 1) AS parents,
        CASE WHEN w.is_complete AND (w.has_row_trigger OR c.relkind = 'p' OR c.oid NOT IN (TABLE subscribed)) THEN w.watch::json END AS watch,
        ARRAY(
            SELECT json_build_object('name', attname, 'version', a.xmin::text, 'kind', {key_kind}, 'is_time', (
                SELECT typcategory = 'D' OR typname ~ '^_?(date|time|tsrange|tsmulti|tstz)' AND oid < 16384 FROM pg_type WHERE oid = atttypid
            ), 'is_contextual', (
                SELECT typcategory IN ('D', 'T', 'R') OR typname ~ '^_?(date|time|interval|money)' OR oid >= 16384 AND typtype <> 'e'
                FROM pg_type WHERE oid = atttypid
            )) FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
        ) AS columns,
        ARRAY(
            SELECT to_json(ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (indkey) ORDER BY 1))
            FROM pg_index WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL ORDER BY indkey::text
        ) AS unique,
        ARRAY(
            SELECT pg_get_expr(polqual, polrelid) FROM pg_policy
            WHERE polrelid = c.oid AND c.relrowsecurity AND polqual IS NOT NULL ORDER BY polname
        ) AS policies,
        CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END AS definition,
        concat_ws(' ', w.version, c.relacl, n.nspacl, c.relowner, c.relforcerowsecurity, CASE WHEN c.relkind = 'v' THEN c.xmin END,
            (SELECT sum(xmin::text::bigint) FROM pg_policy WHERE polrelid = c.oid),
            (SELECT sum(xmin::text::bigint) FROM pg_rewrite WHERE ev_class = c.oid)) AS version
    FROM pg_class c JOIN schemas n ON n.oid = c.relnamespace LEFT JOIN watches w ON w.tgrelid = c.oid
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT (c.relname = 'outbox' AND n.oid IN (TABLE outboxes))
), overloads AS (
    SELECT p.*, p.xmin AS version, lanname, NOT pronamespace = 'pg_catalog'::regnamespace AND lanname NOT IN ('c', 'internal') AS is_source,
        prokind = 'a' AND p.oid >= 16384 AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e') AS is_own_aggregate
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE prorettype <> 'trigger'::regtype AND (pronamespace = 'pg_catalog'::regnamespace OR pronamespace IN (SELECT oid FROM schemas))
        AND NOT (pronamespace IN (TABLE outboxes) AND proname IN ('invalidate', 'invalidate_all', 'rows_after', 'tags_of'))
), functions AS (
    SELECT proname AS name, bool_or(NOT is_source AND provolatile <> 'i') AS has_impure,
        bool_or(is_source AND lanname <> 'sql' OR is_own_aggregate) AS has_opaque,
        bool_or(is_source AND provolatile = 'v') AS may_write,
        coalesce(array_agg(DISTINCT concat('SELECT ' || pg_get_expr(proargdefaults, 0) || ';', CASE WHEN prosqlbody IS NULL THEN prosrc
            ELSE regexp_replace(regexp_replace(pg_get_function_sqlbody(oid), '^BEGIN ATOMIC(.*)END$', '\1'), '^RETURN', 'SELECT') END
        )) FILTER (WHERE is_source AND lanname = 'sql'), ARRAY[]::text[]) AS bodies,
        sum(version::text::bigint) FILTER (WHERE is_source) AS version
    FROM overloads GROUP BY proname
)
SELECT json_build_object(
    'database', current_database(),
    'relations', ARRAY(SELECT to_json(relations) FROM relations ORDER BY id),
    'functions', ARRAY(SELECT to_json(functions) FROM functions ORDER BY name),
    'operators', ARRAY(
        SELECT DISTINCT oprname FROM pg_operator o JOIN overloads p ON p.oid = o.oprcode
        WHERE is_source AND o.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e') ORDER BY 1
    ),
    'version', (SELECT sum(xmin::text::bigint) FROM pg_auth_members)
) AS schema
