//! HTTP/2 to a real origin: choosing it, and outliving its connections.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use crate::support::nginx::Nginx;
use crate::support::{Certificates, Origin, Proxy, TIMEOUT, respond};

#[tokio::test]
async fn an_https_origin_can_be_kept_on_http1() {
    let origin = Origin::with(&[]).await;
    let files = Certificates::new();
    let nginx = Nginx::secure(&origin, &files, "").await;
    for (setting, protocol) in [("", "HTTP/2.0"), ("upstream.http2 = false", "HTTP/1.1")] {
        let settings = format!("upstream.ca_file = '{}'\n{setting}", files.path("ca"));
        let proxy = Proxy::before(&format!("https://{}", nginx.address()), &settings).await;
        assert_eq!(proxy.get("/").await.status, 200);
        assert_eq!(origin.last().header("x-protocol"), Some(protocol));
    }
}

#[tokio::test]
async fn an_upload_does_not_wait_for_a_100_that_http2_would_hide() {
    let origin = Origin::with(&[]).await;
    let nginx = Nginx::before(&origin, "http2", "").await;
    let proxy = Proxy::before(&format!("http://{}", nginx.address()), "upstream.http2 = true").await;
    // That wait is a second each time.
    let uploads = async {
        for _ in 0..2 * TIMEOUT.as_secs() {
            assert_eq!(proxy.send_body("PUT", "/", &[("expect", "100-continue")], "sent").await.status, 200);
        }
    };
    tokio::time::timeout(TIMEOUT, uploads).await.unwrap();
    assert_eq!(origin.last().body, "sent");
}

#[tokio::test]
async fn each_post_arrives_once_while_nginx_recycles_its_connections() {
    const CLIENTS: usize = 16;
    const POSTS_EACH: usize = 100;
    let origin = Origin::new(|seen| respond(201, &[], blake3::hash(&seen.body))).await;
    let files = Certificates::new();
    let nginx = Nginx::secure(&origin, &files, "keepalive_requests 20;").await;
    let settings = format!("upstream.ca_file = '{}'", files.path("ca"));
    let proxy = Proxy::before(&format!("https://{}", nginx.address()), &settings).await;
    let client = async |number: usize| {
        let mut connection = proxy.connect().await;
        for post in 0..POSTS_EACH {
            // The largest is past a stream's first window.
            let body = format!("{number:02}-{post:04} ").repeat([0, 1, 10, 1000, 20_000][post % 5]);
            let reply = connection.send("POST", "/orders", &[], body.as_bytes()).await.unwrap();
            assert_eq!((reply.status, reply.text()), (201, &*blake3::hash(body.as_bytes()).to_string()));
        }
    };
    join_all((0..CLIENTS).map(client)).await;
    let others =
        Vec::from_iter(origin.seen().into_iter().map(|seen| seen.url).filter(|url| url != "/orders"));
    assert_eq!(origin.count(), CLIENTS * POSTS_EACH, "requests for other URLs: {others:?}");
    let connections =
        BTreeSet::from_iter(origin.seen().into_iter().map(|seen| seen.headers["x-connection"].clone()));
    assert!(connections.len() >= CLIENTS * POSTS_EACH / 20);
    let attempts = proxy.metric("tagcache_origin_requests_total").await;
    assert!(attempts > origin.count() as f64, "no request met a connection's end");
}

#[tokio::test]
async fn the_limit_on_header_lines_holds_over_http2() {
    // With Date and Content-Length these are at the limit, and the first proxy's Cache-Status passes it.
    let origin = Origin::new(|_| respond(200, &[("x-line", "a"); 2498], "a")).await;
    let speaks_http2 = Proxy::start(&origin, "").await;
    let proxy = Proxy::before(&format!("http://{}", speaks_http2.address), "upstream.http2 = true").await;
    assert_eq!(proxy.get("/").await.reason(), "origin-unreadable");
    assert!(!speaks_http2.log().contains("a request failed"));
}
