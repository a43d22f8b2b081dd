//! A read: sync, find its key, look in memory, and do what the plan says.

mod collapse;
mod fleet;
mod identity;
mod lookup;
mod plan;
mod shadow;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

pub use self::collapse::refresh;
pub use self::identity::{Caller, CircuitBreaker};
pub use self::lookup::{Search, Wanted};
use self::plan::Outage;
pub use self::plan::{Action, Miss, Plan, Stored};
use super::answer::{Answer, Payload, Provenance};
use super::request::{Exchange, PrimaryKey};
use super::{Proxy, off_hit_path, pass};
use crate::entry::Entry;
use crate::origin::OriginError;
use crate::rules::reason::{Cause, Reason};
use crate::time::steady_time;

/// A request that the cache may answer, and the key of its entries.
#[derive(Clone)]
pub struct Read {
    pub proxy: &'static Proxy,
    pub exchange: Arc<Exchange>,
    pub key: PrimaryKey,
    /// On a route with an identity, for a request with credentials.
    pub caller: Option<Caller>,
}

pub async fn answer(proxy: &'static Proxy, exchange: &Arc<Exchange>) -> Answer {
    let read = match Read::begin(proxy, exchange).await {
        Ok(read) => read,
        Err(reason) => return off_hit_path(pass::read(exchange, reason)).await,
    };
    if exchange.route().shadow {
        return off_hit_path(shadow::answer(read)).await;
    }
    match read.look_in_memory() {
        (Plan::Serve(entry), _) => {
            proxy.audit.consider(&read, &entry);
            read.serve(entry, Reason::Fresh, Provenance::Memory)
        }
        (Plan::Miss(miss, action), address) => {
            off_hit_path(read.miss(Wanted { address, miss }, action)).await
        }
    }
}

impl Read {
    /// Waits until this replica knows every invalidation from before the request, and finds its key.
    /// Fails with why the request must go past the cache.
    pub async fn begin(proxy: &'static Proxy, exchange: &Arc<Exchange>) -> Result<Self, Reason> {
        let is_synced = proxy.coherence.wait_for_sync(exchange.arrived).await;
        if proxy.coherence.is_bypassed() {
            return Err(Reason::Bypass);
        }
        let identity = exchange.route().identity.as_ref().filter(|_| exchange.has_credentials());
        let caller = match identity {
            None => None,
            Some(_) if !is_synced => return Err(Reason::StoreDown),
            Some(identity) => Some(identity::caller(proxy, exchange, identity).await?),
        };
        let key = match &caller {
            Some(caller) => PrimaryKey::in_partition(exchange, &caller.partition),
            None => PrimaryKey::of(exchange),
        };
        Ok(Self { proxy, exchange: exchange.clone(), key, caller })
    }

    /// Whether the origin answered for someone other than the identity endpoint had said.
    pub fn is_for_another_partition(&self, response: &HeaderMap) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.is_contradicted_by(&self.exchange, response))
    }

    pub fn serve(&self, entry: Arc<Entry>, cause: impl Into<Cause>, provenance: Provenance) -> Answer {
        Answer::new(cause, Payload::Entry { entry, primary: self.key.digest, provenance })
    }

    async fn miss(&self, wanted: Wanted, action: Action) -> Answer {
        match action {
            Action::Fill => {
                let answer = collapse::fill_or_wait(self, wanted).await;
                match outage(&answer) {
                    Some(outage) => off_hit_path(self.cover(outage)).await.unwrap_or(answer),
                    None => answer,
                }
            }
            Action::ServeStale(entry) => {
                collapse::refresh(self, wanted.address);
                self.serve(entry, Reason::Revalidating, Provenance::Memory)
            }
            Action::AskStoreOnly => match off_hit_path(self.search()).await {
                Search::Found(entry, provenance) => self.serve(entry, Reason::Fresh, provenance),
                Search::Missed(_) => Answer::refusal(Reason::NotCached),
            },
            Action::Pass => pass::read(&self.exchange, Reason::RequestNoStore).await,
        }
    }

    async fn cover_for(&self, status: StatusCode) -> Option<Answer> {
        self.cover(Outage::of(status)?).await
    }

    /// An expired entry in place of a failure. It is looked up anew, since it may have been invalidated.
    async fn cover(&self, outage: Outage) -> Option<Answer> {
        if !self.proxy.coherence.wait_for_sync(Instant::now()).await {
            return None;
        }
        let (Plan::Miss(miss, _), _) = self.look_in_memory() else { return None };
        let entry = miss.cover(outage, steady_time())?;
        Some(self.serve(entry, Reason::StaleOnError, Provenance::Memory))
    }
}

fn outage(answer: &Answer) -> Option<Outage> {
    match answer.payload {
        Payload::Failure(OriginError::Unreachable | OriginError::Broken) => Some(Outage::Unreachable),
        _ if answer.reports_failure => Some(Outage::Error),
        _ => Outage::of(answer.status()),
    }
}
