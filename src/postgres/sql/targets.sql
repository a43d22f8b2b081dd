-- Which tables the mappings stand for, and what keeps any of them from being watched.
WITH RECURSIVE groups (place, schema, name, marks, columns, ignored, also_needed, body) AS (
    {groups}
), lookups (place, number, schema, name, value) AS (
    {lookups}
), outbox AS (
    SELECT c.oid, c.relowner, c.relnamespace, c.relrowsecurity
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = 'outbox' AND n.nspname = {schema}
), functions AS MATERIALIZED (
    SELECT p.oid, p.xmin AS version, p.proname, split_part(p.prosrc, chr(10) || 'DECLARE', 1) AS header
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = {schema} AND p.proname ~ '^{function_prefix}[0-9]+$'
), triggers AS MATERIALIZED (
    SELECT t.tgrelid, t.tgname, t.tgtype, t.tgnargs, t.tgenabled, f.proname, f.header, t.xmin || ':' || f.version AS version
    FROM pg_trigger t JOIN functions f ON f.oid = t.tgfoid
), tables AS MATERIALIZED (
    SELECT c.oid, n.nspname, c.relname, c.relowner, c.relnamespace, format('%I.%I', n.nspname, c.relname) AS full_name,
        pg_has_role(coalesce((SELECT pg_get_userbyid(relowner) FROM outbox), current_user), c.relowner, 'USAGE') AS is_owned,
        c.oid IN (SELECT inhrelid FROM pg_inherits) AS is_child,
        c.relkind = 'f' AS is_foreign
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
        -- Fleets that watched each other's outbox would recurse.
        AND NOT (c.relname = 'outbox' AND n.oid IN (SELECT pronamespace FROM pg_proc WHERE proname = 'invalidate_all'))
), matches AS MATERIALIZED (
    -- The most exact group decides: a name before a wildcard, and each with its schema before without.
    SELECT DISTINCT ON (oid) *, cardinality(marks) > 0 AND (is_owned OR is_plainly_meant) AS is_watched
    FROM (
        SELECT t.*, g.place, g.schema, g.name, g.marks,
            g.schema IS NOT NULL OR pg_table_is_visible(t.oid) OR t.oid IN (SELECT tgrelid FROM triggers) AS is_plainly_meant
        FROM tables t JOIN groups g ON g.name = t.relname AND coalesce(g.schema, t.nspname) = t.nspname
        UNION ALL
        SELECT t.*, g.place, g.schema, g.name, g.marks, false
        FROM tables t, (SELECT * FROM groups WHERE name = '*' OFFSET 0) g
        WHERE coalesce(g.schema, t.nspname) = t.nspname AND NOT t.is_child
            AND t.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
    ) candidates
    WHERE NOT is_foreign
    ORDER BY oid, name = '*', schema IS NULL
), roots AS MATERIALIZED (
    -- Transition tables show a virtual column as NULL, so a function has the expressions of those that it reads.
    SELECT m.*, g.columns, g.ignored, g.also_needed, virtual.expressions, coalesce('-- Virtual ' || md5(virtual.expressions::text), '') AS virtual_mark
    FROM matches m JOIN groups g USING (place), LATERAL (
        SELECT jsonb_object_agg(attname, format('(%s)::%s', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))) AS expressions
        FROM pg_attribute, LATERAL (SELECT * FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum OFFSET 0) defaults
        WHERE attrelid = m.oid AND attgenerated = 'v' AND attname = ANY (g.columns)
    ) virtual
    WHERE m.is_watched AND NOT m.is_child
), family (root, place, oid) AS (
    SELECT oid, place, oid FROM roots
    UNION SELECT root, place, inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
), members AS MATERIALIZED (
    SELECT DISTINCT ON (t.oid) t.oid, t.full_name, t.is_foreign, f.root, f.place,
        -- Postgres fails any write that would put a foreign partition's row in a transition table.
        bool_or(t.is_foreign) OVER (PARTITION BY f.root) AS is_coarse,
        -- A subscription fires only row triggers, on the table that takes the row.
        bool_or(t.oid IN (SELECT srrelid FROM pg_subscription_rel)) OVER (PARTITION BY f.root)
            AND t.oid NOT IN (SELECT partrelid FROM pg_partitioned_table) AS is_subscribed
    FROM family f JOIN tables t USING (oid)
    ORDER BY t.oid, f.root
), parents AS MATERIALIZED (
    SELECT DISTINCT ON (r.oid, l.number) r.oid AS root, r.relowner AS reader, l.number, l.name, l.value, t.oid, t.full_name
    FROM roots r JOIN lookups l USING (place) LEFT JOIN tables t ON t.relname = l.name
        AND coalesce(l.schema = t.nspname, t.relnamespace = r.relnamespace OR pg_table_is_visible(t.oid))
    ORDER BY r.oid, l.number, t.relnamespace = r.relnamespace DESC
), problems (message, is_new_rule) AS (
    -- The triggers of 0.2.0 are not held to a new rule.
    SELECT format('the table %s does not exist, or has another owner', concat_ws('.', schema, name)), false
    FROM groups
    WHERE name <> '*' AND cardinality(marks) > 0 AND CASE WHEN schema IS NULL
        THEN name NOT IN (SELECT relname FROM matches WHERE is_watched)
        ELSE place NOT IN (SELECT place FROM matches) END
    UNION ALL
    -- A statement fires the triggers of the table that it names, and of no other in its family.
    SELECT format('%s is a partition or a child table, so map its parent', oid::regclass), NOT is_plainly_meant
    FROM matches WHERE is_watched AND is_child AND (oid, place) NOT IN (SELECT oid, place FROM family)
    UNION ALL
    SELECT format('%s also inherits from %s, which has other mappings or none', inhrelid::regclass, inhparent::regclass), false
    FROM members JOIN pg_inherits ON inhrelid = members.oid WHERE (inhparent, place) NOT IN (SELECT oid, place FROM family)
    UNION ALL
    SELECT format('%s has no column %I', full_name, needed)
        || CASE WHEN is_plainly_meant OR {is_for_rows} THEN '' ELSE '; to leave that table out, name the schema in the mapping' END, true
    FROM roots, unnest(columns || ignored || also_needed) needed
    WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = roots.oid AND attname = needed::name AND attnum > 0 OFFSET 0)
    UNION ALL
    SELECT format('%s.%I cannot be a key, since it is virtual, or its type %s cannot be compared safely; keys are of integers, '
        'UUIDs, booleans, enums and text with a deterministic collation', full_name, attname, format_type(atttypid, atttypmod)), true
    FROM roots, LATERAL (SELECT * FROM pg_attribute WHERE attrelid = roots.oid AND attname = ANY (columns::name[]) OFFSET 0) a
    WHERE {is_for_rows} AND {key_kind} IS NULL
    UNION ALL
    SELECT format('the lookup of %I in %s cannot work: %s', value, name, cause), true FROM parents, LATERAL (SELECT CASE
        WHEN parents.oid IS NULL THEN 'there is no such table'
        WHEN NOT EXISTS (
            SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
            WHERE indrelid = parents.oid AND attname = value AND indisunique AND indpred IS NULL AND indexprs IS NULL
        ) THEN 'the column needs a unique index that is neither partial nor on an expression'
        WHEN NOT has_table_privilege(reader, parents.oid, 'SELECT') OR NOT has_table_privilege(reader, parents.oid, 'UPDATE')
            THEN format('%s needs SELECT and UPDATE on it', reader::regrole)
        WHEN EXISTS (
            SELECT FROM pg_class c, pg_roles r
            WHERE c.oid = parents.oid AND r.oid = reader AND relrowsecurity AND NOT (rolsuper OR rolbypassrls)
                AND (relforcerowsecurity OR NOT pg_has_role(reader, relowner, 'USAGE'))
        ) THEN format('row-level security hides its rows from %s', reader::regrole)
    END) found (cause)
    WHERE cause IS NOT NULL
), grants AS (
    -- Triggers run as the writer, who may be any role.
    SELECT has_schema_privilege('public', relnamespace, 'USAGE') AND NOT relrowsecurity AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = outbox.oid AND attname IN ('tags', 'built_in', 'row_changes')
            AND NOT has_column_privilege('public', attrelid, attnum, 'INSERT')
    ) AS are_in_place
    FROM outbox
)
