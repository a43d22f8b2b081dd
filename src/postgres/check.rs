//! Compares what is installed in the database with the settings.

use std::sync::Arc;

use anyhow::bail;

use super::connect::{Database, INSTALL, PostgresConnector};
use super::session::ResultRow;
use super::sql::{self, quoting::literal};
use crate::config::{PostgresSettings, Table};
use crate::model::{Key, KeyBuilder};

#[derive(Clone)]
pub enum Installation {
    /// Some changes may not reach the outbox. The text says which, and how to mend it.
    Incomplete(String),
    Complete(Catalog),
}

#[derive(Clone)]
pub struct Catalog {
    /// Changes with the server's run, and with the mapped tables' columns, partitions and triggers.
    pub digest: Key,
    pub advice: Option<String>,
    /// The transactions that are prepared for a two-phase commit.
    pub prepared: Vec<String>,
}

/// Connects and checks the triggers, as a replica would. Returns advice, if there is any.
pub async fn check_connection(
    settings: &PostgresSettings,
    tables: &[Table],
) -> anyhow::Result<Option<String>> {
    let database = PostgresConnector::new(settings)?.connect().await?;
    match compare(&database, &settings.schema, tables).await? {
        Installation::Complete(catalog) => Ok(catalog.advice),
        Installation::Incomplete(problem) => bail!(problem),
    }
}

/// Compares again only when the catalog or the mappings have changed. It serves one session.
#[derive(Default)]
pub struct Inspector(Option<Inspection>);

struct Inspection {
    /// The catalog cannot change while this stays the same.
    snapshot: String,
    version: String,
    mappings: Arc<[Table]>,
    installation: Installation,
}

impl Inspector {
    pub async fn inspect(
        &mut self,
        database: &Database,
        schema_name: &str,
        tables: &Arc<[Table]>,
    ) -> anyhow::Result<Installation> {
        let session = &database.session;
        let now = session.row("SELECT pg_current_snapshot() AS snapshot").await?;
        let snapshot = now.text("snapshot").unwrap_or_default().to_owned();
        let last = self.0.as_ref().filter(|last| Arc::ptr_eq(&last.mappings, tables));
        if let Some(last) = last.filter(|last| last.snapshot == snapshot) {
            return Ok(last.installation.clone());
        }
        let state = session.row(&catalog_version(schema_name)).await?;
        let version = state.text("version").unwrap_or_default().to_owned();
        let mut installation = match last.filter(|last| last.version == version) {
            Some(last) => last.installation.clone(),
            None => compare(database, schema_name, tables).await?,
        };
        if let Installation::Complete(catalog) = &mut installation {
            catalog.prepared =
                state.text("prepared").unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        }
        Ok(self
            .0
            .insert(Inspection { snapshot, version, mappings: tables.clone(), installation })
            .installation
            .clone())
    }
}

async fn compare(database: &Database, schema_name: &str, tables: &[Table]) -> anyhow::Result<Installation> {
    let rows = database.session.rows(&sql::check(schema_name, tables)).await?;
    let is_excused = |row: &ResultRow| database.is_old_format && row.is("is_new_rule");
    let messages = |kind: &str| {
        let kind_of = |row| if is_excused(row) { Some("advice") } else { ResultRow::text(row, "kind") };
        Vec::from_iter(
            rows.iter().filter(|row| kind_of(*row) == Some(kind)).filter_map(|row| row.text("message")),
        )
    };
    let gaps = messages("gap");
    if !gaps.is_empty() {
        return Ok(Installation::Incomplete(format!("{}; {INSTALL}", gaps.join("; "))));
    }
    let mut advice = messages("advice");
    let upgrade =
        format!("the triggers are from 0.2.0; they work, but can fail a write, so reinstall them: {INSTALL}");
    advice.extend(database.is_old_format.then_some(upgrade.as_str()));
    Ok(Installation::Complete(Catalog {
        digest: KeyBuilder::default().part(&database.primary.run).part(messages("catalog").concat()).finish(),
        advice: Some(advice.join("; ")).filter(|advice| !advice.is_empty()),
        prepared: Vec::new(),
    }))
}

/// A cheap summary of all that the comparison reads. A row's `xmin` changes whenever the row does.
fn catalog_version(schema_name: &str) -> String {
    let ours = format!("(SELECT oid FROM pg_namespace WHERE nspname = {})", literal(schema_name));
    let lasting = "relkind IN ('r', 'p', 'f') AND relpersistence <> 't'";
    let sources = [
        format!("pg_class WHERE {lasting}"),
        format!("pg_proc WHERE pronamespace = {ours}"),
        format!(
            "pg_attribute WHERE attnum > 0 AND attrelid = ANY (ARRAY(
                SELECT oid FROM pg_class WHERE {lasting} AND (relhastriggers OR relnamespace = {ours})))"
        ),
    ];
    let whole =
        "pg_namespace pg_trigger pg_inherits pg_attrdef pg_index pg_enum pg_subscription_rel pg_auth_members";
    let summary =
        |source: &str| format!("(SELECT concat(count(*), ':', sum(xmin::text::bigint)) FROM {source})");
    let summaries = Vec::from_iter(sources.iter().map(String::as_str).chain(whole.split(' ')).map(summary));
    format!(
        "SET LOCAL jit = off; SELECT concat_ws(' ', {}) AS version,
            (SELECT string_agg(transaction::text, ' ') FROM pg_prepared_xacts WHERE database = current_database()) AS prepared",
        summaries.join(", ")
    )
}
