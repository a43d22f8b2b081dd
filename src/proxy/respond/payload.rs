//! The whole response for each kind of payload, in a coding that the client accepts.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use smallvec::SmallVec;

use super::compress::Compressor;
use crate::model::Entry;
use crate::net::body::{self, Body};
use crate::proxy::answer::{Answer, Payload, Provenance};
use crate::proxy::bodies::codec;
use crate::proxy::request::Exchange;
use crate::rules::directives::Directives;
use crate::rules::encoding::{self, Accepted, Coding};
use crate::rules::reason::{Outcome, Reason};
use crate::support::time::Millis;

/// A smaller body is compressed only once it has been asked for twice.
const COMPRESS_AT_ONCE: usize = 16 << 10;

pub fn response(
    compressor: &'static Compressor,
    exchange: &mut Arc<Exchange>,
    answer: Answer,
    now: Millis,
) -> Response<Body> {
    let reason = answer.cause.reason;
    match answer.payload {
        Payload::Entry { entry, primary, provenance } => {
            let coding = wanted_coding(exchange, &entry, reason);
            let compressed = coding.and_then(|coding| compressor.get(primary, &entry, coding));
            let mut response = from_entry(exchange, &entry, coding.zip(compressed));
            let age = entry.content.lifetime.age(now);
            if is_reused(reason) || age > 0 {
                response.headers_mut().append(header::AGE, age.into());
            }
            if let Provenance::OwnFill { unshared: Some(unshared), .. } = provenance {
                response.headers_mut().extend(*unshared);
            }
            response
        }
        Payload::Origin(response) => from_origin(exchange, *response),
        Payload::Failure(error) => error_response(error.reason()),
        Payload::Refusal(reason) => error_response(reason),
    }
}

fn is_reused(reason: Reason) -> bool {
    matches!(reason.outcome(), Outcome::Hit | Outcome::Stale)
}

fn wanted_coding(exchange: &Exchange, entry: &Entry, reason: Reason) -> Option<Coding> {
    let is_large_fill = reason.outcome() == Outcome::Miss && entry.content.body.len() >= COMPRESS_AT_ONCE;
    let is_worth_it = is_reused(reason) || reason == Reason::Revalidated || is_large_fill;
    if !entry.content.compressible || !is_worth_it || exchange.wants_range() {
        return None;
    }
    Accepted::of(&exchange.headers).best()
}

fn from_entry(
    exchange: &mut Arc<Exchange>,
    entry: &Entry,
    compressed: Option<(Coding, bytes::Bytes)>,
) -> Response<Body> {
    let content = &entry.content;
    // Only a body that the cache does not transform is stored in the origin's coding, and varies on it.
    let is_in_origins_coding = content.variant.vary.has(&header::ACCEPT_ENCODING);
    let accepted = is_in_origins_coding.then(|| Accepted::of(&exchange.headers));

    let mut headers = spare_header_map(exchange);
    let hidden = &exchange.config().hidden_headers;
    for (name, value) in content.headers.filter(|name| !hidden.contains(name)) {
        headers.append(name, value);
    }
    let body = match compressed {
        Some((coding, body)) => {
            encoding::relabel(&mut headers, Some(coding));
            body
        }
        None => content.body.clone(),
    };
    let mut response = Response::new(body::full(body));
    *response.status_mut() = content.status;
    *response.headers_mut() = headers;
    if let Some(accepted) = accepted {
        decode_unless_accepted(&mut response, &accepted);
    }
    response
}

/// The request's own map if nothing needs it any more, which saves allocating one.
fn spare_header_map(exchange: &mut Arc<Exchange>) -> HeaderMap {
    let unneeded = Arc::get_mut(exchange).filter(|exchange| !exchange.scan.conditional);
    let mut headers = unneeded.map(|exchange| std::mem::take(&mut exchange.headers)).unwrap_or_default();
    headers.clear();
    headers
}

fn from_origin(exchange: &Exchange, mut response: Response<Body>) -> Response<Body> {
    let config = exchange.config();
    let headers = response.headers_mut();
    let is_hidden = |name: &&HeaderName| config.hidden_headers.contains(name) || config.hides_tags_in(name);
    let hidden: SmallVec<HeaderName, 2> = headers.keys().filter(is_hidden).cloned().collect();
    for name in hidden {
        headers.remove(name);
    }
    if headers.contains_key(header::CONTENT_ENCODING) {
        decode_unless_accepted(&mut response, &Accepted::of(&exchange.headers));
    }
    response
}

fn decode_unless_accepted(response: &mut Response<Body>, accepted: &Accepted) {
    let headers = response.headers();
    if let Some(coding) = Coding::of(headers)
        && !accepted.includes(coding)
        && encoding::is_transformable(headers)
        && !Directives::cache_control(headers).no_transform
        && response.status() != StatusCode::PARTIAL_CONTENT
    {
        codec::decode(response, coding);
    }
}

fn error_response(reason: Reason) -> Response<Body> {
    let text = serde_json::json!({ "error": reason.name(), "detail": reason.explanation() });
    let mut response = Response::new(body::full(format!("{text}\n")));
    *response.status_mut() = reason.error_status();
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if reason == Reason::Overloaded {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
