//! The one place where an answer becomes the client's response, and is counted and logged.

use std::fmt::Write;

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use http_body::Body as _;

use super::answer::{Answer, Held, Payload, Via};
use super::exchange::Exchange;
use super::{Proxy, codec};
use crate::body::{self, Body};
use crate::rules::directives::Directives;
use crate::rules::encoding::{self, Accepted, Coding};
use crate::rules::fields::CACHE_STATUS;
use crate::rules::range::{self, Selection};
use crate::rules::reason::{Outcome, Reason};
use crate::rules::{conditional, query, tags, vary};
use crate::time::{Millis, steady_time};

/// A smaller body is compressed only once it has been asked for twice.
const COMPRESS_AT_ONCE: usize = 16 << 10;
/// How many headers a `detail` names.
const MAX_BLAMED: usize = 4;

impl Proxy {
    pub(super) fn deliver(&'static self, exchange: &mut Exchange, answer: Answer) -> Response<Body> {
        let now = steady_time();
        let cache_status = cache_status(exchange, &answer, now);
        let Answer { reason, via, payload, unshared, .. } = answer;
        let mut response = match payload {
            Payload::Entry(held) => self.entry_response(exchange, &held, reason, now),
            Payload::Origin(response) => origin_response(exchange, *response),
            Payload::Error(reason) => error_response(reason),
        };
        if let Some(unshared) = unshared {
            response.headers_mut().extend(*unshared);
        }
        let is_head = exchange.method == Method::HEAD;
        if is_head || exchange.method == Method::GET {
            if let Some(replacement) = &exchange.route().client_cache_control
                && matches!(reason.outcome(), Outcome::Hit | Outcome::Stale | Outcome::Miss)
            {
                replace_cache_control(
                    response.headers_mut(),
                    replacement,
                    !exchange.scan.credentials.is_empty(),
                );
            }
            if exchange.scan.conditional {
                apply_conditions(&exchange.headers, &mut response, is_head);
            }
        }
        if is_head {
            strip_body(&mut response);
        }
        response.headers_mut().append(CACHE_STATUS, cache_status);
        report(exchange, reason, via, response.status());
        response
    }

    fn entry_response(
        &'static self,
        exchange: &mut Exchange,
        held: &Held,
        reason: Reason,
        now: Millis,
    ) -> Response<Body> {
        let content = &held.entry.content;
        let is_reused = matches!(reason.outcome(), Outcome::Hit | Outcome::Stale);
        let wants_range = exchange.scan.conditional && exchange.headers.contains_key(header::RANGE);
        let is_large_fill = reason.outcome() == Outcome::Miss && content.body.len() >= COMPRESS_AT_ONCE;
        let is_wanted = is_reused || reason == Reason::Revalidated || is_large_fill;
        let coding = if content.compressible && is_wanted && !wants_range {
            Accepted::of(&exchange.headers).best()
        } else {
            None
        };
        let compressed = coding.and_then(|coding| self.compressed(held, coding));
        // Only a body that the cache does not transform is stored in the origin's coding, and varies on it.
        let accepted = content
            .variant
            .vary
            .names
            .contains(&header::ACCEPT_ENCODING)
            .then(|| Accepted::of(&exchange.headers));

        // Unless its conditions are still needed, the request's map is reused, which saves allocating one.
        let mut headers =
            if exchange.scan.conditional { HeaderMap::new() } else { std::mem::take(&mut exchange.headers) };
        headers.clear();
        let hidden = &exchange.config().hidden_headers;
        for (name, value) in content.headers.filter(|name| !hidden.contains(name)) {
            headers.append(name, value);
        }
        let age = now.saturating_sub(content.lifetime.born) / 1000;
        if is_reused || age > 0 {
            headers.append(header::AGE, age.into());
        }
        if compressed.is_some() {
            encoding::relabel(&mut headers, coding);
        }
        let mut response = Response::new(body::full(compressed.unwrap_or_else(|| content.body.clone())));
        (*response.status_mut(), *response.headers_mut()) = (content.status, headers);
        if let Some(accepted) = accepted {
            decode_unless_accepted(&mut response, &accepted);
        }
        response
    }
}

