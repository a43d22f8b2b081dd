//! Lets concurrent misses share one fetch, and remembers for which keys that is pointless.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::answer::{Held, Via};
use crate::key::Key;
use crate::rules::reason::Reason;

/// How long requests skip the queue after an answer that could not be shared.
const SKIP_FOR: Duration = Duration::from_secs(10);
const MAX_SKIPPED_KEYS: usize = 32_768;

/// What a waiter learns.
#[derive(Clone)]
pub enum Landing {
    Entry {
        held: Held,
        /// The entry is right for the requests that arrived before this. Later ones must check it.
        as_of: Instant,
        reason: Reason,
        via: Via,
    },
    Unshareable,
    /// The origin answered with an error that a stale entry may cover.
    ServerError,
    Failed(Reason),
}

pub enum Role {
    Leader(Lead),
    Waiter(Ticket),
}

pub struct Ticket(watch::Receiver<Option<Landing>>);

impl Ticket {
    /// `None` if the leader gave up without a result.
    pub async fn landing(mut self) -> Option<Landing> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}

/// The right to fetch for everyone who waits. Dropping it lets the next request lead.
pub struct Lead {
    flights: &'static Flights,
    key: Key,
    waiters: watch::Sender<Option<Landing>>,
}

impl Lead {
    pub fn land(self, landing: Landing) {
        // Gone from the map first, so that a waiter who regroups finds a flight that began after it came.
        let waiters = self.waiters.clone();
        drop(self);
        waiters.send_replace(Some(landing));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.flights.in_flight.lock().remove(&self.key);
    }
}

/// A flight starts with a client's request, and each of its steps has a time limit.
pub struct Flights {
    in_flight: Mutex<HashMap<Key, watch::Receiver<Option<Landing>>>>,
    skipped_until: quick_cache::sync::Cache<Key, Instant>,
}

impl Default for Flights {
    fn default() -> Self {
        Self { in_flight: Mutex::default(), skipped_until: quick_cache::sync::Cache::new(MAX_SKIPPED_KEYS) }
    }
}

impl Flights {
    pub fn join(&'static self, key: Key) -> Role {
        match self.in_flight.lock().entry(key) {
            Entry::Occupied(flight) => Role::Waiter(Ticket(flight.get().clone())),
            Entry::Vacant(free) => {
                let (waiters, ticket) = watch::channel(None);
                free.insert(ticket);
                Role::Leader(Lead { flights: self, key, waiters })
            }
        }
    }

    pub fn is_skipped(&self, key: &Key, now: Instant) -> bool {
        self.skipped_until.get(key).is_some_and(|until| now < until)
    }

    pub fn skip(&self, key: Key, now: Instant) {
        if !self.is_skipped(&key, now + SKIP_FOR / 2) {
            self.skipped_until.insert(key, now + SKIP_FOR);
        }
    }

    pub fn stop_skipping(&self, key: &Key) {
        self.skipped_until.remove(key);
    }
}
