//! What is stored, under which key, and how misses share a fetch.

use futures_util::future::join_all;

use crate::support::{Headers, Origin, Proxy, Redis, eventually, respond};

crate::on_both_stores!(
    a_miss_is_followed_by_a_hit,
    concurrent_misses_share_one_fetch,
    variants_are_kept_apart
);

const TAGGED: (&str, &str) = ("reply-cache-tags", "a");

async fn a_miss_is_followed_by_a_hit(redis: Option<&Redis>) {
    let origin =
        Origin::with(&[("cache-tags", "book:1"), ("surrogate-control", "max-age=90"), ("x-kept", "yes")])
            .await;
    let proxy = Proxy::on(redis, &origin, "").await;
    let (miss, hit) = (proxy.get("/books/1").await, proxy.get("/books/1").await);
    assert_eq!(miss.header("cache-status"), Some("tagcache; fwd=uri-miss; stored; detail=cold"));
    assert!(hit.is_hit() && (80..=90).contains(&hit.ttl()), "{hit:?}");
    for reply in [miss, hit] {
        assert_eq!((reply.text(), reply.header("x-kept")), ("1", Some("yes")));
        assert_eq!((reply.header("cache-tags"), reply.header("surrogate-control")), (None, None));
    }
}

async fn concurrent_misses_share_one_fetch(redis: Option<&Redis>) {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::on(redis, &origin, "").await;
    origin.hold();
    let clients: Vec<_> = (0..200).map(|_| proxy.spawn("GET", "/cold", &[])).collect();
    proxy.wait_for_clients(200).await;
    origin.release();
    assert!(join_all(clients).await.into_iter().all(|reply| reply.unwrap().text() == "1"));
    assert_eq!(origin.count(), 1);
}

async fn variants_are_kept_apart(redis: Option<&Redis>) {
    let script = |seen: &crate::support::origin::Seen| {
        respond(
            200,
            &[("cache-tags", "a"), ("vary", "Accept-Language")],
            seen.header("accept-language").unwrap(),
        )
    };
    let origin = Origin::new(script).await;
    let proxy = Proxy::on(redis, &origin, "").await;
    origin.hold();
    let languages = ["de", "en", "fr"].repeat(10);
    let clients: Vec<_> =
        languages.iter().map(|language| proxy.spawn("GET", "/", &[("accept-language", language)])).collect();
    proxy.wait_for_clients(30).await;
    origin.release();
    for (client, language) in clients.into_iter().zip(languages) {
        assert_eq!(client.await.unwrap().text(), language);
    }
    assert_eq!(origin.count(), 3);
    assert!(proxy.get_with("/", &[("accept-language", " EN")]).await.is_hit());
}

#[tokio::test]
async fn each_refusal_to_store_names_its_reason() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "[[routes]]\npath = '/ttl/{n}'\nttl = '1m'").await;
    let long_tag = "x".repeat(1025);
    let control = |value| ("reply-cache-control", value);
    let cases: [(&str, Headers<'_>, &str); 24] = [
        ("", &[], "no-lifetime"),
        ("", &[("reply-last-modified", "Wed, 01 Jan 2020 00:00:00 GMT")], "no-lifetime"),
        ("", &[TAGGED, control("no-store")], "no-store"),
        ("", &[TAGGED, control("max-age=60; PRIVATE")], "private"),
        ("", &[TAGGED, control("no-cache")], "no-cache"),
        ("", &[TAGGED, control("max-age=0")], "already-stale"),
        ("", &[control("private"), ("reply-cdn-cache-control", "max-age=60")], "private"),
        ("", &[control("max-age=60"), ("reply-cdn-cache-control", "no-store")], "no-store"),
        ("", &[control("no-store"), ("reply-cdn-cache-control", "max-age=60")], "hit"),
        ("", &[TAGGED, ("reply-set-cookie", "a=b")], "set-cookie"),
        ("", &[TAGGED, ("reply-vary", "accept, *")], "vary-star"),
        ("", &[TAGGED, ("reply-vary", "X-Forwarded-For")], "vary-star"),
        ("", &[control("max-age=60"), ("reply-status", "416")], "status"),
        ("", &[TAGGED, ("reply-status", "500")], "server-error"),
        ("", &[control("max-age=60"), ("reply-status", "206")], "status"),
        ("", &[TAGGED, ("reply-status", "404")], "hit"),
        ("", &[("reply-cache-tags", &long_tag)], "bad-tags"),
        ("", &[("reply-cache-groups", "\"unclosed")], "bad-tags"),
        ("", &[TAGGED, ("cache-control", "no-store")], "request-no-store"),
        ("", &[TAGGED, ("cache-control", "no-cache")], "hit"),
        ("/ttl", &[control("no-cache")], "hit"),
        ("/ttl", &[control("no-store")], "no-store"),
        ("/ttl", &[control("private")], "private"),
        ("/ttl", &[("reply-content-type", "text/event-stream")], "stream"),
    ];
    for (index, (prefix, headers, reason)) in cases.into_iter().enumerate() {
        let url = format!("{prefix}/{index}");
        proxy.get_with(&url, headers).await;
        assert_eq!(proxy.get_with(&url, headers).await.reason(), reason, "{headers:?}");
    }
}

