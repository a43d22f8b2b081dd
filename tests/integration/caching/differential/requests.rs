//! Varied requests, from a seed.

use std::convert::Infallible;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use tagcache::net::body::{self, Body};

use super::api::{ETAG, MODIFIED};

const WRITES_AND_OTHERS: &[&str] =
    &["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "REPORT", "QUERY", "TRACE", "MKCOL", "get"];
/// The first segment tells the API how to answer, and the second with which status.
const CACHEABLE: &[&str] =
    &["/fresh/200", "/fresh/200", "/tagged/200", "/varied/200", "/fresh/404", "/fresh/301"];
const UNCACHEABLE: &[&str] = &["/no-store", "/private", "/cookie", "/plain", "/chunked"];
const STATUSES: &[u16] =
    &[200, 200, 200, 201, 202, 204, 206, 302, 304, 400, 401, 404, 412, 416, 418, 429, 500, 503, 599];
const ENDINGS: &[&str] = &[
    "",
    "/",
    "//a",
    "/../b",
    "/./%2e%2E",
    "/a%2fb",
    "/%zz%00",
    "/;v=1",
    "?",
    "?b=2&a=1&a=0",
    "?q=a+b%20c&&=",
    "?x=[1]|{2}",
    "/caf%C3%A9",
    "/a:b@c,d'(e)*!$",
    "?next=http://a.test/?b",
];
const RANGES: &[&str] = &[
    "bytes=0-1",
    "bytes=5-",
    "bytes=-3",
    "bytes=2-9999",
    "bytes=9999-",
    "BYTES=1-2",
    "bytes=0-1,4-5",
    "bytes=5-2",
    "bytes=x",
    "0-1",
    "items=4-5",
    "rows=0-",
    "seconds=1.5-2",
    "id ..; max=10",
];
const EARLIER: &str = "Sat, 01 Jan 2000 00:00:00 GMT";
/// Each header, with one chance in how many, and its values.
const HEADERS: &[(&str, u8, &[&str])] = &[
    ("if-none-match", 5, &[ETAG, "W/\"v1\"", "\"other\"", "\"other\", \"v1\"", "*"]),
    ("if-modified-since", 8, &[MODIFIED, EARLIER, "yesterday"]),
    ("if-match", 20, &[ETAG, "\"other\""]),
    ("if-unmodified-since", 20, &[MODIFIED, EARLIER]),
    ("range", 4, RANGES),
    ("if-range", 10, &[ETAG, "\"other\"", MODIFIED]),
    ("accept-language", 6, &["de", "fr"]),
    ("accept-encoding", 5, &["gzip", "br, gzip;q=0.5", "identity", "gzip, deflate"]),
    ("cache-control", 15, &["no-cache", "no-store", "max-age=0"]),
    ("authorization", 15, &["Bearer ann", "Bearer bo"]),
    ("cookie", 12, &["a=1", "a=1; b=2"]),
    ("cookie", 12, &["c=3"]),
    ("x-repeated", 8, &["one", "", "a,  b"]),
    ("x-repeated", 8, &["two", "caf\u{e9}", "\"tab\there\""]),
    ("x-forwarded-for", 12, &["192.0.2.1"]),
    ("via", 12, &["1.1 edge"]),
    ("keep-alive", 15, &["timeout=5"]),
];

#[derive(Debug)]
pub struct Sample {
    pub method: &'static str,
    pub url: String,
    pub headers: Vec<(&'static str, &'static str)>,
    body_length: usize,
    /// The size of its chunks, if its length is not declared.
    chunk: Option<usize>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Sample {
    pub fn new(rng: &mut Rng) -> Self {
        let is_retrieval = rng.u8(..4) > 0;
        let method = pick(rng, if is_retrieval { &["GET", "GET", "GET", "HEAD"] } else { WRITES_AND_OTHERS });
        // Few enough for each to come again before a write ends it.
        let ending_count = if rng.u8(..4) == 0 { ENDINGS.len() } else { 1 };
        let ending = pick(rng, &ENDINGS[..ending_count]);
        let url = match rng.u8(..10) < if is_retrieval { 6 } else { 1 } {
            true => format!("{}{ending}", pick(rng, CACHEABLE)),
            false => format!("{}/{}{ending}", pick(rng, UNCACHEABLE), pick(rng, STATUSES)),
        };
        let mut headers = Vec::new();
        for (name, rarity, values) in HEADERS {
            if rng.u8(..*rarity) == 0 {
                headers.push((*name, pick(rng, values)));
            }
        }
        // RFC 9110, section 13.1.5.
        if headers.iter().all(|(name, _)| *name != "range") {
            headers.retain(|(name, _)| *name != "if-range");
        }
        let has_body = rng.u8(..20) < if is_retrieval { 1 } else { 16 };
        let body_length: usize = if has_body { pick(rng, &[1, 100, 9000, 70_000, 300_000]) } else { 0 };
        let chunk = (has_body && rng.bool()).then(|| body_length.div_ceil(rng.usize(1..100)));
        headers.extend(chunk.map(|_| ("transfer-encoding", "chunked")));
        headers.extend((has_body && rng.u8(..4) == 0).then_some(("expect", "100-continue")));
        Self { method, url, headers, body_length, chunk }
    }

    pub fn body(&self) -> Body {
        let mut bytes = vec![0; self.body_length];
        Rng::with_seed(self.body_length as u64).fill(&mut bytes);
        let Some(size) = self.chunk else { return body::full(bytes) };
        let frames =
            bytes.chunks(size).map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk))));
        body::stream(StreamBody::new(stream::iter(Vec::from_iter(frames))))
    }
}
