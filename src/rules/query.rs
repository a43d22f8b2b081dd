//! A URL's query: how it is keyed and how it is shown.

use std::borrow::Cow;

use super::pattern::Patterns;

/// The query as a route wants it keyed.
pub fn keyed<'a>(query: &'a str, ignored: &Patterns, sort: bool) -> Cow<'a, str> {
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
