//! Metrics and logs.

pub mod catalogue;
mod requests;

use std::io::IsTerminal;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::catalogue::Kind;
pub use self::requests::{Counted, RouteMetrics, Tier};
use crate::config::{LogFormat, LogSettings};

const LATENCY_BUCKETS: [f64; 17] = [
    0.000_01, 0.000_05, 0.000_1, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    10.0, 60.0,
];

/// Installs the recorder. The caller must run the handle's upkeep, or samples pile up.
pub fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS)?.install_recorder()?;
    for &(kind, name, help) in catalogue::ALL {
        match kind {
            Kind::Counter => metrics::describe_counter!(name, help),
            Kind::Gauge => metrics::describe_gauge!(name, help),
            Kind::Histogram => metrics::describe_histogram!(name, help),
        }
    }
    // `increase()` misses the first event of a counter that did not exist before it.
    for name in [
        catalogue::GAPS,
        catalogue::EPOCHS,
        catalogue::SYNCS,
        catalogue::SPILLS,
        catalogue::UNMAPPED_ROWS,
        catalogue::SKIPPED_EVENTS,
    ] {
        metrics::counter!(name).increment(0);
    }
    for result in ["applied", "refused"] {
        metrics::counter!(catalogue::RELOADS, "result" => result).increment(0);
    }
    Ok(handle)
}

/// Logs to standard error. Libraries stay silent at every level, since they would print headers.
pub fn install_logs(settings: &LogSettings) {
    let level = settings.level.parse().unwrap_or(LevelFilter::INFO);
    let filter =
        Targets::new().with_target("tagcache", level).with_target("tagcache::access", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match settings.format {
        LogFormat::Plain => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
