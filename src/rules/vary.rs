//! `Vary`: which request headers select a variant, and when two values select the same one.

use http::{HeaderMap, HeaderName, header};

use super::fields;
use super::request::Scan;
use crate::model::{Key, KeyBuilder, Variant, Vary};

/// More headers than this, or those with longer names, are not told apart when a miss is explained.
const MAX_SELECTORS: usize = 32;
const LONGEST_SELECTOR: usize = 64;
/// Starts a strict variant's selection. It is raised when serving the existing ones could be wrong.
const STRICT_FORMAT: u8 = 2;

/// The headers that a response's `Vary` names. `None` if no later request can match it.
pub fn names(response: &HeaderMap, transformable: bool) -> Option<Vec<HeaderName>> {
    let mut names = Vec::new();
    for member in fields::members(response, header::VARY) {
        // The proxy adds each client's own address to `X-Forwarded-For`.
        names.push(
            HeaderName::from_bytes(member).ok().filter(|name| name != "*" && name != "x-forwarded-for")?,
        );
    }
    // `Origin` is part of every key, and a transformable body is stored decoded.
    names.retain(|name| name != header::ORIGIN && !(transformable && name == header::ACCEPT_ENCODING));
    if !transformable && response.contains_key(header::CONTENT_ENCODING) {
        names.push(header::ACCEPT_ENCODING);
    }
    Some(names)
}

/// A request, as far as it chooses among variants.
#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    pub headers: &'a HeaderMap,
    pub scan: &'a Scan,
}

impl<'a> Chooser<'a> {
    /// The digest of what it sends in the headers that select. `None` if none does.
    pub fn selection(self, vary: &Vary) -> Option<Key> {
        if vary.names.is_empty() && !vary.is_strict {
            return None;
        }
        let mut key = KeyBuilder::default();
        key.part([if vary.is_strict { STRICT_FORMAT } else { 0 }])
            .part((vary.names.len() as u32).to_le_bytes());
        for name in self.selecting(vary) {
            self.add_header(&mut key, name, vary);
        }
        Some(key.finish())
    }

    /// The variant that it selects.
    pub fn variant(self, vary: Vary) -> Variant {
        let selector = |name: &HeaderName| {
            let mut key = KeyBuilder::default();
            self.add_header(&mut key, name, &vary);
            (name.clone(), key.finish().short())
        };
        let short = self.selecting(&vary).filter(|name| name.as_str().len() <= LONGEST_SELECTOR);
        let selectors = short.take(MAX_SELECTORS).map(selector).collect();
        let is_personal = self.selecting(&vary).any(|name| self.scan.credentials.has_header(name));
        Variant { selection: self.selection(&vary), selectors, is_personal, vary }
    }

    fn selecting<'v>(self, vary: &'v Vary) -> impl Iterator<Item = &'v HeaderName>
    where
        'a: 'v,
    {
        let unknown = if vary.is_strict { &self.scan.unknown[..] } else { &[] };
        vary.names.iter().chain(unknown.iter().filter(|name| !vary.has(name)))
    }

    /// Credentials, and headers of which nothing is known, must match byte for byte.
    fn add_header(self, key: &mut KeyBuilder, name: &HeaderName, vary: &Vary) {
        let credentials = &self.scan.credentials;
        key.part(name);
        // Ignored cookies are not among the credentials, and so play no part.
        if credentials.has_header(name) || name == header::COOKIE {
            for line in credentials.values_of(name) {
                key.part(line);
            }
            credentials.add_site_to_key(key);
        } else if !vary.has(name) {
            for line in self.headers.get_all(name) {
                key.part(line);
            }
        } else if self.headers.contains_key(name) {
            key.part(normalised(self.headers, name));
        }
        // A line break cannot occur in a value, so it ends the list without doubt.
        key.part("\n");
    }
}

/// Joins the lines and drops optional whitespace. Order is kept, since servers break ties by it.
fn normalised(request: &HeaderMap, name: &HeaderName) -> Vec<u8> {
    let mut value = fields::members(request, name).collect::<Vec<_>>().join(&b',');
    if [header::ACCEPT_LANGUAGE, header::ACCEPT_ENCODING, header::ACCEPT_CHARSET].contains(name) {
        value.retain(|byte| !byte.is_ascii_whitespace());
        value.make_ascii_lowercase();
    }
    value
}
