//! The histogram of requests' durations. The exporter's own would keep each sample in a list that all threads share.

use std::fmt::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::catalogue::{self, REQUEST_DURATION};
use crate::rules::reason::Outcome;
use crate::support::striped::Striped;

/// Upper bounds, in seconds.
pub const BUCKETS: [f64; 34] = [
    0.000_01, 0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.007_5, 0.01, 0.015, 0.025,
    0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75, 1.0, 1.5, 2.5, 3.5, 5.0, 7.5, 10.0, 12.5, 15.0,
    20.0, 30.0, 45.0, 60.0,
];

struct Histogram {
    micros: AtomicU64,
    /// Each alone, and then what is past the last.
    counts: [AtomicU64; BUCKETS.len() + 1],
}

static BY_OUTCOME: LazyLock<Striped<[Histogram; Outcome::ALL.len()]>> = LazyLock::new(|| {
    Striped::new(|| {
        Outcome::ALL.map(|_| Histogram { micros: 0.into(), counts: std::array::from_fn(|_| 0.into()) })
    })
});

pub fn record(outcome: Outcome, took: Duration) {
    let histogram = &BY_OUTCOME.own()[outcome as usize];
    let seconds = took.as_secs_f64();
    histogram.counts[BUCKETS.iter().take_while(|bound| **bound < seconds).count()].fetch_add(1, Relaxed);
    histogram.micros.fetch_add(took.as_micros() as u64, Relaxed);
}

/// In Prometheus's text format.
pub fn render(text: &mut String) -> std::fmt::Result {
    catalogue::render_header(REQUEST_DURATION, text)?;
    for outcome in Outcome::ALL {
        let histograms = || BY_OUTCOME.all().map(|stripe| &stripe[outcome as usize]);
        let label = format!("outcome=\"{}\"", outcome.name());
        let mut count = 0;
        for (place, bound) in BUCKETS.iter().map(f64::to_string).chain(["+Inf".into()]).enumerate() {
            count += histograms().map(|histogram| histogram.counts[place].load(Relaxed)).sum::<u64>();
            writeln!(text, "{REQUEST_DURATION}_bucket{{{label},le=\"{bound}\"}} {count}")?;
        }
        let seconds: f64 = histograms().map(|histogram| histogram.micros.load(Relaxed) as f64 / 1e6).sum();
        writeln!(
            text,
            "{REQUEST_DURATION}_sum{{{label}}} {seconds}\n{REQUEST_DURATION}_count{{{label}}} {count}"
        )?;
    }
    Ok(())
}
