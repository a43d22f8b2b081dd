//! `CDN-Cache-Control`, `must-understand`, and dates in any letter case.

use crate::support::{Origin, Proxy};

#[tokio::test]
async fn cdn_cache_control_is_obeyed_and_its_lifetime_goes_no_further() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    for (method, directive, reason) in [
        ("GET", "no-store", "no-store"),
        ("GET", "max-age=60", "cold"),
        ("GET", "max-age=60", "hit"),
        ("POST", "max-age=60", "invalidation-acknowledged"),
    ] {
        let headers = [("reply-cdn-cache-control", directive), ("reply-cache-control", "no-cache")];
        let reply = proxy.send(method, "/", &headers).await;
        assert_eq!(reply.reason(), reason);
        assert_eq!(
            (reply.header("cdn-cache-control"), reply.header("cache-control")),
            (Some(directive).filter(|directive| *directive == "no-store"), Some("no-cache"))
        );
    }
}

#[tokio::test]
async fn cdn_cache_control_is_kept_along_with_the_tags() {
    let origin = Origin::with(&[("cdn-cache-control", "max-age=60")]).await;
    let proxy = Proxy::start(&origin, "cache.keep_tag_headers = true").await;
    for reason in ["cold", "hit"] {
        let reply = proxy.get("/").await;
        assert_eq!((reply.reason(), reply.header("cdn-cache-control")), (reason, Some("max-age=60")));
    }
}

#[tokio::test]
async fn dates_are_read_in_any_letter_case() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    let dates = [
        "THU, 18 AUG 2050 02:01:18 GMT",
        "thu, 18 aug 2050 02:01:18 gmt",
        "tHURSDAY, 18-aUG-50 02:01:18 gMT",
        "thu AUG 18 02:01:18 2050",
    ];
    for (number, date) in dates.into_iter().enumerate() {
        let url = format!("/{number}");
        proxy.warm(&[&url], &[("reply-expires", date), ("reply-last-modified", dates[0])]).await;
        let reply = proxy.get_with(&url, &[("if-modified-since", date)]).await;
        assert_eq!((reply.status, reply.reason()), (304, "hit"), "{date}");
    }
}

#[tokio::test]
async fn must_understand_stores_only_a_known_status() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    for (status, directives, reason) in [
        ("200", "max-age=60, no-store, must-understand", "hit"),
        ("299", "max-age=60, no-store, must-understand", "status"),
        ("599", "max-age=60, must-understand", "server-error"),
        ("298", "max-age=60", "hit"),
        ("203", "max-age=60, private, must-understand", "private"),
    ] {
        let headers = [("reply-status", status), ("reply-cache-control", directives)];
        let url = format!("/{status}");
        proxy.get_with(&url, &headers).await;
        assert_eq!(proxy.get_with(&url, &headers).await.reason(), reason, "{status} with {directives}");
    }
}
