//! Which flow a request takes.

use http::{HeaderValue, Method, header};
use http_body::Body as _;

use super::Exchange;
use crate::body::Body;
use crate::rules::reason::Reason;
use crate::rules::write;

pub enum Intent {
    /// The cache may answer it.
    Read,
    /// It may change something, so it invalidates.
    Write,
    /// It goes to the origin as it is.
    Pass(Reason),
    /// It opens a WebSocket.
    Tunnel,
    Refuse(Reason),
}

impl Intent {
    pub fn of(exchange: &Exchange, body: &Body) -> Self {
        let Exchange { method, scan, .. } = exchange;
        let route = exchange.route();
        let is_read = method == Method::GET || method == Method::HEAD;
        let posts_a_read = method == Method::POST && route.post_is_read;
        if let Some(reason) = refusal(exchange, body) {
            Self::Refuse(reason)
        } else if scan.method_override.is_some() || (!is_read && write::is_write(method) && !posts_a_read) {
            Self::Write
        } else if !is_read {
            Self::Pass(Reason::Method)
        } else if exchange.on_upgrade.is_some() {
            Self::Tunnel
        } else if !body.is_end_stream() {
            Self::Pass(Reason::RequestBody)
        } else if scan.precondition {
            Self::Pass(Reason::Precondition)
        } else if !route.cache {
            Self::Pass(Reason::RouteOff)
        } else {
            Self::Read
        }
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
    let mut lines = exchange.headers.get_all(header::HOST).iter();
    lines.next().is_some_and(is_valid) && lines.next().is_none()
}
