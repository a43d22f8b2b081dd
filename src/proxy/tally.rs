//! What one route has sent to the origin, and why. Hits never touch it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::rules::reason::{Cause, Reason};

pub struct Tally {
    fetches: AtomicU64,
    reasons: [AtomicU64; Reason::ALL.len()],
    /// Reads in shadow mode that would have been served stale. Their fetches would still have been made.
    would_be_stale: AtomicU64,
    /// For each reason that blames a header or a template, a recent case.
    examples: Mutex<Vec<Cause>>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            fetches: 0.into(),
            reasons: std::array::from_fn(|_| 0.into()),
            would_be_stale: 0.into(),
            examples: Mutex::default(),
        }
    }
}

impl Tally {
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

    pub fn count_would_be_stale(&self) {
        self.would_be_stale.fetch_add(1, Relaxed);
    }

    /// The reads in shadow mode that the cache would have answered.
    pub fn would_be_hits(&self) -> u64 {
        self.answers(Reason::ShadowHit) + self.would_be_stale.load(Relaxed)
    }

    /// The requests that the origin would get if the route were live.
    pub fn fetches(&self) -> u64 {
        self.fetches.load(Relaxed).saturating_sub(self.answers(Reason::ShadowHit))
    }

    pub fn answers(&self, reason: Reason) -> u64 {
        self.reasons[reason as usize].load(Relaxed)
    }

    pub fn example(&self, reason: Reason) -> Cause {
        self.examples.lock().iter().find(|example| example.reason == reason).cloned().unwrap_or(reason.into())
    }
}
