//! The credentials that a request carries, and what follows from them.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use smallvec::SmallVec;

use super::response::{Owner, ResponseRules};
use super::roles::CredentialRole;
use super::{cookies, fields, jwt};
use crate::key::{Key, KeyBuilder};
use crate::tag::TagList;
use crate::time::Millis;

/// The credential headers of one request. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default)]
pub struct Credentials {
    headers: SmallVec<[(HeaderName, HeaderValue); 1]>,
    /// Those that `cache.key_headers` names, which is as good as a `Vary` on them.
    keyed: Vec<HeaderName>,
    tenants: Vec<HeaderName>,
    /// Only beside cookies.
    pub(super) referer: Option<HeaderValue>,
}

impl Credentials {
    pub fn push(&mut self, role: CredentialRole, name: HeaderName, value: HeaderValue) {
        match role {
            CredentialRole::Keyed => self.keyed.push(name.clone()),
            CredentialRole::Tenant => self.tenants.push(name.clone()),
            CredentialRole::Secret | CredentialRole::Doubtful | CredentialRole::Routing => {}
        }
        // Sorted by name, and stable within one, so that the order of headers does not split entries.
        let at = self.headers.partition_point(|(other, _)| other.as_str() <= name.as_str());
        self.headers.insert(at, (name, value));
    }

    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    pub fn headers(&self) -> impl Iterator<Item = &(HeaderName, HeaderValue)> {
        self.headers.iter()
    }

    pub fn has_header(&self, wanted: &HeaderName) -> bool {
        self.headers().any(|(name, _)| name == wanted)
    }

    /// The first credential header that neither `vary` nor the key keeps apart.
    pub fn first_outside(&self, vary: &[HeaderName]) -> Option<&HeaderName> {
        self.headers().map(|(name, _)| name).find(|name| !vary.contains(name) && !self.keyed.contains(name))
    }

    /// Those that the key holds even where responses are shared.
    pub fn keyed_secrets(&self) -> Secrets {
        let keyed = self.headers().filter(|(name, _)| self.keyed.contains(name));
        keyed.map(|(name, value)| without_scheme(name, value)).collect()
    }

    pub fn add_to_key(&self, key: &mut KeyBuilder) {
        for (name, value) in self.headers() {
            key.part(name).part(value);
        }
        self.add_site_to_key(key);
    }

    /// Some APIs heed a cookie only if the page that sent it is their own, so its site is part of that credential.
    pub fn add_site_to_key(&self, key: &mut KeyBuilder) {
        if let Some(referer) = self.referer.as_ref().map(HeaderValue::as_bytes) {
            let end = memchr::memchr_iter(b'/', referer).nth(2).unwrap_or(referer.len());
            key.part(header::REFERER).part(&referer[..end]);
        }
    }

    /// Each cookie and each other header, so that a log-out that carries further ones still counts.
    /// A tenant counts only where nothing else names the caller.
    pub fn secrets(&self) -> Secrets {
        let has_only_tenants = self.tenants.len() == self.headers.len();
        let own = self.other_headers().filter(|(name, _)| has_only_tenants || !self.tenants.contains(name));
        self.cookies().chain(own.map(|(name, value)| without_scheme(name, value))).collect()
    }

    /// Those that a response clears or replaces, as a log-out does.
    pub fn ended_by(&self, response: &HeaderMap, rules: &ResponseRules, now: Millis) -> Secrets {
        let is_replaced = |(name, value): &&(HeaderName, HeaderValue)| {
            response.get_all(name).iter().any(|issued| issued != value) && rules.owner(name) == Owner::Client
        };
        let replaced =
            self.other_headers().filter(is_replaced).map(|(name, value)| without_scheme(name, value));
        self.cookies().filter(|cookie| cookies::is_ended_by(cookie, response, now)).chain(replaced).collect()
    }

    fn cookies(&self) -> impl Iterator<Item = &[u8]> {
        self.headers().filter(|(name, _)| name == header::COOKIE).flat_map(|(_, line)| cookies::split(line))
    }

    fn other_headers(&self) -> impl Iterator<Item = &(HeaderName, HeaderValue)> {
        self.headers().filter(|(name, _)| name != header::COOKIE)
    }
}

/// A token is the same credential after `Bearer`, after `token` and in a query.
fn without_scheme<'a>(name: &HeaderName, value: &'a HeaderValue) -> &'a [u8] {
    match fields::split_pair(value.as_bytes(), b' ') {
        (_, Some(token)) if name == header::AUTHORIZATION => token,
        _ => value.as_bytes(),
    }
}

/// What is kept of some credentials: their digests, and when the first of them expires.
#[derive(Default)]
pub struct Secrets {
    digests: Vec<Key>,
    /// By the wall clock.
    pub expiry: Option<Millis>,
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    pub fn and(mut self, more: Self) -> Self {
        self.digests.extend(more.digests);
        self.expiry = self.expiry.into_iter().chain(more.expiry).min();
        self
    }

    /// An entry with these tags ends when a write or a log-out names one.
    pub fn add_tags(&self, tags: &mut TagList) {
        self.digests.iter().for_each(|digest| tags.add_credential(*digest));
    }
}

impl<S: AsRef<[u8]>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(secrets: I) -> Self {
        let one = |secret: S| Self { expiry: jwt::expiry(secret.as_ref()), digests: vec![Key::of(secret)] };
        secrets.into_iter().map(one).fold(Self::default(), Self::and)
    }
}
