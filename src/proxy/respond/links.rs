//! An origin that is sent its own name as `Host` links to that name. Clients need the public one.

use http::uri::Authority;
use http::{HeaderMap, HeaderValue, header};

use crate::config::UpstreamUrl;
use crate::proxy::request::{Exchange, FORWARDED_HOST, FORWARDED_PROTO};
use crate::rules::fields;

/// Such as `https://api.example.com`. `None` where the origin gets the client's `Host`.
pub fn public_origin(exchange: &Exchange) -> Option<Vec<u8>> {
    if exchange.target().keeps_host {
        return None;
    }
    let first = |name| fields::members(&exchange.headers, name).next();
    let is_secure =
        first(FORWARDED_PROTO).map_or(exchange.client.tls, |proto| proto.eq_ignore_ascii_case(b"https"));
    let host =
        first(FORWARDED_HOST).filter(|host| Authority::try_from(*host).is_ok()).unwrap_or(exchange.host());
    Some([if is_secure { &b"https://"[..] } else { b"http://" }, host].concat())
}

pub fn rewrite(headers: &mut HeaderMap, upstream: &UpstreamUrl, public_origin: &[u8]) {
    let rewritten = |url: &[u8]| {
        after_origin(url, upstream).map_or_else(|| url.to_vec(), |rest| [public_origin, rest].concat())
    };
    for (name, value) in headers.iter_mut() {
        let new = match *name {
            header::LOCATION | header::CONTENT_LOCATION => rewritten(value.as_bytes()),
            header::LINK => {
                value.as_bytes().split(|byte| *byte == b'<').map(rewritten).collect::<Vec<_>>().join(&b'<')
            }
            _ => continue,
        };
        if let Ok(new) = HeaderValue::from_bytes(&new) {
            *value = new;
        }
    }
}

/// What follows the upstream's scheme and name, if the text starts with them.
fn after_origin<'a>(text: &'a [u8], upstream: &UpstreamUrl) -> Option<&'a [u8]> {
    let after = |start: &str| {
        text.split_at_checked(start.len()).filter(|(ours, _)| ours.eq_ignore_ascii_case(start.as_bytes()))
    };
    let (_, rest) = ["https://", "http://", "//"].into_iter().find_map(after)?;
    let (authority, rest) =
        rest.split_at(rest.iter().position(|byte| b"/?#>".contains(byte)).unwrap_or(rest.len()));
    let named = UpstreamUrl { tls: upstream.tls, authority: authority.try_into().ok()? };
    (named.authority.host().eq_ignore_ascii_case(upstream.authority.host())
        && named.port() == upstream.port())
    .then_some(rest)
}
