//! Finding and storing entries, in memory and behind it in the shared store.

use std::sync::Arc;

use http::HeaderName;
use tokio::time::Instant;

use super::{Cache, Validity};
use crate::entry::{Clock, Content, Entry, Millis};
use crate::key::Key;
use crate::store::{Item, Variants};
use crate::tag::TagList;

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

/// Where an entry goes.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The key of its URL.
    pub primary: Key,
    /// The key of its variant, which is `primary` if it has no `Vary`.
    pub key: Key,
    /// Whether it counts towards the limit on variants. One for each credential does not.
    pub counted: bool,
}

/// What memory holds for a request.
pub struct Found {
    /// The key of the request's variant, as far as that is known.
    pub key: Key,
    pub entry: Option<(Arc<Entry>, Validity)>,
}

impl Cache {
    /// Looks in memory. The answer holds for the requests that [`Cache::synced`] has admitted.
    /// `select` gives the key of the variant that some request headers choose.
    pub fn find(&self, primary: Key, select: impl FnOnce(&[HeaderName]) -> Key) -> Found {
        let (key, item) = match self.memory.get(&primary) {
            Some(Item::Variants(variants)) => {
                let key = select(&variants.names);
                (key, self.memory.get(&key))
            }
            item => (primary, item),
        };
        let entry = item.and_then(Item::into_entry).map(|entry| {
            let validity = self.ledger.check(&entry);
            (entry, validity)
        });
        Found { key, entry }
    }

    /// Looks in the shared store, and keeps what it finds in memory. The answer holds for the
    /// requests that arrived before this call.
    pub async fn load(
        &self,
        primary: Key,
        select: impl FnOnce(&[HeaderName]) -> Key,
    ) -> Option<(Key, Arc<Entry>)> {
        let replica = self.usable_replica()?;
        let read = async |key| replica.store.read(replica.position(), key).await.ok().flatten();
        let (key, mut entry) = match read(primary).await? {
            Item::Entry(entry) => (primary, entry),
            Item::Variants(variants) => {
                let key = select(&variants.names);
                (key, read(key).await?.into_entry()?)
            }
        };
        if let Some(Entry { content, .. }) = Arc::get_mut(&mut entry) {
            content.body = self.budget.admit(std::mem::take(&mut content.body))?;
        }
        self.admit(Place { primary, key, counted: false }, &entry);
        Some((key, entry))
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
    pub async fn insert(&self, place: Place, entry: &Arc<Entry>) -> bool {
        if !self.is_up() || self.is_bypassed() {
            return false;
        }
        // A sync lets the stamp advance over what was invalidated during the fill.
        if !self.synced(Instant::now()).await {
            return false;
        }
        let validity = self.ledger.check(entry);
        let displaced = if validity == Validity::Valid { self.admit(place, entry) } else { None };
        let Some(replica) = self.replica.as_ref().filter(|_| validity != Validity::Invalidated) else {
            return validity == Validity::Valid;
        };

        let shared = if replica.is_full() {
            false
        } else if entry.content.body.len() > MAX_SHARED_BODY {
            self.verify(entry).await
        } else {
            self.share(place, entry).await
        };
        let displaced =
            if shared && validity == Validity::Unknown { self.admit(place, entry) } else { displaced };
        if let Some(key) = displaced {
            self.remove(key).await;
        }
        shared || validity == Validity::Valid
    }

    async fn share(&self, place: Place, entry: &Arc<Entry>) -> bool {
        let Some(replica) = self.usable_replica() else { return false };
        let at = replica.position();
        let write = async |key, item| replica.store.write(at, key, &item).await.unwrap_or(false);
        let index = async {
            if place.key != place.primary {
                let variants = Variants { names: entry.content.vary.clone(), stored: Box::default() };
                write(place.primary, Item::Variants(Arc::new(variants))).await;
            }
        };
        let (accepted, ()) = tokio::join!(write(place.key, Item::Entry(entry.clone())), index);
        if accepted {
            entry.advance_stamp(at.cursor);
        }
        accepted
    }

    /// Puts an entry in memory, and returns the variant that made room for it.
    fn admit(&self, place: Place, entry: &Arc<Entry>) -> Option<Key> {
        self.memory.insert(place.key, Item::Entry(entry.clone()));
        if place.key == place.primary {
            return None;
        }
        let names = &entry.content.vary;
        let mut stored = match self.memory.get(&place.primary) {
            Some(Item::Variants(known)) if known.names == *names => {
                if !place.counted || known.stored.contains(&place.key) {
                    return None;
                }
                known.stored.to_vec()
            }
            _ => Vec::new(),
        };
        stored.extend(place.counted.then_some(place.key));
        let displaced = (stored.len() > self.max_variants).then(|| stored.remove(0));
        let variants = Variants { names: names.clone(), stored: stored.into() };
        self.memory.insert(place.primary, Item::Variants(Arc::new(variants)));
        displaced.inspect(|key| self.memory.remove(key))
    }

    /// Housekeeping only: other replicas keep their copies, and a fill under way is not stopped.
    pub async fn remove(&self, key: Key) {
        self.memory.remove(&key);
        if let Some(replica) = self.usable_replica() {
            let _ = replica.store.remove(key).await;
        }
    }

    pub fn reweigh(&self, key: Key, entry: &Arc<Entry>) {
        self.memory.reweigh(key, entry);
    }
}
