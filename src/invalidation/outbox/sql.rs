//! The SQL that installs and removes the outbox and its triggers.

use crate::config::Table;
use crate::key::Key;
use crate::template::{Piece, Template};

/// A statement that names more tags than this invalidates everything instead.
const MAX_TAGS_PER_STATEMENT: usize = 50_000;
/// Functions that only take text run as their owner, so that writers need no rights on the outbox.
const AS_OWNER: &str = "SECURITY DEFINER SET search_path = pg_catalog, pg_temp";
/// Reading a row can run casts that its table's owner defined, so triggers gain no rights.
const AS_WRITER: &str = "SECURITY INVOKER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'";
const PREAMBLE: &str = "BEGIN;\nSET LOCAL client_min_messages = warning;\n";

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Reads the same whatever `standard_conforming_strings` says.
fn literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// Quotes code with a dollar tag that does not occur in it.
fn code(body: &str) -> String {
    let mut tag = "$code$".to_owned();
    while body.contains(&tag) {
        tag.insert(1, '_');
    }
    format!("{tag}\n{body}\n{tag}")
}

pub fn install(schema_name: &str, tables: &[Table]) -> String {
    let schema = identifier(schema_name);
    let channel = literal(schema_name);
    let enqueue = |tags: &str, condition: &str| {
        code(&format!(
            "BEGIN
    IF {condition} THEN
        INSERT INTO {schema}.outbox (tags) VALUES ({tags});
        PERFORM pg_notify({channel}, '');
    END IF;
END"
        ))
    };
    let one = enqueue("$1", "$1 <> ''");
    let all = enqueue("NULL", "true");
    let many = enqueue("array_to_string($1, ' ')", "array_to_string($1, ' ') <> ''");
    let triggers: String =
        tables.iter().enumerate().map(|(index, table)| triggers(schema_name, index, table)).collect();
    let drop_triggers = drop_triggers(schema_name);
    format!(
        "{PREAMBLE}
CREATE SCHEMA IF NOT EXISTS {schema};
GRANT USAGE ON SCHEMA {schema} TO PUBLIC;

-- Tags are separated by spaces. NULL stands for everything.
-- If tagcache connects as another role, grant that role SELECT, UPDATE and DELETE on this table.
CREATE TABLE IF NOT EXISTS {schema}.outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    tags text
);

CREATE OR REPLACE FUNCTION {schema}.invalidate(tag text) RETURNS void
LANGUAGE plpgsql {AS_OWNER} AS {one};

CREATE OR REPLACE FUNCTION {schema}.invalidate(tags text[]) RETURNS void
LANGUAGE plpgsql {AS_OWNER} AS {many};

CREATE OR REPLACE FUNCTION {schema}.invalidate_all() RETURNS void
LANGUAGE plpgsql {AS_OWNER} AS {all};

GRANT EXECUTE ON FUNCTION {schema}.invalidate(text), {schema}.invalidate(text[]), {schema}.invalidate_all() TO PUBLIC;

-- The triggers of an earlier run go first, so that a table that is no longer mapped loses its own.
{drop_triggers}{triggers}
COMMIT;
"
    )
}

pub fn remove(schema_name: &str) -> String {
    let schema = identifier(schema_name);
    let drop_triggers = drop_triggers(schema_name);
    let drop_schema = code(&format!(
        "BEGIN
    DROP SCHEMA IF EXISTS {schema};
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    RAISE WARNING 'the schema holds other objects or has another owner, so it stays';
END"
    ));
    format!(
        "{PREAMBLE}
{drop_triggers}
DROP FUNCTION IF EXISTS {schema}.invalidate(text), {schema}.invalidate(text[]), {schema}.invalidate_all();
DROP TABLE IF EXISTS {schema}.outbox;
DO {drop_schema};

COMMIT;
"
    )
}

fn drop_triggers(schema_name: &str) -> String {
    let body = code(&format!(
        "DECLARE
    old_function regprocedure;
BEGIN
    FOR old_function IN
        SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE n.nspname = {} AND p.proname ~ '^tagcache_table_[0-9]+$'
    LOOP
        EXECUTE format('DROP FUNCTION %s CASCADE', old_function);
    END LOOP;
END",
        literal(schema_name)
    ));
    format!("DO {body};\n")
}

