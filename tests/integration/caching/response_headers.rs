//! Response headers that belong to one client or one exchange, and updates from a 304.

use crate::support::origin::Seen;
use crate::support::{Headers, Origin, Proxy, Redis, eventually, respond};

crate::on_both_stores!(
    a_response_that_issues_a_secret_is_not_stored,
    only_the_client_that_was_forwarded_sees_its_exchange,
    a_304_never_widens_who_can_have_an_entry,
);

/// Answers `/name` with the header `name`.
fn named_by_url(seen: &Seen) -> http::Response<tagcache::net::body::Body> {
    respond(200, &[("cache-control", "public, max-age=60"), (&seen.url[1..], "value")], seen.number)
}

async fn a_response_that_issues_a_secret_is_not_stored(redis: Option<&Redis>) {
    let origin = Origin::new(named_by_url).await;
    let settings = "credentials = { headers = ['x-badge'], exempt_headers = ['x-build-token'] }";
    let proxy = Proxy::on(redis, &origin, settings).await;
    let secrets = "access-token x_refresh_token x-amzn-remapped-authorization mcp-session-id x-xsrf-token \
        x-next-csrf-token x-subject-token x-api-key replay-nonce x-sid x-auth-tokens jenkins-crumb x-badge";
    for name in secrets.split_whitespace() {
        for _ in 0..2 {
            let reply = proxy.get(&format!("/{name}")).await;
            assert_eq!((reply.reason(), reply.header(name)), (&*format!("secret:{name}"), Some("value")));
        }
    }
    let others = "x-next-page-token x-ms-continuationtoken next-token x-token-expires www-authenticate \
        access-control-allow-credentials x-oauth-scopes x-author x-cache-key x-build-token";
    for name in others.split_whitespace() {
        proxy.get(&format!("/{name}")).await;
        let reply = proxy.get(&format!("/{name}")).await;
        assert_eq!((reply.reason(), reply.header(name)), ("hit", Some("value")), "{name}");
    }
}

async fn only_the_client_that_was_forwarded_sees_its_exchange(redis: Option<&Redis>) {
    let origin = Origin::new(named_by_url).await;
    let proxy = Proxy::on(redis, &origin, "cache.ignore_headers = ['x-tick']").await;
    let names = "x-correlation-id x-amzn-requestid traceresponse x-b3-traceid server-timing x-runtime \
        ratelimit x-ratelimit-remaining-tokens x-rate-limit-reset x-real-ip x-tick";
    for name in names.split_whitespace() {
        let url = format!("/{name}");
        origin.hold();
        let before = origin.count();
        let forwarded = proxy.spawn("GET", &url, &[]);
        origin.wait_for(before + 1).await;
        let waiter = proxy.spawn("GET", &url, &[]);
        proxy.wait_for_clients(2).await;
        origin.release();
        assert_eq!(forwarded.await.unwrap().header(name), Some("value"));
        assert_eq!(waiter.await.unwrap().header(name), None);
        let hit = proxy.get(&url).await;
        assert_eq!((hit.reason(), hit.header(name)), ("hit", None));
    }
}

async fn a_304_never_widens_who_can_have_an_entry(redis: Option<&Redis>) {
    let origin = Origin::new(|seen| match seen.header("if-none-match") {
        Some(_) => {
            let update =
                [("cache-control", "public, s-maxage=60"), ("vary", "Origin"), ("server-timing", "db")];
            respond(304, &update, "")
        }
        None => seen.obey(),
    })
    .await;
    let proxy = Proxy::on(redis, &origin, "cache.default_ttl = '1ms'").await;
    let (ann, bob) = (("x-api-key", "ann"), ("x-api-key", "bob"));
    let expired = ("reply-cache-control", "s-maxage=0");
    // The first caller's request, and another's that must not get its response.
    let cases: [(&str, Headers<'_>, Headers<'_>); 4] = [
        ("/credential", &[ann, expired, ("reply-vary", "X-Api-Key")], &[bob]),
        ("/header", &[("x-shop", "1"), expired, ("reply-vary", "X-Shop")], &[("x-shop", "2")]),
        ("/strict", &[("x-shop", "1"), ("reply-cache-tags", "a")], &[("x-shop", "2")]),
        ("/anonymous", &[("reply-cache-control", "max-age=0")], &[bob]),
    ];
    for (url, owner, other) in cases {
        let owner = [owner, &[("reply-etag", "\"1\"")]].concat();
        let first = proxy.get_with(url, &owner).await;
        eventually("it is revalidated", async || {
            let reply = proxy.get_with(url, &owner).await;
            (reply.reason(), reply.header("server-timing")) == ("revalidated", Some("db"))
        })
        .await;
        let hit = proxy.get_with(url, &owner).await;
        assert_eq!((hit.reason(), &hit.body, hit.header("server-timing")), ("hit", &first.body, None));
        assert_eq!(hit.header("vary"), first.header("vary").or(Some("Origin")));
        assert_eq!(proxy.get_with(url, other).await.text(), origin.count().to_string(), "{url}");
    }
}
