//! Answering from a stored response: validators, ranges, HEAD, stale responses and compression.

use std::io::{Read, Write};

use tagcache::net::body;

use crate::support::origin::raw_origin;
use crate::support::{Origin, Proxy, Reply, eventually, respond};

const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";

fn document() -> String {
    format!("[{}0]", r#"{"title": "a book"},"#.repeat(200))
}

fn decoded(reply: &Reply) -> String {
    let mut text = String::new();
    let mut reader: Box<dyn Read> = match reply.header("content-encoding") {
        Some("gzip") => Box::new(flate2::read::GzDecoder::new(&reply.body[..])),
        Some("br") => Box::new(brotli::Decompressor::new(&reply.body[..], 4096)),
        Some("zstd") => Box::new(zstd::Decoder::new(&reply.body[..]).unwrap()),
        _ => Box::new(&reply.body[..]),
    };
    reader.read_to_string(&mut text).unwrap();
    text
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn conditions_and_ranges_on_a_cacheable_url_are_answered_from_one_whole_fill() {
    let headers = &[("cache-tags", "a"), ("etag", "\"v1\""), ("last-modified", MODIFIED)];
    let origin = Origin::new(|_| respond(200, headers, "0123456789")).await;
    let proxy = Proxy::start(&origin, "").await;
    type Case<'a> = (&'a [(&'a str, &'a str)], u16, &'a str, Option<&'a str>);
    let cases: [Case<'_>; 10] = [
        (&[("if-none-match", "\"x\", W/\"v1\"")], 304, "", None),
        (&[("if-none-match", "\"x\""), ("if-modified-since", MODIFIED)], 200, "0123456789", None),
        (&[("if-modified-since", MODIFIED)], 304, "", None),
        (&[("range", "bytes=2-4")], 206, "234", Some("bytes 2-4/10")),
        (&[("range", "bytes=-2")], 206, "89", Some("bytes 8-9/10")),
        (&[("range", "bytes=7-99")], 206, "789", Some("bytes 7-9/10")),
        (&[("range", "bytes=10-")], 416, "", Some("bytes */10")),
        (&[("range", "bytes=0-0"), ("if-range", "\"v1\"")], 206, "0", Some("bytes 0-0/10")),
        (&[("range", "bytes=0-0"), ("if-range", "W/\"v1\"")], 200, "0123456789", None),
        (&[("range", "bytes=0-0"), ("if-range", MODIFIED)], 206, "0", Some("bytes 0-0/10")),
    ];
    for (index, (headers, status, text, range)) in cases.into_iter().enumerate() {
        proxy.get(&format!("/{index}")).await;
        proxy.invalidate(r#"{"tags": ["a"], "settle": "0s"}"#).await;
        for is_hit in [false, true] {
            let reply = proxy.get_with(&format!("/{index}"), headers).await;
            let got = (reply.status, reply.text(), reply.header("content-range"), reply.is_hit());
            assert_eq!(got, (status, text, range, is_hit), "{headers:?}");
        }
        assert!(headers.iter().all(|(name, _)| origin.last().header(name).is_none()));
    }
}

#[tokio::test]
async fn a_range_of_what_cannot_be_stored_comes_from_the_origin() {
    let origin = Origin::new(|seen| match seen.header("range") {
        Some(_) => respond(206, &[("content-range", "bytes 0-1/100")], "xx"),
        None => respond(200, &[("cache-tags", "a")], "x".repeat(100)),
    })
    .await;
    let proxy = Proxy::start(&origin, "cache.max_body = 50").await;
    for fetches in [1, 2] {
        let reply = proxy.get_with("/", &[("range", "bytes=0-1")]).await;
        assert_eq!((reply.status, reply.text(), origin.count()), (206, "xx", fetches));
    }
}

#[tokio::test]
async fn an_expired_entry_is_served_while_one_refresh_runs() {
    let origin = Origin::new(|seen| {
        let control = if seen.number == 1 { "max-age=0, stale-while-revalidate=600" } else { "max-age=600" };
        respond(200, &[("cache-control", control)], seen.number)
    })
    .await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.get("/").await;
    origin.hold();
    for _ in 0..5 {
        let reply = proxy.get("/").await;
        assert_eq!((reply.text(), reply.reason()), ("1", "stale-while-revalidate"));
    }
    origin.release();
    eventually("it is refreshed", async || proxy.get("/").await.text() == "2").await;
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn an_origin_that_hangs_up_is_covered_unless_it_forbade_that() {
    for (control, status) in [("max-age=1", 200), ("max-age=1, must-revalidate", 502), ("s-maxage=1", 502)] {
        let response = format!(
            "HTTP/1.1 200 OK\r\ncache-control: {control}\r\netag: \"1\"\r\ncontent-length: 0\r\n\r\n<close>"
        );
        let proxy = Proxy::before(&raw_origin(&[&response]).await.0, "").await;
        proxy.get("/").await;
        let failure = if status == 200 { "stale-if-error" } else { "origin-broken" };
        eventually("it expires", async || proxy.get("/").await.reason() == failure).await;
        assert_eq!(proxy.get("/").await.status, status, "{control}");
    }
}

#[tokio::test]
async fn a_client_reaches_past_the_cache_only_where_that_is_allowed() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "cache.honor_client_no_cache = true").await;
    assert_eq!(proxy.get_with("/", &[("cache-control", "only-if-cached")]).await.status, 504);
    proxy.warm(&["/"], &[]).await;
    for demand in [("cache-control", "no-cache"), ("cache-control", "min-fresh=600"), ("pragma", "no-cache")]
    {
        assert_eq!(proxy.get_with("/", &[demand]).await.reason(), "client-no-cache");
    }
    assert_eq!(proxy.get("/").await.text(), "4");
}

#[tokio::test]
async fn a_lifetime_is_capped_by_max_ttl() {
    let origin = Origin::with(&[("cache-control", "max-age=99999999999")]).await;
    let proxy = Proxy::start(&origin, "cache.max_ttl = '10m'\n[[routes]]\npath = '/route'\nttl = '1h'").await;
    for url in ["/header", "/route"] {
        proxy.get(url).await;
        assert!((570..=600).contains(&proxy.get(url).await.ttl()));
    }
}

#[tokio::test]
async fn each_coding_is_made_once_and_has_a_validator_that_the_origin_understands() {
    let headers = &[("cache-tags", "a"), ("content-type", "application/json"), ("etag", "\"v1\"")];
    let origin = Origin::new(|_| respond(200, headers, document())).await;
    let proxy = Proxy::start(&origin, "").await;
    let mut etags = vec![proxy.get("/").await.header("etag").unwrap().to_owned()];
    for (accepted, coding) in
        [("gzip, deflate", "gzip"), ("gzip, br, zstd", "br"), ("br;q=0.5, *;q=0.1, ZSTD", "zstd")]
    {
        let ask = [("accept-encoding", accepted)];
        eventually(coding, async || {
            proxy.get_with("/", &ask).await.header("content-encoding") == Some(coding)
        })
        .await;
        let reply = proxy.get_with("/", &ask).await;
        assert_eq!((decoded(&reply), reply.header("vary")), (document(), Some("accept-encoding")));
        let etag = reply.header("etag").unwrap().to_owned();
        assert!(!etags.contains(&etag) && !etag.starts_with("W/"));
        assert_eq!(proxy.get_with("/", &[ask[0], ("if-none-match", &etag)]).await.status, 304);
        etags.push(etag);
    }
    for refusing in ["identity", "gzip;q=0", "deflate"] {
        assert_eq!(proxy.get_with("/", &[("accept-encoding", refusing)]).await.text(), document());
    }
    assert_eq!(origin.count(), 1);
    proxy.send("PUT", "/", &[("if-match", &etags[1..3].join(", "))]).await;
    assert_eq!(origin.last().header("if-match"), Some("\"v1\", \"v1\""));
}

#[tokio::test]
async fn a_client_never_gets_a_coding_that_it_did_not_accept() {
    let origin = Origin::new(|seen| {
        let control = if seen.url == "/stored" { "max-age=60" } else { "no-store" };
        let mut response = respond(200, &[("cache-control", control), ("content-encoding", "gzip")], "");
        *response.body_mut() = body::full(gzip(&document()));
        response
    })
    .await;
    let proxy = Proxy::start(&origin, "").await;
    for url in ["/stored", "/passed"] {
        assert_eq!(decoded(&proxy.get_with(url, &[("accept-encoding", "gzip, deflate")]).await), document());
        assert_eq!(origin.last().header("accept-encoding"), Some("gzip"));
        assert_eq!(proxy.get(url).await.text(), document());
    }
    assert_eq!(origin.count(), 3);
    let as_sent = Proxy::start(&origin, "cache.compress = false").await;
    as_sent.warm(&["/stored"], &[]).await;
    assert_eq!(as_sent.get("/stored").await.text(), document());
}

#[tokio::test]
async fn a_body_that_decodes_past_the_limit_is_served_but_not_stored() {
    let origin = Origin::new(|_| {
        let mut response = respond(200, &[("cache-tags", "a"), ("content-encoding", "gzip")], "");
        *response.body_mut() = body::full(gzip(&"0".repeat(1 << 20)));
        response
    })
    .await;
    let proxy = Proxy::start(&origin, "cache.max_body = '64KiB'").await;
    assert_eq!(proxy.get("/").await.body.len(), 1 << 20);
    assert_eq!(proxy.metric("tagcache_entries").await, 0.0);
}
