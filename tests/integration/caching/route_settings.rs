//! Route defaults, exact writes, and the settings by which a route overrides its origin.

use futures_util::future::join_all;

use crate::support::process::in_repository;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, eventually, respond};

const ALICE: (&str, &str) = ("authorization", "alice");
const BOB: (&str, &str) = ("authorization", "bob");

#[tokio::test]
async fn a_route_takes_the_defaults_that_it_does_not_set() {
    let origin = Origin::with(&[("x-team", "1")]).await;
    let settings =
        "[route_defaults]\nttl = '1000s'\ntags = ['all']\ncredentials = 'partition'\ncache_post = true
        [[routes]]\npath = '/plain'
        [[routes]]\npath = '/own'\nttl = '100s'\ntags = []\ncache_post = false
        [[routes]]\npath = '/team'\nidentity = { path = '/me', header = 'x-team' }";
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{settings}")).await;
    let urls = ["/plain", "/own", "/team"];
    proxy.warm(&urls, &[ALICE]).await;
    assert!((500..=1000).contains(&proxy.get_with("/plain", &[ALICE]).await.ttl()));
    assert!(proxy.get_with("/own", &[ALICE]).await.ttl() <= 100);
    assert_eq!(proxy.hits_among(&urls, &[BOB]).await, ["/team"]);
    proxy.invalidate_tag("all").await;
    assert_eq!(proxy.hits_among(&urls, &[ALICE]).await, ["/own"]);
    assert_eq!(proxy.send("POST", "/plain", &[]).await.reason(), "cold");
    assert_eq!(proxy.send("POST", "/own", &[]).await.reason(), "invalidation-acknowledged");
    assert_eq!(proxy.get("/no-route").await.reason(), "no-lifetime");
}

#[tokio::test]
async fn a_bad_default_or_route_setting_stops_start_up() {
    let origin = Origin::obedient().await;
    for (settings, named) in [
        ("route_defaults.path = '/a'", "route_defaults.path"),
        ("route_defaults.tll = '1s'", "route_defaults.tll"),
        ("[[routes]]\npath = '/a'\noverride = ['vary']", "routes.0.override"),
        ("[[routes]]\npath = '/a'\nstatus_ttl = { missing = '1s' }", "routes.0.status_ttl"),
    ] {
        let log =
            Proxy::launch(&["serve", "--upstream", &origin.url()], settings).await.err().expect(settings);
        assert!(log.contains(named), "{log}");
    }
}

#[tokio::test]
async fn an_exact_write_ends_only_its_own_path_and_the_tags_that_it_names() {
    let urls =
        ["/books", "/books/1", "/books/1?full", "/books/1/pages", "/profile", "/by-route", "/by-origin"];
    let origin = Origin::new(|seen| {
        respond(200, &[("cache-tags", if seen.is_read() { &seen.url[1..] } else { "by-origin" })], "")
    })
    .await;
    for (is_exact, spared) in [(true, &["/books", "/books/1/pages", "/profile"][..]), (false, &[])] {
        let settings = format!(
            "{NO_SETTLE}route_defaults.credentials = 'partition'
            [[routes]]\npath = '/{{*rest}}'\ninvalidates = ['by-route']\nexact_writes = {is_exact}"
        );
        let proxy = Proxy::start(&origin, &settings).await;
        for method in ["PUT", "DELETE"] {
            proxy.warm(&urls, &[ALICE]).await;
            proxy.send(method, "/books/1", &[ALICE]).await;
            assert_eq!(proxy.hits_among(&urls, &[ALICE]).await, spared, "{method}");
        }
    }
}

