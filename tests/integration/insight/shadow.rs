//! Shadow mode: the origin answers every request, and the cache predicts its hits.

use std::convert::Infallible;
use std::io::{Read, Write};

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tagcache::net::body;
use tokio::sync::mpsc;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, column, eventually, respond};

const SHADOW: &str = "cache.shadow = true\ninvalidation.settle = '0s'\n";
const TAGGED: (&str, &str) = ("reply-cache-tags", "t");

crate::on_both_stores!(each_request_reaches_the_origin_once_and_gets_its_answer);

async fn each_request_reaches_the_origin_once_and_gets_its_answer(redis: Option<&Redis>) {
    let origin = Origin::obedient().await;
    let proxy = Proxy::on(redis, &origin, SHADOW).await;
    let cases: [(&str, Headers<'_>, u16); 10] = [
        ("GET", &[], 200),
        ("HEAD", &[], 200),
        ("GET", &[("if-none-match", "\"a\""), ("reply-status", "304")], 304),
        ("GET", &[("if-none-match", "\"a\""), ("reply-etag", "\"a\"")], 200),
        ("GET", &[("range", "bytes=0-0")], 200),
        ("GET", &[("range", "bytes=0-0"), ("reply-status", "206")], 206),
        ("GET", &[("cache-control", "only-if-cached")], 200),
        ("GET", &[("cache-control", "no-store")], 200),
        ("GET", &[("reply-status", "404")], 404),
        ("GET", &[("reply-status", "503")], 503),
    ];
    for (case, (method, headers, status)) in cases.into_iter().enumerate() {
        let stored = format!("/stored/{case}");
        proxy.get_with(&stored, &[TAGGED, ("reply-etag", "\"a\"")]).await;
        for url in [stored, format!("/cold/{case}")] {
            let number = origin.count() + 1;
            let reply = proxy.send(method, &url, &[headers, &[TAGGED]].concat()).await;
            let body = if method == "HEAD" || status == 304 { String::new() } else { number.to_string() };
            assert_eq!((reply.status, reply.text(), origin.count()), (status, &*body, number), "{url}");
            let seen = origin.last();
            assert_eq!(seen.method, method);
            assert!(headers.iter().all(|(name, value)| seen.header(name) == Some(value)), "{seen:?}");
        }
    }
    assert_eq!(proxy.metric("tagcache_origin_requests_total").await, 30.0);
}

#[tokio::test]
async fn overlapping_requests_are_not_collapsed() {
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, SHADOW).await;
    origin.hold();
    let first = proxy.spawn("GET", "/a", &[]);
    origin.wait_for(1).await;
    let second = proxy.spawn("GET", "/a", &[]);
    origin.wait_for(2).await;
    origin.release();
    assert_eq!([first.await.unwrap().body, second.await.unwrap().body], ["1", "2"]);
}

#[tokio::test]
async fn a_compressed_answer_arrives_whole_and_is_compared_by_its_text() {
    let text = "a book ".repeat(500);
    let document = text.clone();
    let origin = Origin::new(move |seen| {
        // The time in its header makes each answer's bytes differ.
        let mut encoder =
            flate2::GzBuilder::new().mtime(seen.number as u32).write(Vec::new(), flate2::Compression::fast());
        encoder.write_all(document.as_bytes()).unwrap();
        let headers = [("cache-tags", "t"), ("content-encoding", "gzip"), ("content-type", "text/plain")];
        respond(200, &headers, "").map(|_| body::full(encoder.finish().unwrap()))
    })
    .await;
    for compress in [true, false] {
        let proxy = Proxy::start(&origin, &format!("{SHADOW}cache.compress = {compress}")).await;
        let before = origin.count();
        for reason in ["cold", "shadow-hit"] {
            let reply = proxy.get_with("/a", &[("accept-encoding", "gzip")]).await;
            let mut received = String::new();
            match reply.header("content-encoding") {
                Some(_) => _ = flate2::read::GzDecoder::new(&reply.body[..]).read_to_string(&mut received),
                None => received = reply.text().to_owned(),
            }
            assert_eq!((reply.reason(), &received), (reason, &text));
            eventually("it is stored", async || proxy.admin_json("/entries").await["count"] == 1).await;
        }
        eventually("it is compared", async || proxy.metric("tagcache_shadow_comparisons_total").await == 1.0)
            .await;
        let shadow = &proxy.admin_json("/advice").await["shadow"][0];
        assert_eq!(json!([shadow["compared"], shadow["wrong"], origin.count() - before]), json!([1, 0, 2]));
    }
}

