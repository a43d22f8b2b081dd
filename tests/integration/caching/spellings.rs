//! Paths whose spellings select different routes.

use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, respond};

const ROUTES: &str = "
[[routes]]
path = '/{*rest}'
identity = { path = '/session', header = 'x-group' }
exact_writes = true
[[routes]]
path = '/account/{*rest}'
credentials = 'partition'
[[routes]]
path = '/jobs/{id}'
cache = false
[[routes]]
path = '/Rates.json'
cache = false
[[routes]]
path = '/events/{at}'
ttl = '1h'
credentials = 'partition'
[[routes]]
path = '/v1/maps:search'
ttl = '1h'
cache_post = true
credentials = 'partition'
[[routes]]
path = '/odata/Maps({id})'
credentials = 'partition'
[[routes]]
path = '/u/{id}/inbox'
cache = false
invalidates = ['data']
exact_writes = true
[[routes]]
path = '/find/{*rest}'
post_is_read = true
";
const CARL: [(&str, &str); 1] = [("authorization", "carl")];
const DORA: [(&str, &str); 1] = [("authorization", "dora")];

/// It answers with the caller's name, and puts everyone in one group.
async fn start() -> Proxy {
    let origin = Origin::new(|seen| {
        let tags = [("cache-tags", "data"), ("x-group", "staff")];
        respond(
            200,
            if seen.is_read() { &tags } else { &[] },
            seen.header("authorization").unwrap_or("guest"),
        )
    })
    .await;
    Proxy::start(&origin, &format!("{NO_SETTLE}{ROUTES}")).await
}

#[tokio::test]
async fn a_spelling_is_never_stored_under_a_laxer_route() {
    let proxy = start().await;
    let personal = "/Account/card /%61ccount/card /x/../account/card /x/%2e%2e/account/card //account/card \
        /./account/card /account;v=1/card /x/..;/account/card /account%2Fcard /account.json /account.pdf /account:export \
        /Account/x%2F..%2F..%2Forders /account(1) /account%20/card /account\\card";
    for (urls, stricter) in [
        (personal, "/account/{*rest}"),
        ("/JOBS/4 /jobs//4 /jobs(4)", "/jobs/{id}"),
        ("/rates", "/Rates.json"),
        ("/u/1/inbox.ics /u/a%2fb/Inbox /u/%2e/%69nbox", "/u/{id}/inbox"),
    ] {
        for url in urls.split_whitespace() {
            proxy.get_with(url, &CARL).await;
            let reply = proxy.get_with(url, &DORA).await;
            let reason = format!("ambiguous-path:{stricter}");
            assert_eq!((reply.text(), reply.reason().trim_matches('"')), ("dora", &*reason), "{url}");
        }
    }
}

#[tokio::test]
async fn a_spelling_that_no_stricter_route_covers_is_stored() {
    let urls = [
        "/Orders/7.json",
        "/account/Card%20one",
        "/account/a..b",
        "/events/2030-01-02T10:00:00",
        "/a;v=1",
        "/v1/maps:search",
        "/odata/Maps(3)",
        "/events/ann@example.com",
    ];
    start().await.warm(&urls, &CARL).await;
}

#[tokio::test]
async fn a_route_that_is_added_covers_what_is_already_stored() {
    let origin = Origin::with(&[("cache-control", "max-age=60")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.warm(&["/Stock"], &[]).await;
    proxy.reload("[[routes]]\npath = '/stock'\ncache = false").await;
    assert_eq!(proxy.get("/Stock").await.reason(), "ambiguous-path:/stock");
}

#[tokio::test]
async fn a_write_reaches_as_far_as_any_of_its_spellings() {
    let proxy = start().await;
    for (url, expected) in [
        ("/orders", "hit"),
        ("/find/x", "hit"),
        ("/v1/maps:search", "hit"),
        ("/u/1/inbox.js", "invalidated"),
        ("/u/a%2fb/INBOX", "invalidated"),
        ("/Account/exit", "invalidated"),
        ("/find/../y", "invalidated"),
    ] {
        proxy.warm(&["/account/card"], &CARL).await;
        proxy.send("POST", url, &CARL).await;
        assert_eq!(proxy.get_with("/account/card", &CARL).await.reason(), expected, "{url}");
    }
}