#[tokio::test]
async fn an_override_lifts_only_its_own_obstacle_and_never_the_rules_for_credentials() {
    const PRIVATE: (&str, &str) = ("reply-cache-control", "private");
    const NO_STORE: (&str, &str) = ("reply-cache-control", "no-store");
    const COOKIE: (&str, &str) = ("reply-set-cookie", "sid=new");
    const ALL: &str = "'private', 'no-store', 'set-cookie'";
    let cases: [(_, Headers<'_>, _); 10] = [
        ("'private'", &[PRIVATE], "hit"),
        ("'no-store'", &[NO_STORE], "hit"),
        ("'set-cookie'", &[COOKIE], "hit"),
        (ALL, &[PRIVATE, NO_STORE, COOKIE], "hit"),
        ("'no-store', 'set-cookie'", &[PRIVATE], "private"),
        ("'private', 'set-cookie'", &[NO_STORE], "no-store"),
        ("'private', 'no-store'", &[COOKIE], "set-cookie"),
        (ALL, &[PRIVATE, ALICE], "credentials:authorization"),
        (ALL, &[NO_STORE, ("cookie", "sid=old")], "credentials:cookie"),
        (ALL, &[("reply-set-cookie", "sid=; Max-Age=0"), ("cookie", "sid=old")], "log-out"),
    ];
    let route =
        |(n, case): (_, &(&str, _, _))| format!("[[routes]]\npath = '/{n}'\noverride = [{}]\n", case.0);
    let routes = String::from_iter(cases.iter().enumerate().map(route));
    let own = format!("[[routes]]\npath = '/own'\ncredentials = 'partition'\noverride = [{ALL}]");
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, &format!("route_defaults.ttl = '1h'\n{routes}{own}")).await;
    for (n, (overrides, headers, expected)) in cases.into_iter().enumerate() {
        let url = format!("/{n}");
        proxy.get_with(&url, headers).await;
        assert_eq!(proxy.get_with(&url, headers).await.reason(), expected, "{overrides} with {headers:?}");
    }
    proxy.warm(&["/own"], &[ALICE, PRIVATE, NO_STORE]).await;
    for stranger in [&[BOB][..], &[]] {
        assert_eq!(proxy.get_with("/own", stranger).await.reason(), "cold");
    }
}

#[tokio::test]
async fn an_overridden_cookie_reaches_only_the_client_that_it_was_sent_to() {
    let origin = Origin::new(|seen| {
        let status = if seen.header("if-none-match").is_some() { 304 } else { 200 };
        respond(status, &[("set-cookie", &format!("sid=hunter{}", seen.number)), ("etag", "\"1\"")], "page")
    })
    .await;
    let (redis, settings) = (
        Redis::start().await,
        "cache.honor_client_no_cache = true\n[[routes]]\npath = '/'\nttl = '1h'\noverride = ['set-cookie']",
    );
    let proxy = Proxy::on(Some(&redis), &origin, settings).await;
    origin.hold();
    let first = proxy.spawn("GET", "/", &[]);
    origin.wait_for(1).await;
    let waiters: Vec<_> = (0..5).map(|_| proxy.spawn("GET", "/", &[])).collect();
    proxy.wait_for_clients(6).await;
    origin.release();
    assert_eq!(first.await.unwrap().header("set-cookie"), Some("sid=hunter1"));
    for reply in join_all(waiters).await.into_iter().map(Result::unwrap) {
        assert_eq!((reply.text(), reply.header("set-cookie")), ("page", None));
    }
    eventually("Redis has the entry", async || !redis.entry_keys().await.is_empty()).await;
    let refreshed = proxy.get_with("/", &[("cache-control", "no-cache")]).await;
    assert_eq!((refreshed.text(), refreshed.header("set-cookie")), ("page", Some("sid=hunter2")));

    for replica in [&proxy, &Proxy::on(Some(&redis), &origin, settings).await] {
        let reply = replica.get("/").await;
        assert_eq!((reply.reason(), reply.header("set-cookie")), ("hit", None));
    }
    assert!(!String::from_utf8_lossy(&redis.dump().await).contains("hunter"));
}

#[tokio::test]
async fn a_status_has_its_own_lifetime() {
    let origin = Origin::obedient().await;
    let settings = "[[routes]]\npath = '/{status}'\nttl = '1000s'\nstatus_ttl = { 404 = '100s', 400 = '200s', 410 = '0s' }";
    let proxy = Proxy::start(&origin, settings).await;
    for (status, lifetime) in
        [("200", Some(1000)), ("404", Some(100)), ("400", Some(200)), ("410", None), ("500", None)]
    {
        let (url, answer) = (format!("/{status}"), [("reply-status", status)]);
        proxy.get_with(&url, &answer).await;
        let reply = proxy.get_with(&url, &answer).await;
        assert_eq!(reply.status.to_string(), status);
        // Rounded up to the lifetime that it started with.
        assert_eq!(reply.is_hit().then(|| (reply.ttl() + 99) / 100 * 100), lifetime, "{status}");
    }
}

