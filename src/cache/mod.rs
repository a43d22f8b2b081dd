//! Finds and stores entries, in memory and behind it in the shared store. [`Coherence`] says which are valid.

pub mod budget;
mod memory;
mod status;

use std::sync::Arc;

use tokio::time::Instant;

use self::budget::Budget;
use self::memory::Memory;
pub use self::status::Status;
use crate::coherence::{Coherence, LEDGER_SHARE, SharedTier, Stamp, Unsettled, Validity};
use crate::config::CacheSettings;
use crate::entry::{Content, Entry};
use crate::key::Key;
use crate::store::Offer;
use crate::tag::TagList;
use crate::time::{Millis, millis};
use crate::variant::{Address, Variant, Vary};

/// How long an entry lives if it was fetched while one of its tags was settling.
const SETTLING_LIFETIME: Millis = 1000;
/// Larger bodies stay in the replica's own memory.
const MAX_SHARED_BODY: usize = 1 << 20;

/// What memory holds for a request.
pub struct Found {
    pub address: Address,
    pub entry: Option<(Arc<Entry>, Validity)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Insertion {
    Stored,
    /// One of its tags was invalidated since its stamp, or may have been.
    Overtaken,
    /// The shared store cannot be used, or the cache is bypassed.
    Suspended,
}

pub struct Cache {
    coherence: &'static Coherence,
    pub budget: Budget,
    memory: Memory,
    memory_limit: u64,
    max_body: usize,
}

impl Cache {
    pub fn new(settings: &CacheSettings, coherence: &'static Coherence) -> anyhow::Result<Self> {
        let memory_limit = settings.memory.as_u64();
        let max_body = settings.max_body.as_u64().min(memory_limit / 2);
        let capacity = memory_limit - memory_limit / LEDGER_SHARE;
        Ok(Self {
            coherence,
            budget: Budget::new(memory_limit, max_body as usize),
            memory: Memory::new(capacity, max_body, settings.max_variants)?,
            memory_limit,
            max_body: max_body as usize,
        })
    }

    /// The largest body that can be stored.
    pub fn max_body(&self) -> usize {
        self.max_body
    }

    /// Looks in memory. The answer holds for the requests that [`Coherence::wait_for_sync`] has admitted.
    /// `select` gives the request's selection.
    pub fn find(&self, primary: Key, select: impl FnOnce(&Vary) -> Option<Key>) -> Found {
        let (address, entry) = self.memory.find(primary, select);
        let entry = entry.map(|entry| {
            let validity = self.coherence.check(&entry);
            (entry, validity)
        });
        Found { address, entry }
    }

    /// How a new variant must be selected to stand beside the fresh ones of its URL. An origin may send
    /// each with another `Vary`, and they would otherwise replace each other.
    pub fn common_vary(&self, primary: Key, own: Vary, now: Millis) -> Vary {
        let is_live =
            |first: &Arc<Entry>| self.coherence.check(first) == Validity::Valid && first.is_fresh(now);
        match self.memory.entry(&primary).filter(is_live) {
            Some(first) => own.joined(&first.content.variant.vary),
            None => own,
        }
    }

    /// The variants of a URL that memory knows of.
    pub fn variants(&self, primary: Key) -> Vec<Arc<Variant>> {
        self.memory.variants(primary)
    }

    /// Looks in the shared store, and keeps what it finds in memory. The answer holds for the
    /// requests that arrived before this call.
    pub async fn load(&self, address: Address, select: impl Fn(&Vary) -> Option<Key>) -> Option<Arc<Entry>> {
        let is_selected =
            |entry: &Arc<Entry>| select(&entry.content.variant.vary) == entry.content.variant.selection;
        let first = self.read_shared(address).await?;
        if is_selected(&first) {
            return Some(first);
        }
        let selection = select(&first.content.variant.vary);
        self.read_shared(Address { selection, ..address }).await.filter(is_selected)
    }

    async fn read_shared(&self, address: Address) -> Option<Arc<Entry>> {
        let SharedTier { store, at, .. } = self.coherence.shared_tier()?;
        let mut entry = store.read(at, address).await.ok()??;
        if let Some(Entry { content, .. }) = Arc::get_mut(&mut entry) {
            content.body = self.budget.admit(std::mem::take(&mut content.body))?;
        }
        self.memory.insert(address.primary, &entry);
        Some(entry)
    }

    /// Makes the entry for what a fill brought back at `now`.
    pub fn new_entry(&self, stamp: Stamp, content: Content, tags: &TagList, now: Millis) -> Arc<Entry> {
        let mut entry = Entry::new(content, tags, stamp.clock);
        let life = self.coherence.unsettled(tags, stamp.taken).map(|unsettled| match unsettled {
            Unsettled::Tag(..) => SETTLING_LIFETIME,
            // Nearly all such entries are right, and a lifetime of a second for all would flood the origin.
            Unsettled::Spill(until) => {
                millis(until.saturating_duration_since(Instant::now())).max(SETTLING_LIFETIME)
            }
        });
        if let Some(life) = life {
            // It may be old data, so it is neither served stale nor revalidated.
            let lifetime = &mut entry.content.lifetime;
            lifetime.cap(lifetime.fresh_until.min(now + life));
        }
        Arc::new(entry)
    }

    /// Stores an entry unless one of its tags may have been invalidated since its stamp.
    pub async fn insert(&self, primary: Key, entry: &Arc<Entry>) -> Insertion {
        let coherence = self.coherence;
        // A sync lets the stamp advance over what was invalidated during the fill.
        if !coherence.is_up() || coherence.is_bypassed() || !coherence.wait_for_sync(Instant::now()).await {
            return Insertion::Suspended;
        }
        let displaced = match coherence.check(entry) {
            Validity::Invalidated(_) => return Insertion::Overtaken,
            Validity::Valid => {
                let displaced = self.memory.insert(primary, entry);
                self.share(primary, entry).await;
                displaced
            }
            Validity::Unknown if self.share(primary, entry).await => self.memory.insert(primary, entry),
            Validity::Unknown => return Insertion::Overtaken,
        };
        if let Some(address) = displaced {
            self.remove(address).await;
        }
        Insertion::Stored
    }

    /// Offers an entry to the shared store, and returns whether that found it valid.
    async fn share(&self, primary: Key, entry: &Entry) -> bool {
        let Some(SharedTier { store, at, is_full: false }) = self.coherence.shared_tier() else {
            return false;
        };
        // Read first, since a check that advances it may also find a soft purge, which the store would not keep.
        let stamp = entry.stamp();
        if entry.is_soft_purged() {
            return false;
        }
        if entry.content.body.len() > MAX_SHARED_BODY {
            return self.coherence.verify(entry).await;
        }
        let is_accepted = store.write(at, Offer { primary, entry, stamp }).await.unwrap_or(false);
        if is_accepted {
            entry.advance_stamp(at.cursor);
        }
        is_accepted
    }

    /// Housekeeping only: other replicas keep their copies, and a fill under way is not stopped.
    pub async fn remove(&self, address: Address) {
        self.memory.remove(address);
        if let Some(shared) = self.coherence.shared_tier() {
            let _ = shared.store.remove(address).await;
        }
    }

    pub fn reweigh(&self, primary: Key, entry: &Arc<Entry>) {
        self.memory.reweigh(primary, entry);
    }
}
