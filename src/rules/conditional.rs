//! Validators: answering a client's, and updating an entry from a 304.

use foldhash::HashSet;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::{encoding, fields};
use crate::model::Headers;

/// The headers that a 304 leaves out (RFC 9110, section 15.4.5).
pub const BODY_HEADERS: [HeaderName; 5] = [
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::CONTENT_LANGUAGE,
    header::CONTENT_RANGE,
];

/// An entity tag as the origin issued it, without its weakness.
fn opaque(etag: &[u8]) -> Vec<u8> {
    encoding::original_etags(etag.strip_prefix(b"W/").unwrap_or(etag))
}

/// Whether the client already has the response with these headers (RFC 9111, section 4.3.2).
pub fn is_not_modified(request: &HeaderMap, status: StatusCode, response: &HeaderMap) -> bool {
    if !status.is_success() {
        return false;
    }
    if request.contains_key(header::IF_NONE_MATCH) {
        let current = response.get(header::ETAG).map(|etag| opaque(etag.as_bytes()));
        return fields::members(request, header::IF_NONE_MATCH)
            .any(|etag| etag == b"*" || Some(opaque(etag)) == current);
    }
    // `Date` is no stand-in for `Last-Modified` here: a response from before an invalidation and
    // the one that replaced it can carry the same second.
    let modified = fields::date(response.get(header::LAST_MODIFIED));
    let since = fields::date(request.get(header::IF_MODIFIED_SINCE));
    modified.zip(since).is_some_and(|(modified, since)| modified <= since)
}

/// Whether `If-Range`, if there is one, names this response by a strong validator.
pub fn range_applies(request: &HeaderMap, response: &HeaderMap) -> bool {
    let Some(condition) = request.get(header::IF_RANGE) else { return true };
    if condition.as_bytes().starts_with(b"\"") {
        return response.get(header::ETAG) == Some(condition);
    }
    let modified = fields::date(response.get(header::LAST_MODIFIED));
    let is_strong = modified < fields::date(response.get(header::DATE));
    modified.is_some() && is_strong && modified == fields::date(Some(condition))
}

pub fn remove_conditions(request: &mut HeaderMap) {
    for name in [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::IF_RANGE, header::RANGE] {
        request.remove(name);
    }
}

/// The header that asks the origin whether a stored response still holds.
pub type Validator = (HeaderName, HeaderValue);

pub fn validator(stored: &Headers) -> Option<Validator> {
    let by_etag = stored.get(&header::ETAG).map(|etag| (header::IF_NONE_MATCH, etag));
    by_etag.or_else(|| Some((header::IF_MODIFIED_SINCE, stored.get(&header::LAST_MODIFIED)?)))
}

/// The stored headers as a 304 updates them, or `None` if the 304 is about another response
/// (RFC 9111, sections 3.2 and 4.3.4). `Vary` only grows, since the body still depends on all that it named.
pub fn updated(mut stored: HeaderMap, not_modified: &HeaderMap) -> Option<HeaderMap> {
    let etag = |headers: &HeaderMap| headers.get(header::ETAG).map(|etag| opaque(etag.as_bytes()));
    if etag(&stored).zip(etag(not_modified)).is_some_and(|(ours, theirs)| ours != theirs) {
        return None;
    }
    let describes_stored_bytes = |name: &HeaderName| {
        [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::CONTENT_RANGE, header::ETAG].contains(name)
            || encoding::is_digest(name)
    };
    let known: HashSet<_> = fields::members(&stored, header::VARY).map(<[u8]>::to_ascii_lowercase).collect();
    let added_vary: Vec<_> = fields::members(not_modified, header::VARY)
        .filter(|name| !known.contains(&name.to_ascii_lowercase()))
        .filter_map(|name| HeaderValue::from_bytes(name).ok())
        .collect();
    for name in added_vary {
        stored.append(header::VARY, name);
    }
    for name in not_modified.keys().filter(|name| !describes_stored_bytes(name) && *name != header::VARY) {
        stored.remove(name);
        for value in not_modified.get_all(name) {
            stored.append(name, value.clone());
        }
    }
    Some(stored)
}
