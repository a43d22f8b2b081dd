//! Which flow a request takes.

use std::sync::LazyLock;

use http::{HeaderValue, Method, header};
use http_body::Body as _;
use quick_cache::sync::Cache;

use super::Exchange;
use super::query_body::{self, Gathered, QueryBody};
use crate::body::{self, Body};
use crate::config::Posts;
use crate::key::{Key, KeyBuilder};
use crate::rules::range::ByteRange;
use crate::rules::reason::{Cause, Reason};
use crate::rules::{fields, graphql, write};

/// Whether recent GraphQL requests only read, by their digest, so that a hit parses nothing.
static ONLY_READS: LazyLock<Cache<Key, bool>> = LazyLock::new(|| Cache::new(16_384));

pub enum Intent {
    /// The cache may answer it.
    Read,
    /// It may change something, so it invalidates.
    Write(Body),
    /// It goes to the origin as it is.
    Pass(Body, Cause),
    /// It opens a WebSocket.
    Tunnel,
    Refuse(Reason),
}

/// What a request's head says about its intent.
pub enum ByHead {
    Known(Intent),
    /// It may be a read with a body, which [`Intent::by_body`] finds out.
    DependsOn(Body),
}

impl Intent {
    pub fn by_head(exchange: &Exchange, body: Body) -> ByHead {
        let Exchange { method, scan, .. } = exchange;
        let posts = posts(exchange);
        let is_get = method == Method::GET || method == Method::HEAD;
        let is_post = method == Method::POST;
        ByHead::Known(if let Some(reason) = refusal(exchange, &body) {
            Self::Refuse(reason)
        } else if scan.method_override.is_some() {
            Self::Write(body)
        } else if is_get {
            Self::of_get(exchange, body)
        } else if matches!(method.as_str(), "QUERY" | "SEARCH")
            || (is_post && matches!(posts, Posts::Cached | Posts::GraphQl))
        {
            return ByHead::DependsOn(body);
        } else if write::is_write(method) && !(is_post && posts == Posts::Passed) {
            Self::Write(body)
        } else {
            Self::Pass(body, Reason::Method.into())
        })
    }

    fn of_get(exchange: &Exchange, body: Body) -> Self {
        let only_reads = || {
            body.is_end_stream()
                && remembered(exchange, None, || graphql::url_only_reads(exchange.uri.query()))
        };
        if exchange.on_upgrade.is_some() {
            Self::Tunnel
        } else if exchange.routes().any(|route| route.posts == Posts::GraphQl) && !only_reads() {
            Self::Write(body)
        } else if !body.is_end_stream() {
            Self::Pass(body, Reason::RequestBody.into())
        } else {
            obstacle(exchange).map_or(Self::Read, |cause| Self::Pass(body, cause))
        }
    }

    /// For a read, the body becomes part of the exchange.
    pub async fn by_body(exchange: &mut Exchange, body: Body) -> Self {
        let is_graphql = exchange.routes().any(|route| route.posts == Posts::GraphQl);
        let whole = match query_body::gather(exchange, body).await {
            Ok(Gathered::Whole(whole)) => whole,
            Ok(Gathered::Streaming(body)) if is_graphql => return Self::Write(body),
            Ok(Gathered::Streaming(body)) => return Self::Pass(body, Reason::RequestBody.into()),
            Err(error) => return Self::Refuse(error.reason()),
        };
        // The client has been told to go on, and the origin gets the body at once.
        exchange.headers.remove(header::EXPECT);
        let only_reads = || graphql::body_only_reads(exchange.uri.query(), &exchange.headers, &whole.bytes);
        if is_graphql && !remembered(exchange, Some(&whole), only_reads) {
            return Self::Write(body::full(whole.bytes));
        }
        if let Some(cause) = obstacle(exchange) {
            return Self::Pass(body::full(whole.bytes), cause);
        }
        exchange.body = Some(whole);
        Self::Read
    }
}

fn remembered(exchange: &Exchange, body: Option<&QueryBody>, only_reads: impl FnOnce() -> bool) -> bool {
    let key = match (body, exchange.uri.query()) {
        (Some(body), None) => body.digest,
        (body, query) => {
            let body = body.map_or(&[][..], |body| body.digest.as_ref());
            KeyBuilder::default().part(body).part(query.unwrap_or_default()).finish()
        }
    };
    ONLY_READS.get(&key).unwrap_or_else(|| {
        let verdict = only_reads();
        ONLY_READS.insert(key, verdict);
        verdict
    })
}

/// What a POST is. Where the path's spellings disagree on that, it may be a write.
fn posts(exchange: &Exchange) -> Posts {
    exchange.other_routes().fold(exchange.route().posts, |own, other| match (own, other.posts) {
        (own, other) if own == other => own,
        (Posts::Cached | Posts::Passed, Posts::Cached | Posts::Passed) => Posts::Passed,
        _ => Posts::Writes,
    })
}

/// What keeps a read from the cache.
fn obstacle(exchange: &Exchange) -> Option<Cause> {
    let route = exchange.route();
    // On a POST, a validator is a precondition too.
    if exchange.scan.precondition || (exchange.scan.conditional && exchange.method == Method::POST) {
        Some(Reason::Precondition.into())
    } else if exchange.wants_range() && ByteRange::of(&exchange.headers).is_none() {
        Some(Reason::Range.into())
    } else if !route.cache {
        Some(Reason::RouteOff.into())
    } else if let Some(stricter) = exchange.other_routes().find(|other| !route.is_as_strict_as(other)) {
        Some(Cause::blaming(Reason::AmbiguousPath, [&stricter.pattern]))
    } else {
        let query = exchange.uri.query()?;
        let name = exchange.routes().find_map(|route| route.allow_query.as_ref()?.first_outside(query))?;
        Some(Cause::blaming(Reason::QueryNotAllowed, [name]))
    }
}

fn refusal(exchange: &Exchange, body: &Body) -> Option<Reason> {
    let limits = &exchange.config().settings.proxy;
    let target = exchange.uri.path_and_query().map_or("", |target| target.as_str());
    let has_path = target.starts_with('/') || exchange.method == Method::OPTIONS;
    if exchange.client.is_ambiguous {
        Some(Reason::BadFraming)
    } else if !has_path || !has_valid_host(exchange) || exchange.method == Method::CONNECT {
        Some(Reason::BadTarget)
    } else if target.len() as u64 > limits.max_uri.as_u64() {
        Some(Reason::UriTooLong)
    } else if limits.max_request_body.is_some_and(|limit| body.size_hint().lower() > limit.as_u64()) {
        Some(Reason::UploadTooLarge)
    } else {
        None
    }
}

fn has_valid_host(exchange: &Exchange) -> bool {
    let is_allowed = |byte: &u8| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_' | b'~' | b':' | b'[' | b']' | b'%')
    };
    let is_valid = |host: &HeaderValue| !host.is_empty() && host.as_bytes().iter().all(is_allowed);
    fields::only_line(&exchange.headers, header::HOST).is_some_and(is_valid)
}
