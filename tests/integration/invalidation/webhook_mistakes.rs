//! What people type into the webhook either takes effect, or they are told that it does not.

use serde_json::json;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, respond};

const URLS: [&str; 4] = ["/books/1", "/books/2", "/books/1,2", "/authors/3"];

async fn warm_proxy() -> Proxy {
    let tag = |url: &str| format!("book:{}", url.rsplit('/').next().unwrap().replace(',', "-"));
    let origin = Origin::new(move |seen| respond(200, &[("cache-tags", &tag(&seen.url))], "")).await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    proxy.warm(&URLS, &[]).await;
    proxy
}

#[tokio::test]
async fn a_list_in_one_string_names_each_of_its_items() {
    let proxy = warm_proxy().await;
    for (call, survivors) in [
        (json!({ "urls": ["/books/1, /books/2"] }), &URLS[2..]),
        (json!({ "urls": "http://api.test/books/1?a=b,https://api.test/books/2" }), &URLS[2..]),
        (json!({ "urls": ["/books/1\u{a0}/books/2\u{200b}"] }), &URLS[2..]),
        // This may be one URL or a list, so it counts as both.
        (json!({ "urls": ["/books/1,2"] }), &["/books/2", "/authors/3"]),
        (json!({ "prefixes": ["/nothing, /books"] }), &URLS[3..]),
        (json!({ "tags": ["book:1\u{a0}book:2"] }), &URLS[2..]),
        (json!({ "tags": ["\u{200b}book:1\u{3000}"] }), &URLS[1..]),
    ] {
        proxy.invalidate(&call.to_string()).await;
        assert_eq!(proxy.hits_among(&URLS, &[]).await, survivors, "{call}");
    }
}

#[tokio::test]
async fn a_wildcard_is_warned_of_in_a_tag_and_refused_in_a_url() {
    let proxy = warm_proxy().await;
    let warnings = &proxy.webhook(r#"{"tags": ["book:*"]}"#).await.json()["warnings"];
    assert!(warnings[0].as_str().unwrap().starts_with("book:* is taken as it is"), "{warnings}");
    assert!(proxy.cli(&["invalidate", "book:*"]).await.contains("warning: book:*"));
    for urls in ["/books/*", "/books/*, /authors/3"] {
        assert_eq!(proxy.webhook(json!({ "urls": urls }).to_string()).await.status, 400, "{urls}");
    }
    assert_eq!(proxy.hits_among(&URLS, &[]).await, URLS);
}

#[tokio::test]
async fn the_root_as_a_prefix_is_reported_as_everything() {
    let proxy = warm_proxy().await;
    assert_eq!(proxy.webhook(r#"{"prefixes": ["/none"]}"#).await.json()["everything"], false);
    assert_eq!(proxy.webhook(r#"{"prefixes": ["/"]}"#).await.json()["everything"], true);
    assert_eq!(proxy.hits_among(&URLS, &[]).await, [""; 0]);
    assert!(proxy.cli(&["invalidate", "--prefix", "/"]).await.starts_with("Invalidated everything"));
}
