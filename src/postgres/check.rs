//! Compares what is installed in the database with the settings.

use super::session::{PostgresConnector, ResultRow, Session};
use super::sql::expressions::other_tables;
use super::sql::quoting::{identifier, literal};
use super::sql::triggers;
use crate::config::{PostgresSettings, Table};
use crate::model::Key;

const INSTALL: &str = "run `tagcache pg sql --config FILE | psql -v ON_ERROR_STOP=1 DATABASE`";
/// The bits of `pg_trigger.tgtype` for INSERT, DELETE, UPDATE and TRUNCATE.
const ALL_EVENTS: u8 = 4 | 8 | 16 | 32;

pub enum Installation {
    /// Rows cannot be taken from the outbox. The text says why, and how to mend it.
    Unusable(String),
    /// Some changes may not reach the outbox. The text says which, and how to mend it.
    Incomplete(String),
    Complete {
        /// Changes with the mapped tables' columns, partitions and triggers, also if a change is undone.
        catalog: Key,
        advice: Option<String>,
    },
}

/// Connects and checks the triggers, as a replica would. Returns advice, if there is any.
pub async fn check_connection(
    settings: &PostgresSettings,
    tables: &[Table],
) -> anyhow::Result<Option<String>> {
    let session = PostgresConnector::new(settings.connection()?)?.connect().await?;
    match inspect(&session, &settings.schema, tables).await? {
        Installation::Complete { advice, .. } => Ok(advice),
        Installation::Unusable(problem) | Installation::Incomplete(problem) => anyhow::bail!(problem),
    }
}

pub async fn inspect(session: &Session, schema_name: &str, tables: &[Table]) -> anyhow::Result<Installation> {
    let rows = session.rows(&query(schema_name, tables)).await?;
    let Some(outbox) = rows.first().filter(|row| row.text("outbox").is_some()) else {
        return Ok(Installation::Unusable(format!("the outbox is not installed; {INSTALL}")));
    };
    if outbox.is("is_standby") {
        return Ok(Installation::Unusable("postgres.url names a standby; point it at the primary".into()));
    }
    if !outbox.is("may_drain") {
        let role = identifier(outbox.text("role").unwrap_or_default());
        let grant = format!("GRANT SELECT, UPDATE, DELETE ON {}.outbox TO {role}", identifier(schema_name));
        return Ok(Installation::Unusable(format!("the outbox cannot be drained; run {grant}")));
    }
    let gaps: Vec<_> = with_triggers(tables).zip(&rows).filter_map(|(table, row)| gap(table, row)).collect();
    if !gaps.is_empty() {
        return Ok(Installation::Incomplete(format!("{}; {INSTALL}", gaps.join("; "))));
    }
    let catalog =
        rows.iter().flat_map(|row| [row.text("outbox"), row.text("signature")]).flatten().collect::<Vec<_>>();
    let advice = outbox.text("unwatched").map(|names| {
        format!("name = \"*\" leaves out tables that the outbox's owner does not own: {names:.500}")
    });
    Ok(Installation::Complete { catalog: Key::of(catalog.join(" ")), advice })
}

fn with_triggers(tables: &[Table]) -> impl Iterator<Item = &Table> {
    tables.iter().filter(|table| !table.tags.is_empty())
}

fn gap(table: &Table, row: &ResultRow) -> Option<String> {
    if row.text("signature").is_none() && !table.is_wildcard() {
        return Some(format!("the table {} does not exist", table.full_name()));
    }
    if row.is("has_parent") {
        return Some(format!("{} is a partition or a child table, so map its parent", table.full_name()));
    }
    Some(format!(
        "the triggers on {} are missing, disabled or not those of [[tables]]",
        row.text("uncovered")?
    ))
}

