//! Looking for a read's entry: in memory, and then in the shared store.

use std::sync::Arc;

use http::HeaderName;
use tokio::time::Instant;

use super::Read;
use super::plan::{Demands, Miss, Plan, Stored, plan};
use crate::coherence::Validity;
use crate::entry::Entry;
use crate::key::Key;
use crate::proxy::answer::Provenance;
use crate::rules::reason::{Cause, Reason};
use crate::rules::storable::Scope;
use crate::time::steady_time;
use crate::variant::{Address, Variant, Vary};

/// The entry that a read lacks.
pub struct Wanted {
    pub address: Address,
    pub miss: Miss,
}

pub enum Search {
    /// The entry is fresh, and right for the requests that arrived before `as_of`.
    Found {
        entry: Arc<Entry>,
        as_of: Instant,
        provenance: Provenance,
    },
    Missed(Wanted),
}

impl Read {
    pub fn look_in_memory(&self) -> (Plan, Address) {
        // Read first: what the cache finds holds only for requests that a sync had already admitted.
        let is_synced = self.proxy.coherence.is_synced(self.exchange.arrived);
        let is_vouched = self.proxy.coherence.source.holds_for(self.exchange.arrived);
        let is_valid = |(_, validity): &(_, Validity)| *validity == Validity::Valid;
        let found = self.proxy.cache.find(self.key.digest, |vary| self.selection(vary));
        let stored = match found.entry.filter(|(entry, _)| self.may_use(entry)) {
            _ if !is_synced => Stored::Unusable,
            found if !is_vouched => Stored::Unvouched(found.filter(is_valid).map(|(entry, _)| entry)),
            None => Stored::Nothing,
            Some((_, Validity::Invalidated(_))) => Stored::Invalidated,
            Some((entry, Validity::Unknown)) => Stored::Unverified(entry),
            Some((entry, Validity::Valid)) => Stored::Valid(entry),
        };
        (self.plan(stored), found.address)
    }

    /// Looks in memory, and asks the shared store for what memory lacks or cannot vouch for.
    pub async fn search(&self) -> Search {
        let (mut miss, address) = match self.look_in_memory() {
            (Plan::Serve(entry), _) => {
                return Search::Found { entry, as_of: self.exchange.arrived, provenance: Provenance::Memory };
            }
            (Plan::Miss(miss @ (Miss::StoreDown | Miss::OutboxLagging(_)), _), address) => {
                return Search::Missed(Wanted { address, miss });
            }
            (Plan::Miss(miss, _), address) => (miss, address),
        };
        let as_of = Instant::now();
        let found = |entry| Search::Found { entry, as_of, provenance: Provenance::SharedStore };
        if let Miss::Unverified(entry) = &miss
            && self.proxy.coherence.verify(entry).await
        {
            match self.plan(Stored::Valid(entry.clone())) {
                Plan::Serve(entry) => return found(entry),
                Plan::Miss(verified, _) => miss = verified,
            }
        }
        let loaded = self.proxy.cache.load(address, |vary| self.selection(vary)).await;
        match loaded.filter(|entry| self.may_use(entry)).map(|entry| self.plan(Stored::Valid(entry))) {
            Some(Plan::Serve(entry)) => found(entry),
            Some(Plan::Miss(miss, _)) => {
                let address = miss.prior().map_or(address, |entry| entry.address(address.primary));
                Search::Missed(Wanted { address, miss })
            }
            None => Search::Missed(Wanted { address, miss }),
        }
    }

    pub(super) fn plan(&self, stored: Stored) -> Plan {
        let is_heeded = self.exchange.config().settings.cache.honor_client_no_cache;
        plan(stored, &Demands { headers: &self.exchange.headers, is_heeded }, steady_time())
    }

    pub(super) fn selection(&self, vary: &Vary) -> Option<Key> {
        self.exchange.chooser().selection(vary)
    }

    /// Whether this request's credentials allow it an entry that its key and headers select.
    pub fn may_use(&self, entry: &Entry) -> bool {
        self.key.scope != Scope::Everyone
            || entry.content.public
            || self.exchange.scan.credentials.first_outside(&entry.content.variant.vary.names).is_none()
    }

    /// Requests share a fill when they agree on this.
    pub fn flight_key(&self, address: Address) -> Key {
        let credentials = &self.exchange.scan.credentials;
        if self.key.scope != Scope::Everyone || credentials.is_empty() {
            return address.secondary();
        }
        let mut key = address.secondary().child("flight");
        credentials.add_to_key(&mut key);
        key.finish()
    }

    /// What a miss is reported as. If other variants are stored, it names the headers that keep it from them.
    pub fn cause_of(&self, miss: &Miss) -> Cause {
        let nearest = matches!(miss, Miss::Absent).then(|| self.nearest_variant()).flatten();
        match nearest {
            Some((_, headers)) if !headers.is_empty() => Cause::blaming(Reason::Variant, headers),
            _ => miss.reason().into(),
        }
    }

    /// The stored variant that is most like this request's, and the headers in which they differ.
    pub fn nearest_variant(&self) -> Option<(Arc<Variant>, Vec<HeaderName>)> {
        let stored = self.proxy.cache.variants(self.key.digest);
        let own = self.exchange.chooser().variant(stored.first()?.vary.clone());
        let compared = stored.into_iter().rev().map(|variant| {
            let differences = own.differences(&variant);
            (variant, differences)
        });
        compared.min_by_key(|(_, differences)| differences.len())
    }
}
