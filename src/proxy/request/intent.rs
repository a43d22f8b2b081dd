//! Which flow a request takes.

use http::{HeaderValue, Method, header};
use http_body::Body as _;

use super::exchange::Exchange;
use super::graphql::{GraphQlRequests, Operations};
use super::query_body::{self, Gathered};
use crate::config::Posts;
use crate::net::body::{self, Body};
use crate::rules::graphql::Analysis;
use crate::rules::range::ByteRange;
use crate::rules::reason::{Cause, Reason};
use crate::rules::{fields, write};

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
    /// It may be a read with a body or a GraphQL query, which [`Intent::by_body`] finds out.
    DependsOn(Body),
}

impl Intent {
    pub fn by_head(exchange: &Exchange, body: Body) -> ByHead {
        let Exchange { method, scan, .. } = exchange;
        let posts = posts(exchange);
        let is_post = method == Method::POST;
        ByHead::Known(if let Some(reason) = refusal(exchange, &body) {
            Self::Refuse(reason)
        } else if let Some(overriding) = &scan.method_override {
            // The origin may go by either method.
            let may_mutate = may_be_graphql(exchange)
                && (!body.is_end_stream() || !Analysis::of_url(exchange.uri.query()).only_reads);
            let may_write = write::is_write(method) || write::is_write(overriding) || may_mutate;
            if may_write { Self::Write(body) } else { Self::Pass(body, Reason::Method.into()) }
        } else if is_get(exchange) && exchange.on_upgrade.is_some() {
            Self::Tunnel
        } else if is_get(exchange) && may_be_graphql(exchange) {
            return ByHead::DependsOn(body);
        } else if is_get(exchange) {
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
        if !body.is_end_stream() {
            Self::Pass(body, Reason::RequestBody.into())
        } else {
            obstacle(exchange).map_or(Self::Read, |cause| Self::Pass(body, cause))
        }
    }

    /// For a read, the body becomes part of the exchange.
    pub async fn by_body(exchange: &mut Exchange, body: Body, graphql: &GraphQlRequests) -> Self {
        if is_get(exchange) {
            let only_reads =
                body.is_end_stream() && graphql.operations(exchange, None).await == Operations::Queries;
            return if only_reads { Self::of_get(exchange, body) } else { Self::Write(body) };
        }
        let is_graphql = may_be_graphql(exchange);
        let whole = match query_body::gather(exchange, body).await {
            Ok(Gathered::Whole(whole)) => whole,
            Ok(Gathered::Streaming(body)) if is_graphql => return Self::Write(body),
            Ok(Gathered::Streaming(body)) => return Self::Pass(body, Reason::RequestBody.into()),
            Err(error) => return Self::Refuse(error.reason()),
        };
        // The client has been told to go on, and the origin gets the body at once.
        exchange.headers.remove(header::EXPECT);
        let operations =
            if is_graphql { graphql.operations(exchange, Some(&whole)).await } else { Operations::Queries };
        if operations != Operations::Queries {
            exchange.has_unknown_hash = operations == Operations::UnknownHash;
            return Self::Write(body::full(whole.bytes));
        }
        if let Some(cause) = obstacle(exchange) {
            return Self::Pass(body::full(whole.bytes), cause);
        }
        exchange.body = Some(whole);
        Self::Read
    }
}

fn is_get(exchange: &Exchange) -> bool {
    exchange.method == Method::GET || exchange.method == Method::HEAD
}

fn may_be_graphql(exchange: &Exchange) -> bool {
    exchange.routes().any(|route| route.posts == Posts::GraphQl)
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
    } else if exchange.scan.credentials.has_too_many_cookies() {
        Some(Reason::TooManyCookies)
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
