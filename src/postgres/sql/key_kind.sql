(SELECT CASE
    WHEN a.attgenerated = 'v' THEN NULL
    WHEN t.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'integer'
    WHEN t.oid = 'pg_catalog.uuid'::regtype THEN 'uuid'
    WHEN t.oid = 'bool'::regtype THEN 'boolean'
    WHEN t.typtype = 'e' AND NOT EXISTS (SELECT FROM pg_cast WHERE castsource = t.oid AND casttarget = 'json'::regtype) THEN 'enum'
    WHEN t.oid IN ('text'::regtype, 'varchar'::regtype)
        AND (SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation) THEN 'text'
END FROM pg_type t WHERE t.oid = (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_type WHERE oid = a.atttypid))
