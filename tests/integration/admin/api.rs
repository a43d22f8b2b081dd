//! The admin listener: the webhook's bad input, access, and metrics.

use crate::support::client::raw;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, eventually};

const ALL: &str = r#"{"all": true}"#;

#[tokio::test]
async fn a_bad_body_names_its_cause_and_applies_nothing() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.warm(&["/"], &[]).await;
    let long = format!(r#"{{"tags": ["a", "{}"]}}"#, "x".repeat(1025));
    let many = serde_json::json!({ "tags": Vec::from_iter(0..100_000), "urls": ["/"] }).to_string();
    for (body, status, cause) in [
        ("", 400, "JSON object"),
        ("tags=a", 400, "JSON object"),
        (r#"{"tags": ["a"]} x"#, 400, "trailing"),
        ("{}", 400, "needs one of"),
        (r#"{"tags": null, "settle": "1s"}"#, 400, "needs one of"),
        (r#"{"tags": ["a"], "tag": "b"}"#, 400, "unknown field `tag`"),
        (r#"{"tags": ["a"], "tags": ["b"]}"#, 400, "duplicate field"),
        (r#"{"tags": ["a"], "payload": null}"#, 400, "unknown field `payload`"),
        (r#"{"tags": ["a", null]}"#, 400, "tags[1]"),
        (r#"{"tags": "[\"a\"]"}"#, 400, "inside a string"),
        (r#"{"tags": ["a"], "urls": ["books/1"]}"#, 400, "urls[0]"),
        (r#"{"tags": ["a"], "prefixes": ["/books/*"]}"#, 400, "wildcard"),
        (r#"{"tags": ["a"], "all": "yes"}"#, 400, "all must"),
        (r#"{"tags": ["a"], "settle": 2}"#, 400, "unit"),
        (r#"{"tags": ["a"], "settle": "18446744073709551615s 1000ms"}"#, 400, "at most 1h"),
        (r#"{"tags": ["a"], "settle": "1844674407 3709551615s 1000ms"}"#, 400, "at most 1h"),
        (r#"["a"]"#, 400, "not a row change"),
        (&long, 400, "1025 bytes"),
        (&many, 413, "100000"),
    ] {
        let reply = proxy.webhook(body).await;
        assert!(
            reply.status == status && reply.json()["error"].as_str().unwrap().contains(cause),
            "{body:.60}: {reply:?}"
        );
    }
    assert!(proxy.webhook(b"{\"tags\": [\"\xe9\"]}").await.text().contains("UTF-8"));
    let huge = "POST /invalidate HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 16777217\r\n\r\n";
    assert!(raw(proxy.admin, huge).await.starts_with("HTTP/1.1 413"));
    assert!(proxy.get("/").await.is_hit());
}

#[tokio::test]
async fn a_body_as_people_send_it_means_the_same() {
    let origin = Origin::with(&[("cache-tags", "18446744073709551617")]).await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    for body in [
        "{\"tags\": [18446744073709551617]}",
        "\u{feff}{\r\n\t\"tags\": \"x, 18446744073709551617 \",\r\n\t\"urls\": null\r\n}\r\n",
        "{\"urls\": [\" / \"], \"settle\": \"0s\", \"all\": false}",
    ] {
        proxy.warm(&["/"], &[]).await;
        let form = [("content-type", "application/x-www-form-urlencoded")];
        assert_eq!(proxy.ask_admin("POST", "/invalidate", &form, body).await.json()["store"], "embedded");
        assert_eq!(proxy.get("/").await.reason(), "invalidated", "{body}");
    }
}

#[tokio::test]
async fn a_token_guards_everything_but_metrics_health_and_static_files_and_can_be_rotated() {
    let (origin, file) = (Origin::with(&[]).await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "old\r\nnew\r\n").unwrap();
    let proxy = Proxy::start(&origin, &format!("admin.token_file = '{}'", file.path().display())).await;
    for url in ["/metrics", "/healthz", "/readyz", "/", "/app.js"] {
        assert_eq!(proxy.ask_admin("GET", url, &[], "").await.status, 200, "{url}");
    }
    let guarded = [
        "POST /invalidate",
        "POST /bypass",
        "GET /explain?url=/",
        "GET /history",
        "GET /status",
        "GET /audit",
        "PURGE /metrics",
        "BAN /",
        "POST /service/a/purge_all",
    ];
    for (method, url) in guarded.map(|request| request.split_once(' ').unwrap()) {
        assert_eq!(
            proxy.ask_admin(method, url, &[("authorization", "Bearer ol")], ALL).await.status,
            401,
            "{url}"
        );
    }
    let status_with = async |header| proxy.ask_admin("POST", "/invalidate", &[header], ALL).await.status;
    for accepted in [
        ("authorization", "Bearer old"),
        ("authorization", "bearer new"),
        ("authorization", "Basic eDpuZXc="),
        ("fastly-key", "new"),
    ] {
        assert_eq!(status_with(accepted).await, 200, "{accepted:?}");
    }
    std::fs::write(&file, "new\n").unwrap();
    eventually("the old token is refused", async || {
        status_with(("authorization", "Bearer old")).await == 401
    })
    .await;
}

#[tokio::test]
async fn without_a_token_web_pages_on_other_sites_are_refused() {
    let origin = Origin::with(&[]).await;
    let proxy = Proxy::start(&origin, "").await;
    let cases: [(&str, Headers<'_>, u16); 7] = [
        ("POST", &[("origin", "https://evil.test")], 403),
        ("POST", &[("origin", "null")], 403),
        ("POST", &[("origin", "http://localhost:3000")], 403),
        ("POST", &[("origin", "http://rebound.test"), ("host", "rebound.test")], 403),
        ("GET", &[("host", "rebound.test")], 403),
        ("GET", &[("sec-fetch-site", "cross-site")], 403),
        ("POST", &[("origin", "http://localhost"), ("sec-fetch-site", "same-origin")], 200),
    ];
    for (method, headers, status) in cases {
        let (url, body) = if method == "POST" { ("/invalidate", ALL) } else { ("/history", "") };
        assert_eq!(proxy.ask_admin(method, url, headers, body).await.status, status, "{headers:?}");
    }
}

#[tokio::test]
async fn metrics_count_by_route_pattern_and_never_by_url() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "[[routes]]\npath = '/books/{id}'").await;
    proxy.warm(&["/books/111", "/books/222", "/unrouted"], &[]).await;
    proxy.invalidate(ALL).await;
    for (series, count) in [
        (r#"tagcache_requests_total{route="/books/{id}",outcome="hit",reason="fresh"}"#, 2.0),
        (r#"tagcache_requests_total{route="none",outcome="miss",reason="cold"}"#, 1.0),
        (r#"tagcache_request_duration_seconds_count{outcome="hit"}"#, 3.0),
        (r#"tagcache_invalidations_total{source="webhook",result="acknowledged"}"#, 1.0),
        ("tagcache_entries", 3.0),
    ] {
        assert_eq!(proxy.metric(series).await, count, "{series}");
    }
    let metrics = proxy.ask_admin("GET", "/metrics", &[], "").await;
    assert!(!metrics.text().contains("/books/111") && !metrics.text().contains("unrouted"));
}
