//! The one place where an answer becomes the client's response, and is counted and logged.

mod compress;
mod conditions;
mod links;
mod payload;
mod report;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Response, header};
use http_body::Body as _;

pub use self::compress::Compressor;
pub use self::report::DisconnectGuard;
use super::answer::Answer;
use super::request::Exchange;
use crate::net::body::{self, Body};
use crate::rules::credentials::Credentials;
use crate::rules::directives::Directives;
use crate::rules::downstream;
use crate::rules::fields::CACHE_STATUS;
use crate::rules::reason::Outcome;
use crate::support::time::steady_time;

pub fn response(
    compressor: &'static Compressor,
    mut exchange: Arc<Exchange>,
    answer: Answer,
) -> Response<Body> {
    exchange.trace("respond", answer.cause.reason);
    let now = steady_time();
    let cache_status = report::cache_status(&answer, now);
    let summary = report::Summary::of(&exchange, &answer);
    let outcome = answer.cause.reason.outcome();
    let applies_conditions = answer.is_whole && exchange.scan.conditional;
    let may_be_old = answer.may_be_old();
    let public_origin = links::public_origin(&exchange);
    let mut response = payload::response(compressor, &mut exchange, answer, now);

    let is_cached =
        matches!(outcome, Outcome::Hit | Outcome::Stale | Outcome::Miss) && !exchange.route().shadow;
    if let Some(replacement) = exchange.route().client_cache_control.as_ref().filter(|_| is_cached) {
        replace_cache_control(response.headers_mut(), replacement, &exchange.scan.credentials);
    }
    if !exchange.config().settings.cache.keep_tag_headers {
        downstream::hide_longer_lifetimes(response.headers_mut());
    }
    if is_cached && may_be_old {
        downstream::expire(response.headers_mut());
    }
    if applies_conditions {
        conditions::apply(&exchange, &mut response);
    }
    if let Some(public_origin) = public_origin {
        links::rewrite(response.headers_mut(), &exchange.target().url, &public_origin);
    }
    if exchange.method == Method::HEAD {
        strip_body(&mut response);
    }
    response.headers_mut().append(CACHE_STATUS, cache_status);
    summary.record(&exchange, response.status());
    response
}

/// A route's `Cache-Control` replaces the origin's, but cannot make one user's response shareable.
fn replace_cache_control(headers: &mut HeaderMap, replacement: &HeaderValue, credentials: &Credentials) {
    let original = Directives::of_response(headers).directives;
    let was_private = original.private
        || headers.contains_key(header::SET_COOKIE)
        || (!credentials.is_empty() && !original.public);
    headers.remove(header::EXPIRES);
    headers.insert(header::CACHE_CONTROL, replacement.clone());
    if was_private && !Directives::cache_control(headers).private {
        headers.append(header::CACHE_CONTROL, HeaderValue::from_static("private"));
    }
}

fn strip_body(response: &mut Response<Body>) {
    let body = std::mem::replace(response.body_mut(), body::empty());
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
}
