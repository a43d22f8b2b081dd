//! Asks the API who is calling, so that callers who see the same data share entries.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::Proxy;
use super::answer::{Answer, Held};
use super::exchange::Exchange;
use super::lookup::{Lookup, Read, Shelf};
use crate::coherence::Validity;
use crate::config::Identity;
use crate::rules::reason::Reason;
use crate::rules::roles::Role;
use crate::rules::storable::Scope;
use crate::time::steady_time;

impl Proxy {
    /// Finds where a request's entries are kept, or the answer that it gets instead.
    pub(super) async fn identify(
        &'static self,
        exchange: &Exchange,
        synced: bool,
    ) -> Result<Shelf, Box<Answer>> {
        let Some(identity) =
            exchange.route().identity.as_ref().filter(|_| !exchange.scan.credentials.is_empty())
        else {
            return Ok(Shelf::of(exchange, None));
        };
        if !synced {
            return Err(Box::new(Box::pin(exchange.pass(None, Reason::StoreDown)).await));
        }
        let shelf = shelf_of_identity(exchange, identity);
        // An identity has no variants, so a warm one is found without making up its request.
        let found = self.cache.find(shelf.primary, |_| None);
        let answer = match found.entry {
            Some((entry, Validity::Valid)) if entry.is_fresh(steady_time()) => {
                Answer::entry(Reason::Fresh, Held { key: shelf.primary, entry })
            }
            _ => Box::pin(self.fetch_identity(exchange, identity, shelf)).await,
        };
        let status = answer.status();
        match answer.only_header(&identity.header) {
            Some(partition) if status.is_success() && !partition.is_empty() => {
                Ok(Shelf::of(exchange, Some(partition.as_bytes())))
            }
            _ if is_refusal(status) => Err(Box::new(Box::pin(refuse(exchange, identity, answer)).await)),
            _ => Err(Box::new(Box::pin(exchange.pass(None, Reason::NoIdentity)).await)),
        }
    }

    async fn fetch_identity(&'static self, exchange: &Exchange, identity: &Identity, shelf: Shelf) -> Answer {
        let question = question(exchange, identity, &[header::HOST]);
        let read = Read::new(&question, shelf);
        match self.look_up(read, true) {
            Lookup::Fresh(held) => Answer::entry(Reason::Fresh, held),
            Lookup::Miss(miss) => self.miss(read, miss).await,
        }
    }
}

/// What an identity endpoint is told about the calling service.
fn workloads(exchange: &Exchange) -> impl Iterator<Item = &(HeaderName, HeaderValue)> {
    let roles = &exchange.config().request_rules.roles;
    exchange.scan.keyed.iter().filter(|(name, _)| roles.of(name) == Role::Workload)
}

/// The request to the identity endpoint: who calls, and of the client's other headers only `also`.
fn question(exchange: &Exchange, identity: &Identity, also: &[HeaderName]) -> Exchange {
    let mut headers: HeaderMap =
        exchange.scan.credentials.headers().chain(workloads(exchange)).cloned().collect();
    headers.extend(also.iter().filter_map(|name| Some((name.clone(), exchange.headers.get(name)?.clone()))));
    exchange.derive(identity.uri.clone(), headers)
}

fn is_refusal(status: StatusCode) -> bool {
    status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN
}

/// A page on another origin can read a refusal only with the CORS headers that its `Origin` brings.
async fn refuse(exchange: &Exchange, identity: &Identity, mut refusal: Answer) -> Answer {
    if exchange.headers.contains_key(header::ORIGIN) {
        let again =
            question(exchange, identity, &[header::HOST, header::ORIGIN]).pass(None, refusal.reason).await;
        if is_refusal(again.status()) {
            refusal = again;
        }
    }
    Answer { reason: Reason::IdentityRefused, ..refusal }
}

/// Routes that name the same endpoint share its answers, and no client's request has such a key.
fn shelf_of_identity(exchange: &Exchange, identity: &Identity) -> Shelf {
    let mut key = exchange.config().routes.find(identity.uri.path()).fingerprint.start();
    let upstream = &exchange.upstream().url;
    key.part([Scope::Identity as u8, upstream.tls.into()]).part(upstream.authority.as_str());
    key.part([exchange.client.tls.into()]).part(exchange.host());
    key.part(identity.uri.path()).part(identity.uri.query().unwrap_or_default());
    exchange.scan.credentials.add_to_key(&mut key);
    for (name, value) in workloads(exchange) {
        key.part(name).part(value);
    }
    Shelf { scope: Scope::Identity, primary: key.finish() }
}
