//! Explain tells the truth about a URL, and its fixes lead somewhere.

use serde_json::{Value, json};
use tagcache::rules::reason::{Outcome, Reason};

use crate::support::{Headers, Origin, Proxy, Redis, eventually, respond};

const TAGGED: (&str, &str) = ("reply-cache-tags", "t");
const CALLER: (&str, &str) = ("authorization", "ann");
const ETAG: (&str, &str) = ("reply-etag", "\"a\"");
const PRIVATE: (&str, &str) = ("reply-cache-control", "private, max-age=60");

async fn explain(proxy: &Proxy, url: &str, headers: Headers<'_>) -> Value {
    let headers = Vec::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}")));
    proxy
        .ask_admin("POST", "/explain", &[], json!({ "url": url, "headers": headers }).to_string())
        .await
        .json()
}

/// What an operator does on reading a fix.
enum Remedy<'a> {
    /// Gives the route these keys instead.
    Route(&'a str),
    Setting(&'a str),
    /// Has the origin answer as to these headers.
    Origin(Headers<'a>),
    None,
}

/// The reason, the route's keys, the request, the words of the fix, and what they ask for.
type Case<'a> = (&'a str, &'a str, Headers<'a>, &'a str, Remedy<'a>);

const NEVER: &str = "should not be cached";
const PARTITION: &str = "credentials = \"partition\"";
const TTL: &str = "ttl = '1m'";

#[rustfmt::skip]
const CASES: &[Case<'static>] = &[
    ("no-lifetime", "", &[], "ttl", Remedy::Route(TTL)),
    ("no-lifetime", "", &[], "Cache-Tags", Remedy::Origin(&[TAGGED])),
    ("no-store", "", &[TAGGED, ("reply-cache-control", "no-store")], "override", Remedy::Route("override = ['no-store']")),
    ("no-cache", "", &[("reply-cache-control", "no-cache")], "ttl", Remedy::Route(TTL)),
    ("always-revalidated", "", &[ETAG, ("reply-cache-control", "no-cache")], "ttl", Remedy::Route(TTL)),
    ("always-revalidated", "", &[ETAG, ("reply-cache-control", "max-age=0")], "ttl", Remedy::Route(TTL)),
    ("already-stale", "", &[("reply-cache-control", "max-age=0")], "ttl", Remedy::Route(TTL)),
    ("already-stale", TTL, &[("reply-cache-control", "max-age=0"), ("reply-status", "302")], "status_ttl", Remedy::Route("status_ttl = { 302 = '1m' }")),
    ("private", "", &[PRIVATE, CALLER], PARTITION, Remedy::Route(PARTITION)),
    ("private", "", &[PRIVATE], "override", Remedy::Route("override = ['private']")),
    ("private", PARTITION, &[PRIVATE], "override", Remedy::Route("credentials = 'partition'\noverride = ['private']")),
    ("credentials", "", &[TAGGED, CALLER], PARTITION, Remedy::Route(PARTITION)),
    ("no-identity", "identity = { path = '/me', header = 'X-Group' }", &[TAGGED, CALLER], "header", Remedy::Route("identity = { path = '/me', header = 'X-Team' }")),
    ("set-cookie", "", &[TAGGED, ("reply-set-cookie", "a=b")], "override", Remedy::Route("override = ['set-cookie']")),
    ("secret", "", &[TAGGED, ("reply-x-auth-token", "a")], "exempt_headers", Remedy::Setting("credentials.exempt_headers = ['x-auth-token', 'reply-*']")),
    ("vary-star", "", &[TAGGED, ("reply-vary", "*")], "Name the request headers", Remedy::Origin(&[TAGGED, ("reply-vary", "accept")])),
    ("status", "", &[TAGGED, ("reply-status", "302")], "status_ttl", Remedy::Route("status_ttl = { 302 = '1m' }")),
    ("too-large", "", &[TAGGED, ("reply-large", "yes")], "cache.max_body", Remedy::Setting("")),
    ("no-tag", "tags = ['a:{query.id}']", &[], "template", Remedy::Route("tags = ['a']")),
    ("route-off", "cache = false", &[TAGGED], "Remove", Remedy::Route("")),
    ("status", "", &[("reply-status", "401"), PRIVATE], NEVER, Remedy::None),
    ("status", "", &[("reply-status", "429")], NEVER, Remedy::None),
    ("server-error", "", &[("reply-status", "500"), ("reply-cache-control", "no-store")], NEVER, Remedy::None),
    ("stream", "", &[TAGGED, ("reply-content-type", "text/event-stream")], NEVER, Remedy::None),
    ("request-no-store", "", &[("cache-control", "no-store")], NEVER, Remedy::None),
    ("precondition", "", &[("if-match", "*")], NEVER, Remedy::None),
];

#[tokio::test]
async fn each_fix_ends_with_the_url_cached_or_says_that_it_should_not_be() {
    let origin = Origin::new(|seen| match &*seen.url {
        "/me" => respond(200, &[("x-team", "red")], ""),
        _ if seen.header("reply-large").is_some() => {
            seen.obey().map(|_| tagcache::net::body::full(vec![0; 9000]))
        }
        _ => seen.obey(),
    })
    .await;
    let route = |case: usize, keys: &str| format!("[[routes]]\npath = '/{case}'\n{keys}\n");
    let mut before = "cache.max_body = '8KiB'\nproxy.max_uri = '1KiB'\n".to_owned();
    let mut after = String::new();
    for (case, (_, keys, _, _, remedy)) in CASES.iter().enumerate() {
        before += &route(case, keys);
        match remedy {
            Remedy::Route(keys) => after += &route(case, keys),
            Remedy::Setting(setting) => after = format!("{setting}\n{after}"),
            Remedy::Origin(_) | Remedy::None => {}
        }
    }
    before += "[[routes]]\npath = '/fenced'\nallow_query = []";
    after += "[[routes]]\npath = '/fenced'\nallow_query = ['order']";
    let (before, after) = (Proxy::start(&origin, &before).await, Proxy::start(&origin, &after).await);
    let mut explained = Vec::new();
    let mut expect = async |url: &str, headers: Headers<'_>, reason: &'static str, words: &str| {
        let report = explain(&before, url, headers).await;
        assert_eq!(json!([report["reason"], report["cached"]]), json!([reason, false]), "{report}");
        assert!(report["fix"].as_str().unwrap().contains(words), "{report}");
        explained.push(reason);
    };
    let is_cached = async |proxy: &Proxy, url: &str, headers: Headers<'_>| {
        proxy.warm(&[url], headers).await;
        assert_eq!(explain(proxy, url, headers).await["cached"], true, "{url}");
    };
    for (case, (reason, _, headers, words, remedy)) in CASES.iter().enumerate() {
        let url = format!("/{case}");
        expect(&url, headers, reason, words).await;
        match remedy {
            Remedy::Route(_) | Remedy::Setting(_) => is_cached(&after, &url, headers).await,
            Remedy::Origin(headers) => is_cached(&before, &url, headers).await,
            Remedy::None => {}
        }
    }

    let long = "x".repeat(2000);
    expect("/tags", &[("reply-cache-tags", &long)], "bad-tags", "fewer and coarser").await;
    is_cached(&before, "/tags", &[TAGGED]).await;
    expect(&format!("/{long}"), &[TAGGED], "uri-too-long", "proxy.max_uri").await;
    is_cached(&after, &format!("/{long}"), &[TAGGED]).await;
    expect("/fenced?order=name", &[TAGGED], "query-not-allowed", "allow_query").await;
    is_cached(&after, "/fenced?order=name", &[TAGGED]).await;
    expect("/x/../3", &[TAGGED], "ambiguous-path", "usual spelling").await;
    is_cached(&before, "/3", &[TAGGED]).await;
    before.cli(&["bypass", "on"]).await;
    expect("/bypassed", &[TAGGED], "bypass", "tagcache bypass off").await;
    before.cli(&["bypass", "off"]).await;
    is_cached(&before, "/bypassed", &[TAGGED]).await;
    before.warm(&["/variant"], &[TAGGED, ("x-screen", "1")]).await;
    expect("/variant", &[TAGGED, ("x-screen", "2")], "variant", "cache.ignore_headers").await;
    let ignoring = Proxy::start(&origin, "cache.ignore_headers = ['reply-*', 'x-screen']").await;
    ignoring.get_with("/variant", &[TAGGED, ("x-screen", "1")]).await;
    assert_eq!(explain(&ignoring, "/variant", &[("x-screen", "2")]).await["cached"], true);

    // Explain gives the first two for no plain GET, and the others are outages, whose fix is to read the log.
    let elsewhere = ["method", "shadow-hit", "store-down", "outbox-lagging"];
    // Those of tags from SQL need a database, and are tried in `sql::writes`.
    let is_due = |reason: &&Reason| {
        reason.outcome() == Outcome::Pass && reason.fix().is_some() && !reason.name().starts_with("sql-")
    };
    for reason in Reason::ALL.iter().filter(is_due) {
        assert!(explained.contains(&reason.name()) || elsewhere.contains(&reason.name()), "{reason:?}");
    }
}