#[tokio::test]
async fn ten_thousand_tags_are_stored_and_one_more_is_not() {
    let origin = Origin::new(|seen| {
        let tags: Vec<_> =
            (0..seen.url[1..].parse().unwrap()).map(|n: u32| format!("a-long-name-for-tag:{n}")).collect();
        let lines: Vec<_> = tags.chunks(5).map(|some| some.join(",")).collect();
        respond(200, &Vec::from_iter(lines.iter().map(|line| ("cache-tags", line.as_str()))), "")
    })
    .await;
    let redis = Redis::start().await;
    let settings = "redis.timeout = '3s'";
    let (first, second) =
        (Proxy::on(Some(&redis), &origin, settings).await, Proxy::on(Some(&redis), &origin, settings).await);
    first.get("/10000").await;
    assert!(second.get("/10000").await.is_hit());
    first.invalidate(r#"{"tags": ["a-long-name-for-tag:9999"]}"#).await;
    assert_eq!(second.get("/10000").await.reason(), "invalidated");
    assert_eq!(first.get("/10001").await.reason(), "bad-tags");
}

#[tokio::test]
async fn the_key_holds_everything_that_tells_the_origin_how_it_was_reached() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "cache.key_headers = ['X-Region']").await;
    proxy.warm(&["/a?x=1&y=2"], &[]).await;
    let keyed = [
        "host",
        "origin",
        "x-forwarded-host",
        "x_forwarded_host",
        "x-forwarded-prefix",
        "x-original-url",
        "x-region",
    ];
    for name in keyed {
        assert!(!proxy.get_with("/a?x=1&y=2", &[(name, "other")]).await.is_hit(), "{name}");
    }
    assert!(
        proxy.hits_among(&["/a?y=2&x=1", "/A?x=1&y=2", "/a/?x=1&y=2", "/%61?x=1&y=2"], &[]).await.is_empty()
    );
    assert_eq!(origin.last().url, "/%61?x=1&y=2");
    assert!(proxy.get_with("/a?x=1&y=2", &[("x-forwarded-for", "192.0.2.1")]).await.is_hit());

    proxy.get_with("/b", &[("forwarded", "for=192.0.2.1;host=one")]).await;
    assert!(proxy.get_with("/b", &[("forwarded", "for=192.0.2.2;host=one")]).await.is_hit());
    assert!(!proxy.get_with("/b", &[("forwarded", "for=192.0.2.1;host=two")]).await.is_hit());
}

#[tokio::test]
async fn a_header_that_connection_names_is_neither_sent_nor_keyed() {
    let origin = Origin::with(&[("cache-tags", "a"), ("vary", "x-mode")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.get_with("/", &[("x-mode", "admin"), ("connection", "x-mode")]).await;
    assert_eq!(origin.last().header("x-mode"), None);
    assert!(proxy.get("/").await.is_hit());
    assert!(!proxy.get_with("/", &[("x-mode", "admin")]).await.is_hit());
}

#[tokio::test]
async fn a_route_can_sort_and_ignore_parameters() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy =
        Proxy::start(&origin, "[[routes]]\npath = '/a'\nsort_query = true\nignore_query = ['utm_*']").await;
    proxy.get("/a?y=2&utm_source=s&x=1&x=0").await;
    assert_eq!(origin.last().url, "/a?y=2&utm_source=s&x=1&x=0");
    proxy.get("/a").await;
    let urls = ["/a?x=1&x=0&y=2", "/a?utm_term=t", "/a?x=0&x=1&y=2", "/a?utm_term=t;x=5"];
    assert_eq!(proxy.hits_among(&urls, &[]).await, urls[..2]);
}

#[tokio::test]
async fn a_get_with_a_body_goes_past_the_cache() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.warm(&["/search"], &[]).await;
    let reply = proxy.connect().await.send("GET", "/search", &[], b"query").await.unwrap();
    assert_eq!((reply.reason(), &origin.last().body[..]), ("request-body", &b"query"[..]));
    assert_eq!(proxy.get("/search").await.text(), "1");
}

#[tokio::test]
async fn a_fetch_survives_the_client_that_started_it() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "").await;
    origin.hold();
    let leader = proxy.spawn("GET", "/", &[]);
    origin.wait_for(1).await;
    leader.abort();
    proxy.wait_for_clients(0).await;
    origin.release();
    assert_eq!(proxy.get("/").await.text(), "1");
}

