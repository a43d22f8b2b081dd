//! The tier behind memory: loading entries from the shared store, and offering them to it.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::budget::Budget;
use super::claim::{Claim, ClaimStatus};
use crate::coherence::{Coherence, SharedTier, Validity};
use crate::model::{Address, Clock, Entry, Key, Vary};
use crate::store::{ClaimRequest, Offer, ReadRequest, ReadResult};

/// Larger bodies stay in the replica's own memory.
pub const MAX_SHARED_BODY: usize = 1 << 20;
/// The bytes of entries that may be on their way to the store after their clients were answered.
const MAX_UNSENT_BYTES: u32 = 8 << 20;

/// A request, as the shared tier needs to know it.
pub trait CacheRequest {
    fn selection(&self, vary: &Vary) -> Option<Key>;

    /// Requests share a fetch when they agree on this.
    fn flight_key(&self, address: Address) -> Key;
}

#[derive(Clone, Copy)]
pub enum Claiming {
    No,
    /// Try to claim the fetch. This holds the token of the replica that had the claim last time.
    Yes(Option<u64>),
}

pub struct Loaded {
    /// With a selection, if the store knew which headers select.
    pub address: Address,
    pub entry: Option<(Arc<Entry>, Validity)>,
    pub claim: ClaimStatus,
}

pub struct SharedCache {
    coherence: &'static Coherence,
    budget: Budget,
    unsent: Semaphore,
}

impl SharedCache {
    pub(super) fn new(coherence: &'static Coherence, budget: Budget) -> Self {
        Self { coherence, budget, unsent: Semaphore::new(MAX_UNSENT_BYTES as usize) }
    }

    pub(super) async fn read(
        &self,
        address: Address,
        not_before: Clock,
        request: &impl CacheRequest,
        claiming: Claiming,
    ) -> (Option<Arc<Entry>>, ClaimStatus) {
        let Some(SharedTier { store, at, is_full }) = self.coherence.shared_tier() else {
            return (None, ClaimStatus::Unclaimed);
        };
        let claim_request = match claiming {
            Claiming::Yes(waiting_for) if !is_full => Some(ClaimRequest {
                keys: [Address::of_url(address.primary), address].map(|address| request.flight_key(address)),
                token: fastrand::u64(..),
                waiting_for,
            }),
            _ => None,
        };
        match store.read(at, ReadRequest { address, not_before, claim_request }).await {
            Ok(ReadResult { entry, claim_result }) => {
                (entry.and_then(|entry| self.within_budget(entry)), ClaimStatus::of(claim_result, store))
            }
            Err(_) => (None, ClaimStatus::Unclaimed),
        }
    }

    fn within_budget(&self, mut entry: Arc<Entry>) -> Option<Arc<Entry>> {
        if let Some(Entry { content, .. }) = Arc::get_mut(&mut entry) {
            content.body = self.budget.admit(std::mem::take(&mut content.body))?;
        }
        Some(entry)
    }

    /// Offers an entry that is known to be valid, without keeping its client waiting unless many are on their way.
    pub(super) async fn offer_later(&'static self, primary: Key, entry: &Arc<Entry>, claim: Option<Claim>) {
        if self.coherence.shared_tier().is_none() {
            return;
        }
        let bytes = entry.weight().min(MAX_UNSENT_BYTES as usize) as u32;
        let room = self.unsent.acquire_many(bytes).await;
        let entry = entry.clone();
        tokio::spawn(async move {
            self.offer(primary, &entry, claim).await;
            drop(room);
        });
    }

    /// Returns once every entry so far has been offered.
    pub async fn finish_offers(&self) {
        let _ = self.unsent.acquire_many(MAX_UNSENT_BYTES).await;
    }

    /// Offers an entry to the shared store, and returns whether that found it valid.
    pub(super) async fn offer(&self, primary: Key, entry: &Entry, claim: Option<Claim>) -> bool {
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
