//! The key of a read, and what memory holds under it.

use http::HeaderName;

use super::Proxy;
use super::answer::Held;
use super::exchange::Exchange;
use crate::cache::Validity;
use crate::entry::{Entry, wall_time};
use crate::key::Key;
use crate::rules::reason::Reason;
use crate::rules::storable::Scope;
use crate::rules::{freshness, request, vary};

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
        let query = exchange
            .uri
            .query()
            .map(|query| request::keyed_query(query, &route.ignore_query, route.sort_query));
        // `/a?` is not `/a`, but `/a?utm=1` is, where that parameter is ignored.
        let query = query.filter(|query| !query.is_empty() || route.ignore_query.is_empty());

        let mut key = route.fingerprint.start();
        key.part([scope as u8, exchange.client.tls.into(), query.is_some().into()]);
        key.part(exchange.host()).part(exchange.uri.path()).part(query.as_deref().unwrap_or_default());
        for (name, value) in &scan.keyed {
            key.part(name).part(request::keyed_value(name, value));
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

    pub fn variant_key(&self, names: &[HeaderName]) -> Key {
        vary::variant_key(self.shelf.primary, names, &self.exchange.headers, &self.exchange.scan.credentials)
    }

    /// Whether this request's credentials allow it an entry that its key and `Vary` select.
    pub fn may_use(&self, entry: &Entry) -> bool {
        self.shelf.scope != Scope::Everyone
            || entry.content.public
            || self.exchange.scan.credentials.first_outside(&entry.content.vary).is_none()
    }

    /// Requests share a fetch when they agree on this.
    pub fn flight_key(&self, variant: Key) -> Key {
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
    /// The key of the request's variant, as far as that is known.
    pub key: Key,
    /// A valid entry that is not fresh enough, or with [`Reason::Unverified`], one that may be valid.
    pub prior: Option<Held>,
}

impl Miss {
    /// The entry that may be revalidated, or served stale where its lifetime allows.
    pub fn expired(&self) -> Option<&Held> {
        self.prior.as_ref().filter(|_| self.reason == Reason::Expired)
    }
}

impl Proxy {
    /// `synced` is what [`Cache::synced`](crate::cache::Cache::synced) said for this request.
    pub(super) fn look_up(&self, read: Read<'_>, synced: bool) -> Lookup {
        let primary = read.shelf.primary;
        let found = self.cache.find(primary, |names| read.variant_key(names));
        let key = found.key;
        let reason = match found.entry.filter(|(entry, _)| read.may_use(entry)) {
            _ if !synced => Reason::StoreDown,
            None if key == primary => Reason::Cold,
            None => Reason::Variant,
            Some((_, Validity::Invalidated)) => Reason::Invalidated,
            Some((entry, Validity::Unknown)) => {
                return Lookup::Miss(Miss {
                    reason: Reason::Unverified,
                    key,
                    prior: Some(Held { key, entry }),
                });
            }
            Some((entry, Validity::Valid)) => return judge(read, Held { key, entry }),
        };
        Lookup::Miss(Miss { reason, key, prior: None })
    }
}

/// Decides whether a valid entry is fresh enough for this request.
pub fn judge(read: Read<'_>, held: Held) -> Lookup {
    let (now, lifetime) = (wall_time(), &held.entry.content.lifetime);
    let honors_client = read.exchange.config().settings.cache.honor_client_no_cache;
    let reason = if honors_client && !freshness::satisfies(lifetime, &read.exchange.headers, now) {
        Reason::ClientAsked
    } else if now < lifetime.fresh_until {
        return Lookup::Fresh(held);
    } else {
        Reason::Expired
    };
    Lookup::Miss(Miss { reason, key: held.key, prior: (now < lifetime.keep_until).then_some(held) })
}