/// A template as an expression over `changed`. Values are written as JSON writes them, like a row payload's.
fn expression(template: &Template) -> String {
    let piece = |piece: &Piece| match piece {
        Piece::Text(text) => literal(text),
        Piece::Field(column) => format!("(to_jsonb(changed.{}) #>> '{{}}')", identifier(column)),
    };
    template.pieces().iter().map(piece).collect::<Vec<_>>().join(" || ")
}

fn triggers(schema_name: &str, index: usize, table: &Table) -> String {
    let schema = identifier(schema_name);
    let relation =
        table.schema.iter().chain([&table.name]).map(|name| identifier(name)).collect::<Vec<_>>().join(".");
    let tags = table.tags.iter().map(expression).collect::<Vec<_>>().join(", ");
    let tags_of = |rows: &str| format!("SELECT unnest(ARRAY[{tags}]) AS tag FROM {rows} changed");
    let collect = |rows: &[&str]| {
        let selects =
            rows.iter().map(|rows| tags_of(rows)).collect::<Vec<_>>().join("\n                UNION ALL ");
        format!(
            "tagcache_tags := ARRAY(SELECT DISTINCT tag FROM (\n                {selects}\n            ) named \
             LIMIT {MAX_TAGS_PER_STATEMENT} + 1);"
        )
    };
    let inserted = collect(&["new_rows"]);
    let deleted = collect(&["old_rows"]);
    let updated = collect(&["old_rows", "new_rows"]);
    // TRUNCATE shows no rows, so it is exact only where no tag depends on one.
    let is_constant = table.tags.iter().all(|template| template.fields().next().is_none());
    let truncated = if is_constant { format!("ARRAY[{tags}]") } else { "NULL".to_owned() };
    let function_body = code(&format!(
        "DECLARE
    tagcache_tags text[];
BEGIN
    BEGIN
        IF TG_OP = 'INSERT' THEN
            {inserted}
        ELSIF TG_OP = 'UPDATE' THEN
            {updated}
        ELSIF TG_OP = 'DELETE' THEN
            {deleted}
        ELSE
            tagcache_tags := {truncated};
        END IF;
    EXCEPTION WHEN undefined_column THEN
        RAISE WARNING 'tagcache: %, so everything is invalidated', SQLERRM;
    END;
    IF tagcache_tags IS NULL OR cardinality(tagcache_tags) > {MAX_TAGS_PER_STATEMENT} THEN
        PERFORM {schema}.invalidate_all();
    ELSE
        PERFORM {schema}.invalidate(tagcache_tags);
    END IF;
    RETURN NULL;
END"
    ));

    let function = format!("{schema}.tagcache_table_{index}");
    // Outboxes in two schemas may watch the same table.
    let name = format!("tagcache_{}_{index}", &Key::of(schema_name).to_string()[..8]);
    let check = tags_of(&relation);
    let relation_literal = literal(&relation);
    let function_literal = literal(&function);
    let attach = code(&format!(
        "DECLARE
    target regclass;
    event record;
BEGIN
    -- A column that does not exist fails here, not in the application's writes.
    PERFORM FROM ({check} LIMIT 0) checked;
    -- A statement fires the triggers of the table that it names, and of no other in its family.
    IF EXISTS (SELECT FROM pg_inherits WHERE inhrelid = {relation_literal}::regclass) THEN
        RAISE EXCEPTION '% is a partition or a child table; map its parent instead', {relation_literal};
    END IF;
    FOR target IN
        WITH RECURSIVE family (id) AS (
            SELECT {relation_literal}::regclass::oid
            UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
        ) SELECT id FROM family
    LOOP
        FOR event IN SELECT * FROM (VALUES
            ('insert', 'REFERENCING NEW TABLE AS new_rows'),
            ('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
            ('delete', 'REFERENCING OLD TABLE AS old_rows'),
            ('truncate', '')
        ) AS events (name, transition) LOOP
            EXECUTE format('CREATE TRIGGER {name}_%s AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION %s()',
                event.name, event.name, target, event.transition, {function_literal});
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER {name}_%s', target, event.name);
        END LOOP;
    END LOOP;
END"
    ));
    format!(
        "\nCREATE FUNCTION {function}() RETURNS trigger\nLANGUAGE plpgsql {AS_WRITER} AS {function_body};\n\nDO {attach};\n"
    )
}
