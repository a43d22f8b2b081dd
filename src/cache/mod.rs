//! The cache, the same to its callers on the embedded store and on a shared one.
//!
//! `docs/consistency.md` explains why this keeps the promise.

pub mod budget;
mod entries;
mod follower;
mod history;
mod lease;
mod ledger;
mod queue;
mod replica;
mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::budget::Budget;
pub use self::entries::{Fill, Found};
pub use self::follower::Follower;
use self::history::History;
use self::ledger::Ledger;
pub use self::ledger::Validity;
use self::replica::Replica;
pub use self::status::Status;
use crate::config::Settings;
use crate::entry::Entry;
use crate::store::memory::Memory;
use crate::store::{Invalidation, Record, SharedStore, StoreError};
use crate::time::wall_time;

/// The ledger takes this fraction of `cache.memory`.
const LEDGER_SHARE: u64 = 32;
const MIN_LEDGER_TAGS: u64 = 16_384;

/// The invalidation has not reached the shared store. It is retried for as long as this replica lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pending;

pub struct Cache {
    pub budget: Budget,
    memory: Memory,
    ledger: Ledger,
    /// Its lock also orders the embedded store's invalidations.
    history: Mutex<History>,
    replica: Option<Replica>,
    bypass: AtomicBool,
    memory_limit: u64,
    max_body: usize,
    default_settle: Duration,
}

impl Cache {
    /// With a shared store it serves nothing until its [`Cache::follower`] runs.
    pub fn new(settings: &Settings, shared: Option<Arc<dyn SharedStore>>) -> anyhow::Result<Self> {
        let memory_limit = settings.cache.memory.as_u64();
        let max_body = settings.cache.max_body.as_u64().min(memory_limit / 2);
        let ledger_bytes = memory_limit / LEDGER_SHARE;
        let ledger_tags = (ledger_bytes / ledger::BYTES_PER_TAG).max(MIN_LEDGER_TAGS);
        // Like the one in Redis, the embedded clock starts above every value that a lost one issued.
        let cursor = if shared.is_some() { 0 } else { wall_time() * 1000 };
        Ok(Self {
            memory: Memory::new(memory_limit - ledger_bytes, max_body, settings.cache.max_variants)?,
            budget: Budget::new(memory_limit, max_body as usize),
            ledger: Ledger::new(cursor, ledger_tags as usize),
            history: Mutex::default(),
            replica: shared.map(|store| Replica::new(store, settings.redis.window, settings.redis.timeout)),
            bypass: false.into(),
            memory_limit,
            max_body: max_body as usize,
            default_settle: settings.invalidation.settle,
        })
    }

    /// The task that keeps a replica in step. There must be one at a time; the embedded store has none.
    pub fn follower(&self) -> Option<Follower<'_>> {
        self.replica.as_ref().map(|replica| Follower::new(self, replica))
    }

    /// The largest body that can be stored.
    pub fn max_body(&self) -> usize {
        self.max_body
    }

    pub fn is_up(&self) -> bool {
        self.replica.as_ref().is_none_or(|replica| !replica.lease.is_revoked())
    }

    fn usable_replica(&self) -> Option<&Replica> {
        self.replica.as_ref().filter(|_| self.is_up())
    }

    /// Whether every invalidation acknowledged before `arrived` has been applied here.
    pub fn is_synced(&self, arrived: Instant) -> bool {
        self.replica.as_ref().is_none_or(|replica| replica.covers(arrived))
    }

    /// Waits until [`Cache::is_synced`] holds. False means that nothing may be served from the cache.
    pub async fn synced(&self, arrived: Instant) -> bool {
        match &self.replica {
            Some(replica) if !replica.covers(arrived) => Box::pin(replica.wait_for_sync(arrived)).await,
            _ => true,
        }
    }

    /// Whether nothing that was acknowledged before `arrived` has invalidated the entry.
    pub async fn is_valid_for(&self, entry: &Entry, arrived: Instant) -> bool {
        self.synced(arrived).await
            && match self.ledger.check(entry) {
                Validity::Valid => true,
                Validity::Invalidated => false,
                Validity::Unknown => self.verify(entry).await,
            }
    }

    /// Returns once no replica serves what was invalidated.
    pub async fn invalidate(&self, invalidation: Invalidation) -> Result<(), Pending> {
        match &self.replica {
            Some(replica) => replica.invalidate(&invalidation).await,
            None => {
                let mut history = self.history.lock();
                let settling_until = Some(invalidation.settle).filter(|settle| !settle.is_zero());
                let clock = self.ledger.cursor() + 1;
                self.ledger.invalidate(
                    clock,
                    &invalidation.tags,
                    settling_until.map(|settle| Instant::now() + settle),
                );
                history.push(Record { clock, time: wall_time(), invalidation });
                Ok(())
            }
        }
    }

    /// Applies a record of the shared log.
    fn apply(&self, record: Record, settling_until: Option<Instant>) {
        self.ledger.invalidate(record.clock, &record.invalidation.tags, settling_until);
        self.history.lock().push(record);
    }

    /// Recent invalidations across the fleet, newest first.
    pub async fn history(&self) -> Vec<Arc<Record>> {
        self.synced(Instant::now()).await;
        self.history.lock().newest_first()
    }

    pub fn is_bypassed(&self) -> bool {
        self.bypass.load(Ordering::Relaxed)
    }

    /// Returns once the switch holds on every replica.
    pub async fn set_bypass(&self, bypass: bool) -> Result<(), StoreError> {
        match &self.replica {
            Some(replica) => {
                replica.store.set_bypass(bypass).await?;
                // A sync from after the switch also brings the window of any replica that has just joined.
                self.synced(Instant::now() + replica.window).await;
                let largest_window = replica.progress.lock().largest_window;
                tokio::time::sleep(largest_window).await;
            }
            None => self.bypass.store(bypass, Ordering::Relaxed),
        }
        Ok(())
    }
}
