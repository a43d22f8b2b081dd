//! What one route has sent to the origin, and why. Hits never touch it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use metrics::Counter;
use parking_lot::Mutex;

use super::compare::Verdict;
use crate::rules::reason::{Cause, Reason};
use crate::telemetry::catalogue::SHADOWED;

pub struct Tally {
    route: Arc<str>,
    fetches: AtomicU64,
    reasons: [AtomicU64; Reason::ALL.len()],
    /// Reads in shadow mode that would have been served stale. Their fetches would still have been made.
    would_be_stale: AtomicU64,
    /// For each reason that blames a header or a template, a recent case.
    examples: Mutex<Vec<Cause>>,
    verdicts: [(AtomicU64, OnceLock<Counter>); Verdict::ALL.len()],
}

impl Tally {
    pub fn new(route: &str) -> Self {
        Self {
            route: route.into(),
            fetches: 0.into(),
            reasons: std::array::from_fn(|_| 0.into()),
            would_be_stale: 0.into(),
            examples: Mutex::default(),
            verdicts: Default::default(),
        }
    }

    pub fn count_fetch(&self) {
        self.fetches.fetch_add(1, Relaxed);
    }

    pub fn count_answer(&self, cause: &Cause) {
        self.reasons[cause.reason as usize].fetch_add(1, Relaxed);
        if !cause.blamed().is_empty()
            && let Some(mut examples) = self.examples.try_lock()
        {
            examples.retain(|example| example.reason != cause.reason);
            examples.push(cause.clone());
        }
    }

    pub fn count_shadow(&self, verdict: Verdict) {
        let (count, metric) = &self.verdicts[verdict as usize];
        count.fetch_add(1, Relaxed);
        metric
            .get_or_init(
                || metrics::counter!(SHADOWED, "route" => self.route.clone(), "result" => verdict.name()),
            )
            .increment(1);
    }

    pub fn count_would_be_stale(&self) {
        self.would_be_stale.fetch_add(1, Relaxed);
    }

    /// The reads in shadow mode that the cache would have answered.
    pub fn would_be_hits(&self) -> u64 {
        self.answers(Reason::ShadowHit) + self.would_be_stale.load(Relaxed)
    }

    /// Those that the origin would get if the route were live.
    pub fn fetches(&self) -> u64 {
        self.fetches.load(Relaxed).saturating_sub(self.answers(Reason::ShadowHit))
    }

    pub fn answers(&self, reason: Reason) -> u64 {
        self.reasons[reason as usize].load(Relaxed)
    }

    pub fn verdicts(&self, verdict: Verdict) -> u64 {
        self.verdicts[verdict as usize].0.load(Relaxed)
    }

    pub fn example(&self, reason: Reason) -> Cause {
        self.examples.lock().iter().find(|example| example.reason == reason).cloned().unwrap_or(reason.into())
    }
}
