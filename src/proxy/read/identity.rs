//! Asks the API who is calling, so that callers who see the same data share entries.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, StatusCode, header};

use super::{Detour, Plan, Read, Wanted};
use crate::body::{self, Body};
use crate::config::{Identity, PartitionSource};
use crate::entry::{Content, Entry};
use crate::key::Key;
use crate::proxy::answer::{Answer, Payload, Provenance};
use crate::proxy::request::{Exchange, Phrasing, PrimaryKey};
use crate::proxy::{Proxy, fill, json_body, off_hit_path};
use crate::rules::fields;
use crate::rules::reason::Reason;
use crate::template::{Document, Input, Outline, Partition};

/// Who calls.
#[derive(Clone)]
pub struct Caller {
    pub partition: Arc<Partition>,
    /// The stored answer that says so. What the caller fills is in the right partition only while that holds.
    pub answer: Option<Arc<Entry>>,
}

pub async fn caller(
    proxy: &'static Proxy,
    exchange: &Arc<Exchange>,
    identity: &Identity,
) -> Result<Caller, Detour> {
    let key = PrimaryKey::of_identity(exchange, identity);
    // An identity has no variants, so a warm one is found without making up its request.
    let lookup = Read { proxy, exchange: exchange.clone(), key, caller: None };
    if let (Plan::Serve(entry), _) = lookup.look_in_memory()
        && let Some(Some(partition)) = entry.derived().partition.get().cloned()
    {
        return Ok(Caller { partition, answer: Some(entry) });
    }
    off_hit_path(find_out(lookup, identity)).await
}

async fn find_out(lookup: Read, identity: &Identity) -> Result<Caller, Detour> {
    let answer = ask(lookup.clone(), identity).await;
    if is_refusal(answer.status()) {
        return Err(Detour::Refused(Box::new(refuse(&lookup.exchange, identity, answer).await)));
    }
    let stored = match &answer.payload {
        Payload::Entry { entry, .. } => Some(entry.clone()),
        _ => None,
    };
    let partition = match answer.payload {
        _ if !answer.status().is_success() => None,
        Payload::Entry { entry, .. } => match entry.derived().partition.get() {
            Some(known) => known.clone(),
            None => {
                let Content { headers, body, .. } = &entry.content;
                let partition = named_in(&lookup, &headers.to_map(), body::full(body.clone())).await;
                entry.derived().partition.get_or_init(|| partition).clone()
            }
        },
        Payload::Origin(response) => {
            let (head, body) = response.into_parts();
            named_in(&lookup, &head.headers, body).await
        }
        Payload::Failure(_) | Payload::Refusal(_) => None,
    };
    Ok(Caller { partition: partition.ok_or(Detour::Pass(Reason::NoIdentity))?, answer: stored })
}

/// The partition that the endpoint's answer names.
async fn named_in(lookup: &Read, headers: &HeaderMap, body: Body) -> Option<Arc<Partition>> {
    let Read { proxy, exchange, .. } = lookup;
    if let PartitionSource::Header(name) = &exchange.route().identity.as_ref()?.partition {
        let value = fields::only_line(headers, name).filter(|value| !value.is_empty())?;
        let text = String::from_utf8_lossy(value.as_bytes()).into_owned();
        return Some(Arc::new(Partition { digest: Key::of(value), text }));
    }
    let time_limit = exchange.config().settings.upstream.response_timeout;
    let body = fill::sample(&proxy.cache, body, time_limit).await.ok()?;
    let exchange = exchange.clone();
    let read = move |answer: Input<&Document>| match &exchange.route().identity.as_ref()?.partition {
        PartitionSource::Body(template) => template.partition(answer.known()?).map(Arc::new),
        PartitionSource::Header(_) => None,
    };
    json_body::read_json(headers, body, proxy.cache.max_body(), Outline::whole(), read).await?
}

/// The endpoint is read like any URL, through the cache.
async fn ask(lookup: Read, identity: &Identity) -> Answer {
    let read = Read { exchange: Arc::new(question(&lookup.exchange, identity, &[header::HOST])), ..lookup };
    match read.look_in_memory() {
        (Plan::Serve(entry), _) => read.serve(entry, Reason::Fresh, Provenance::Memory),
        (Plan::Miss(miss, action), address) => read.miss(Wanted { address, miss }, action).await,
    }
}

/// The request to the identity endpoint: who calls, and of the client's other headers only `also`.
fn question(exchange: &Exchange, identity: &Identity, also: &[HeaderName]) -> Exchange {
    let mut headers: HeaderMap = exchange.caller_headers().cloned().collect();
    headers.extend(also.iter().filter_map(|name| Some((name.clone(), exchange.headers.get(name)?.clone()))));
    exchange.derive(identity.uri.clone(), headers)
}

fn is_refusal(status: StatusCode) -> bool {
    status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN
}

/// A page on another origin can read a refusal only with the CORS headers that its `Origin` brings.
async fn refuse(exchange: &Exchange, identity: &Identity, refusal: Answer) -> Answer {
    if exchange.headers.contains_key(header::ORIGIN) {
        let question = question(exchange, identity, &[header::HOST, header::ORIGIN]);
        if let Ok(response) = question.forward(Phrasing::AsSent(body::empty())).await
            && is_refusal(response.status())
        {
            return Answer::origin(Reason::IdentityRefused, response);
        }
    }
    refusal.because(Reason::IdentityRefused)
}
