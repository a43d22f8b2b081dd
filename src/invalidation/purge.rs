//! The purge calls of API Platform, FOSHttpCache, Drupal, Fastly and Cloudflare.

use http::{HeaderMap, Method, Uri};
use serde::Deserialize;

use super::{BadCall, Named, malformed};
use crate::tag::TagList;

const LIST_HEADERS: [&str; 8] = [
    "xkey",
    "xkey-purge",
    "xkey-softpurge",
    "surrogate-key",
    "x-cache-tags",
    "cache-tags",
    "cache-tag",
    "purge-cache-tags",
];

/// The headers of a ban, each with what stands before and after its alternatives.
const BAN_HEADERS: [(&str, &str, &str); 4] = [
    ("apiplatform-ban-regex", "(", r")($|\,)"),
    ("x-cache-tags", "(^|,)(", ")(,|$)"),
    ("cache-tags", "", ""),
    ("purge-cache-tags", "", ""),
];

pub fn is_purge(method: &Method) -> bool {
    matches!(method.as_str(), "PURGE" | "PURGEKEYS" | "PURGETAGS" | "BAN")
}

fn lines<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = Result<&'a str, BadCall>> {
    let not_text = move |_| malformed(format_args!("{name} is not UTF-8"));
    headers.get_all(name).into_iter().map(move |line| str::from_utf8(line.as_bytes()).map_err(not_text))
}

/// Reads a request whose method [`is_purge`].
pub fn by_method(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<TagList, BadCall> {
    if method == "BAN" {
        return ban(headers);
    }
    // How FOSHttpCache's Symfony client and Souin's clients clear the cache.
    if headers.contains_key("clear-cache") || uri.path() == "/souin-api/souin/flush" {
        return Ok(TagList::everything());
    }
    // A client may send its ban under another method. A bar may also be part of a tag, so both count.
    let mut named = Named { tags: ban(headers).unwrap_or_default(), count: 0 };
    if method == "PURGE"
        && named.tags.is_empty()
        && !LIST_HEADERS.iter().any(|name| headers.contains_key(*name))
    {
        named.add_url(uri.path())?;
    }
    for line in LIST_HEADERS.iter().flat_map(|name| lines(headers, name)) {
        named.add_tags(line?)?;
    }
    non_empty(named, "name the tags in xkey, xkey-purge, Surrogate-Key or X-Cache-Tags")
}

fn non_empty(named: Named, hint: &str) -> Result<TagList, BadCall> {
    Some(named.tags)
        .filter(|tags| !tags.is_empty())
        .ok_or_else(|| malformed(format_args!("nothing to purge; {hint}")))
}

fn ban(headers: &HeaderMap) -> Result<TagList, BadCall> {
    let mut named = Named::default();
    for (name, before, after) in BAN_HEADERS {
        for line in lines(headers, name) {
            let literals = line?.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
            // Drupal does not escape its tags, and they contain dots.
            let literals = literals.and_then(|literals| unescape_alternatives(literals, before.is_empty()));
            let shape =
                || malformed(format_args!("{name} must have the form {before}a|b{after}, with literal tags"));
            named.add_tags(&literals.ok_or_else(shape)?)?;
        }
    }
    // FOSHttpCache clears the cache with a ban that matches any URL. Hosts and types only narrow it.
    if named.tags.is_empty() && headers.get("x-url").is_some_and(|pattern| pattern == ".*") {
        return Ok(TagList::everything());
    }
    non_empty(named, "a ban must name tags, since patterns on URLs are not supported")
}

/// Turns `a\-1|b` into `a-1 b`. `None` for anything that a regular expression would not take literally.
fn unescape_alternatives(pattern: &str, dots_are_literal: bool) -> Option<String> {
    let mut tags = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        tags.push(match character {
            '\\' => characters.next().filter(|escaped| !escaped.is_alphanumeric())?,
            '|' => ' ',
            '.' if dots_are_literal => '.',
            '.' | '*' | '+' | '?' | '(' | ')' | '[' | ']' | '{' | '}' | '^' | '$' => return None,
            literal => literal,
        });
    }
    Some(tags)
}

/// Fastly's purge of the key in the URL, or else of those in the body and in `Surrogate-Key`.
pub fn fastly(key: Option<&str>, headers: &HeaderMap, body: &[u8]) -> Result<TagList, BadCall> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Bulk {
        #[serde(default)]
        surrogate_keys: Vec<String>,
    }
    let mut named = Named::default();
    if let Some(key) = key {
        named.add_tags(key)?;
    } else {
        if !body.trim_ascii().is_empty() {
            let bulk: Bulk = serde_json::from_slice(body).map_err(malformed)?;
            bulk.surrogate_keys.iter().try_for_each(|key| named.add_tags(key))?;
        }
        lines(headers, "surrogate-key").try_for_each(|line| named.add_tags(line?))?;
    }
    non_empty(named, "name the keys in surrogate_keys or Surrogate-Key")
}

/// Fastly's purge of a URL, which has no scheme. Some of its clients percent-encode all of it.
pub fn fastly_url(url: &str) -> Result<TagList, BadCall> {
    let mut named = Named::default();
    let decoded = percent_encoding::percent_decode_str(url).decode_utf8_lossy();
    named.add_url(&with_scheme(if url.contains('/') { url } else { &decoded }))?;
    Ok(named.tags)
}

fn with_scheme(url: &str) -> String {
    if url.starts_with('/') || url.starts_with("http://") || url.starts_with("https://") {
        return url.to_owned();
    }
    format!("http://{url}")
}

pub fn cloudflare(body: &[u8]) -> Result<TagList, BadCall> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Purge {
        tags: Vec<String>,
        files: Vec<File>,
        prefixes: Vec<String>,
        hosts: Vec<String>,
        purge_everything: bool,
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a file must be a URL, or an object with a url")]
    enum File {
        Url(String),
        WithHeaders { url: String },
    }
    let purge: Purge = serde_json::from_slice(body).map_err(malformed)?;
    // Entries are not tagged by host, so purging one purges them all.
    if purge.purge_everything || !purge.hosts.is_empty() {
        return Ok(TagList::everything());
    }
    let mut named = Named::default();
    purge.tags.iter().try_for_each(|tag| named.add_tags(tag))?;
    purge
        .files
        .iter()
        .try_for_each(|(File::Url(url) | File::WithHeaders { url })| named.add_url(&with_scheme(url)))?;
    purge.prefixes.iter().try_for_each(|prefix| named.add_prefix(&with_scheme(prefix)))?;
    non_empty(named, "send tags, files, prefixes, hosts or purge_everything")
}
