//! What the caches between this one and the client are told.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::directives::{Directives, MAX_SECONDS, SURROGATE_NAME};
use super::fields::{self, CDN_CACHE_CONTROL, SURROGATE_CONTROL};

/// These replace `Cache-Control` for a CDN.
const TARGETED: [HeaderName; 2] = [CDN_CACHE_CONTROL, SURROGATE_CONTROL];

/// Keeps of the headers for CDNs only what restricts them more than `Cache-Control` does. A longer life would outlast
/// invalidations.
pub fn hide_longer_lifetimes(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| TARGETED.contains(name)) {
        return;
    }
    let general = Directives::cache_control(headers);
    let is_forbidden = general.no_store || general.private || general.no_cache;
    // Without one, `Expires` or a guess of the CDN's own would apply, and only zero is certain to be shorter.
    let general_lifetime = general.s_maxage.or(general.max_age).unwrap_or(0);
    for name in TARGETED {
        let limits_storing = |member: &[u8]| {
            let own = Directives::of_member(member);
            let is_shorter = own.s_maxage.or(own.max_age).is_some_and(|seconds| seconds <= general_lifetime);
            own.no_store
                || own.private
                || (own.no_cache && !general.no_store && !general.private)
                || (is_shorter && !is_forbidden)
        };
        let restricts = |member: &[u8]| {
            let own = Directives::of_member(member);
            limits_storing(member) || own.must_revalidate || own.no_transform
        };
        // A CDN that finds the header ignores `Cache-Control`, so it must say all that matters or go.
        let stays =
            fields::members(headers, &name).any(|member| limits_storing(member) && !is_for_us(member));
        let kept = fields::members(headers, &name).filter(|member| restricts(member) && !is_for_us(member));
        match HeaderValue::from_bytes(&kept.collect::<Vec<_>>().join(&b", "[..])) {
            Ok(value) if stays => headers.insert(name, value),
            _ => headers.remove(name),
        };
    }
}

/// Raises a response's `Age` past every lifetime that it states, and past the times in which it may be served stale.
pub fn expire(headers: &mut HeaderMap) {
    let members =
        TARGETED.into_iter().chain([header::CACHE_CONTROL]).flat_map(|name| fields::members(headers, name));
    let directives: Vec<_> = members.map(Directives::of_member).collect();
    let longest = |time: fn(&Directives) -> Option<u64>| directives.iter().filter_map(time).max();
    let date = |name| fields::date(headers.get(name)).map(|millis| millis / 1000);
    let by_expires = date(header::EXPIRES).zip(date(header::DATE)).map(|(end, now)| end.saturating_sub(now));
    let Some(lifetime) = longest(|own| own.max_age.max(own.s_maxage)).or(by_expires) else { return };
    let stale_time = longest(|own| own.stale_while_revalidate.max(own.stale_if_error)).unwrap_or(0);
    let age = fields::members(headers, header::AGE).next().and_then(fields::digits).unwrap_or(0);
    headers.insert(header::AGE, age.max(lifetime.saturating_add(stale_time)).min(MAX_SECONDS).into());
}

fn is_for_us(member: &[u8]) -> bool {
    fields::split_pair(member, b';').1 == Some(SURROGATE_NAME)
}