#[tokio::test]
async fn a_streamed_answer_flows_while_it_is_compared() {
    let (feed, mut pieces) = mpsc::unbounded_channel::<&'static str>();
    let frame = |piece| Ok::<_, Infallible>(Frame::data(Bytes::from(piece)));
    let frames = stream::poll_fn(move |cx| pieces.poll_recv(cx).map(|piece| piece.map(frame)));
    let bodies = Mutex::new(vec![body::stream(StreamBody::new(frames)), body::full("one two")]);
    let origin =
        Origin::new(move |_| respond(200, &[("cache-tags", "t")], "").map(|_| bodies.lock().pop().unwrap()))
            .await;
    let proxy = Proxy::start(&origin, SHADOW).await;
    proxy.get("/a").await;
    feed.send("one").unwrap();
    let mut connection = proxy.connect().await;
    let mut streamed = connection.start("GET", "/a", &[], body::empty()).await.unwrap().into_body();
    assert_eq!(streamed.frame().await.unwrap().unwrap().into_data().unwrap(), "one");
    feed.send(" two").unwrap();
    drop(feed);
    assert_eq!(streamed.collect().await.unwrap().to_bytes(), " two");
    let same = "tagcache_shadow_comparisons_total{route=\"none\",result=\"same\"}";
    eventually("it is compared", async || proxy.metric(same).await == 1.0).await;
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_cached_post_reaches_the_origin_once_with_its_body() {
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, &format!("{SHADOW}[[routes]]\npath = '/s'\ncache_post = true")).await;
    for (number, (query, reason)) in (1..).zip([("a", "cold"), ("a", "shadow-hit"), ("b", "cold")]) {
        let reply = proxy.send_body("POST", "/s", &[], query).await;
        assert_eq!((reply.reason(), reply.text(), origin.count()), (reason, &*number.to_string(), number));
        assert_eq!(origin.last().body, query);
    }
}

#[tokio::test]
async fn on_an_identity_route_the_origin_answers_even_a_refused_caller() {
    let origin = Origin::new(|seen| match (&*seen.url, seen.header("authorization").unwrap()) {
        ("/me", "eve") => respond(401, &[], "refused"),
        ("/me", _) => respond(200, &[("x-team", "red"), ("cache-control", "max-age=60")], ""),
        (_, caller) => respond(200, &[("cache-tags", "t")], caller),
    })
    .await;
    let route = "[[routes]]\npath = '/a'\nidentity = { path = '/me', header = 'X-Team' }";
    let proxy = Proxy::start(&origin, &format!("{SHADOW}{route}")).await;
    for (caller, reason) in [("ann", "cold"), ("bob", "shadow-hit"), ("eve", "identity-refused")] {
        let reply = proxy.get_with("/a", &[("authorization", caller)]).await;
        assert_eq!((reply.status, reply.text(), reply.reason()), (200, caller, reason));
    }
    assert_eq!(origin.seen().iter().filter(|seen| seen.url == "/a").count(), 3);
}

#[tokio::test]
async fn routes_go_live_one_at_a_time_and_keep_their_entries() {
    let origin = Origin::tagged_by_url().await;
    let settings = |everywhere: bool, on_a: bool| {
        format!(
            "cache.shadow = {everywhere}\n[[routes]]\npath = '/a'\nshadow = {on_a}\n[[routes]]\npath = '/b'"
        )
    };
    let proxy = Proxy::start(&origin, &settings(true, true)).await;
    let urls = ["/a", "/b", "/c"];
    for _ in 0..2 {
        assert_eq!(proxy.hits_among(&urls, &[]).await, [""; 0]);
    }
    assert_eq!(proxy.admin_json("/explain?url=/a").await["shadow"], true);
    proxy.reload(&settings(true, false)).await;
    assert_eq!(proxy.hits_among(&urls, &[]).await, ["/a"]);
    assert_eq!(proxy.get("/a").await.text(), "1");
    proxy.reload(&settings(false, true)).await;
    assert_eq!(proxy.hits_among(&urls, &[]).await, ["/b", "/c"]);
    assert_eq!(proxy.get("/b").await.text(), "2");
}

