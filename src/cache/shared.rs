//! The tier behind memory: loading entries from the shared store, and offering them to it.

use std::sync::Arc;

use super::Cache;
use super::claim::{Claim, Turn};
use crate::coherence::{SharedTier, Validity};
use crate::entry::{Clock, Entry};
use crate::key::Key;
use crate::store::{Bid, Finding, Lookup, Offer};
use crate::variant::{Address, Vary};

/// Larger bodies stay in the replica's own memory.
pub const MAX_SHARED_BODY: usize = 1 << 20;
/// The bytes of entries that may be on their way to the store after their clients were answered.
pub(super) const MAX_UNSENT_BYTES: u32 = 8 << 20;

/// A request, as the shared tier needs to know it.
pub trait Seeker {
    fn selection(&self, vary: &Vary) -> Option<Key>;

    /// Requests share a fetch when they agree on this.
    fn flight_key(&self, address: Address) -> Key;
}

#[derive(Clone, Copy)]
pub enum Bidding {
    No,
    /// It offers to fetch. If it has lost before, this is to whom.
    Yes(Option<u64>),
}

pub struct Loaded {
    /// With a selection, if the store knew which headers select.
    pub address: Address,
    pub entry: Option<(Arc<Entry>, Validity)>,
    pub turn: Turn,
}

impl Cache {
    /// Looks in the shared store for an entry from `not_before` on, and keeps a valid one in memory. The answer
    /// holds for the requests that had been admitted before this call.
    pub async fn load(
        &self,
        mut address: Address,
        not_before: Clock,
        seeker: &impl Seeker,
        bidding: Bidding,
    ) -> Loaded {
        let (mut entry, mut turn) = self.read_shared(address, not_before, seeker, bidding).await;
        let is_selected = |entry: &Arc<Entry>| {
            seeker.selection(&entry.content.variant.vary) == entry.content.variant.selection
        };
        if let Some(other) = entry.take_if(|entry| !is_selected(entry)) {
            turn.forgo();
            // In memory it tells later requests which headers select.
            if self.coherence.check(&other) == Validity::Valid {
                self.memory.insert(address.primary, &other);
            }
            address.selection = seeker.selection(&other.content.variant.vary);
            (entry, turn) = self.read_shared(address, not_before, seeker, bidding).await;
        }
        let Some(entry) = entry.filter(is_selected) else { return Loaded { address, entry: None, turn } };
        let validity = match self.coherence.check(&entry) {
            Validity::Unknown if self.coherence.verify(&entry).await => Validity::Valid,
            validity => validity,
        };
        if validity == Validity::Valid {
            self.memory.insert(address.primary, &entry);
        }
        Loaded { address: entry.address(address.primary), entry: Some((entry, validity)), turn }
    }

    async fn read_shared(
        &self,
        address: Address,
        not_before: Clock,
        seeker: &impl Seeker,
        bidding: Bidding,
    ) -> (Option<Arc<Entry>>, Turn) {
        let Some(SharedTier { store, at, is_full }) = self.coherence.shared_tier() else {
            return (None, Turn::Anyones);
        };
        let bid = match bidding {
            Bidding::Yes(waiting_for) if !is_full => Some(Bid {
                keys: [Address::of_url(address.primary), address].map(|address| seeker.flight_key(address)),
                token: fastrand::u64(..),
                waiting_for,
            }),
            _ => None,
        };
        match store.read(at, Lookup { address, not_before, bid }).await {
            Ok(Finding { entry, award }) => {
                (entry.and_then(|entry| self.within_budget(entry)), Turn::of(award, store))
            }
            Err(_) => (None, Turn::Anyones),
        }
    }

    fn within_budget(&self, mut entry: Arc<Entry>) -> Option<Arc<Entry>> {
        if let Some(Entry { content, .. }) = Arc::get_mut(&mut entry) {
            content.body = self.budget.admit(std::mem::take(&mut content.body))?;
        }
        Some(entry)
    }

    /// Offers an entry that is known to be valid, without keeping its client waiting unless many are on their way.
    pub(super) async fn share_later(&'static self, primary: Key, entry: &Arc<Entry>, claim: Option<Claim>) {
        if self.coherence.shared_tier().is_none() {
            return;
        }
        let bytes = entry.weight().min(MAX_UNSENT_BYTES as usize) as u32;
        let room = self.unsent.acquire_many(bytes).await;
        let entry = entry.clone();
        tokio::spawn(async move {
            self.share(primary, &entry, claim).await;
            drop(room);
        });
    }

    /// Returns once every entry so far has been offered.
    pub async fn finish_sharing(&self) {
        let _ = self.unsent.acquire_many(MAX_UNSENT_BYTES).await;
    }

    /// Offers an entry to the shared store, and returns whether that found it valid.
    pub(super) async fn share(&self, primary: Key, entry: &Entry, claim: Option<Claim>) -> bool {
        let Some(SharedTier { store, at, is_full: false }) = self.coherence.shared_tier() else {
            return false;
        };
        // Read first, since a check that advances it may also find a soft purge, which the store would not keep.
        let stamp = entry.stamp();
        if entry.is_soft_purged() {
            if let Some(claim) = claim {
                claim.release();
            }
            return false;
        }
        if entry.content.body.len() > MAX_SHARED_BODY {
            drop(claim);
            return self.coherence.verify(entry).await;
        }
        let offer = Offer { primary, entry, stamp, claim: claim.as_ref().map(|claim| claim.id) };
        let Ok(is_accepted) = store.write(at, offer).await else { return false };
        if let Some(claim) = claim {
            claim.forget();
        }
        if is_accepted {
            entry.advance_stamp(at.cursor);
        }
        is_accepted
    }
}
