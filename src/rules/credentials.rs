//! What counts as a credential, and what follows from the ones that a request carries.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use smallvec::SmallVec;

use super::fields;
use super::pattern::Patterns;
use crate::entry::Millis;
use crate::key::{Key, KeyBuilder};
use crate::tag::TagList;

/// A header whose name contains one of these carries a secret, or an identity that a gateway added.
const SUGGESTIVE_WORDS: [&str; 21] = [
    "key",
    "token",
    "auth",
    "secret",
    "session",
    "jwt",
    "signature",
    "user",
    "email",
    "group",
    "tenant",
    "account",
    "principal",
    "identity",
    "oidc",
    "cert",
    "mtls",
    "client",
    "passw",
    "credential",
    "bearer",
];

const EXEMPT_HEADERS: [&str; 8] =
    ["user-agent", "sec-*", "*csrf*", "*xsrf*", "*client-ip", "*clientip", "*client-port", "*client-address"];

/// Set by analytics scripts and load balancers, and never read by an API.
const IGNORED_COOKIES: [&str; 29] = [
    "_ga",
    "_ga_*",
    "_gid",
    "_gat",
    "_gat_*",
    "_gac_*",
    "_gcl_*",
    "__utm*",
    "_fbp",
    "_fbc",
    "_hj*",
    "_pk_*",
    "_clck",
    "_clsk",
    "_uetsid",
    "_uetvid",
    "__hs*",
    "hubspotutk",
    "__cf_bm",
    "__cflb",
    "_cfuvid",
    "AWSALB",
    "AWSALBCORS",
    "AWSALBTG*",
    "AWSELB",
    "AWSELBCORS",
    "GCLB",
    "ARRAffinity*",
    "BIGipServer*",
];

/// The built-in lists, as the settings extend and trim them.
#[derive(Debug)]
pub struct CredentialRules {
    headers: Patterns,
    exempt_headers: Patterns,
    suggestive: Patterns,
    cookies: Patterns,
    ignored_cookies: Patterns,
}

impl CredentialRules {
    pub fn new(headers: &[String], exempt: &[String], cookies: &[String], ignored: &[String]) -> Self {
        let spelled = |names: &[String]| names.iter().map(|name| header_spelling(name)).collect::<Vec<_>>();
        Self {
            headers: Patterns::new(spelled(headers)),
            exempt_headers: Patterns::new(spelled(exempt).iter().map(String::as_str).chain(EXEMPT_HEADERS)),
            suggestive: Patterns::new(SUGGESTIVE_WORDS.map(|word| format!("*{word}*"))),
            cookies: Patterns::new(cookies),
            ignored_cookies: Patterns::new(ignored.iter().map(String::as_str).chain(IGNORED_COOKIES)),
        }
    }

    /// `name` is in [`header_spelling`].
    pub fn is_credential(&self, name: &str) -> bool {
        let bytes = name.as_bytes();
        matches!(name, "authorization" | "cookie")
            || self.headers.matches(bytes)
            || (!self.exempt_headers.matches(bytes) && self.suggestive.matches(bytes))
    }

    /// The request's cookies as one line without the ignored ones, or `None` if none is left.
    pub fn counted_cookies(&self, request: &HeaderMap) -> Option<HeaderValue> {
        let counts = |cookie: &&[u8]| {
            let name = fields::split_pair(cookie, b'=').0;
            // Some servers also split on spaces and commas, and would find a second cookie in this one.
            let may_hide_another = cookie.iter().any(|byte| b" \t,".contains(byte));
            may_hide_another || self.cookies.matches(name) || !self.ignored_cookies.matches(name)
        };
        let lines = request.get_all(header::COOKIE);
        let all = || lines.iter().flat_map(cookies);
        if lines.iter().count() == 1 && all().next().is_some() && all().all(|cookie| counts(&cookie)) {
            return lines.iter().next().cloned();
        }
        let kept: Vec<&[u8]> = all().filter(counts).collect();
        HeaderValue::from_bytes(&kept.join(&b"; "[..])).ok().filter(|line| !line.is_empty())
    }
}

/// Header names as lists compare them. CGI-style servers read `_` as `-`.
pub fn header_spelling(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

fn cookies(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii).filter(|cookie| !cookie.is_empty())
}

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
        let jar =
            self.headers().filter(|(name, _)| name == header::COOKIE).flat_map(|(_, line)| cookies(line));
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
