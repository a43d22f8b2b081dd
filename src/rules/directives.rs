//! `Cache-Control`, `CDN-Cache-Control` (RFC 9213) and `Surrogate-Control`.

use http::{HeaderMap, header};
use sfv::{BareItem, Dictionary, ListEntry};

use super::fields::{self, CDN_CACHE_CONTROL, SURROGATE_CONTROL};

/// The name by which `Surrogate-Control` can address this cache.
pub const SURROGATE_NAME: &[u8] = b"tagcache";
/// RFC 9111, section 1.2.2: a longer time counts as this many seconds.
pub const MAX_SECONDS: u64 = 1 << 31;

/// Times are in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Directives {
    pub max_age: Option<u64>,
    pub s_maxage: Option<u64>,
    pub min_fresh: Option<u64>,
    pub stale_while_revalidate: Option<u64>,
    pub stale_if_error: Option<u64>,
    pub no_store: bool,
    pub no_cache: bool,
    pub no_transform: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
}

impl Directives {
    /// Reads `Cache-Control`, of a request or a response.
    pub fn cache_control(headers: &HeaderMap) -> Self {
        let mut directives = Self::default();
        fields::members(headers, header::CACHE_CONTROL).for_each(|member| directives.add_member(member));
        directives
    }

    /// Reads one member of any of the three headers. The stale time in `max-age=30+60` counts as part of its life.
    pub fn of_member(member: &[u8]) -> Self {
        let mut directives = Self::default();
        let (directive, stale_time) = fields::split_pair(member, b'+');
        directives.add_member(directive);
        let stale_time = stale_time.and_then(|rest| fields::digits(fields::split_pair(rest, b';').0));
        directives.max_age =
            directives.max_age.map(|seconds| seconds.saturating_add(stale_time.unwrap_or(0)));
        directives
    }

    /// What a response tells this cache: the most specific header that decides on storing governs,
    /// and `private` counts wherever it stands.
    pub fn of_response(headers: &HeaderMap) -> Governing {
        let general = Self::cache_control(headers);
        let targeted = [Self::cdn_cache_control(headers), Self::surrogate_control(headers)];
        let specific = targeted.iter().find(|directives| directives.decides_on_storing());
        let mut directives = *specific.unwrap_or(&general);
        for other in targeted.iter().chain([&general]) {
            directives.private |= other.private;
            directives.no_transform |= other.no_transform;
            directives.must_revalidate |= specific.is_none() && other.must_revalidate;
        }
        directives.public |= general.public || general.s_maxage.is_some() || directives.s_maxage.is_some();
        Governing { directives, expires_applies: specific.is_none() }
    }

    fn decides_on_storing(&self) -> bool {
        self.max_age.is_some() || self.s_maxage.is_some() || self.no_store || self.no_cache
    }

    fn cdn_cache_control(headers: &HeaderMap) -> Self {
        let mut directives = Self::default();
        let members: Vec<&[u8]> = fields::members(headers, CDN_CACHE_CONTROL).collect();
        if members.is_empty() {
            return directives;
        }
        let Ok(dictionary) = sfv::Parser::new(&members.join(&b',')).parse::<Dictionary>() else {
            // RFC 9213 ignores a malformed field. What it forbids is still honoured.
            members.iter().for_each(|member| directives.add_member(member));
            return Self { private: directives.private, no_store: directives.no_store, ..Self::default() };
        };
        for (name, value) in &dictionary {
            let ListEntry::Item(item) = value else { continue };
            match item.bare_item {
                BareItem::Boolean(false) => {}
                BareItem::Integer(n) => {
                    directives.add(name.as_str().as_bytes(), i64::from(n).try_into().ok())
                }
                _ => directives.add(name.as_str().as_bytes(), None),
            }
        }
        directives
    }

    fn surrogate_control(headers: &HeaderMap) -> Self {
        let mut for_all = Self::default();
        let mut for_us = Self::default();
        for member in fields::members(headers, SURROGATE_CONTROL) {
            let (directive, target) = fields::split_pair(member, b';');
            // `max-age=30+60` adds a time to serve stale, which is not used.
            let (directive, _) = fields::split_pair(directive, b'+');
            match target {
                None => for_all.add_member(directive),
                Some(SURROGATE_NAME) => for_us.add_member(directive),
                Some(_) => {}
            }
        }
        let private = for_all.private || for_us.private;
        Self { private, ..if for_us.decides_on_storing() { for_us } else { for_all } }
    }

    fn add_member(&mut self, member: &[u8]) {
        // Some origins separate directives with semicolons, and `private` must not be missed there.
        for directive in fields::split_unquoted(member, b';') {
            let (name, argument) = fields::split_pair(directive, b'=');
            let argument = argument.unwrap_or_default();
            let unquoted = argument.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            self.add(&name.to_ascii_lowercase(), fields::digits(unquoted.unwrap_or(argument)));
        }
    }

    /// Of two times the shorter holds, and an unreadable time is zero.
    fn add(&mut self, name: &[u8], seconds: Option<u64>) {
        let seconds = seconds.unwrap_or(0).min(MAX_SECONDS);
        let shorten = |time: &mut Option<u64>| *time = Some(time.map_or(seconds, |old| old.min(seconds)));
        match name {
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"min-fresh" => shorten(&mut self.min_fresh),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"no-transform" => self.no_transform = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Governing {
    pub directives: Directives,
    /// False when a header aimed at caches like this one has replaced `Cache-Control` and `Expires`.
    pub expires_applies: bool,
}
