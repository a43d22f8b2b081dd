, wanted AS MATERIALIZED (
    SELECT m.*, event.*, '{function_prefix}' || m.root AS function
    FROM members m, (VALUES
        (4, 'insert', 'INSERT', 'REFERENCING NEW TABLE AS new_rows'),
        (8, 'delete', 'DELETE', 'REFERENCING OLD TABLE AS old_rows'),
        (16, 'update', 'UPDATE', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
        (32, 'truncate', 'TRUNCATE', ''),
        (29, 'row', 'INSERT OR UPDATE OR DELETE', '')
    ) event (tgtype, suffix, events, transition)
    WHERE CASE event.suffix WHEN 'row' THEN m.is_subscribed WHEN 'truncate' THEN NOT m.is_foreign ELSE true END
), paired AS MATERIALIZED (
    -- Replacing a trigger stops only writes, while dropping one stops reads too. So it keeps the name that it has.
    SELECT DISTINCT ON (w.oid, w.tgtype) w.*, coalesce(t.tgname, {trigger_prefix} || w.suffix) AS tgname,
        (t.proname::text, t.tgnargs > 0, t.tgenabled::text) IS NOT DISTINCT FROM
            (w.function, w.is_coarse, CASE w.suffix WHEN 'row' THEN 'R' ELSE 'A' END) AS is_installed
    FROM wanted w LEFT JOIN triggers t ON t.tgrelid = w.oid AND t.tgtype = w.tgtype
    ORDER BY w.oid, w.tgtype, t.proname = w.function DESC
), sources AS MATERIALIZED (
    SELECT r.*, '{function_prefix}' || r.oid AS function, p.names IS NOT NULL AS has_lookups,
        r.virtual_mark || format(g.body, VARIADIC arguments.list) AS source, format(g.trial, VARIADIC arguments.list) AS trial
    FROM roots r
        JOIN (SELECT place, body[1] AS body, body[2] AS trial FROM groups) g USING (place)
        LEFT JOIN (SELECT root, array_agg(full_name ORDER BY number) AS names FROM parents GROUP BY root) p ON p.root = r.oid,
        LATERAL (SELECT ARRAY(
            SELECT CASE WHEN r.expressions ? name
                THEN format('(SELECT %s FROM (SELECT (%s).*) tagcache_stored)', r.expressions ->> name, side)
                ELSE format('(%s).%I', side, name) END
            FROM unnest(r.columns) WITH ORDINALITY used (name, number), unnest(ARRAY['tagcache_old', 'tagcache_new']) side
            ORDER BY number, side DESC
        ) || p.names || (
            -- For tags from SQL: the table's name and its columns as JSON, and which of those an UPDATE changed.
            SELECT ARRAY[to_json(r.relname)::text, to_json(coalesce(array_agg(attname ORDER BY attnum), ARRAY[]::name[]))::text,
                format('array_remove(ARRAY[%s]::text[], NULL)', string_agg(format(
                    'CASE WHEN record_image_ne(ROW((tagcache_old).%I), ROW((tagcache_new).%1$I)) THEN %1$L END', attname
                ), ', ' ORDER BY attnum))]
            FROM pg_attribute
            WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' AND attname <> ALL (r.ignored::name[])
                AND r.name <> '*'
            HAVING {is_for_rows}
        ) AS list) arguments
), changes (phase, subject, statement) AS (
    SELECT 1, 'the outbox', {grants} WHERE {is_installing} AND NOT EXISTS (SELECT FROM grants WHERE are_in_place)
    UNION ALL
    -- A mapping that cannot work fails here, and not in the application's writes.
    SELECT 2, s.full_name, format('SELECT %s FROM ONLY %s tagcache_old, ONLY %2$s tagcache_new LIMIT 0;', s.trial, s.full_name)
        -- Entries get the tags that the function names. So replicas must learn of a new one before any write uses it,
        -- and no write with the old one may still be open.
        || CASE WHEN {is_for_rows} AND p.oid IS NOT NULL
            THEN format('LOCK %s IN SHARE MODE; INSERT INTO %I.outbox (tags) VALUES (NULL);', s.full_name, {schema}) ELSE '' END
        || format('CREATE OR REPLACE FUNCTION %I.%I() RETURNS trigger LANGUAGE plpgsql %s '
            -- A cascade runs it as the table's owner, and with the writer's path.
            || 'SET search_path = pg_catalog, pg_temp SET timezone = UTC SET jit = off AS %L;',
            {schema}, s.function, CASE WHEN s.has_lookups THEN 'SECURITY DEFINER' END, s.source)
        -- A lookup runs as the table's owner, who needs the right to create only to be given the function.
        || CASE WHEN NOT s.has_lookups OR pg_get_userbyid(s.relowner) = current_user THEN '' ELSE format(
            CASE WHEN s.relowner = n.nspowner THEN '%3$s' ELSE 'GRANT CREATE ON SCHEMA %1$I TO %2$s; %3$s; REVOKE CREATE ON SCHEMA %1$I FROM %2$s' END,
            {schema}, s.relowner::regrole, format('ALTER FUNCTION %I.%I() OWNER TO %s', {schema}, s.function, s.relowner::regrole)
        ) END
    FROM sources s
        LEFT JOIN (SELECT oid, nspowner FROM pg_namespace WHERE nspname = {schema}) n ON true
        LEFT JOIN pg_proc p ON p.proname = s.function::name AND p.pronamespace = n.oid
    WHERE p.prosrc IS DISTINCT FROM s.source OR (s.has_lookups AND p.proowner <> s.relowner)
    UNION ALL
    SELECT 3, full_name, string_agg(format(
        'CREATE OR REPLACE TRIGGER %1$I AFTER %2$s ON %3$s %4$s FOR EACH %5$s EXECUTE FUNCTION %6$I.%7$I(%8$s);'
            'ALTER TABLE ONLY %3$s ENABLE %9$s TRIGGER %1$I;',
        tgname, events, full_name, CASE WHEN NOT is_coarse THEN transition END, CASE suffix WHEN 'row' THEN 'ROW' ELSE 'STATEMENT' END,
        {schema}, function, CASE WHEN is_coarse THEN '''coarse''' END, CASE suffix WHEN 'row' THEN 'REPLICA' ELSE 'ALWAYS' END
    ), '')
    FROM paired WHERE NOT is_installed GROUP BY full_name
), removals (phase, subject, statement) AS (
    -- Emptying a function takes no lock, so its triggers stop at once, also where they cannot be dropped yet.
    SELECT phase, proname::text, format(statement, {schema}, proname)
    FROM functions, (VALUES
        (5, 'CREATE OR REPLACE FUNCTION %I.%I() RETURNS trigger LANGUAGE plpgsql AS ''BEGIN RETURN NULL; END'''),
        (7, 'DROP FUNCTION %I.%I()')
    ) statements (phase, statement)
    WHERE proname::text NOT IN (SELECT function FROM sources)
    UNION ALL
    SELECT 6, tgrelid::regclass::text, string_agg(format('DROP TRIGGER IF EXISTS %I ON %s;', tgname, tgrelid::regclass), '')
    FROM triggers WHERE (tgrelid, tgname::text) NOT IN (SELECT oid, tgname::text FROM paired) GROUP BY tgrelid
), steps AS (
    SELECT 0 AS phase, 'the outbox' AS subject, {first_step} AS statement
    UNION ALL SELECT * FROM changes
    -- Whatever changed without these triggers was never announced.
    UNION ALL SELECT 4, 'the outbox', format('INSERT INTO %I.outbox (tags) VALUES (NULL)', {schema}) WHERE EXISTS (SELECT FROM changes)
    UNION ALL SELECT * FROM removals
    UNION ALL SELECT 8, 'the outbox', {last_step}
)
SELECT tagcache_problems || ARRAY(SELECT message FROM problems),
    tagcache_steps || array_agg(ARRAY[subject, statement] ORDER BY phase, subject) FILTER (WHERE phase NOT IN (0, 8) OR statement <> '')
INTO tagcache_problems, tagcache_steps
FROM steps
