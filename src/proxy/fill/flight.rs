//! Flights: fills that concurrent misses share. One request leads, and the others wait for its outcome.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::outcome::FillOutcome;
use crate::model::Key;

/// Longer than any response takes by default, so that a slow URL stays marked from one response to the next.
const HIT_FOR_MISS_LIFETIME: Duration = Duration::from_secs(180);
/// A mark that has this long left is not written again.
const HIT_FOR_MISS_RENEWAL: Duration = Duration::from_secs(120);
const MAX_HIT_FOR_MISS_KEYS: usize = 32_768;

pub enum FlightRole {
    Leader(Leader),
    Waiter(Waiter),
}

pub struct Waiter(watch::Receiver<Option<FillOutcome>>);

impl Waiter {
    /// `None` if the leader gave up without one.
    pub async fn outcome(mut self) -> Option<FillOutcome> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}

/// The right to fetch for everyone who waits. Dropping a `Leader` lets the next request lead.
pub struct Leader {
    flights: &'static Flights,
    key: Key,
    waiters: watch::Sender<Option<FillOutcome>>,
}

impl Leader {
    pub fn release(self, outcome: FillOutcome) {
        // Gone from the map first, so that a waiter who regroups finds a flight that began after it came.
        let waiters = self.waiters.clone();
        drop(self);
        waiters.send_replace(Some(outcome));
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.flights.under_way.lock().remove(&self.key);
    }
}

/// A flight starts with a client's request, and each of its steps has a time limit.
pub struct Flights {
    under_way: Mutex<HashMap<Key, watch::Receiver<Option<FillOutcome>>>>,
    /// Until when requests for a key do not wait for each other, since its last response could not be shared.
    hit_for_miss: quick_cache::sync::Cache<Key, Instant>,
}

impl Default for Flights {
    fn default() -> Self {
        Self {
            under_way: Mutex::default(),
            hit_for_miss: quick_cache::sync::Cache::new(MAX_HIT_FOR_MISS_KEYS),
        }
    }
}

impl Flights {
    pub fn join(&'static self, key: Key) -> FlightRole {
        match self.under_way.lock().entry(key) {
            Entry::Occupied(flight) => FlightRole::Waiter(Waiter(flight.get().clone())),
            Entry::Vacant(free) => {
                let (waiters, waiter) = watch::channel(None);
                free.insert(waiter);
                FlightRole::Leader(Leader { flights: self, key, waiters })
            }
        }
    }

    pub fn is_hit_for_miss(&self, key: &Key, now: Instant) -> bool {
        self.hit_for_miss.get(key).is_some_and(|until| now < until)
    }

    pub fn mark_hit_for_miss(&self, key: Key, now: Instant) {
        if !self.is_hit_for_miss(&key, now + HIT_FOR_MISS_RENEWAL) {
            self.hit_for_miss.insert(key, now + HIT_FOR_MISS_LIFETIME);
        }
    }

    pub fn clear_hit_for_miss(&self, key: &Key) {
        self.hit_for_miss.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_lasts_from_the_latest_answer_however_slow_that_was() {
        let (flights, key, asked) = (Flights::default(), Key::of("url"), Instant::now());
        let is_marked_after = |seconds| flights.is_hit_for_miss(&key, asked + Duration::from_secs(seconds));
        flights.mark_hit_for_miss(key, asked + Duration::from_secs(59));
        assert_eq!([238, 239].map(is_marked_after), [true, false]);
        flights.mark_hit_for_miss(key, asked + Duration::from_secs(200));
        assert_eq!([379, 380].map(is_marked_after), [true, false]);
    }
}
