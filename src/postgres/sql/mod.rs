//! The SQL that installs and removes the outbox and its triggers.

pub(super) mod expressions;
pub(super) mod quoting;
pub(super) mod triggers;

use self::quoting::{code, identifier};
use crate::config::Table;

/// Functions that only take text run as their owner, so that writers need no rights on the outbox.
const AS_OWNER: &str = "SECURITY DEFINER SET search_path = pg_catalog, pg_temp";
const PREAMBLE: &str = "BEGIN;\nSET LOCAL client_min_messages = warning;\n";

pub fn install(schema_name: &str, tables: &[Table]) -> String {
    let schema = identifier(schema_name);
    // No NOTIFY: it holds a global lock through the commit, so writers would take turns at the disk.
    let enqueue = |tags: &str, condition: &str| {
        code(&format!(
            "BEGIN
    IF {condition} THEN
        INSERT INTO {schema}.outbox (tags) VALUES ({tags});
    END IF;
END"
        ))
    };
    let one = enqueue("$1", "$1 <> ''");
    let many = enqueue("array_to_string($1, ' ')", "array_to_string($1, ' ') <> ''");
    let all = enqueue("NULL", "true");
    let triggers = triggers::install(schema_name, tables);
    let drop_triggers = triggers::remove(schema_name);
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
-- The triggers run as the writer. This allows no more than the functions below do.
GRANT INSERT (tags) ON {schema}.outbox TO PUBLIC;

CREATE OR REPLACE FUNCTION {schema}.invalidate(tag text) RETURNS void
LANGUAGE plpgsql {AS_OWNER} AS {one};

CREATE OR REPLACE FUNCTION {schema}.invalidate(tags text[]) RETURNS void
LANGUAGE plpgsql {AS_OWNER} AS {many};

CREATE OR REPLACE FUNCTION {schema}.invalidate_all() RETURNS void
LANGUAGE plpgsql {AS_OWNER} AS {all};

GRANT EXECUTE ON FUNCTION {schema}.invalidate(text), {schema}.invalidate(text[]), {schema}.invalidate_all() TO PUBLIC;

-- The triggers of an earlier run go first, so that a table that is no longer mapped loses its own.
{drop_triggers}{triggers}
-- Whatever changed without these triggers was never announced.
INSERT INTO {schema}.outbox (tags) VALUES (NULL);

COMMIT;
"
    )
}

pub fn remove(schema_name: &str) -> String {
    let schema = identifier(schema_name);
    let drop_triggers = triggers::remove(schema_name);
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
