//! The handles that each request touches, kept so that recording takes no lock.

use std::sync::OnceLock;
use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

use super::catalogue::{HITS, REQUEST_DURATION, REQUESTS};
use crate::rules::reason::{Outcome, Reason};

/// Where a hit was found.
#[derive(Clone, Copy)]
pub enum Tier {
    Memory,
    Redis,
}

/// The metrics of one route. A series appears with its first request.
pub struct RequestMetrics {
    pattern: String,
    requests: [OnceLock<Counter>; Reason::ALL.len()],
    durations: [OnceLock<Histogram>; Outcome::ALL.len()],
    memory_hits: Counter,
    redis_hits: Counter,
}

impl RequestMetrics {
    pub fn new(pattern: &str) -> Self {
        Self {
            pattern: pattern.to_owned(),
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
