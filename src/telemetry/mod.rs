//! Metrics and logs.

pub mod catalogue;
mod logs;
mod requests;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use self::catalogue::Kind;
pub use self::logs::Logs;
pub use self::requests::{Counted, RouteMetrics, Tier};

const LATENCY_BUCKETS: [f64; 34] = [
    0.000_01, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.007_5, 0.01, 0.015, 0.025,
    0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75, 1.0, 1.5, 2.5, 3.5, 5.0, 7.5, 10.0, 12.5, 15.0,
    20.0, 30.0, 45.0, 60.0,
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
