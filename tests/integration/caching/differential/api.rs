//! An API whose answer depends only on the request. Its cacheable URLs follow RFC 9110, and the others do not.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use tagcache::net::body::{self, Body};

use crate::support::origin::Seen;
use crate::support::{Headers, respond};

pub const ETAG: &str = "\"v1\"";
pub const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";
pub const CONDITIONS: [&str; 4] = ["if-none-match", "if-modified-since", "if-range", "range"];

pub fn is_cacheable(method: &str, url: &str) -> bool {
    ["GET", "HEAD"].contains(&method)
        && ["/fresh/", "/tagged/", "/varied/"].iter().any(|kind| url.starts_with(kind))
}

pub fn answer(seen: &Seen) -> Response<Body> {
    let mut segments = seen.url.split(['/', '?']).skip(1);
    let kind = segments.next().unwrap();
    let status = segments.next().unwrap().parse().unwrap();
    let own: Headers = match kind {
        _ if !["GET", "HEAD"].contains(&seen.method.as_str()) => {
            &[("location", "/plain/200"), ("cache-control", "no-store")]
        }
        "fresh" => &[("cache-control", "max-age=600")],
        "tagged" => &[("cache-tags", "a"), ("cdn-cache-control", "max-age=600")],
        "varied" => &[("cache-control", "max-age=600"), ("vary", "accept-language")],
        "no-store" => &[("cache-control", "no-store"), ("etag", ETAG)],
        "private" => &[("cache-control", "private, max-age=600"), ("last-modified", MODIFIED)],
        "cookie" => &[("cache-control", "max-age=600"), ("set-cookie", "x=1"), ("set-cookie", "y=2")],
        "chunked" => &[("cache-control", "no-store")],
        _ => &[],
    };
    let headers = [own, &[("x-repeated", "b"), ("x-repeated", ""), ("x-repeated", "a")]].concat();
    if is_cacheable(&seen.method, &seen.url) {
        let language = seen.header("accept-language").filter(|_| kind == "varied");
        return resource(seen, status, headers, &format!("{} in {language:?}", seen.url));
    }
    let conditions = CONDITIONS.map(|name| seen.header(name));
    let echo = format!("{} {} {conditions:?} {}", seen.method, seen.url, blake3::hash(&seen.body));
    let text = if matches!(status, 204 | 304) { "" } else { &echo };
    let response = respond(status, &[&headers[..], &[("x-echo", &echo)]].concat(), text);
    if kind != "chunked" || text.is_empty() {
        return response;
    }
    let frames = [Ok::<_, Infallible>(Frame::data(Bytes::from(echo)))];
    response.map(|_| body::stream(StreamBody::new(stream::iter(frames))))
}

/// RFC 9110, section 13.2.2.
fn resource(seen: &Seen, status: u16, mut headers: Vec<(&str, &str)>, text: &str) -> Response<Body> {
    headers.extend([("etag", ETAG), ("last-modified", MODIFIED)]);
    if status != 200 {
        return respond(status, &headers, text);
    }
    let has_changed = match seen.header("if-match") {
        Some(etag) => etag != ETAG,
        None => seen.header("if-unmodified-since").is_some_and(|date| date != MODIFIED),
    };
    let is_known = match seen.header("if-none-match") {
        Some(etags) => etags == "*" || etags.contains(ETAG),
        None => seen.header("if-modified-since") == Some(MODIFIED),
    };
    if has_changed || is_known {
        return respond(if has_changed { 412 } else { 304 }, &headers, "");
    }
    let applies =
        seen.is_read() && seen.header("if-range").is_none_or(|known| [ETAG, MODIFIED].contains(&known));
    let Some(range) = seen.header("range").filter(|_| applies) else { return respond(200, &headers, text) };
    let length = text.len();
    let part = match &*range.to_ascii_lowercase() {
        "bytes=0-1" => 0..2,
        "bytes=1-2" => 1..3,
        "bytes=5-" => 5..length,
        "bytes=-3" => length - 3..length,
        "bytes=2-9999" => 2..length,
        "bytes=9999-" => {
            let position = format!("bytes */{length}");
            return respond(416, &[&headers[..], &[("content-range", &position)]].concat(), "");
        }
        _ => return respond(206, &headers, format!("the part {range}")),
    };
    let position = format!("bytes {}-{}/{length}", part.start, part.end - 1);
    respond(206, &[&headers[..], &[("content-range", &position)]].concat(), &text[part])
}
