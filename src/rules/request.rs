//! What a request's headers mean to a cache, found in one pass over them.

use std::borrow::Cow;

use foldhash::HashMap;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use smallvec::SmallVec;

use super::credentials::{CredentialRules, Credentials, header_spelling};
use super::fields;
use super::pattern::Patterns;

/// Headers that tell the origin how it was reached. It may build links from them, so they are keyed.
const ROUTING_HEADERS: [&str; 18] = [
    "origin",
    "forwarded",
    "x-forwarded-*",
    "x-original-url",
    "x-original-uri",
    "x-original-host",
    "x-original-proto",
    "x-rewrite-url",
    "x-envoy-original-path",
    "x-host",
    "x-http-host-override",
    "x-scheme",
    "x-url-scheme",
    "x-script-name",
    "front-end-https",
    "cf-visitor",
    "cloudfront-forwarded-proto",
    "surrogate-capability",
];

const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// Classified ahead of time, so that a usual request needs no pattern matching.
const USUAL_HEADERS: [&str; 40] = [
    "host",
    "user-agent",
    "accept",
    "accept-encoding",
    "accept-language",
    "connection",
    "referer",
    "origin",
    "cookie",
    "authorization",
    "cache-control",
    "pragma",
    "if-none-match",
    "if-modified-since",
    "content-type",
    "content-length",
    "dnt",
    "priority",
    "te",
    "via",
    "upgrade-insecure-requests",
    "sec-ch-ua",
    "sec-ch-ua-mobile",
    "sec-ch-ua-platform",
    "sec-fetch-dest",
    "sec-fetch-mode",
    "sec-fetch-site",
    "sec-fetch-user",
    "sec-gpc",
    "x-requested-with",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-real-ip",
    "x-request-id",
    "x-api-key",
    "x-amzn-trace-id",
    "traceparent",
    "tracestate",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Plain,
    HopByHop,
    Keyed,
    Credential,
    /// A credential that `cache.key_headers` names.
    KeyedCredential,
    /// Such as `X-Forwarded-User`.
    RoutingCredential,
    MethodOverride,
    /// Answered from a stored response: a validator or a range.
    Conditional,
    /// Only the origin can evaluate it.
    Precondition,
}

#[derive(Debug)]
pub struct RequestRules {
    credentials: CredentialRules,
    key_headers: Vec<String>,
    routing: Patterns,
    usual: HashMap<&'static str, Role>,
}

/// What [`RequestRules::scan`] found.
#[derive(Clone, Default)]
pub struct Scan {
    pub credentials: Credentials,
    pub keyed: SmallVec<[(HeaderName, HeaderValue); 2]>,
    pub method_override: Option<Method>,
    pub conditional: bool,
    pub precondition: bool,
    pub wants_websocket: bool,
    pub accepts_trailers: bool,
}

impl RequestRules {
    pub fn new(credentials: CredentialRules, key_headers: &[String]) -> Self {
        let key_headers = key_headers.iter().map(|name| header_spelling(name)).collect();
        let routing = Patterns::new(ROUTING_HEADERS);
        let mut rules = Self { credentials, key_headers, routing, usual: HashMap::default() };
        rules.usual = USUAL_HEADERS
            .map(|name| (name, rules.classify(&HeaderName::from_static(name))))
            .into_iter()
            .collect();
        rules
    }

    fn classify(&self, header: &HeaderName) -> Role {
        let name = header_spelling(header.as_str());
        match name.as_str() {
            _ if fields::is_hop_by_hop(header) => Role::HopByHop,
            "if-none-match" | "if-modified-since" | "range" => Role::Conditional,
            "if-match" | "if-unmodified-since" => Role::Precondition,
            name if METHOD_OVERRIDES.contains(&name) => Role::MethodOverride,
            _ if self.key_headers.contains(&name) => match self.credentials.is_credential(&name) {
                true => Role::KeyedCredential,
                false => Role::Keyed,
            },
            name => {
                let routing = name != "x-forwarded-for" && self.routing.matches(name.as_bytes());
                match (routing, self.credentials.is_credential(name)) {
                    (true, true) => Role::RoutingCredential,
                    (true, false) => Role::Keyed,
                    (false, true) => Role::Credential,
                    (false, false) => Role::Plain,
                }
            }
        }
    }

