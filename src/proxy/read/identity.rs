//! Asks the API who is calling, so that callers who see the same data share entries.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, StatusCode, header};

use super::{Detour, Plan, Read, Wanted};
use crate::body;
use crate::config::Identity;
use crate::proxy::answer::{Answer, Provenance};
use crate::proxy::request::{Exchange, Phrasing, PrimaryKey};
use crate::proxy::{Proxy, off_hit_path};
use crate::rules::reason::Reason;

pub async fn key_in_partition(
    proxy: &'static Proxy,
    exchange: &Arc<Exchange>,
    identity: &Identity,
) -> Result<PrimaryKey, Detour> {
    let key = PrimaryKey::of_identity(exchange, identity);
    // An identity has no variants, so a warm one is found without making up its request.
    let lookup = Read { proxy, exchange: exchange.clone(), key };
    let answer = match lookup.look_in_memory() {
        (Plan::Serve(entry), _) => lookup.serve(entry, Reason::Fresh, Provenance::Memory),
        (Plan::Miss(..), _) => off_hit_path(ask(lookup, identity)).await,
    };
    let status = answer.status();
    match answer.only_header(&identity.header) {
        Some(partition) if status.is_success() && !partition.is_empty() => {
            Ok(PrimaryKey::in_partition(exchange, partition.as_bytes()))
        }
        _ if is_refusal(status) => {
            Err(Detour::Refused(Box::new(off_hit_path(refuse(exchange, identity, answer)).await)))
        }
        _ => Err(Detour::Pass(Reason::NoIdentity)),
    }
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
