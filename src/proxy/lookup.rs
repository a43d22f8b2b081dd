//! The key of a read, and what memory holds under it.

use std::sync::Arc;

use http::{HeaderName, header};

use super::Proxy;
use super::answer::Held;
use super::exchange::Exchange;
use crate::coherence::Validity;
use crate::entry::Entry;
use crate::key::Key;
use crate::rules::reason::Reason;
use crate::rules::storable::Scope;
use crate::rules::vary::Chooser;
use crate::rules::{freshness, query, request};
use crate::time::steady_time;
use crate::variant::{Address, Variant, Vary};

/// Where the entries for a request are kept.
#[derive(Clone, Copy)]
pub struct Shelf {
    pub scope: Scope,
    pub primary: Key,
}

impl Shelf {
    /// `partition` is what the identity endpoint named.
    pub fn of(exchange: &Exchange, partition: Option<&[u8]>) -> Self {
        let (route, scan) = (exchange.route(), &exchange.scan);
        let scope = match partition {
            Some(_) => Scope::Partition,
            None if route.per_credential && !scan.credentials.is_empty() => Scope::Credential,
            None => Scope::Everyone,
        };
        let query =
            exchange.uri.query().map(|query| query::keyed(query, &route.ignore_query, route.sort_query));
        // `/a?` is not `/a`, but `/a?utm=1` is, where that parameter is ignored.
        let query = query.filter(|query| !query.is_empty() || route.ignore_query.is_empty());

        let mut key = route.fingerprint.start();
        key.part([scope as u8, exchange.client.tls.into(), query.is_some().into()]);
        key.part(exchange.host()).part(exchange.uri.path()).part(query.as_deref().unwrap_or_default());
        for (name, value) in &scan.keyed {
            let value = request::keyed_value(name, value);
            if !(name == header::FORWARDED && value.iter().all(|byte| *byte == b',')) {
                key.part(name).part(value);
            }
        }
        // No header has an empty name, so this ends their list.
        key.part("");
        match partition {
            Some(partition) => _ = key.part(partition),
            None if scope == Scope::Credential => scan.credentials.add_to_key(&mut key),
            None => {}
        }
        Self { scope, primary: key.finish() }
    }
}

/// A request that the cache may answer.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub exchange: &'a Exchange,
    pub shelf: Shelf,
}

impl<'a> Read<'a> {
    pub fn new(exchange: &'a Exchange, shelf: Shelf) -> Self {
        Self { exchange, shelf }
    }

    pub fn chooser(&self) -> Chooser<'a> {
        Chooser { headers: &self.exchange.headers, scan: &self.exchange.scan }
    }

    pub fn selection(&self, vary: &Vary) -> Option<Key> {
        self.chooser().selection(vary)
    }

    /// The stored variant that is most like this request's, and the headers in which they differ.
    pub fn nearest(&self, stored: Vec<Arc<Variant>>) -> Option<(Arc<Variant>, Vec<HeaderName>)> {
        let own = self.chooser().variant(stored.first()?.vary.clone());
        let compared = stored.into_iter().rev().map(|variant| {
            let differences = own.differences(&variant);
            (variant, differences)
        });
        compared.min_by_key(|(_, differences)| differences.len())
    }

    /// Whether this request's credentials allow it an entry that its key and `Vary` select.
    pub fn may_use(&self, entry: &Entry) -> bool {
        self.shelf.scope != Scope::Everyone
            || entry.content.public
            || self.exchange.scan.credentials.first_outside(&entry.content.variant.vary.names).is_none()
    }

    /// Requests share a fetch when they agree on this.
    pub fn flight_key(&self, address: Address) -> Key {
        let variant = address.secondary();
        let credentials = &self.exchange.scan.credentials;
        if self.shelf.scope != Scope::Everyone || credentials.is_empty() {
            return variant;
        }
        let mut key = variant.child("flight");
        credentials.add_to_key(&mut key);
        key.finish()
    }
}

pub enum Lookup {
    Fresh(Held),
    Miss(Miss),
}

pub struct Miss {
    pub reason: Reason,
    pub address: Address,
    /// A valid entry that is not fresh enough, or with [`Reason::Unverified`], one that may be valid.
    pub prior: Option<Held>,
    /// With [`Reason::Variant`], the headers that keep the request from the stored variants.
    pub differs_in: Vec<HeaderName>,
}

impl Miss {
    fn new(reason: Reason, address: Address, prior: Option<Held>) -> Self {
        Self { reason, address, prior, differs_in: Vec::new() }
    }

    /// The entry that may be revalidated, or served stale where its lifetime allows.
    pub fn expired(&self) -> Option<&Held> {
        self.prior.as_ref().filter(|_| self.reason == Reason::Expired)
    }
}

impl Proxy {
    /// `synced` is what [`Cache::synced`](crate::cache::Cache::synced) said for this request.
    pub(super) fn look_up(&self, read: Read<'_>, synced: bool) -> Lookup {
        let primary = read.shelf.primary;
        let found = self.cache.find(primary, |vary| read.selection(vary));
        let (key, address) = (primary, found.address);
        let reason = match found.entry.filter(|(entry, _)| read.may_use(entry)) {
            _ if !synced => Reason::StoreDown,
            None => return Lookup::Miss(self.absent(read, address)),
            Some((_, Validity::Invalidated)) => Reason::Invalidated,
            Some((entry, Validity::Unknown)) => {
                return Lookup::Miss(Miss::new(Reason::Unverified, address, Some(Held { key, entry })));
            }
            Some((entry, Validity::Valid)) => return judge(read, Held { key, entry }),
        };
        Lookup::Miss(Miss::new(reason, address, None))
    }

    /// The miss of a request for which nothing is stored.
    pub(super) fn absent(&self, read: Read<'_>, address: Address) -> Miss {
        let nearest = read.nearest(self.cache.variants(address.primary));
        let differs_in = nearest.map(|(_, differences)| differences).unwrap_or_default();
        let reason = if differs_in.is_empty() { Reason::Cold } else { Reason::Variant };
        Miss { differs_in, ..Miss::new(reason, address, None) }
    }
}

/// Decides whether a valid entry is fresh enough for this request.
pub fn judge(read: Read<'_>, held: Held) -> Lookup {
    let (now, lifetime) = (steady_time(), &held.entry.content.lifetime);
    let honors_client = read.exchange.config().settings.cache.honor_client_no_cache;
    let reason = if honors_client && !freshness::satisfies(lifetime, &read.exchange.headers, now) {
        Reason::ClientAsked
    } else if now < lifetime.fresh_until {
        return Lookup::Fresh(held);
    } else {
        Reason::Expired
    };
    Lookup::Miss(Miss::new(reason, held.address(), (now < lifetime.keep_until).then_some(held)))
}
