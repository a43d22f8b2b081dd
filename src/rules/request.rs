//! What a request's headers mean to a cache, found in one pass over them.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use smallvec::SmallVec;

use super::cookies::CookieRules;
use super::credentials::Credentials;
use super::query::QueryRules;
use super::roles::{CredentialRole, OwnNames, Role, Roles};
use super::{fields, write};

/// The parameters of `Forwarded` that name a client or a hop, and those that Vercel signs it with.
const PER_REQUEST_PARAMETERS: [&[u8]; 4] = [b"for", b"by", b"sig", b"exp"];

#[derive(Debug)]
pub struct RequestRules {
    pub roles: Roles,
    pub query: QueryRules,
    cookies: CookieRules,
}

/// What [`RequestRules::scan`] found.
#[derive(Clone, Default)]
pub struct Scan {
    pub credentials: Credentials,
    pub keyed: SmallVec<(HeaderName, HeaderValue), 2>,
    /// The headers that select a strict entry, sorted and each once.
    pub unknown: SmallVec<HeaderName, 2>,
    pub method_override: Option<Method>,
    pub conditional: bool,
    pub precondition: bool,
    pub wants_websocket: bool,
    pub accepts_trailers: bool,
}

impl RequestRules {
    pub fn new(own: OwnNames<'_>) -> Self {
        Self { roles: Roles::new(own), query: QueryRules::new(own), cookies: CookieRules::new(own) }
    }

    /// Removes the hop-by-hop headers, and reads the rest as the origin will see them.
    pub fn scan(&self, headers: &mut HeaderMap) -> Scan {
        let mut scan = Scan::default();
        // Its usual value names no other header.
        let is_usual = |line: &HeaderValue| line.as_bytes().eq_ignore_ascii_case(b"keep-alive");
        let connection = headers.get_all(header::CONNECTION);
        if !connection.iter().all(is_usual) {
            take_hop_by_hop(headers, &mut scan);
        } else if connection.iter().next().is_some() {
            headers.remove(header::CONNECTION);
        }
        let mut has_cookies = false;
        let mut has_hop_by_hop = false;
        for (name, value) in headers.iter() {
            match self.roles.of(name) {
                Role::Harmless => {}
                Role::Unknown => scan.unknown.push(name.clone()),
                Role::HopByHop => has_hop_by_hop = true,
                Role::Keyed => scan.keyed.push((name.clone(), value.clone())),
                Role::Credential(_) if name == header::COOKIE => has_cookies = true,
                Role::Credential(role) => scan.add_credential(role, name, value),
                Role::MethodOverride => {
                    let named = Method::from_bytes(&value.as_bytes().to_ascii_uppercase());
                    // The origin may go by any of several.
                    let methods =
                        scan.method_override.take().into_iter().chain([named.unwrap_or(Method::POST)]);
                    scan.method_override = methods.max_by_key(write::breadth);
                }
                Role::Conditional => scan.conditional = true,
                Role::Precondition => scan.precondition = true,
            }
        }
        if has_hop_by_hop {
            take_hop_by_hop(headers, &mut scan);
        }
        if has_cookies && let Some(line) = self.cookies.counted(headers) {
            scan.credentials.push(CredentialRole::Secret, header::COOKIE, line);
            scan.credentials.referer = headers.get(header::REFERER).cloned();
        }
        // The order of the headers must not split entries.
        if scan.keyed.len() > 1 {
            scan.keyed.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        }
        if scan.unknown.len() > 1 {
            scan.unknown.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
            scan.unknown.dedup();
        }
        scan
    }
}

impl Scan {
    fn add_credential(&mut self, role: CredentialRole, name: &HeaderName, value: &HeaderValue) {
        match role {
            CredentialRole::Secret => {}
            CredentialRole::Doubtful | CredentialRole::Tenant => self.unknown.push(name.clone()),
            CredentialRole::Routing | CredentialRole::Keyed => self.keyed.push((name.clone(), value.clone())),
        }
        self.credentials.push(role, name.clone(), value.clone());
    }
}

fn take_hop_by_hop(headers: &mut HeaderMap, scan: &mut Scan) {
    let lists = |name, wanted: &[u8]| fields::members(headers, name).any(|m| m.eq_ignore_ascii_case(wanted));
    // Only WebSocket: a tunnel that carried HTTP, such as h2c, would take writes past the cache.
    scan.wants_websocket = lists(header::UPGRADE, b"websocket") && lists(header::CONNECTION, b"upgrade");
    scan.accepts_trailers = lists(header::TE, b"trailers");
    fields::remove_hop_by_hop(headers);
}

/// The part of a keyed header that goes into the key. `Forwarded` loses what differs between requests.
pub fn keyed_value<'a>(name: &HeaderName, value: &'a HeaderValue) -> Cow<'a, [u8]> {
    if name != header::FORWARDED {
        return Cow::Borrowed(value.as_bytes());
    }
    let elements = fields::split_unquoted(value.as_bytes(), b',').map(|element| {
        let kept = fields::split_unquoted(element, b';').filter(|pair| !is_per_request(pair));
        kept.collect::<Vec<_>>().join(&b';')
    });
    Cow::Owned(elements.collect::<Vec<_>>().join(&b','))
}

fn is_per_request(pair: &[u8]) -> bool {
    let (name, Some(value)) = fields::split_pair(pair, b'=') else { return false };
    // An origin that ignores quotes would read `for="a;host=b"` as a host. Base64 has `=` only at its end.
    let hides_another =
        value.iter().rev().skip_while(|byte| b"\"=".contains(byte)).any(|byte| b"=;,".contains(byte));
    !hides_another && PER_REQUEST_PARAMETERS.iter().any(|known| name.eq_ignore_ascii_case(known))
}
