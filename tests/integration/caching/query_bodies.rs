//! Reads with a body: QUERY, SEARCH, `cache_post` and GraphQL.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tagcache::net::body::{self, BoxError};

use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, Redis, eventually};

const ROUTES: &str = "route_defaults = { tags = ['all'], invalidates = ['all'] }
[[routes]]\npath = '/plain'
[[routes]]\npath = '/search'\ncache_post = true
[[routes]]\npath = '/graphql'\ngraphql = true
[[routes]]\npath = '/own'\ncache_post = true\ncredentials = 'partition'
";
const JSON: (&str, &str) = ("content-type", "application/json");
const DATA: (&str, &str) = ("reply-body", r#"{"data":{}}"#);
const WRITE: &str = "invalidation-acknowledged";

async fn start(settings: &str) -> (Origin, Proxy) {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{settings}\n{ROUTES}")).await;
    (origin, proxy)
}

#[tokio::test]
async fn a_read_is_keyed_by_its_method_content_type_and_body() {
    let (origin, proxy) = start("").await;
    let reads = [
        ("GET", "a/b", ""),
        ("QUERY", "a/b", ""),
        ("QUERY", "a/b", "one"),
        ("QUERY", "a/b", "two"),
        ("QUERY", "a/c", "one"),
        ("SEARCH", "a/b", "one"),
        ("POST", "a/b", "one"),
        ("POST", "a/b", "two"),
    ];
    for expected in ["cold", "hit", "invalidated"] {
        for (method, kind, body) in reads {
            let reply = proxy.send_body(method, "/search", &[("content-type", kind)], body).await;
            assert_eq!(reply.reason(), expected, "{method} {kind} {body}");
            let seen = &origin.seen()[reply.text().parse::<usize>().unwrap() - 1];
            assert_eq!(
                (&*seen.method, seen.header("content-type"), &*seen.body),
                (method, Some(kind), body.as_bytes())
            );
        }
        if expected == "hit" {
            assert_eq!(proxy.send("PUT", "/search", &[]).await.reason(), WRITE);
        }
    }
}

#[tokio::test]
async fn a_read_with_a_body_follows_the_rules_for_credentials() {
    let (_origin, proxy) = start("").await;
    for (url, caller, expected) in [
        ("/search", "alice", "credentials:authorization"),
        ("/own", "alice", "cold"),
        ("/own", "bob", "cold"),
        ("/own", "alice", "hit"),
    ] {
        assert_eq!(proxy.send_body("POST", url, &[("authorization", caller)], "q").await.reason(), expected);
    }
}

#[tokio::test]
async fn safe_methods_are_not_writes() {
    let (origin, proxy) = start("").await;
    proxy.warm(&["/plain"], &[]).await;
    for (method, expected) in
        [("QUERY", "cold"), ("SEARCH", "cold"), ("PROPFIND", "method"), ("REPORT", "method"), ("POST", WRITE)]
    {
        assert_eq!(proxy.send_body(method, "/plain", &[], "q").await.reason(), expected, "{method}");
        assert_eq!(origin.last().body, "q");
        assert_eq!(
            proxy.get("/plain").await.reason(),
            if expected == WRITE { "invalidated" } else { "hit" },
            "{method}"
        );
    }
}

#[tokio::test]
async fn a_body_past_the_limit_reaches_the_origin_intact_and_is_not_cached() {
    let (origin, proxy) = start("cache.max_query_body = '1KiB'").await;
    for (method, url, size, expected) in [
        ("QUERY", "/plain", 1024, ["cold", "hit"]),
        ("QUERY", "/plain", 1025, ["request-body"; 2]),
        ("POST", "/search", 300_000, ["request-body"; 2]),
        ("POST", "/graphql", 2000, [WRITE; 2]),
    ] {
        let text = format!("{:size$}", json!({ "query": "{ a }" }).to_string(), size = size.min(2000))
            + &String::from_iter((2000..size).map(|n| char::from(b'a' + (n % 26) as u8)));
        assert_eq!(proxy.send_body(method, url, &[JSON], &text).await.reason(), expected[0], "{size}");
        assert!(origin.last().body == text, "{size}");

        // Without a length, the limit is only found part of the way through.
        let chunks = text
            .as_bytes()
            .chunks(300)
            .map(|chunk| Ok::<_, BoxError>(Frame::data(Bytes::copy_from_slice(chunk))));
        let chunked = body::stream(StreamBody::new(stream::iter(Vec::from_iter(chunks))));
        let headers = [JSON, ("transfer-encoding", "chunked")];
        let response = proxy.connect().await.start(method, url, &headers, chunked).await.unwrap();
        assert!(response.headers()["cache-status"].to_str().unwrap().contains(expected[1]), "{response:?}");
        assert!(origin.last().body == text, "{size} in chunks");
    }
}

#[tokio::test]
async fn a_request_body_reaches_neither_redis_nor_the_log() {
    let (origin, redis) = (Origin::obedient().await, Redis::start().await);
    let settings = format!("log.level = 'trace'\nlog.access = true\n{ROUTES}");
    let proxy = Proxy::on(Some(&redis), &origin, &settings).await;
    let query = r#"{"query":"{ hunter2 }"}"#;
    for (method, url) in [("QUERY", "/plain"), ("POST", "/search"), ("POST", "/graphql")] {
        for expected in ["cold", "hit"] {
            assert_eq!(proxy.send_body(method, url, &[JSON, DATA], query).await.reason(), expected);
        }
    }
    eventually("Redis has the entries", async || redis.entry_keys().await.len() >= 3).await;
    assert!(!String::from_utf8_lossy(&redis.dump().await).contains("hunter2"));
    proxy.send_body("POST", "/graphql", &[JSON], r#"{"query":"hunter2 {"}"#).await;
    eventually("the write is logged", async || proxy.log().contains(WRITE)).await;
    assert!(!proxy.log().contains("hunter2"));
}

#[tokio::test]
async fn the_selected_graphql_operation_decides_and_any_doubt_is_a_write() {
    let (origin, proxy) = start("cache.max_query_body = '1MiB'").await;
    let call = |query: &str| json!({ "query": query }).to_string();
    let both = "query Read { a } mutation Change { a }";
    let named = |name: &str| json!({ "query": both, "operationName": name }).to_string();
    let deep = |open: &str, close: &str| open.repeat(50_000) + &close.repeat(50_000);
    let cases = [
        ("", call("{ a }"), true),
        (
            "",
            call("# mutation\nquery mutation { mutation(a: \"} mutation {\") ...F } fragment F on Q { a }"),
            true,
        ),
        ("", json!({ "query": "query($n: Int) { a(n: $n) }", "variables": { "n": 1 } }).to_string(), true),
        ("", json!({ "query": "query($n: Int) { a(n: $n) }", "variables": { "n": 2 } }).to_string(), true),
        ("", named("Read"), true),
        ("", format!("[{},{}]", call("{ a }"), call("{ b }")), true),
        ("", format!(r#"{{"query":"{{ a }}","variables":{}}}"#, deep("[", "]")), true),
        ("", json!({ "id": "FeedQuery", "query": "query FeedQuery { a }" }).to_string(), true),
        ("?operationName&operationName=", call("{ a }"), true),
        ("", json!({ "id": "m1" }).to_string(), false),
        ("", json!({ "id": "Change", "query": "mutation { a }" }).to_string(), false),
        ("", call("mutation { a }"), false),
        ("", call("subscription { a }"), false),
        ("", call(both), false),
        ("", named("Change"), false),
        ("", named("Missing"), false),
        ("?operationName=Change", named("Read"), false),
        ("?query=mutation%7Ba%7D", call("{ a }"), false),
        ("", format!("[{},{}]", call("{ a }"), call("mutation { a }")), false),
        ("?documentId=m1", call("{ a }"), false),
        ("", "[]".into(), false),
        ("", r#"{"query":"{ a }","query":"mutation { a }"}"#.into(), false),
        ("", r#"{"extensions":{"persistedQuery":{"sha256Hash":"1"}}}"#.into(), false),
        ("", call("{ a"), false),
        ("", "not JSON".into(), false),
        ("", call(&deep("{a", "}")), false),
        ("", call(&format!("{{ a(b: {}) }}", deep("[", "]"))), false),
        ("", call(&format!("{{ a(b: {}) }}", deep("{c:", "}"))), false),
        ("", call(&format!("query($a: {}) {{ a }}", deep("[", "]"))), false),
    ];
    for (query, body, is_read) in cases {
        let (url, shown) = (format!("/graphql{query}"), &body[..body.len().min(100)]);
        proxy.warm(&["/plain"], &[]).await;
        for expected in if is_read { ["cold", "hit"] } else { [WRITE; 2] } {
            assert_eq!(
                proxy.send_body("POST", &url, &[JSON, DATA], &body).await.reason(),
                expected,
                "{shown}"
            );
            assert!(origin.last().body == body, "{shown}");
        }
        assert_eq!(
            proxy.get("/plain").await.reason(),
            if is_read { "hit" } else { "invalidated" },
            "{shown}"
        );
    }
    let by_query = proxy.send_body("QUERY", "/graphql", &[JSON, DATA], &call("mutation { a }")).await;
    assert_eq!(by_query.reason(), WRITE);
    proxy.warm(&["/graphql?query=%7Ba%7D"], &[DATA]).await;
    assert_eq!(proxy.get_with("/graphql?query=mutation%7Ba%7D", &[DATA]).await.reason(), WRITE);
    for (kind, expected) in [("application/graphql", "cold"), ("text/plain", WRITE)] {
        let reply = proxy.send_body("POST", "/graphql", &[("content-type", kind), DATA], "{ a }").await;
        assert_eq!(reply.reason(), expected, "{kind}");
    }
}

#[tokio::test]
async fn a_graphql_response_with_errors_is_not_stored() {
    let (_origin, proxy) = start("").await;
    for (n, (answer, expected)) in [
        (r#"{"data":{"a":null},"errors":[{"message":"no"}]}"#, "graphql-errors"),
        (r#"[{"data":{}},{"errors":[{}]}]"#, "graphql-errors"),
        ("<p>down</p>", "graphql-errors"),
        (r#"{"data":{"errors":[1]}}"#, "hit"),
    ]
    .into_iter()
    .enumerate()
    {
        let (headers, query) = ([JSON, ("reply-body", answer)], format!(r#"{{"query":"{{ a{n} }}"}}"#));
        proxy.send_body("POST", "/graphql", &headers, &query).await;
        let reply = proxy.send_body("POST", "/graphql", &headers, &query).await;
        assert_eq!((reply.reason(), reply.text()), (expected, answer));
    }
}

#[tokio::test]
async fn a_jwt_with_deeply_nested_claims_still_has_its_expiry() {
    let (_origin, proxy) = start("proxy.max_head = '256KiB'").await;
    let nested = "[".repeat(30_000) + &"]".repeat(30_000);
    for (claims, expected) in [
        (format!(r#"{{"a":{nested},"exp":1}}"#), "token-expired"),
        (format!(r#"{{"a":{{"$serde_json::private::RawValue":"{nested}"}},"exp":1}}"#), "token-expired"),
        (format!(r#"{{"exp":{nested}}}"#), "cold"),
    ] {
        let token = format!("Bearer eyJhbGciOiJIUzI1NiJ9.{}.c2ln", URL_SAFE_NO_PAD.encode(claims));
        let reply = proxy.get_with("/own", &[("authorization", &token)]).await;
        assert_eq!((reply.status, reply.reason()), (200, expected));
    }
}

#[tokio::test]
async fn an_expired_post_is_fetched_again_without_a_precondition() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "[[routes]]\npath = '/search'\ncache_post = true").await;
    let headers = [JSON, ("reply-etag", "\"1\""), ("reply-cache-control", "max-age=0")];
    for expected in ["cold", "expired"] {
        assert_eq!(proxy.send_body("POST", "/search", &headers, "{}").await.reason(), expected);
        assert_eq!(origin.last().header("if-none-match"), None);
    }
}