#[tokio::test]
async fn a_route_allows_expired_entries_but_never_invalidated_ones() {
    let origin = Origin::obedient().await;
    let settings = "route_defaults = { ttl = '0s', tags = ['a'] }
        [[routes]]\npath = '/refreshing'\nstale_while_revalidate = '1h'
        [[routes]]\npath = '/failing'\nstale_if_error = '1h'";
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{settings}")).await;
    let failure = [("reply-status", "500")];
    assert_eq!(proxy.get("/failing").await.text(), "1");
    assert_eq!(proxy.get("/failing").await.text(), "2");
    let reply = proxy.get_with("/failing", &failure).await;
    assert_eq!((reply.text(), reply.reason()), ("2", "stale-if-error"));

    assert_eq!(proxy.get("/refreshing").await.text(), "4");
    let reply = proxy.get("/refreshing").await;
    assert_eq!((reply.text(), reply.reason()), ("4", "stale-while-revalidate"));
    eventually("it is refreshed", async || proxy.get("/refreshing").await.text() != "4").await;

    let newest_old = origin.count();
    proxy.invalidate_tag("a").await;
    for url in ["/failing", "/refreshing"] {
        // A refresh may start after the invalidation, so only the response's number tells.
        let reply = proxy.get_with(url, &failure).await;
        assert!(reply.text().parse::<usize>().unwrap() > newest_old, "{url}: {reply:?}");
    }
}

#[tokio::test]
async fn a_write_spares_its_own_path_only_where_it_names_tags() {
    let origin = Origin::obedient().await;
    let route = "[[routes]]\npath = '/tasks'\ntags = ['in:{query.in}']\nspare_own_path = true\n";
    let (exact, names) = ("exact_writes = true\n", "invalidates = ['in:{query.in}']\n");
    let proxy = Proxy::start(&origin, &[NO_SETTLE, route, exact, names].concat()).await;
    let urls = ["/tasks?in=1", "/tasks?in=2"];
    proxy.warm(&urls, &[]).await;
    proxy.send("POST", "/tasks?in=1", &[]).await;
    assert_eq!(proxy.hits_among(&urls, &[]).await, ["/tasks?in=2"]);
    for (half, problem) in [(exact, "needs invalidates"), (names, "needs exact_writes")] {
        let started = Proxy::launch(&["serve", "--upstream", &origin.url()], &[route, half].concat()).await;
        assert!(started.err().unwrap().contains(problem));
    }
}

#[tokio::test]
async fn the_example_for_an_unmodified_api_caches_for_each_caller_until_any_write() {
    let origin = Origin::with(&[("cache-control", "max-age=0, private, must-revalidate")]).await;
    let example = std::fs::read_to_string(in_repository("config/unmodified-api.toml")).unwrap();
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{example}")).await;
    let callers = [&[ALICE][..], &[("cookie", "session=b")], &[]];
    for expected in ["cold", "invalidated"] {
        for caller in callers {
            let first = proxy.get_with("/issues", caller).await;
            let second = proxy.get_with("/issues", caller).await;
            assert_eq!((first.reason(), second.reason()), (expected, "hit"), "{caller:?}");
            assert_eq!(first.text(), second.text());
        }
        proxy.send("POST", "/logout", &[ALICE]).await;
    }
}

#[tokio::test]
async fn a_query_outside_allow_query_is_passed_on_and_named() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let settings = "[[routes]]\npath = '/list'\nignore_query = ['utm_*']
        allow_query = ['limit', 'order=date', 'order=-date', 'where[shop]', 'show*']
        [[routes]]\npath = '/bare'\nallow_query = []";
    let proxy = Proxy::start(&origin, settings).await;
    let allowed = "/bare /bare? /list /list?limit=5&order=date /list?order=-d%61te&&where%5Bshop%5D=1 \
        /list?show[a]=b&utm_x=1";
    proxy.warm(&Vec::from_iter(allowed.split_whitespace()), &[]).await;
    for (url, name) in [
        ("/bare?limit=5", "limit"),
        ("/list?limit=5&q=x", "q"),
        ("/list?order=price", "order"),
        ("/list?order=date&order=price", "order"),
        ("/list?order", "order"),
        ("/list?Limit=5", "Limit"),
        ("/list?limit=5;q=x", "q"),
        ("/list?order=date;limit=5", "order"),
    ] {
        for _ in 0..2 {
            let reply = proxy.get(url).await;
            assert_eq!((reply.status, reply.reason()), (200, &*format!("query-not-allowed:{name}")), "{url}");
        }
    }
    let odd = proxy.get(&format!("/bare?%22%0d%0a{}", "n".repeat(5000))).await;
    assert_eq!(odd.reason(), format!("\"query-not-allowed:\\\"??{}\"", "n".repeat(97)));

    for item in ["a, b", "a&b", "?a", "a*=1", "a=*", "a = 1", "=1", ""] {
        let settings = format!("[[routes]]\npath = '/'\nallow_query = ['{item}']");
        let log = Proxy::launch(&["serve", "--upstream", &origin.url()], &settings).await.err().expect(item);
        assert!(log.contains("routes.0.allow_query"), "{log}");
    }
}