    /// Removes the hop-by-hop headers, and reads the rest as the origin will see them.
    pub fn scan(&self, headers: &mut HeaderMap) -> Scan {
        let mut scan = Scan::default();
        if headers.contains_key(header::CONNECTION) {
            take_hop_by_hop(headers, &mut scan);
        }
        let (mut has_cookies, mut has_hop_by_hop) = (false, false);
        for (name, value) in headers.iter() {
            match self.usual.get(name.as_str()).copied().unwrap_or_else(|| self.classify(name)) {
                Role::Plain => {}
                Role::HopByHop => has_hop_by_hop = true,
                Role::Keyed => scan.keyed.push((name.clone(), value.clone())),
                Role::Credential if name == header::COOKIE => has_cookies = true,
                Role::Credential => scan.credentials.push(name.clone(), value.clone()),
                Role::KeyedCredential => {
                    scan.keyed.push((name.clone(), value.clone()));
                    scan.credentials.push_keyed(name.clone(), value.clone());
                }
                Role::RoutingCredential => {
                    scan.keyed.push((name.clone(), value.clone()));
                    scan.credentials.push(name.clone(), value.clone());
                }
                Role::MethodOverride => {
                    let named = Method::from_bytes(&value.as_bytes().to_ascii_uppercase());
                    scan.method_override = Some(named.unwrap_or(Method::POST));
                }
                Role::Conditional => scan.conditional = true,
                Role::Precondition => scan.precondition = true,
            }
        }
        if has_hop_by_hop {
            take_hop_by_hop(headers, &mut scan);
        }
        if has_cookies && let Some(line) = self.credentials.counted_cookies(headers) {
            scan.credentials.push(header::COOKIE, line);
        }
        scan
    }
}

fn take_hop_by_hop(headers: &mut HeaderMap, scan: &mut Scan) {
    let lists = |name, wanted: &[u8]| fields::members(headers, name).any(|m| m.eq_ignore_ascii_case(wanted));
    // Only WebSocket: a tunnel that carried HTTP, such as h2c, would take writes past the cache.
    scan.wants_websocket = lists(header::UPGRADE, b"websocket") && lists(header::CONNECTION, b"upgrade");
    scan.accepts_trailers = lists(header::TE, b"trailers");
    fields::remove_hop_by_hop(headers);
}

/// The part of a keyed header that goes into the key: `Forwarded` loses the client's address.
pub fn keyed_value<'a>(name: &HeaderName, value: &'a HeaderValue) -> Cow<'a, [u8]> {
    if name != header::FORWARDED {
        return Cow::Borrowed(value.as_bytes());
    }
    // An origin that ignores quotes would read `for="a;host=b"` as a host, so only plain addresses go.
    let is_address = |pair: &[u8]| match fields::split_pair(pair, b'=') {
        (name, Some(address)) => name.eq_ignore_ascii_case(b"for") && !address.contains(&b'='),
        _ => false,
    };
    let elements = fields::split_unquoted(value.as_bytes(), b',').map(|element| {
        fields::split_unquoted(element, b';').filter(|pair| !is_address(pair)).collect::<Vec<_>>().join(&b';')
    });
    Cow::Owned(elements.collect::<Vec<_>>().join(&b','))
}

/// The query as a route wants it keyed.
pub fn keyed_query<'a>(query: &'a str, ignored: &Patterns, sort: bool) -> Cow<'a, str> {
    fn name(pair: &str) -> Cow<'_, str> {
        form_urlencoded::parse(pair.as_bytes()).next().map_or(Cow::Borrowed(""), |(name, _)| name)
    }
    if ignored.is_empty() && !sort {
        return Cow::Borrowed(query);
    }
    // Some servers also split on `;`, and would find a second parameter in an ignored one.
    let counts = |pair: &&str| pair.contains(';') || !ignored.matches(name(pair).as_bytes());
    let mut pairs: Vec<&str> = query.split('&').filter(counts).collect();
    if sort {
        pairs.sort_by_cached_key(|pair| name(pair));
    }
    Cow::Owned(pairs.join("&"))
}

/// A URL fit for logs and the admin API. Any query value may be a credential, so none is shown.
pub fn redacted(uri: &http::Uri) -> String {
    let Some(query) = uri.query() else { return uri.path().to_owned() };
    let hide = |pair: &str| pair.split_once('=').map_or("…".to_owned(), |(name, _)| format!("{name}=…"));
    format!("{}?{}", uri.path(), query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}
