//! A client's request: what it asks for, and how the origin is asked the same.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version, header, request};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

use super::Live;
use crate::body::{self, Body};
use crate::config::{Config, Route};
use crate::rules::credentials::Secrets;
use crate::rules::reason::Reason;
use crate::rules::request::Scan;
use crate::rules::{encoding, write};
use crate::server::Client;
use crate::upstream::Upstream;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const SURROGATE_CAPABILITY: HeaderName = HeaderName::from_static("surrogate-capability");

pub enum Intent {
    Read,
    Write,
    Pass(Reason),
    Refuse(Reason),
}

#[derive(Clone)]
pub struct Exchange {
    pub arrived: Instant,
    pub live: Arc<Live>,
    route: usize,
    pub client: Client,
    pub method: Method,
    pub uri: Uri,
    version: Version,
    /// Without the hop-by-hop headers.
    pub headers: HeaderMap,
    pub scan: Scan,
    pub on_upgrade: Option<OnUpgrade>,
}

impl Exchange {
    pub fn new(live: Arc<Live>, head: request::Parts, client: Client) -> Self {
        let arrived = Instant::now();
        let request::Parts { method, uri, version, mut headers, mut extensions, .. } = head;
        let route = live.config.routes.find(uri.path());
        let scan = live.config.request_rules.scan(&mut headers);
        if let Some(Ok(host)) = uri.authority().map(|authority| authority.as_str().parse()) {
            headers.insert(header::HOST, host);
        } else if version == Version::HTTP_10 {
            headers.entry(header::HOST).or_insert_with(|| live.target(route).upstream.host.clone());
        }
        let on_upgrade = if scan.wants_websocket { extensions.remove() } else { None };
        Self { arrived, route: route.index, live, client, method, uri, version, headers, scan, on_upgrade }
    }

    /// A GET that the proxy makes up, on behalf of this exchange and for the same upstream.
    pub fn derive(&self, uri: Uri, headers: HeaderMap) -> Self {
        let (mut head, ()) = Request::new(()).into_parts();
        (head.uri, head.headers) = (uri, headers);
        Self { arrived: self.arrived, route: self.route, ..Self::new(self.live.clone(), head, self.client) }
    }

    pub fn config(&self) -> &Config {
        &self.live.config
    }

    pub fn route(&self) -> &Route {
        self.config().routes.get(self.route)
    }

    pub fn upstream(&self) -> &Upstream {
        &self.live.target(self.route()).upstream
    }

    pub fn host(&self) -> &[u8] {
        self.headers.get(header::HOST).map_or(b"", HeaderValue::as_bytes)
    }

    pub fn query_secrets(&self) -> Secrets {
        self.config().request_rules.query.secrets(self.uri.query())
    }

    pub fn intent(&self, body: &impl http_body::Body) -> Intent {
        let (route, limits) = (self.route(), &self.config().settings.proxy);
        let target = self.uri.path_and_query().map_or("", |target| target.as_str());
        let is_read = self.method == Method::GET || self.method == Method::HEAD;
        let posts_a_read = self.method == Method::POST && route.post_is_read;
        if self.client.is_ambiguous {
            Intent::Refuse(Reason::BadFraming)
        } else if !(target.starts_with('/') || self.method == Method::OPTIONS) || !self.has_valid_host() {
            Intent::Refuse(Reason::BadTarget)
        } else if target.len() as u64 > limits.max_uri.as_u64() {
            Intent::Refuse(Reason::UriTooLong)
        } else if limits.max_request_body.is_some_and(|limit| body.size_hint().lower() > limit.as_u64()) {
            Intent::Refuse(Reason::UploadTooLarge)
        } else if self.scan.method_override.is_some()
            || (!is_read && write::is_write(&self.method) && !posts_a_read)
        {
            Intent::Write
        } else if !is_read {
            Intent::Pass(Reason::Method)
        } else if self.on_upgrade.is_some() {
            Intent::Pass(Reason::Upgrade)
        } else if !body.is_end_stream() {
            Intent::Pass(Reason::RequestBody)
        } else if self.scan.precondition {
            Intent::Pass(Reason::Precondition)
        } else if !route.cache {
            Intent::Pass(Reason::RouteOff)
        } else {
            Intent::Read
        }
    }

    fn has_valid_host(&self) -> bool {
        let mut lines = self.headers.get_all(header::HOST).iter();
        let is_valid = |host: &HeaderValue| {
            let is_allowed = |byte: &u8| {
                byte.is_ascii_alphanumeric()
                    || matches!(byte, b'.' | b'-' | b'_' | b'~' | b':' | b'[' | b']' | b'%')
            };
            !host.is_empty() && host.as_bytes().iter().all(is_allowed)
        };
        lines.next().is_some_and(is_valid) && lines.next().is_none() && self.method != Method::CONNECT
    }

    /// The same request for the origin, without a body.
    pub fn origin_request(&self) -> Request<Body> {
        let mut headers = self.headers.clone();
        let upstream = self.upstream();
        if !upstream.keeps_host
            && let Some(host) = headers.insert(header::HOST, upstream.host.clone())
        {
            headers.entry(FORWARDED_HOST).or_insert(host);
        }
        if self.client.tls {
            headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static("https"));
        }
        let via = match self.version {
            Version::HTTP_2 => "2 tagcache",
            Version::HTTP_10 => "1.0 tagcache",
            _ => "1.1 tagcache",
        };
        headers.append(header::VIA, HeaderValue::from_static(via));
        headers.append(SURROGATE_CAPABILITY, HeaderValue::from_static("tagcache=\"Surrogate/1.0\""));
        if let Ok(address) = HeaderValue::try_from(self.client.ip.to_string()) {
            headers.append(FORWARDED_FOR, address);
        }
        // Many servers read only one line, and HTTP/2 clients send a line for each cookie.
        for (name, separator) in [(FORWARDED_FOR, ", "), (header::VIA, ", "), (header::COOKIE, "; ")] {
            join_lines(&mut headers, name, separator);
        }
        if self.scan.accepts_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
            headers.append(header::CONNECTION, HeaderValue::from_static("te"));
        }
        if self.scan.conditional || self.scan.precondition {
            encoding::restore_etags(&mut headers);
        }

        let mut request = Request::new(body::empty());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        *request.headers_mut() = headers;
        request
    }
}

fn join_lines(headers: &mut HeaderMap, name: HeaderName, separator: &str) {
    if headers.get_all(&name).iter().nth(1).is_some() {
        let lines: Vec<&[u8]> = headers.get_all(&name).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&lines.join(separator.as_bytes())) {
            headers.insert(name, joined);
        }
    }
}