#[tokio::test]
async fn it_shows_the_origins_status() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    assert_eq!(explain(&proxy, "/a", &[("reply-status", "500")]).await["status"], 500);
    let printed = proxy.cli(&["explain", "/a", "-H", "reply-status: 503"]).await;
    assert!(printed.contains("status  503") && printed.contains(NEVER), "{printed}");
}

#[tokio::test]
async fn an_entry_that_is_served_while_it_is_revalidated_is_cached() {
    let origin = Origin::with(&[("cache-control", "max-age=0, stale-while-revalidate=60")]).await;
    let redis = Redis::start().await;
    let (filled, other) =
        (Proxy::on(Some(&redis), &origin, "").await, Proxy::on(Some(&redis), &origin, "").await);
    filled.get("/a").await;
    redis.wait_for_fills().await;
    for proxy in [&filled, &other] {
        let report = explain(proxy, "http://api.test/a", &[]).await;
        assert_eq!(json!([report["cached"], report["reason"]]), json!([true, "stale-while-revalidate"]));
    }
    assert!(filled.cli(&["explain", "/a"]).await.contains("s old, and served stale"));
}

#[tokio::test]
async fn it_asks_as_the_balancers_clients_do_even_on_a_replica_that_has_not_filled() {
    let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
    let settings = "redis.timeout = '3s'";
    let filled = Proxy::on(Some(&redis), &origin, settings).await;
    filled.warm(&["/a"], &[("x-forwarded-proto", "https")]).await;
    redis.wait_for_fills().await;
    let fresh = Proxy::on(Some(&redis), &origin, settings).await;
    eventually("it knows the other", async || fresh.admin_json("/status").await["replicas"][1].is_object())
        .await;
    assert_eq!(explain(&filled, "/a", &[]).await["tier"], "memory");
    assert_eq!(explain(&fresh, "/a", &[]).await["tier"], "redis");
    assert_eq!(explain(&filled, "/a", &[("x-forwarded-proto", "http")]).await["reason"], "cold");
    assert_eq!(explain(&filled, "http://other.test/a", &[]).await["reason"], "cold");
}

