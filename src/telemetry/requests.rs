//! The handles that each request touches, kept so that recording takes no lock.

use std::sync::OnceLock;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::catalogue::{HITS, ORIGIN_IN_FLIGHT, ORIGIN_QUEUED, REQUEST_DURATION, REQUESTS, SERVER_ERRORS};
use crate::rules::reason::{Outcome, Reason};

/// Where a hit was found.
#[derive(Clone, Copy)]
pub enum Tier {
    Memory,
    Redis,
}

/// The metrics of one route. A series appears with its first request.
pub struct RouteMetrics {
    pub pattern: String,
    pub in_flight: Gauge,
    pub queued: Gauge,
    pub server_errors: Counter,
    requests: [OnceLock<Counter>; Reason::ALL.len()],
    durations: [OnceLock<Histogram>; Outcome::ALL.len()],
    memory_hits: Counter,
    redis_hits: Counter,
}

impl RouteMetrics {
    pub fn new(pattern: &str) -> Self {
        Self {
            pattern: pattern.to_owned(),
            in_flight: gauge!(ORIGIN_IN_FLIGHT, "route" => pattern.to_owned()),
            queued: gauge!(ORIGIN_QUEUED, "route" => pattern.to_owned()),
            server_errors: counter!(SERVER_ERRORS, "route" => pattern.to_owned()),
            requests: std::array::from_fn(|_| OnceLock::new()),
            durations: Default::default(),
            memory_hits: counter!(HITS, "tier" => "memory"),
            redis_hits: counter!(HITS, "tier" => "redis"),
        }
    }

    pub fn record(&self, reason: Reason, tier: Tier, took: Duration) {
        let outcome = reason.outcome();
        let register = || counter!(REQUESTS, "route" => self.pattern.clone(), "outcome" => outcome.name(), "reason" => reason.name());
        self.requests[reason as usize].get_or_init(register).increment(1);
        self.durations[outcome as usize]
            .get_or_init(|| histogram!(REQUEST_DURATION, "outcome" => outcome.name()))
            .record(took);
        if outcome == Outcome::Hit {
            match tier {
                Tier::Memory => self.memory_hits.increment(1),
                Tier::Redis => self.redis_hits.increment(1),
            }
        }
    }
}

/// Counts one in a gauge for as long as it lives.
pub struct Counted<'a>(&'a Gauge);

impl<'a> Counted<'a> {
    pub fn among(gauge: &'a Gauge) -> Self {
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
