//! Finding and storing entries, in memory and behind it in the shared store.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Cache, Validity};
use crate::entry::{Clock, Content, Entry};
use crate::key::Key;
use crate::tag::TagList;
use crate::time::Millis;
use crate::variant::{Address, Variant, Vary};

/// How long an entry lives if it was fetched while one of its tags was settling.
const SETTLING_LIFETIME: Millis = 1000;
/// Larger bodies stay in the replica's own memory.
const MAX_SHARED_BODY: usize = 1 << 20;

/// Taken before the origin is asked.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub stamp: Clock,
    pub started: Instant,
}

/// What memory holds for a request.
pub struct Found {
    pub address: Address,
    pub entry: Option<(Arc<Entry>, Validity)>,
}

impl Cache {
    /// Looks in memory. The answer holds for the requests that [`Cache::synced`] has admitted.
    /// `select` gives the request's selection.
    pub fn find(&self, primary: Key, select: impl FnOnce(&Vary) -> Option<Key>) -> Found {
        let (address, entry) = self.memory.find(primary, select);
        let entry = entry.map(|entry| {
            let validity = self.ledger.check(&entry);
            (entry, validity)
        });
        Found { address, entry }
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
        let replica = self.usable_replica()?;
        let mut entry = replica.store.read(replica.position(), address).await.ok()??;
        if let Some(Entry { content, .. }) = Arc::get_mut(&mut entry) {
            content.body = self.budget.admit(std::mem::take(&mut content.body))?;
        }
        self.memory.insert(address.primary, &entry);
        Some(entry)
    }

    /// Asks the shared store about an entry whose validity is unknown. The answer holds as for `load`.
    pub async fn verify(&self, entry: &Entry) -> bool {
        let Some(replica) = self.usable_replica() else { return false };
        let at = replica.position();
        let valid = replica.store.verify(at, entry).await.unwrap_or(false);
        if valid {
            entry.advance_stamp(at.cursor);
        }
        valid
    }

    pub fn begin_fill(&self) -> Fill {
        Fill { stamp: self.ledger.cursor(), started: Instant::now() }
    }

    /// Makes the entry for what a fill brought back at `now`.
    pub fn finish_fill(&self, fill: Fill, content: Content, tags: &TagList, now: Millis) -> Arc<Entry> {
        let mut entry = Entry::new(content, tags, fill.stamp);
        if self.ledger.was_settling(&entry, fill.started) {
            // It may be old data, so it is neither served stale nor revalidated.
            let lifetime = &mut entry.content.lifetime;
            lifetime.cap(lifetime.fresh_until.min(now + SETTLING_LIFETIME));
        }
        Arc::new(entry)
    }

    /// Stores an entry unless one of its tags may have been invalidated since its stamp.
    pub async fn insert(&self, primary: Key, entry: &Arc<Entry>) -> bool {
        if !self.is_up() || self.is_bypassed() {
            return false;
        }
        // A sync lets the stamp advance over what was invalidated during the fill.
        if !self.synced(Instant::now()).await {
            return false;
        }
        let validity = self.ledger.check(entry);
        let displaced = if validity == Validity::Valid { self.memory.insert(primary, entry) } else { None };
        let Some(replica) = self.replica.as_ref().filter(|_| validity != Validity::Invalidated) else {
            return validity == Validity::Valid;
        };

        let shared = if replica.is_full() {
            false
        } else if entry.content.body.len() > MAX_SHARED_BODY {
            self.verify(entry).await
        } else {
            self.share(primary, entry).await
        };
        let displaced = if shared && validity == Validity::Unknown {
            self.memory.insert(primary, entry)
        } else {
            displaced
        };
        if let Some(address) = displaced {
            self.remove(address).await;
        }
        shared || validity == Validity::Valid
    }

    async fn share(&self, primary: Key, entry: &Arc<Entry>) -> bool {
        let Some(replica) = self.usable_replica() else { return false };
        let at = replica.position();
        let accepted = replica.store.write(at, primary, entry).await.unwrap_or(false);
        if accepted {
            entry.advance_stamp(at.cursor);
        }
        accepted
    }

    /// Housekeeping only: other replicas keep their copies, and a fill under way is not stopped.
    pub async fn remove(&self, address: Address) {
        self.memory.remove(address);
        if let Some(replica) = self.usable_replica() {
            let _ = replica.store.remove(address).await;
        }
    }

    pub fn reweigh(&self, primary: Key, entry: &Arc<Entry>) {
        self.memory.reweigh(primary, entry);
    }
}
