//! Writes through the proxy, and changes that race a fetch.

use serde_json::json;

use super::{Shop, report, statement};
use crate::outbox::draining;
use crate::support::{Proxy, Redis, eventually};

const READ: &str = "SELECT title FROM books WHERE id = 1";

#[tokio::test]
async fn a_write_that_cannot_be_seen_ends_every_entry_with_tags_from_sql() {
    let schema = "CREATE FUNCTION opaque() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';";
    let shop = Shop::with(schema, super::TABLES).await;
    shop.owner.batch_execute("CREATE TABLE added ()").await.unwrap();
    shop.runs("/book", READ, json!([]));
    let proxy = shop.proxy("routes = [{ path = '/exact', exact_writes = true }, { path = '/plain', sql = false, ttl = '1h' }]").await;
    let seen = || statement("INSERT INTO authors VALUES (nextval('ids'), now())", json!([]));
    let with_seen = |sql| Some(vec![seen(), statement(sql, json!([]))]);
    let cases = [
        ("/write", 200, Some(vec![seen()]), false),
        ("/write", 200, with_seen("SELECT pg_advisory_xact_lock(1)"), false),
        ("/write", 200, with_seen("UPDATE sessions SET seen_at = now()"), false),
        ("/silent", 403, None, false),
        ("/exact", 200, None, false),
        ("/silent", 200, None, true),
        ("/silent", 500, None, true),
        ("/write", 200, Some(vec![statement(READ, json!([]))]), true),
        ("/write", 200, Some(vec![json!({"database": "shop", "sql": "DELETE FROM books", "rows": 0})]), true),
        ("/write", 200, Some(vec![statement("UPDATE sessions SET seen_at = now()", json!([]))]), true),
        ("/write", 200, with_seen("INSERT INTO added DEFAULT VALUES"), true),
        ("/write", 200, with_seen("SELECT opaque()"), true),
        ("/write", 200, with_seen("ALTER TABLE books ADD price int"), true),
    ];
    for (url, status, statements, ends_all) in cases {
        statements.iter().for_each(|statements| shop.sends(url, report(statements)));
        proxy.warm(&["/book", "/plain"], &[]).await;
        proxy.send("POST", url, &[("reply-status", &status.to_string())]).await;
        let spared: &[&str] = if ends_all { &["/plain"] } else { &["/book", "/plain"] };
        assert_eq!(
            proxy.hits_among(&["/book", "/plain"], &[]).await,
            spared,
            "{url} {status} {statements:?}"
        );
    }
}

#[tokio::test]
async fn each_fix_that_explain_gives_ends_with_the_url_cached() {
    let shop = Shop::new().await;
    shop.owner.batch_execute("CREATE TABLE added (); ALTER TABLE books ADD due date").await.unwrap();
    shop.runs("/none", "SELECT 1", json!([]));
    shop.runs("/added", "SELECT FROM added", json!([]));
    shop.runs("/clock", "SELECT FROM books WHERE due > now()", json!([]));
    shop.runs("/write", "UPDATE books SET due = now()", json!([]));
    shop.sends(
        "/incomplete",
        super::packed(br#"{"version": 1, "statements": [], "incomplete": "it does not fit"}"#),
    );
    let cases = [
        ("/silent", "sql-no-report", "sql = false"),
        ("/none", "sql-none", "sql = false"),
        ("/added", "sql-unwatched", "tagcache pg sql"),
        ("/clock", "sql-clock", "ignore_clock"),
        ("/write", "sql-write", "ignore_columns"),
        ("/incomplete", "sql-incomplete", "sql.max_head"),
    ];
    let proxy = shop.proxy("").await;
    for (url, reason, words) in cases {
        let explained = super::explain(&proxy, url).await;
        assert!(explained.contains(reason) && explained.contains(words), "{explained}");
    }
    let routes = "routes = [{ path = '/silent', sql = false, ttl = '1h' }, { path = '/none', sql = false, ttl = '1h' }]";
    let fixed = shop
        .settings(routes)
        .replace("'id'] }\nsessions", "'id'], ignore_clock = ['due'], ignore_columns = ['due'] }\nsessions");
    shop.owner.batch_execute(&crate::outbox::sql_for(&fixed, &[]).await).await.unwrap();
    Proxy::start(&shop.origin, &fixed).await.warm(&cases.map(|case| case.0)[..5], &[]).await;
    Proxy::start(&shop.origin, &shop.settings("sql.max_head = '16KiB'")).await.get("/incomplete").await;
    assert!(shop.origin.last().header("tagcache-secret").unwrap().starts_with("16384 "));
}

#[tokio::test]
async fn a_change_that_races_a_fetch_beats_it_on_every_replica() {
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    shop.runs("/book", READ, json!([]));
    let (reader, writer) = (shop.replica(Some(&redis), "").await, shop.replica(Some(&redis), "").await);
    shop.origin.hold();
    let fetch = reader.spawn("GET", "/book", &[]);
    shop.origin.wait_for(1).await;
    shop.owner.batch_execute("UPDATE books SET title = 'new' WHERE id = 1").await.unwrap();
    let is_drained = async || writer.admin_json("/history").await.to_string().contains("where id = 1");
    eventually("the change is drained", is_drained).await;
    shop.origin.release();
    let old = fetch.await.unwrap();
    for replica in [&reader, &writer] {
        assert_ne!(replica.get("/book").await.body, old.body);
    }
}

#[tokio::test]
async fn nothing_is_stored_with_tags_from_sql_while_a_replica_runs_without_them() {
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    shop.runs("/book", READ, json!([]));
    let proxy = shop.replica(Some(&redis), "").await;
    proxy.warm(&["/book"], &[]).await;
    let mut other = Proxy::on(Some(&redis), &shop.origin, &draining(&shop.database)).await;
    eventually("they differ", async || proxy.get("/book").await.reason() == "settings-differ").await;
    other.stop().await;
    eventually("hits resume", async || proxy.get("/book").await.is_hit()).await;
}
