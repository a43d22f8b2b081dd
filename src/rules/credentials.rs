//! The credentials that a request carries, and what follows from them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderName, HeaderValue, header};
use smallvec::SmallVec;

use super::{cookies, fields};
use crate::entry::Millis;
use crate::key::{Key, KeyBuilder};
use crate::tag::TagList;

/// The credential headers of one request. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default)]
pub struct Credentials {
    headers: SmallVec<[(HeaderName, HeaderValue); 1]>,
    /// Those that `cache.key_headers` names, which is as good as a `Vary` on them.
    keyed: Vec<HeaderName>,
}

impl Credentials {
    pub fn push(&mut self, name: HeaderName, value: HeaderValue) {
        // Sorted by name, and stable within one, so that the order of headers does not split entries.
        let at = self.headers.partition_point(|(other, _)| other.as_str() <= name.as_str());
        self.headers.insert(at, (name, value));
    }

    pub fn push_keyed(&mut self, name: HeaderName, value: HeaderValue) {
        self.keyed.push(name.clone());
        self.push(name, value);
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

    pub fn add_to_key(&self, key: &mut KeyBuilder) {
        for (name, value) in self.headers() {
            key.part(name).part(value);
        }
    }

    /// Adds a tag for each header and cookie, so that a log-out that carries other ones too still counts.
    pub fn add_tags(&self, tags: &mut TagList) {
        self.secrets().for_each(|secret| tags.add_credential(Key::of(secret)));
    }

    /// The earliest `exp` of the JWTs among them. It only shortens a lifetime, so no signature is checked.
    pub fn expiry(&self) -> Option<Millis> {
        self.secrets().filter_map(jwt_expiry).min()
    }

    /// Each cookie with its name, and each header's value without a scheme such as `Bearer`.
    fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        let jar = self
            .headers()
            .filter(|(name, _)| name == header::COOKIE)
            .flat_map(|(_, line)| cookies::split(line));
        let others = self.headers().filter(|(name, _)| name != header::COOKIE).map(|(name, value)| {
            match fields::split_pair(value.as_bytes(), b' ') {
                (_, Some(token)) if name == header::AUTHORIZATION => token,
                _ => value.as_bytes(),
            }
        });
        jar.chain(others)
    }
}

fn jwt_expiry(secret: &[u8]) -> Option<Millis> {
    let mut segments = secret.rsplit(|&byte| byte == b'.');
    let (_signature, payload, _header) = (segments.next()?, segments.next()?, segments.next()?);
    let payload = URL_SAFE_NO_PAD.decode(fields::split_pair(payload, b'=').0).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&payload).ok()?;
    let expiry = claims.get("exp")?;
    let seconds = expiry.as_f64().or_else(|| expiry.as_str()?.parse().ok())?;
    Some((seconds * 1000.0) as Millis)
}
