//! Writes through the proxy, the webhook, and their races with fetches.

use crate::support::origin::raw_origin;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

crate::on_both_stores!(
    the_webhook_takes_tags_urls_prefixes_and_all,
    an_invalidation_during_a_fetch_beats_that_fetch,
    an_invalidation_during_a_revalidation_beats_the_304,
    a_fetch_that_starts_while_a_tag_settles_lives_a_second,
    a_write_invalidates_its_path_and_those_above,
    a_write_invalidates_every_spelling_and_relative,
    route_templates_name_the_same_tags_for_every_spelling,
);

const TAGGED: &[(&str, &str)] = &[("reply-cache-tags", "any")];

async fn tagged_by_url() -> Origin {
    Origin::new(|seen| respond(200, &[("cache-tags", &format!("url:{}", seen.url))], seen.number)).await
}

async fn the_webhook_takes_tags_urls_prefixes_and_all(redis: Option<&Redis>) {
    let origin = tagged_by_url().await;
    let proxy = Proxy::on(redis, &origin, NO_SETTLE).await;
    let urls = ["/a", "/a?page=2", "/a/1", "/a/1/x", "/ab"];
    let cases: [(&str, &[&str]); 7] = [
        (r#"{"tags": ["url:/a/1"]}"#, &["/a", "/a?page=2", "/a/1/x", "/ab"]),
        (r#"{"tags": ["URL:/a/1", "all entries", "path /a"]}"#, &urls),
        (r#"{"urls": ["https://elsewhere.test/A.json?x"]}"#, &["/a/1", "/a/1/x", "/ab"]),
        (r#"{"prefixes": ["/a/"]}"#, &["/ab"]),
        (r#"{"prefixes": ["/"]}"#, &[]),
        (r#"{"all": true}"#, &[]),
        (r#"{"tags": []}"#, &urls),
    ];
    for (body, survivors) in cases {
        proxy.warm(&urls, &[]).await;
        proxy.invalidate(body).await;
        assert_eq!(proxy.hits_among(&urls, &[]).await, survivors, "{body}");
    }
}

async fn an_invalidation_during_a_fetch_beats_that_fetch(redis: Option<&Redis>) {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::on(redis, &origin, NO_SETTLE).await;
    origin.hold();
    let early = proxy.spawn("GET", "/", &[]);
    origin.wait_for(1).await;
    proxy.invalidate(r#"{"tags": ["a"]}"#).await;
    let late: Vec<_> = (0..20).map(|_| proxy.spawn("GET", "/", &[])).collect();
    proxy.wait_for_clients(21).await;
    origin.release();
    assert_eq!(early.await.unwrap().text(), "1");
    for client in late {
        assert_eq!(client.await.unwrap().text(), "2");
    }
    assert_eq!((proxy.get("/").await.text(), origin.count()), ("2", 2));
}

async fn an_invalidation_during_a_revalidation_beats_the_304(redis: Option<&Redis>) {
    let origin = Origin::new(|seen| match seen.header("if-none-match") {
        Some(_) => respond(304, &[("cache-control", "max-age=60")], ""),
        None => respond(
            200,
            &[("cache-tags", "a"), ("cache-control", "no-cache"), ("etag", "\"same\"")],
            seen.number,
        ),
    })
    .await;
    let proxy = Proxy::on(redis, &origin, NO_SETTLE).await;
    proxy.get("/").await;
    origin.hold();
    let revalidating = proxy.spawn("GET", "/", &[]);
    origin.wait_for(2).await;
    proxy.invalidate(r#"{"tags": ["a"]}"#).await;
    origin.release();
    assert_eq!(revalidating.await.unwrap().text(), "3");

    // The 304 names no tags, and the entry keeps its own.
    assert_eq!(proxy.get("/").await.reason(), "revalidated");
    assert!(proxy.get("/").await.is_hit());
    proxy.invalidate(r#"{"tags": ["a"]}"#).await;
    assert_eq!(proxy.get("/").await.reason(), "invalidated");
    assert_eq!(origin.last().header("if-none-match"), None);
}

async fn a_fetch_that_starts_while_a_tag_settles_lives_a_second(redis: Option<&Redis>) {
    let origin = Origin::obedient().await;
    let proxy = Proxy::on(redis, &origin, "").await;
    proxy.invalidate(r#"{"tags": ["a"], "settle": "1m"}"#).await;
    proxy.invalidate(r#"{"tags": ["a", "b"], "settle": "0s"}"#).await;
    let lenient = ("reply-cache-control", "max-age=600, stale-while-revalidate=600");
    let settling = [("reply-cache-tags", "a"), ("reply-etag", "\"1\""), lenient];
    let first = proxy.get_with("/a", &settling).await;
    eventually("it is fetched again", async || {
        let reply = proxy.get_with("/a", &settling).await;
        assert!(reply.body != first.body || (reply.is_hit() && reply.ttl() <= 1), "{reply:?}");
        reply.body != first.body
    })
    .await;
    assert_eq!(origin.last().header("if-none-match"), None);
    proxy.get_with("/b", &[("reply-cache-tags", "b"), lenient]).await;
    assert!(proxy.get("/b").await.ttl() > 500);
}

async fn a_write_invalidates_its_path_and_those_above(redis: Option<&Redis>) {
    let origin = Origin::obedient().await;
    let proxy = Proxy::on(redis, &origin, NO_SETTLE).await;
    let urls = ["/", "/books?page=2", "/books/1", "/books/1/reviews", "/books/2"];
    type Case<'a> = (&'a str, &'a str, &'a [(&'a str, &'a str)], &'a [&'a str]);
    let cases: [Case<'_>; 17] = [
        ("POST", "/books/1", &[], &urls[3..]),
        ("PATCH", "/books/1", &[], &urls[4..]),
        ("PATCH", "/books", &[], &[]),
        ("PUT", "/Books/%31.json/", &[], &urls[4..]),
        ("PUT", "/books/1", &[("reply-status", "500")], &urls[4..]),
        ("DELETE", "/books/1", &[("reply-status", "303")], &urls[4..]),
        ("PUT", "/books/1", &[("reply-status", "422")], &urls),
        ("PUT", "/books/1", &[("reply-status", "503")], &urls),
        ("PUT", "/other", &[("reply-status", "409"), ("reply-cache-tags", "any")], &[]),
        ("PUT", "/other", &[("reply-cache-group-invalidation", "\"any\"")], &[]),
        ("PUT", "/other", &[("reply-cache-groups", "\"unclosed")], &[]),
        ("DELETE", "/books/1", &[], &urls[4..]),
        ("DELETE", "/", &[], &urls[1..]),
        ("GET", "/books/1", &[("x-http-method-override", "delete")], &urls[4..]),
        ("POST", "/other", &[("reply-location", "http://api.test/books/2")], &urls[1..4]),
        ("POST", "/other", &[("reply-content-location", "http://elsewhere.test/books/2")], &urls[1..]),
        ("QUERY", "/books/1", TAGGED, &urls),
    ];
    for (method, url, headers, survivors) in cases {
        proxy.warm(&urls, TAGGED).await;
        proxy.send(method, url, headers).await;
        assert_eq!(proxy.hits_among(&urls, TAGGED).await, survivors, "{method} {url} {headers:?}");
    }
}

#[tokio::test]
async fn tags_are_read_from_every_line_of_every_tag_header() {
    let origin = Origin::with(&[
        ("cache-tags", "a,b"),
        ("cache-tags", " c\td ,,"),
        ("cache-tag", "e"),
        ("surrogate-key", "f g"),
        ("xkey", "h"),
        ("x-cache-tags", "17"),
        ("cache-groups", "\"i\", \"j\""),
        ("cache-tags", "größe:à"),
    ])
    .await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    for tag in
        ["\"a\"", "\"b\"", "\"c\"", "\"x, d\"", "\"e\"", "\"g\"", "\"h\"", "17", "\"j\"", "\"größe:à\""]
    {
        proxy.warm(&["/"], &[]).await;
        proxy.invalidate(&format!(r#"{{"tags": [{tag}]}}"#)).await;
        assert_eq!(proxy.get("/").await.reason(), "invalidated", "{tag}");
    }
}

async fn a_write_invalidates_every_spelling_and_relative(redis: Option<&Redis>) {
    let origin = Origin::with(&[("cache-control", "max-age=60")]).await;
    let proxy = Proxy::on(redis, &origin, NO_SETTLE).await;
    let others = ["/ships/70", "/ships/7.5", "/ships(8)", "/ships/8:dock", "/shipyards"];
    let numbers = [
        "/ships/7",
        "/ships/007",
        "/ships/+7",
        "/ships/%2B7.0",
        "/ships/%207",
        "/ships/7-argo",
        "/ships/7-20000-leagues",
        "/ships;a=1/7.json;v=3",
        "/Ships(7)",
        "/ships(Id=07)",
        "/ships('7')",
    ];
    let uuids = ["/ships/1b4e28ba-2fa1-11d2-883f-0016d3cca427", "/ships/1B4E28BA2FA111D2883F0016D3CCA427"];
    proxy.warm(&others, &[]).await;
    for spellings in [&numbers[..], &uuids] {
        let action = format!("{}:launch", spellings[0]);
        let ended = [spellings, &["/ships", "/ships()"]].concat();
        for url in spellings.iter().copied().chain([action.as_str()]) {
            proxy.warm(&ended, &[]).await;
            proxy.send("POST", url, &[]).await;
            assert_eq!(proxy.hits_among(&ended, &[]).await, [""; 0], "{url}");
        }
    }
    proxy.warm(&["/ships/7:manifest", "/ships(7)/crew"], &[]).await;
    proxy.invalidate(r#"{"prefixes": ["/ships/07"]}"#).await;
    assert_eq!(proxy.hits_among(&["/ships/7:manifest", "/ships(7)/crew"], &[]).await, [""; 0]);
    assert_eq!(proxy.hits_among(&others, &[]).await, others);

    for (write, ended) in
        [("/ships('a%2Fb')", "/ships"), ("/ships('a;b')", "/ships"), ("/ships:batchUpdate", "/ships/7")]
    {
        proxy.warm(&[ended], &[]).await;
        proxy.send("POST", write, &[]).await;
        assert_eq!(proxy.get(ended).await.reason(), "invalidated", "{write}");
    }
}

async fn route_templates_name_the_same_tags_for_every_spelling(redis: Option<&Redis>) {
    let routes = "[[routes]]\npath = '/shelf/{id}/'\ntags = ['book:{id}']\n\
                  [[routes]]\npath = '/books/{id}'\ninvalidates = ['book:{id}']\n\
                  [[routes]]\npath = '/books/search'\ninvalidates = ['book:7']\npost_is_read = true";
    let origin = Origin::with(&[]).await;
    let proxy = Proxy::on(redis, &origin, &format!("{NO_SETTLE}{routes}")).await;
    let urls = ["/shelf/7", "/shelf/07", "/shelf/+7", "/shelf/7;v=1", "/shelf/7:stats", "/shelf/8"];
    for spelling in
        ["/books/7", "/books/7/", "/books/%37", "/BOOKS/7.json", "/books/007", "/books(7)", "/books/7:lend"]
    {
        proxy.warm(&urls, &[]).await;
        proxy.send("PUT", spelling, &[]).await;
        assert_eq!(proxy.hits_among(&urls, &[]).await, ["/shelf/8"], "{spelling}");
    }
    assert_eq!(proxy.send("POST", "/books/search", &[]).await.reason(), "method");
    assert!(proxy.get("/shelf/7").await.is_hit());
}

#[tokio::test]
async fn paths_deeper_than_the_limit_are_still_invalidated() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    let at_depth = |depth| "/x".repeat(depth);
    proxy.warm(&[&at_depth(20)], TAGGED).await;
    proxy.invalidate(&format!(r#"{{"prefixes": ["{}"]}}"#, at_depth(18))).await;
    assert_eq!(proxy.get_with(&at_depth(20), TAGGED).await.reason(), "invalidated");
    proxy.send("PUT", &at_depth(22), &[]).await;
    assert_eq!(proxy.get_with(&at_depth(20), TAGGED).await.reason(), "invalidated");
}

#[tokio::test]
async fn a_write_invalidates_after_its_client_has_left() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    proxy.warm(&["/list"], TAGGED).await;
    origin.hold();
    let client = proxy.spawn("POST", "/item", TAGGED);
    origin.wait_for(2).await;
    client.abort();
    proxy.wait_for_clients(0).await;
    origin.release();
    eventually("the list is invalidated", async || proxy.get("/list").await.reason() != "hit").await;
}

#[tokio::test]
async fn a_write_that_times_out_invalidates_at_once_and_again_when_it_is_answered() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}upstream.response_timeout = '500ms'")).await;
    proxy.warm(&["/list"], TAGGED).await;
    origin.hold();
    let reply = proxy.send("POST", "/item", TAGGED).await;
    assert_eq!((reply.status, reply.reason()), (504, "origin-timeout"));
    let history = proxy.admin_json("/history?tag=path%20/item").await;
    assert_eq!(history["invalidations"][0]["settle_ms"], 30_000);
    origin.release();
    eventually("the list is invalidated", async || proxy.get("/list").await.reason() != "hit").await;
}

#[tokio::test]
async fn a_write_is_never_repeated_but_a_read_is_once() {
    let fine = "HTTP/1.1 200 OK\r\ncache-tags: a\r\ncontent-length: 0\r\n\r\n";
    let (url, requests) = raw_origin(&[fine, "<close>", fine, "<close>", fine]).await;
    let proxy = Proxy::before(&url, "upstream.idle_timeout = '1m'").await;
    proxy.get("/1").await;
    assert_eq!(proxy.get("/2").await.status, 200);
    assert_eq!(proxy.send("PUT", "/1", &[]).await.reason(), "origin-broken");
    assert_eq!(proxy.get("/1").await.reason(), "invalidated");
    let lines: Vec<_> = requests.lock().iter().map(|line| line.replace(" HTTP/1.1", "")).collect();
    assert_eq!(lines, ["GET /1", "GET /2", "GET /2", "PUT /1", "GET /1"]);
}

#[tokio::test]
async fn an_invalidated_entry_is_never_served_stale() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    let lenient = ("reply-cache-control", "max-age=0, stale-while-revalidate=600, stale-if-error=600");
    proxy.get_with("/", &[TAGGED[0], lenient]).await;
    proxy.invalidate(r#"{"tags": ["any"]}"#).await;
    assert_eq!(proxy.get_with("/", &[("reply-status", "503")]).await.status, 503);
}

#[tokio::test]
async fn a_write_whose_tags_cannot_be_read_invalidates_everything() {
    let fine = "HTTP/1.1 200 OK\r\ncache-tags: a\r\ncontent-length: 0\r\n\r\n";
    let too_many_lines = format!("HTTP/1.1 200 OK\r\n{}\r\n<close>", "xkey: b\r\n".repeat(3000));
    let proxy = Proxy::before(&raw_origin(&[fine, &too_many_lines, fine]).await.0, "").await;
    proxy.warm(&["/read"], &[]).await;
    assert_eq!(proxy.send("POST", "/write", &[]).await.reason(), "origin-unreadable");
    assert_eq!(proxy.get("/read").await.reason(), "invalidated");
}

#[tokio::test]
async fn a_write_whose_head_is_too_large_for_http2_invalidates_everything() {
    let origin = Origin::new(|seen| {
        let (tag, lines) = ("x".repeat(420), if seen.is_read() { 1 } else { 2400 });
        respond(200, &vec![("xkey", tag.as_str()); lines], "")
    })
    .await;
    let speaks_http2 = Proxy::start(&origin, "cache.keep_tag_headers = true").await;
    let proxy = Proxy::before(&format!("http://{}", speaks_http2.address), "upstream.http2 = true").await;
    proxy.warm(&["/read"], &[]).await;
    assert_eq!(proxy.send("POST", "/write", &[]).await.reason(), "origin-unreadable");
    assert_eq!(proxy.get("/read").await.reason(), "invalidated");
}
