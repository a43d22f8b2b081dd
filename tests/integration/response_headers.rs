//! Response headers that belong to one client or one exchange, and updates from a 304.

use crate::support::origin::Seen;
use crate::support::{Origin, Proxy, Redis, respond};

crate::on_both_stores!(
    a_response_that_issues_a_secret_is_not_stored,
    only_the_client_that_was_forwarded_sees_its_exchange,
);

/// Answers `/name` with the header `name`.
fn named_by_url(seen: &Seen) -> http::Response<tagcache::body::Body> {
    respond(200, &[("cache-control", "public, max-age=60"), (&seen.url[1..], "value")], seen.number)
}

async fn a_response_that_issues_a_secret_is_not_stored(redis: Option<&Redis>) {
    let origin = Origin::new(named_by_url).await;
    let settings = "credentials = { headers = ['x-badge'], exempt_headers = ['x-build-token'] }";
    let proxy = Proxy::on(redis, &origin, settings).await;
    let secrets = "access-token x_refresh_token x-amzn-remapped-authorization mcp-session-id x-xsrf-token \
        x-next-csrf-token x-subject-token x-api-key replay-nonce clear-site-data x-badge";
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
        ratelimit x-ratelimit-remaining-tokens x-rate-limit-reset x-tick";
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
