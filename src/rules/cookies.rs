//! Cookies: which of a request's count as credentials.

use http::{HeaderMap, HeaderValue, header};

use super::pattern::Patterns;
use super::roles::OwnNames;
use super::{fields, known};

#[derive(Debug)]
pub struct CookieRules {
    counted: Patterns,
    ignored: Patterns,
}

impl CookieRules {
    pub fn new(own: OwnNames<'_>) -> Self {
        let mut ignored: Vec<&str> = known::IGNORED_COOKIES.names().collect();
        ignored.extend(own.ignored_cookies.iter().map(String::as_str));
        Self { counted: Patterns::new(own.cookies), ignored: Patterns::new(ignored) }
    }

    /// The request's cookies as one line without the ignored ones, or `None` if none is left.
    pub fn counted(&self, request: &HeaderMap) -> Option<HeaderValue> {
        let counts = |cookie: &&[u8]| {
            let name = fields::split_pair(cookie, b'=').0;
            !self.ignored.matches(name) || self.counted.matches(name) || may_hide_another(cookie)
        };
        let lines = request.get_all(header::COOKIE);
        let all = || lines.iter().flat_map(split);
        if lines.iter().count() == 1 && all().next().is_some() && all().all(|cookie| counts(&cookie)) {
            return lines.iter().next().cloned();
        }
        let kept: Vec<&[u8]> = all().filter(counts).collect();
        HeaderValue::from_bytes(&kept.join(&b"; "[..])).ok().filter(|line| !line.is_empty())
    }
}

/// The `name=value` pairs of a `Cookie` line.
pub fn split(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|&byte| byte == b';').map(<[u8]>::trim_ascii).filter(|cookie| !cookie.is_empty())
}

/// Some servers also split on spaces and commas, and would find a second cookie in this one.
fn may_hide_another(cookie: &[u8]) -> bool {
    // Consent cookies hold a form, whose later fields start with `&`.
    let is_pair = |piece: &[u8]| {
        let (name, value) = fields::split_pair(piece, b'=');
        value.is_some() && !name.contains(&b'&')
    };
    cookie.split(|byte| b" \t,".contains(byte)).skip(1).any(is_pair)
}
