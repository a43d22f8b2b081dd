//! An endpoint that never answers harms only itself.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::support::proxy::{HOST, NO_SETTLE};
use crate::support::{Origin, Proxy, eventually, respond};

const ROUTE: &str = "[[routes]]\npath = '/exports/{id}'";
const IN_FLIGHT: &str = "tagcache_origin_in_flight{route=\"/exports/{id}\"}";
const QUEUED: &str = "tagcache_origin_queued{route=\"/exports/{id}\"}";
/// Three quarters of the default `upstream.max_in_flight`.
const SHARE: usize = 768;

/// `/exports/…` hangs until the sender says otherwise. Each response's tag is its last segment.
async fn hanging_origin() -> (Origin, watch::Sender<bool>) {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (recover, recovered) = watch::channel(false);
    let origin = Origin::asynchronous(move |seen| {
        let response = respond(200, &[("cache-tags", seen.url.rsplit('/').next().unwrap())], seen.number);
        let hangs = seen.url.starts_with("/exports/");
        let mut recovered = recovered.clone();
        async move {
            let _ = recovered.wait_for(|has_recovered| *has_recovered || !hangs).await;
            response
        }
    })
    .await;
    (origin, recover)
}

async fn flood(proxy: &Proxy, method: &str, count: usize) -> Vec<TcpStream> {
    let mut clients = Vec::new();
    for id in 0..count {
        let mut client = TcpStream::connect(proxy.address).await.unwrap();
        let request = format!("{method} /exports/{id} HTTP/1.1\r\nHost: {HOST}\r\n\r\n");
        client.write_all(request.as_bytes()).await.unwrap();
        clients.push(client);
    }
    clients
}

async fn wait_for_gauges(proxy: &Proxy, in_flight: usize, queued: usize) {
    eventually(&format!("{in_flight} are in flight and {queued} queued"), async || {
        proxy.metric(IN_FLIGHT).await == in_flight as f64 && proxy.metric(QUEUED).await == queued as f64
    })
    .await;
}

async fn assert_others_answer(proxy: &Proxy) {
    let ask = async |number| {
        assert_eq!(proxy.get(&format!("/books/{number}")).await.status, 200);
        assert_eq!(proxy.send("POST", "/orders", &[]).await.status, 200);
    };
    join_all((0..50).map(ask)).await;
}

#[tokio::test]
async fn others_answer_under_5000_hung_requests_and_the_log_and_metrics_name_the_route() {
    for method in ["GET", "POST"] {
        let (origin, _recover) = hanging_origin().await;
        let proxy = Proxy::start(&origin, ROUTE).await;
        let _clients = flood(&proxy, method, 5000).await;
        wait_for_gauges(&proxy, SHARE, 5000 - SHARE).await;
        assert_others_answer(&proxy).await;
        let named = format!(r#""route":"/exports/{{id}}","endpoint":"{method} /exports/*""#);
        eventually("the log names the route", async || proxy.log().contains(&named)).await;
    }
}

#[tokio::test]
async fn without_a_route_others_answer_and_the_log_names_the_endpoint() {
    let (origin, _recover) = hanging_origin().await;
    let proxy = Proxy::start(&origin, "upstream.max_in_flight = 16").await;
    let _clients = flood(&proxy, "POST", 100).await;
    eventually("the rest queue", async || proxy.metric("tagcache_origin_queued").await == 88.0).await;
    assert_others_answer(&proxy).await;
    eventually("the log names it", async || proxy.log().contains(r#""endpoint":"POST /exports/*""#)).await;
}

#[tokio::test]
async fn abandoned_posts_hold_up_nobody_and_still_invalidate() {
    let (origin, recover) = hanging_origin().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{ROUTE}")).await;
    proxy.warm(&["/shelves/7", "/shelves/untouched"], &[]).await;
    let clients = flood(&proxy, "POST", 1024).await;
    wait_for_gauges(&proxy, SHARE, 1024 - SHARE).await;
    drop(clients);
    // Those that were still queued are never sent.
    wait_for_gauges(&proxy, SHARE, 0).await;
    assert_others_answer(&proxy).await;
    assert!(proxy.get("/shelves/7").await.is_hit());

    recover.send_replace(true);
    eventually("its tag is invalidated", async || proxy.get("/shelves/7").await.reason() == "invalidated")
        .await;
    assert!(proxy.get("/shelves/untouched").await.is_hit());
    assert_eq!(origin.seen().iter().filter(|seen| seen.url.starts_with("/exports/")).count(), SHARE);
}
