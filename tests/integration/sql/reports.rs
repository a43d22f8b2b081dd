//! Reports that are missing, malformed or hostile, and the two headers that no client may use.

use serde_json::json;

use super::{SECRET, Shop, explain, packed, report, statement};
use crate::support::Proxy;

#[tokio::test]
async fn a_missing_middleware_or_a_wrong_secret_is_named() {
    let shop = Shop::new().await;
    shop.runs("/book", "SELECT * FROM books", json!([]));
    shop.sends("/tagcache-check", report(&[]));
    let proxy = Proxy::start(&shop.origin, &shop.settings("").replace(SECRET, "wrong")).await;
    assert_eq!(proxy.get("/book").await.reason(), "sql-no-report");
    assert_eq!(proxy.metric("tagcache_sql_reports_total{result=\"missing\"").await, 1.0);
    assert!(explain(&proxy, "/book").await.contains("lacks the middleware, or has another secret"));
    let (is_fine, printed) = shop.check(&proxy).await;
    assert!(!is_fine && printed.contains("failed: the middleware"), "{printed}");
}

#[tokio::test]
async fn a_client_can_neither_send_nor_receive_the_headers() {
    let shop = Shop::new().await;
    ["/book", "/plain", "/passed"].iter().for_each(|url| shop.runs(url, "SELECT * FROM books", json!([])));
    let proxy =
        shop.proxy("routes = [{ path = '/plain', sql = false }, { path = '/passed', cache = false }]").await;
    let (secret, forged) = (format!("4096 {SECRET}"), report(&[]));
    for (method, url) in [
        ("GET", "/book"),
        ("GET", "/book"),
        ("POST", "/book"),
        ("OPTIONS", "/book"),
        ("GET", "/passed"),
        ("GET", "/plain"),
    ] {
        let given = if url == "/plain" { &secret } else { "1 forged" };
        let reply = proxy
            .send(
                method,
                url,
                &[("tagcache-secret", given), ("tagcache_secret", given), ("tagcache-report", &forged)],
            )
            .await;
        assert_eq!((reply.status, reply.header("tagcache-report")), (200, None));
        let seen = shop.origin.last();
        assert_eq!(seen.header("tagcache-secret"), (url != "/plain").then_some(&*secret));
        assert_eq!([seen.header("tagcache_secret"), seen.header("tagcache-report")], [None, None]);
    }
}

#[tokio::test]
async fn a_hostile_report_is_not_stored_and_its_response_arrives_whole() {
    let tables = String::from_iter((1..100).map(|number| format!(", books b{number}")));
    let shop = Shop::with(&format!("CREATE VIEW many AS SELECT FROM books{tables};"), super::TABLES).await;
    let proxy = shop.proxy("").await;
    let of_sql = |sql: String| report(&[statement(&sql, json!([]))]);
    let nested = |open: &str, close: &str, depth| {
        format!("SELECT {}id{} FROM books", open.repeat(depth), close.repeat(depth))
    };
    let chained = |link: &str, length| format!("SELECT id{} FROM books", link.repeat(length));
    let bad = [
        "not base64".to_owned(),
        "AAAA".to_owned(),
        packed(b"{"),
        packed(&[0xff; 9]),
        packed(br#"{"version": 2, "statements": []}"#),
        packed(&vec![b' '; 40 << 20]),
        packed(
            format!(
                r#"{{"version": 1, "statements": [{{"database": "shop", "sql": "", "params": {}"#,
                "[".repeat(100_000)
            )
            .as_bytes(),
        ),
        report(&vec![statement("SELECT", json!([])); 2001]),
        report(&vec![statement("SELECT FROM many", json!([])); 2000]),
    ];
    let not_understood = [
        nested("(", ")", 20_000),
        nested("(SELECT ", ")", 500),
        nested("CAST(", " AS", 60),
        nested("CASE WHEN ", " THEN", 60),
        nested("ARRAY[", "", 60),
        nested("NOT ", "", 1900),
        nested("f(", "", 60),
        nested("position(", " IN", 60),
        format!("SELECT FROM {}books", "(".repeat(60)),
        format!("SELECT FROM books{}", " JOIN (books".repeat(60)),
        chained(" + 1", 1990),
        chained(" + 1", 20_000),
        chained("::int", 990),
        chained("[1]", 20_000),
        chained(" FROM books UNION SELECT id", 600),
        chained(",id", 100_000),
        format!(
            "WITH w AS (SELECT 1 a{}) SELECT concat(a{}) FROM w{}",
            ",1 a".repeat(1600),
            ",a".repeat(50_000),
            String::from_iter((1..499).map(|number| format!(",w w{number}")))
        ),
        "SELECT 'unfinished".into(),
    ];
    let cases = bad.into_iter().map(|report| (report, "sql-bad-report"));
    for (number, (report, reason)) in
        cases.chain(not_understood.map(|sql| (of_sql(sql), "sql-not-understood"))).enumerate()
    {
        let url = format!("/{number}");
        shop.sends(&url, report);
        let reply = proxy.get(&url).await;
        assert_eq!(
            (reply.reason(), &reply.json()["data"]["number"]),
            (reason, &json!(number + 1)),
            "case {number}"
        );
    }
    shop.sends("/long", of_sql(format!("SELECT title FROM books WHERE id = 0{}", " OR id = 1".repeat(600))));
    proxy.warm(&["/long"], &[]).await;
}