#[tokio::test]
async fn the_predicted_hit_ratio_is_the_live_one() {
    let origin = Origin::new(|seen| match &*seen.url {
        "/items/0" => respond(200, &[("cache-control", "no-store")], ""),
        url => respond(200, &[("cache-tags", &url[1..])], url),
    })
    .await;
    let route = "[[routes]]\npath = '/items/{id}'\ncredentials = 'partition'";
    let live = Proxy::start(&origin, &format!("{NO_SETTLE}{route}")).await;
    let shadow = Proxy::start(&origin, &format!("{SHADOW}{route}")).await;
    let mut random = fastrand::Rng::with_seed(17);
    let (mut reads, mut hits) = (0, 0);
    for _ in 0..200 {
        let url = format!("/items/{}", random.u8(..6));
        let caller = [("authorization", if random.bool() { "ann" } else { "bob" })];
        let method = if random.u8(..15) == 0 { "PUT" } else { "GET" };
        let is_hit = live.send(method, &url, &caller).await.is_hit();
        assert_eq!(shadow.send(method, &url, &caller).await.reason() == "shadow-hit", is_hit);
        reads += u32::from(method == "GET");
        hits += u32::from(is_hit);
    }
    let advice = shadow.admin_json("/advice").await;
    let predicted = &advice["shadow"][0];
    assert_eq!(json!([predicted["reads"], predicted["hits"], predicted["wrong"]]), json!([reads, hits, 0]));
    assert!((predicted["hit_ratio"].as_f64().unwrap() - f64::from(hits) / f64::from(reads)).abs() < 1e-9);
    assert_eq!(advice["origin_requests"], live.admin_json("/advice").await["origin_requests"]);
}

#[tokio::test]
async fn what_would_be_served_while_it_is_revalidated_counts_as_a_hit() {
    let origin = Origin::with(&[("cache-control", "max-age=0, stale-while-revalidate=60")]).await;
    let proxy = Proxy::start(&origin, SHADOW).await;
    for number in ["1", "2", "3", "4"] {
        assert_eq!(proxy.get("/a").await.text(), number);
    }
    let advice = proxy.admin_json("/advice").await;
    assert_eq!(column(&advice["shadow"], "hit_ratio"), [0.75]);
    assert_eq!(advice["origin_requests"], 4);
}

#[tokio::test]
async fn the_request_is_untouched_and_an_answer_to_ignored_cookies_is_never_served() {
    let origin =
        Origin::new(|seen| respond(200, &[("cache-tags", "a")], seen.header("cookie").unwrap_or("public")))
            .await;
    let settings = |shadow| format!("cache.shadow = {shadow}\ncredentials.ignored_cookies = ['staff']\n");
    let proxy = Proxy::start(&origin, &settings(true)).await;
    let staff = [("cookie", "staff=1; _ga=2"), ("accept-encoding", "gzip, deflate")];
    for reason in ["cold", "shadow-hit"] {
        let reply = proxy.get_with("/page", &staff).await;
        assert_eq!((reply.text(), reply.reason()), ("staff=1; _ga=2", reason));
        assert_eq!(origin.last().header("accept-encoding"), Some("gzip, deflate"));
    }
    assert_eq!(proxy.get("/page").await.text(), "public");
    eventually("the difference is found", async || {
        proxy.admin_json("/advice").await["shadow"][0]["wrong"] == 1
    })
    .await;

    proxy.reload(&settings(false)).await;
    let reply = proxy.get("/page").await;
    assert_eq!((reply.text(), reply.reason()), ("public", "cold"));
}
