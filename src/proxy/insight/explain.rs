//! Walks a request through the proxy's own steps, and reports why it is or is not cached.

use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::HashMap;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use parking_lot::Mutex;

use super::explanation::{Explanation, LastInvalidation, TagReport};
use crate::body;
use crate::coherence::Validity;
use crate::entry::Entry;
use crate::proxy::Proxy;
use crate::proxy::answer::Provenance;
use crate::proxy::fill::{self, Admitted, Mode};
use crate::proxy::read::{Action, Detour, Miss, Plan, Read, Search};
use crate::proxy::request::{ByHead, Exchange, Intent};
use crate::rules::query;
use crate::rules::reason::{Cause, Reason};
use crate::server::Client;
use crate::tag::TagList;
use crate::time::steady_time;

/// The `Host` of the latest fill, which explain assumes for a bare path.
#[derive(Default)]
pub struct UsualHost(Mutex<Option<HeaderValue>>);

impl UsualHost {
    pub fn note(&self, host: &[u8]) {
        if let Some(mut usual) = self.0.try_lock()
            && usual.as_ref().is_none_or(|usual| usual != host)
        {
            *usual = HeaderValue::from_bytes(host).ok();
        }
    }
}

/// If nothing can be served, it asks the origin once and does not store the answer.
pub async fn explain(proxy: &'static Proxy, uri: Uri, mut headers: HeaderMap) -> Explanation {
    let live = proxy.live();
    let usual_host = proxy.usual_host.0.lock().clone();
    if let Some(host) = usual_host.or_else(|| live.config.settings.proxy.listen.to_string().parse().ok()) {
        headers.entry(header::HOST).or_insert(host);
    }
    let client =
        Client { ip: Ipv4Addr::LOCALHOST.into(), tls: live.config.tls.is_some(), is_ambiguous: false };
    let exchange = Arc::new(Exchange::made_up(live, uri, headers, client));

    let route =
        Some(exchange.route()).filter(|route| route.is_configured()).map(|route| route.pattern.clone());
    let mut report = Explanation { url: query::redacted(&exchange.uri), route, ..Explanation::default() };
    let (cause, tags) =
        trace(proxy, &exchange, &mut report).await.unwrap_or_else(|cause| (cause, TagList::default()));
    report.describe_cause(&cause);
    if let Some(unsettled) = proxy.coherence.unsettled(&tags, exchange.arrived) {
        report.describe_settling(unsettled);
    }
    report.tags = last_invalidations(proxy, &tags.deduplicated()).await;
    report
}

/// How the request would be answered, and the tags of its entry. Fails with why it would have none.
async fn trace(
    proxy: &'static Proxy,
    exchange: &Arc<Exchange>,
    report: &mut Explanation,
) -> Result<(Cause, TagList), Cause> {
    match Intent::by_head(exchange, body::empty()) {
        ByHead::Known(Intent::Read) => {}
        ByHead::Known(Intent::Write(_)) | ByHead::DependsOn(_) => return Err(Reason::Method.into()),
        ByHead::Known(Intent::Tunnel) => return Err(Reason::Upgrade.into()),
        ByHead::Known(Intent::Pass(_, reason) | Intent::Refuse(reason)) => return Err(reason.into()),
    }
    let read = Read::begin(proxy, exchange).await.map_err(|detour| match detour {
        Detour::Pass(reason) => reason.into(),
        Detour::Refused(refusal) => refusal.cause,
    })?;
    report.describe_key(&read);
    let mut served = |entry: Arc<Entry>, reason: Reason, tier| {
        report.describe_entry(&entry, tier);
        Ok((reason.into(), entry.tags().clone()))
    };
    let action = match read.look_in_memory().0 {
        Plan::Serve(entry) => return served(entry, Reason::Fresh, "memory"),
        Plan::Miss(_, Action::ServeStale(entry)) => return served(entry, Reason::Revalidating, "memory"),
        Plan::Miss(_, Action::Pass) => return Err(Reason::RequestNoStore.into()),
        Plan::Miss(_, action) => action,
    };
    let miss = match read.search().await {
        Search::Found(entry, Provenance::Memory) => {
            return served(entry, Reason::Fresh, "memory");
        }
        Search::Found(entry, _) => return served(entry, Reason::Fresh, "redis"),
        Search::Missed(wanted) => wanted.miss,
    };
    match (action, stored_for_usual_clients(&read, &miss)) {
        (_, Some(entry)) => served(entry, Reason::Fresh, "memory"),
        (Action::AskStoreOnly, None) => Err(Reason::NotCached.into()),
        (_, None) => Ok((read.cause_of(&miss), try_fill(&read).await?)),
    }
}

/// Nearly every client negotiates, so a question that does not is taken to be about any of them.
fn stored_for_usual_clients(read: &Read, miss: &Miss) -> Option<Arc<Entry>> {
    let is_left_open = |name: &HeaderName| {
        [header::ACCEPT, header::ACCEPT_LANGUAGE].contains(name) && !read.exchange.headers.contains_key(name)
    };
    let (variant, differences) = read.nearest_variant().filter(|_| matches!(miss, Miss::Absent))?;
    let (entry, validity) = read.proxy.cache.find(read.key.digest, |_| variant.selection).entry?;
    let is_usable = validity == Validity::Valid && entry.is_fresh(steady_time()) && read.may_use(&entry);
    (is_usable && differences.iter().all(is_left_open)).then_some(entry)
}

/// Takes a fill's steps short of storing, and returns the tags that its entry would have.
async fn try_fill(read: &Read) -> Result<TagList, Cause> {
    let fetched = fill::fetch(read, Mode::Normal, None).await.map_err(|error| error.reason())?;
    let (draft, response) = Admitted::by_head(read, &fetched)?.prepare(read, fetched);
    // A body of unknown length shows only by being read whether it fits.
    let time_limit = read.exchange.config().settings.upstream.response_timeout;
    let body = fill::sample(&read.proxy.cache, response.into_body(), time_limit)
        .await
        .map_err(|why| why.reason())?;
    let (entry, _) = draft.seal(read, body).await?;
    Ok(entry.tags().clone())
}

async fn last_invalidations(proxy: &Proxy, tags: &TagList) -> Vec<TagReport> {
    let mut latest: HashMap<&str, Option<LastInvalidation>> = tags.iter().map(|tag| (tag, None)).collect();
    for record in proxy.coherence.history().await {
        for tag in record.invalidation.tags.iter() {
            if let Some(unseen @ None) = latest.get_mut(tag) {
                *unseen = Some(LastInvalidation {
                    time: record.when(),
                    source: record.invalidation.source.clone(),
                });
            }
        }
    }
    tags.iter()
        .map(|tag| TagReport { tag: tag.to_owned(), last_invalidation: latest.remove(tag).flatten() })
        .collect()
}