#[tokio::test]
async fn it_names_the_header_that_selects_a_variant() {
    let origin = Origin::with(&[("cache-control", "max-age=60"), ("vary", "x-region")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.warm(&["/a"], &[("x-region", "eu")]).await;
    let other = explain(&proxy, "/a", &[("x-region", "us")]).await;
    assert_eq!(other["differs_in"], json!(["x-region"]));
    assert!(other["fix"].as_str().unwrap().contains("Vary"), "{other}");
    let stored = explain(&proxy, "/a", &[("x-region", "eu")]).await;
    assert!(stored["key"].as_array().unwrap().contains(&json!({ "name": "vary", "value": "x-region" })));
}

#[tokio::test]
async fn it_encodes_a_url_as_a_browser_does() {
    let origin = Origin::with(&[("cache-tags", "t")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.warm(&["/books/%C3%A9", "/books/a%20b"], &[]).await;
    for url in ["/books/é", "/books/%C3%A9", " /books/a b ", "/books/é#top"] {
        assert_eq!(explain(&proxy, url, &[]).await["cached"], true, "{url}");
    }
}

#[tokio::test]
async fn it_blames_a_slow_origin_and_a_longer_timeout_helps() {
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, "upstream.response_timeout = '100ms'").await;
    origin.hold();
    let printed = proxy.cli(&["explain", "/a"]).await;
    assert!(printed.contains("origin-timeout") && printed.contains("upstream.response_timeout"), "{printed}");
    proxy.reload("upstream.response_timeout = '1m'").await;
    let asked = origin.count();
    let release = async {
        origin.wait_for(asked + 1).await;
        origin.release();
    };
    let (printed, ()) = tokio::join!(proxy.cli(&["explain", "/a"]), release);
    assert!(printed.contains("reason  cold"), "{printed}");
}

#[tokio::test]
async fn a_question_without_accept_learns_what_ended_the_usual_clients_entry() {
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.warm(&["/item"], &[("accept", "application/json")]).await;
    proxy.invalidate(r#"{"tags": ["item"]}"#).await;
    assert_eq!(explain(&proxy, "/item", &[]).await["reason"], "invalidated");
}