/// One row for each mapping, in their order and at least one. Each also describes the outbox.
///
/// It reads only the catalog, so it needs no rights on the tables and waits for no lock. A row's `xmin`
/// changes whenever the row does, which shows a trigger that was disabled and enabled again.
fn query(schema_name: &str, tables: &[Table]) -> String {
    let schema = literal(schema_name);
    let mapping = |(place, table): (usize, &Table)| {
        let table_schema = table.schema.as_deref().map_or("NULL".to_owned(), literal);
        let mark = literal(&triggers::mark(table));
        let functions = format!("ARRAY(SELECT oid FROM ours p WHERE strpos(p.prosrc, {mark}) > 0)");
        format!("({place}, {table_schema}::text, {}::name, {functions})", literal(&table.name))
    };
    let no_mapping = tables.is_empty().then(|| "(0, NULL::text, NULL::name, NULL::oid[])".to_owned());
    let mappings =
        with_triggers(tables).enumerate().map(mapping).chain(no_mapping).collect::<Vec<_>>().join(", ");
    let others =
        with_triggers(tables).enumerate().filter(|(_, table)| table.is_wildcard()).map(|(place, table)| {
            let others = other_tables(schema_name, table, tables, "SELECT id FROM named");
            format!(" UNION ALL SELECT {place}, * FROM ({others}) others")
        });
    let others = String::from_iter(others);
    format!(
        "WITH RECURSIVE ours AS (
            SELECT p.oid, p.xmin, p.prosrc FROM pg_proc p
            WHERE p.pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = {schema})
        ), mappings (place, schema, name, functions) AS (VALUES {mappings}
        ), named (place, functions, id) AS (
            SELECT place, functions, (
                SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE c.relname = m.name AND c.relkind IN ('r', 'p') AND (m.schema IS NULL OR n.nspname = m.schema)
                ORDER BY pg_table_is_visible(c.oid) DESC, c.relhastriggers DESC LIMIT 1
            ) FROM mappings m
        ), others (place, id, can_be_watched) AS (SELECT 0, NULL::oid, NULL::bool WHERE false{others}
        ), family (place, functions, id) AS (
            SELECT * FROM named
            UNION SELECT place, functions, id FROM others JOIN mappings USING (place) WHERE can_be_watched
            UNION SELECT place, functions, inhrelid FROM family JOIN pg_inherits ON inhparent = id
        ), members AS (
            SELECT place, id, triggers.events, id || ' ' || coalesce(triggers.signature, '') || ' ' || (
                SELECT string_agg(attnum || ':' || xmin, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = id AND attnum > 0
            ) AS signature
            FROM family, LATERAL (
                SELECT bit_or(t.tgtype) & {ALL_EVENTS} AS events, string_agg(t.xmin || ':' || ours.xmin, ',' ORDER BY t.oid) AS signature
                FROM pg_trigger t JOIN ours ON ours.oid = t.tgfoid
                WHERE t.tgrelid = id AND t.tgfoid = ANY (functions) AND t.tgenabled IN ('A', 'O')
            ) triggers
        ), outbox AS (
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relname = 'outbox' AND n.nspname = {schema}
        )
        SELECT encode(sha256(string_agg(signature, ';' ORDER BY id)::bytea), 'hex') AS signature,
            min(id::regclass::text) FILTER (WHERE events IS DISTINCT FROM {ALL_EVENTS}) AS uncovered,
            bool_or(EXISTS (SELECT FROM pg_inherits WHERE inhrelid = id AND inhparent NOT IN (
                SELECT id FROM family WHERE family.place = members.place
            ))) AS has_parent,
            (SELECT oid FROM outbox) AS outbox,
            (SELECT has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'UPDATE')
                AND has_table_privilege(oid, 'DELETE') FROM outbox) AS may_drain,
            (SELECT string_agg(DISTINCT id::regclass::text, ', ') FROM others WHERE NOT can_be_watched) AS unwatched,
            pg_is_in_recovery() AS is_standby, current_user AS role
        FROM members GROUP BY place ORDER BY place"
    )
}