fn origin_response(exchange: &Exchange, mut response: Response<Body>) -> Response<Body> {
    let config = exchange.config();
    let headers = response.headers_mut();
    let is_hidden = |name: &&http::HeaderName| {
        let is_tags = config.tag_headers.contains(name) || **name == tags::GROUP_INVALIDATION;
        config.hidden_headers.contains(name) || (is_tags && !config.settings.cache.keep_tag_headers)
    };
    while let Some(name) = headers.keys().find(is_hidden).cloned() {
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

/// A route's `Cache-Control` replaces the origin's, but cannot make one user's response shareable.
fn replace_cache_control(headers: &mut HeaderMap, replacement: &HeaderValue, has_credentials: bool) {
    let original = Directives::of_response(headers).directives;
    let was_private = original.private || (has_credentials && !original.public);
    headers.remove(header::EXPIRES);
    headers.insert(header::CACHE_CONTROL, replacement.clone());
    if was_private && !Directives::cache_control(headers).private {
        headers.append(header::CACHE_CONTROL, HeaderValue::from_static("private"));
    }
}

/// Answers the validators and the range that a fill leaves out.
fn apply_conditions(request: &HeaderMap, response: &mut Response<Body>, is_head: bool) {
    if conditional::is_not_modified(request, response.status(), response.headers()) {
        (*response.status_mut(), *response.body_mut()) = (StatusCode::NOT_MODIFIED, body::empty());
        conditional::BODY_HEADERS.iter().for_each(|name| _ = response.headers_mut().remove(name));
        return;
    }
    let applies = !is_head
        && response.status() == StatusCode::OK
        && conditional::range_applies(request, response.headers());
    let Some(asked) = request.get(header::RANGE).filter(|_| applies) else { return };
    let Body::Whole(whole) = response.body() else { return };
    let whole = whole.clone();
    let (status, part, position) = match range::select(asked.as_bytes(), whole.len()) {
        Selection::Whole => return,
        Selection::Unsatisfiable => {
            // Or a cache downstream could take the refusal for the resource.
            response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, "*".to_owned())
        }
        Selection::Part(part) => {
            (StatusCode::PARTIAL_CONTENT, part.clone(), format!("{}-{}", part.start, part.end - 1))
        }
    };
    if let Ok(content_range) = HeaderValue::try_from(format!("bytes {position}/{}", whole.len())) {
        response.headers_mut().insert(header::CONTENT_RANGE, content_range);
        (*response.status_mut(), *response.body_mut()) = (status, body::part_of(&whole, part));
    }
}

fn strip_body(response: &mut Response<Body>) {
    let body = std::mem::replace(response.body_mut(), body::empty());
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
}

/// RFC 9211.
fn cache_status(exchange: &Exchange, answer: &Answer, now: Millis) -> HeaderValue {
    let Answer { reason, via, ref payload, ref blamed, .. } = *answer;
    let mut text = String::with_capacity(32);
    if matches!(reason, Reason::Fresh | Reason::Revalidating) {
        text.push_str("tagcache; hit");
    } else {
        text.extend(["tagcache; fwd=", reason.forward_cause()]);
        text.push_str(if reason == Reason::Revalidated { "; fwd-status=304" } else { "" });
        text.push_str(match via {
            Via::Stored => "; stored",
            Via::Collapsed => "; collapsed",
            Via::Plain | Via::Redis => "",
        });
    }
    if let (Payload::Entry(Held { entry, .. }), Outcome::Hit | Outcome::Stale) = (payload, reason.outcome()) {
        text.extend(["; ttl=", itoa::Buffer::new().format(entry.content.lifetime.seconds_left(now))]);
    }
    if reason != Reason::Fresh {
        text.extend(["; detail=", reason.name()]);
    }
    for (index, name) in blamed.iter().take(MAX_BLAMED).enumerate() {
        text.extend([if index == 0 { ":" } else { "/" }, name.as_str()]);
    }
    if let (Reason::Credentials, Payload::Origin(response)) = (reason, payload)
        && let Some(name) = exchange
            .scan
            .credentials
            .first_outside(&vary::names(response.headers(), false).unwrap_or_default())
    {
        let _ = write!(text, ":{name}");
    }
    if let (Reason::Secret, Payload::Origin(response)) = (reason, payload)
        && let Some(name) = exchange.config().response_rules.first_secret(response.headers())
    {
        let _ = write!(text, ":{name}");
    }
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static("tagcache"))
}

fn report(exchange: &Exchange, reason: Reason, via: Via, status: StatusCode) {
    let (route, took) = (exchange.route(), exchange.arrived.elapsed());
    exchange.live.target(route).metrics.record(reason, via == Via::Redis, took);
    if exchange.config().settings.log.access {
        tracing::info!(
            target: "tagcache::access",
            client = %exchange.client.ip,
            method = %exchange.method,
            url = query::redacted(&exchange.uri),
            route = route.pattern,
            status = status.as_u16(),
            outcome = reason.outcome().name(),
            reason = reason.name(),
            micros = took.as_micros() as u64,
            "request"
        );
    }
}
