//! A client's request: what it asks for, its key, and how the origin is asked the same.

mod forward;
mod graphql;
mod intent;
mod key;
mod query_body;
mod question;

use std::sync::atomic::AtomicBool;

use http::{HeaderMap, HeaderValue, Method, Request, Uri, Version, header, request};
use hyper::upgrade::OnUpgrade;
use tokio::time::Instant;

pub use self::forward::{FORWARDED_HOST, FORWARDED_PROTO, Phrasing, Wording, announce_websocket};
pub use self::graphql::GraphQlRequests;
pub use self::intent::{ByHead, Intent};
pub use self::key::PrimaryKey;
use self::query_body::QueryBody;
use super::insight::Observations;
use super::live::{LiveHandle, Target};
use crate::body::{self, Body};
use crate::config::{Config, Posts, Route, RouteIndexes};
use crate::key::Key;
use crate::rules::credentials::Secrets;
use crate::rules::request::Scan;
use crate::rules::vary::Chooser;
use crate::server::Client;

/// The head of a request, with the settings that it is handled under.
pub struct Exchange {
    pub arrived: Instant,
    live: LiveHandle,
    route: usize,
    other_routes: RouteIndexes,
    pub client: Client,
    pub method: Method,
    pub uri: Uri,
    version: Version,
    /// Without the hop-by-hop headers.
    pub headers: HeaderMap,
    pub scan: Scan,
    pub on_upgrade: Option<OnUpgrade>,
    pub client_left: AtomicBool,
    /// That of a read with a body.
    body: Option<QueryBody>,
    is_identity_question: bool,
    /// It is a GraphQL request that the server may turn down with `PersistedQueryNotFound`.
    pub has_unknown_hash: bool,
}

impl Exchange {
    pub fn new(live: LiveHandle, head: request::Parts, client: Client) -> Self {
        let arrived = Instant::now();
        let request::Parts { method, uri, version, mut headers, mut extensions, .. } = head;
        let route = live.config.routes.find(uri.path());
        let scan = live.config.request_rules.scan(&mut headers);
        if let Some(Ok(host)) = uri.authority().map(|authority| authority.as_str().parse()) {
            headers.insert(header::HOST, host);
        } else if version == Version::HTTP_10 {
            headers.entry(header::HOST).or_insert_with(|| live.target(route).host.clone());
        }
        let on_upgrade = if scan.wants_websocket { extensions.remove() } else { None };
        Self {
            arrived,
            route: route.index,
            other_routes: live.config.routes.of_other_spellings(uri.path(), route),
            live,
            client,
            method,
            uri,
            version,
            headers,
            scan,
            on_upgrade,
            client_left: false.into(),
            body: None,
            is_identity_question: false,
            has_unknown_hash: false,
        }
    }

    /// A GET that no client sent.
    pub fn made_up(live: LiveHandle, uri: Uri, headers: HeaderMap, client: Client) -> Self {
        let (mut head, ()) = Request::new(()).into_parts();
        head.uri = uri;
        head.headers = headers;
        Self::new(live, head, client)
    }

    pub fn config(&self) -> &Config {
        &self.live.config
    }

    pub fn route(&self) -> &Route {
        self.config().routes.get(self.route)
    }

    /// The routes that other spellings of its path select. The origin may read it as any of those.
    pub fn other_routes(&self) -> impl Iterator<Item = &Route> {
        self.other_routes.iter().map(|index| self.config().routes.get(*index))
    }

    /// Its own route, and then those.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        [self.route()].into_iter().chain(self.other_routes())
    }

    pub fn target(&self) -> &Target {
        self.live.target(self.route())
    }

    pub fn observations(&self) -> &Observations {
        &self.live.observations
    }

    pub fn body_digest(&self) -> Option<Key> {
        self.body.as_ref().map(|body| body.digest)
    }

    /// About how much memory it holds, with the buffer that it was read into.
    pub fn weight(&self) -> usize {
        const BUFFER: usize = 8 << 10;
        let lines = self.headers.iter().map(|(name, value)| 2 * name.as_str().len() + value.len() + 128);
        let target = self.uri.path_and_query().map_or(0, |target| target.as_str().len());
        BUFFER + target + lines.sum::<usize>() + self.body.as_ref().map_or(0, |body| body.bytes.len())
    }

    pub fn is_graphql(&self) -> bool {
        self.route().posts == Posts::GraphQl && !self.is_identity_question
    }

    pub fn host(&self) -> &[u8] {
        self.headers.get(header::HOST).map_or(b"", HeaderValue::as_bytes)
    }

    pub fn chooser(&self) -> Chooser<'_> {
        Chooser { headers: &self.headers, scan: &self.scan }
    }

    /// In a header or in the query.
    pub fn has_credentials(&self) -> bool {
        !self.scan.credentials.is_empty() || self.query_credentials().next().is_some()
    }

    /// The parameters that are credentials, as they were sent.
    pub fn query_credentials(&self) -> impl Iterator<Item = &str> {
        self.config().request_rules.query.credentials(self.uri.query())
    }

    pub fn query_secrets(&self) -> Secrets {
        self.config().request_rules.query.secrets(self.uri.query())
    }

    /// The body of a read, which is empty for a GET.
    pub fn read_body(&self) -> Body {
        self.body.as_ref().map_or_else(body::empty, |body| body::full(body.bytes.clone()))
    }

    /// Whether the origin may answer it with less than the whole response.
    pub fn wants_part(&self) -> bool {
        self.scan.conditional || self.method == Method::HEAD
    }

    pub fn wants_range(&self) -> bool {
        self.scan.conditional && self.headers.contains_key(header::RANGE)
    }
}
