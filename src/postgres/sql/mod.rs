//! The SQL that installs, removes and checks the outbox and its triggers.

mod groups;
pub(super) mod quoting;
mod triggers;

use self::groups::{Group, PLANNER_SETTINGS};
use self::quoting::{code, identifier, literal};
use self::triggers::TriggerFunction;
use crate::config::Table;
use crate::model::Key;

const FUNCTIONS: [&str; 5] = [
    "invalidate(text)",
    "invalidate(text[])",
    "invalidate_all()",
    "rows_after(pg_snapshot, bigint)",
    "tags_of(jsonb[])",
];

pub fn install(schema_name: &str, tables: &[Table]) -> String {
    script(schema_name, tables, true, &create_outbox(schema_name))
}

pub fn remove(schema_name: &str) -> String {
    let schema = identifier(schema_name);
    let drop_outbox = format!(
        "BEGIN
    DROP FUNCTION IF EXISTS {};
    DROP TABLE IF EXISTS {schema}.outbox;
    BEGIN
        DROP SCHEMA IF EXISTS {schema};
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
        RAISE WARNING 'the schema holds other objects or has another owner, so it stays';
    END;
END",
        functions(&schema)
    );
    script(schema_name, &[], false, &drop_outbox)
}

/// Gives rows of a `kind` and a `message`: each `gap`, each piece of `advice`, and the digest of the `catalog`.
/// It reads only the catalog, so it needs no rights on the tables.
pub(super) fn check(schema_name: &str, tables: &[Table]) -> String {
    let targets = groups::targets(schema_name, &Group::all(tables), |_| Vec::new());
    format!("{PLANNER_SETTINGS}\n{targets}{}", include_str!("check.sql"))
}

/// `outbox` is a block that creates or drops that.
fn script(schema_name: &str, tables: &[Table], is_installing: bool, outbox: &str) -> String {
    let steps = format!(
        include_str!("steps.sql"),
        schema = literal(schema_name),
        // Outboxes in two schemas may watch the same table.
        trigger_prefix = literal(&format!("tagcache_{:.8}_", Key::of(schema_name).to_string())),
        is_installing = is_installing,
        grants = code(&grants(&identifier(schema_name))),
        outbox = code(&format!("DO {}", code(outbox))),
    );
    let texts = |group: &Group<'_>| TriggerFunction { schema_name, group }.texts();
    let block = format!(
        include_str!("script.sql"),
        planner_settings = PLANNER_SETTINGS,
        targets = groups::targets(schema_name, &Group::all(tables), texts),
        steps = steps.trim_end(),
    );
    format!("DO {};\n", code(&block))
}

fn functions(schema: &str) -> String {
    FUNCTIONS.map(|function| format!("{schema}.{function}")).join(", ")
}

/// These allow no more than the functions do.
fn grants(schema: &str) -> String {
    format!(
        "GRANT USAGE ON SCHEMA {schema} TO PUBLIC; GRANT INSERT (tags, built_in) ON {schema}.outbox TO PUBLIC; \
         ALTER TABLE {schema}.outbox DISABLE ROW LEVEL SECURITY;"
    )
}

fn create_outbox(schema_name: &str) -> String {
    let schema = identifier(schema_name);
    let enqueue = |tags: &str, condition: &str| {
        code(&format!("    BEGIN INSERT INTO {schema}.outbox (tags) SELECT {tags} WHERE {condition}; END"))
    };
    let rows_after = format!(
        "    BEGIN
        RETURN QUERY SELECT ctid FROM {schema}.outbox WHERE xid >= pg_snapshot_xmax(since)
        UNION ALL SELECT ctid FROM {schema}.outbox WHERE xid = ANY (ARRAY(
            SELECT open FROM pg_snapshot_xip(since) open WHERE pg_visible_in_snapshot(open, pg_current_snapshot())
        )) LIMIT most;
    END"
    );
    format!(
        include_str!("outbox.sql"),
        outbox_name = literal(&format!("{schema}.outbox")),
        grants = grants(&schema),
        one = enqueue("$1", "$1 <> ''"),
        many = enqueue("array_to_string($1, ' ')", "array_to_string($1, ' ') <> ''"),
        all = enqueue("NULL", "true"),
        rows_after = code(&rows_after),
        max_tags = triggers::MAX_TAGS,
        functions = functions(&schema),
        schema = schema,
    )
}
