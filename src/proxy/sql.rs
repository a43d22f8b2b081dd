//! Hands a response's report of its SQL to the analyser.

use std::sync::Arc;

use metrics::counter;

use super::bodies::parsing;
use super::storage::Storage;
use crate::rules::reason::Reason;
use crate::sql::{Analyser, Dependencies, IgnoredClocks, ReportHeader, SqlRefusal, SqlReport};
use crate::telemetry::catalogue::SQL_REPORTS;

pub async fn dependencies(
    storage: &Storage,
    header: Option<ReportHeader>,
    clocks: &Arc<IgnoredClocks>,
) -> Result<Dependencies, SqlRefusal> {
    let clocks = clocks.clone();
    analyse(storage, header, move |analyser, report| analyser.dependencies(report, &clocks)).await?
}

pub async fn is_write_seen(storage: &Storage, header: Option<ReportHeader>) -> bool {
    analyse(storage, header, Analyser::is_write_seen).await.unwrap_or(false)
}

async fn analyse<T: Send + 'static>(
    storage: &Storage,
    header: Option<ReportHeader>,
    question: impl FnOnce(&Analyser, &SqlReport) -> T + Send + 'static,
) -> Result<T, SqlRefusal> {
    let report = header.as_ref().map(SqlReport::decode);
    let result =
        report.as_ref().map_or("missing", |report| if report.is_ok() { "read" } else { "malformed" });
    counter!(SQL_REPORTS, "result" => result).increment(1);
    let report = report.ok_or_else(|| SqlRefusal::new(Reason::SqlNoReport, ""))??;

    let no_schema = || SqlRefusal::new(Reason::OutboxLagging, "the database's schema cannot be read");
    let analyser = storage.invalidator.analyser().await.ok_or_else(no_schema)?;
    // A new statement can lead to any number of views and functions.
    let cost = if analyser.knows(&report) { report.size } else { usize::MAX };
    parsing::run(cost, move || question(&analyser, &report)).await.ok_or_else(no_schema)
}