#[tokio::test]
async fn waiters_on_an_unshareable_answer_are_released_together_and_later_ones_skip_the_queue() {
    let origin = Origin::with(&[("cache-control", "private")]).await;
    let proxy = Proxy::start(&origin, "").await;
    origin.hold();
    let mut clients: Vec<_> = (0..20).map(|_| proxy.spawn("GET", "/", &[])).collect();
    proxy.wait_for_clients(20).await;
    origin.release_up_to(1);
    origin.wait_for(20).await;
    clients.extend((0..20).map(|_| proxy.spawn("GET", "/", &[])));
    origin.wait_for(40).await;
    origin.release();
    let bodies: std::collections::HashSet<_> =
        join_all(clients).await.into_iter().map(|reply| reply.unwrap().body).collect();
    assert_eq!(bodies.len(), 40);
}

#[tokio::test]
async fn the_oldest_variant_makes_room_past_the_limit() {
    let origin = Origin::with(&[("cache-tags", "a"), ("vary", "x-n")]).await;
    let proxy = Proxy::start(&origin, "cache.max_variants = 2").await;
    for n in ["1", "2", "3"] {
        proxy.warm(&["/"], &[("x-n", n)]).await;
    }
    assert!(proxy.get_with("/", &[("x-n", "2")]).await.is_hit());
    assert_eq!(proxy.get_with("/", &[("x-n", "1")]).await.reason(), "variant:x-n");
}

#[tokio::test]
async fn a_scan_neither_exceeds_the_memory_limit_nor_evicts_what_is_hot() {
    let origin = Origin::new(|_| respond(200, &[("cache-tags", "a")], "x".repeat(10_000))).await;
    let proxy = Proxy::start(&origin, "cache.memory = '1MiB'").await;
    let hot = ["/hot/1", "/hot/2", "/hot/3"];
    proxy.warm(&hot, &[]).await;
    let mut connection = proxy.connect().await;
    for n in 0..1000 {
        connection.send("GET", &format!("/scan/{n}"), &[], b"").await.unwrap();
    }
    assert_eq!(proxy.hits_among(&hot, &[]).await, hot);
    assert!((500_000.0..=1_048_576.0).contains(&proxy.metric("tagcache_memory_bytes").await));
}

#[tokio::test]
async fn a_definite_answer_that_cannot_be_stored_removes_the_entry_that_it_replaces() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.get_with("/", &[("reply-cache-control", "max-age=0, stale-if-error=60")]).await;
    assert_eq!(proxy.get_with("/", &[("reply-status", "500")]).await.reason(), "stale-if-error");
    assert_eq!(proxy.get_with("/", &[("reply-status", "404")]).await.status, 404);
    assert_eq!(proxy.get_with("/", &[("reply-status", "500")]).await.status, 500);
    eventually("nothing is held", async || proxy.metric("tagcache_entries").await == 0.0).await;
}

#[tokio::test]
async fn bodies_that_slow_clients_hold_count_against_the_memory() {
    let origin = Origin::new(|_| respond(200, &[("cache-tags", "a")], "x".repeat(12 << 20))).await;
    let proxy = Proxy::start(&origin, "cache.memory = '32MiB'\ncache.max_body = '16MiB'").await;
    let mut stalled = Vec::new();
    for n in 0..8 {
        let mut connection = proxy.connect().await;
        stalled.push((
            connection.start("GET", &format!("/{n}"), &[], tagcache::net::body::empty()).await.unwrap(),
            connection,
        ));
    }
    eventually("nothing large is stored", async || {
        let url = format!("/{}", fastrand::u64(..));
        proxy.get(&url).await.body.len() == 12 << 20 && proxy.get(&url).await.reason() == "too-large"
    })
    .await;
    drop(stalled);
    eventually("it stores again", async || proxy.get("/later").await.is_hit()).await;
}

#[tokio::test]
async fn a_206_is_stored_only_as_a_page_that_no_range_asked_for() {
    let proxy = Proxy::start(&Origin::obedient().await, "").await;
    for (range, expected) in [("0-24/3573", "hit"), ("items 0-24/*", "hit"), ("bytes 0-0/9", "status")] {
        let url = format!("/{}", range.len());
        let answer =
            [("reply-status", "206"), ("reply-cache-control", "max-age=60"), ("reply-content-range", range)];
        let counted = [&answer[..], &[("prefer", "count=exact")]].concat();
        proxy.get_with(&url, &counted).await;
        let reply = proxy.get_with(&url, &counted).await;
        assert_eq!(
            (reply.status, reply.reason(), reply.header("content-range")),
            (206, expected, Some(range))
        );
        assert_eq!(
            proxy.get_with(&url, &[&counted[..], &[("range", "5-9")]].concat()).await.reason(),
            "range"
        );
        if expected == "hit" {
            assert_eq!(proxy.get_with(&url, &answer).await.reason(), "variant:prefer");
        }
    }
}
