, coverage AS (
    -- For each table and mapping, the events whose triggers serve it.
    SELECT m.oid, m.is_foreign, m.is_subscribed, r.is_plainly_meant OR r.name = '*' AS is_plainly_meant,
        coalesce(bit_or(t.tgtype) FILTER (WHERE t.tgtype & 1 = 0 AND t.tgenabled IN ('A', 'O')), 0) AS events,
        coalesce(bool_or(t.tgtype & 1 = 1 AND t.tgenabled IN ('A', 'R')), false) AS has_row_trigger
    FROM members m JOIN roots r ON r.oid = m.root CROSS JOIN LATERAL unnest(r.marks) mark
        LEFT JOIN triggers t ON t.tgrelid = m.oid AND strpos(t.header, mark) > 0 AND (t.tgnargs > 0 OR NOT m.is_coarse)
            AND coalesce(substring(t.header FROM '-- Virtual \w+'), '') = r.virtual_mark
    GROUP BY m.oid, m.is_foreign, m.is_subscribed, r.is_plainly_meant, r.name, mark
), gaps (message, is_new_rule) AS (
    SELECT * FROM problems
    UNION ALL
    SELECT 'not every role may write to the outbox', false FROM grants WHERE NOT are_in_place
    UNION ALL
    SELECT DISTINCT format('the triggers on %s are missing, disabled or not those of [[tables]]', oid::regclass), NOT is_plainly_meant
    FROM coverage WHERE events | CASE WHEN is_foreign THEN 32 ELSE 0 END <> 60 OR (is_subscribed AND NOT has_row_trigger)
)
(SELECT 'gap' AS kind, message, is_new_rule FROM gaps ORDER BY is_new_rule, message LIMIT 10)
UNION ALL
SELECT 'advice', 'these get no triggers, since the outbox''s owner does not own: ' || left(string_agg(oid::regclass::text, ', '), 500), NULL
FROM matches WHERE cardinality(marks) > 0 AND NOT is_watched
UNION ALL
SELECT 'advice', 'changes on the servers of these foreign partitions are not seen: ' || left(string_agg(full_name, ', '), 500), NULL
FROM members WHERE is_foreign
UNION ALL
SELECT 'advice', 'the triggers on these were enabled without ALWAYS, so they miss sessions in the replica role until they are reinstalled: '
    || left(string_agg(DISTINCT tgrelid::regclass::text, ', '), 500), NULL
FROM triggers WHERE tgenabled = 'O'
UNION ALL
-- A row's xmin changes whenever the row does, which also shows a change that was undone.
SELECT 'catalog', encode(sha256(convert_to(string_agg(part, ';' ORDER BY part), 'UTF8')), 'hex'), NULL FROM (
    SELECT concat_ws(' ', m.oid, m.full_name, t.versions, (
        SELECT string_agg(attnum || ':' || xmin, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = m.oid AND attnum > 0
    ))
    FROM members m LEFT JOIN (
        SELECT tgrelid, string_agg(version, ',' ORDER BY tgname) AS versions FROM triggers GROUP BY tgrelid
    ) t ON t.tgrelid = m.oid
    UNION ALL
    SELECT concat_ws(' ', (SELECT xmin FROM pg_class WHERE oid = outbox.oid), (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
        (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = outbox.oid))
    FROM outbox
    UNION ALL
    -- Renaming an enum's value changes rows, and fires no trigger.
    SELECT sum(xmin::text::bigint)::text FROM pg_enum
) parts (part)
