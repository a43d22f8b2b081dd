//! `Vary`: which request headers select a variant, and when two values select the same one.

use http::{HeaderMap, HeaderName, header};

use super::credentials::Credentials;
use super::fields;
use crate::key::Key;

/// The headers that select among a response's variants. `None` if no later request can match it.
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
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Some(names)
}

/// The key of the variant that `request` selects. Credentials must match byte for byte.
pub fn variant_key(
    primary: Key,
    names: &[HeaderName],
    request: &HeaderMap,
    credentials: &Credentials,
) -> Key {
    if names.is_empty() {
        return primary;
    }
    let mut key = primary.child("variant");
    for name in names {
        key.part(name);
        // Ignored cookies are not among the credentials, and so play no part.
        if credentials.has_header(name) || name == header::COOKIE {
            for (_, line) in credentials.headers().filter(|(other, _)| other == name) {
                key.part(line);
            }
        } else if request.contains_key(name) {
            key.part(normalised(request, name));
        }
        // A line break cannot occur in a value, so it ends the list without doubt.
        key.part("\n");
    }
    key.finish()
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
