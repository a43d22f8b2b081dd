//! Row changes and purge calls, as other software sends them.

use serde_json::json;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, respond};

const TABLES: &str = "[[tables]]\nname = 'public.books'\ntags = ['book:{id}', 'author:{author}']\n";
const URLS: [&str; 5] = ["/book:9007199254740993", "/book:2", "/author:a-1", "/author:b.2", "/other"];

async fn start() -> Proxy {
    let origin = Origin::tagged_by_url().await;
    Proxy::start(&origin, &format!("{NO_SETTLE}{TABLES}")).await
}

/// The indexes of the URLs that a call invalidates, and its status.
async fn effect(proxy: &Proxy, request: &str, headers: &[(&str, &str)], body: &str) -> (u16, Vec<usize>) {
    proxy.warm(&URLS, &[]).await;
    let (method, url) = request.split_once(' ').unwrap();
    let status = proxy.ask_admin(method, url, headers, body).await.status;
    let hits = proxy.hits_among(&URLS, &[]).await;
    (status, (0..URLS.len()).filter(|index| !hits.contains(&URLS[*index])).collect())
}

#[tokio::test]
async fn a_row_change_names_the_tags_of_both_rows_or_else_everything() {
    let proxy = start().await;
    let (old, new) = (
        json!({"id": 9007199254740993_u64, "author": "a-1"}),
        json!({"id": 9007199254740993_u64, "author": "b.2"}),
    );
    let supabase = |kind, record, old| json!({"type": kind, "schema": "public", "table": "books", "record": record, "old_record": old});
    let debezium = |op, before, after| json!({"op": op, "before": before, "after": after, "source": {"name": "db", "schema": "public", "table": "books"}});
    let hasura = json!({"id": "e", "table": {"schema": "public", "name": "books"}, "event": {"op": "UPDATE", "data": {"old": old, "new": new}}});
    let (null, everything) = (&json!(null), &[0, 1, 2, 3, 4][..]);
    let (orphan, key_only, padded) =
        (json!({"id": "2", "author": null}), json!({"id": 2}), json!({"id": 2, "author": ""}));
    let [two_authors, no_authors, objects] =
        [json!([["a-1", null], ["b.2", null]]), json!([]), json!([{"name": "a-1"}])]
            .map(|author| json!({"id": 2, "author": author}));
    let decimal_id = json!({"fields": [{"field": "after", "fields": [{"field": "id", "type": "bytes"}]}]});
    for (payload, invalidated) in [
        (supabase("UPDATE", &new, &old), &[0, 2, 3][..]),
        (supabase("INSERT", &new, null), &[0, 3]),
        (supabase("DELETE", null, &orphan), &[1]),
        (supabase("DELETE", null, &key_only), everything),
        (supabase("INSERT", &two_authors, null), &[1, 2, 3]),
        (supabase("INSERT", &no_authors, null), &[1]),
        (supabase("INSERT", &objects, null), everything),
        (hasura, &[0, 2, 3]),
        (json!({"schema": {}, "payload": debezium("u", &old, &new)}), &[0, 2, 3]),
        (json!([debezium("c", null, &orphan), debezium("d", &old, null), null]), &[0, 1, 2]),
        (debezium("u", null, &new), everything),
        (debezium("d", &padded, null), everything),
        (debezium("u", &orphan, &new), everything),
        (json!({"schema": decimal_id, "payload": debezium("c", null, &orphan)}), everything),
        (debezium("t", null, null), everything),
    ] {
        assert_eq!(
            effect(&proxy, "POST /invalidate", &[], &payload.to_string()).await,
            (200, invalidated.to_vec()),
            "{payload}"
        );
    }

    let unmapped = json!({"type": "INSERT", "schema": "archive", "table": "books", "record": new});
    assert!(proxy.webhook(unmapped.to_string()).await.text().contains("no mapping for archive.books"));
    for (payload, outcome) in [
        (json!([unmapped]), (400, vec![])),
        (json!([unmapped, supabase("INSERT", &new, null)]), (422, vec![0, 3])),
        (json!([supabase("INSERT", &new, null), {"what": 1}]), (400, vec![])),
        (supabase("UPSERT", &new, null), (400, vec![])),
    ] {
        assert_eq!(effect(&proxy, "POST /invalidate", &[], &payload.to_string()).await, outcome, "{payload}");
    }
    assert_eq!(proxy.metric("tagcache_unmapped_rows_total").await, 3.0);
}

#[tokio::test]
async fn purge_clients_name_exact_tags_or_are_refused() {
    let proxy = start().await;
    let match_all = [("x-host", ".*"), ("x-url", ".*"), ("x-content-type", ".*")];
    let fos_ban = [&match_all[..], &[("x-cache-tags", r"(^|,)(author\:a\-1|author\:b\.2)(,|$)")]].concat();
    let cloudflare = "POST /client/v4/zones/z/purge_cache";
    type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str, &'a [usize]);
    let accepted: [Case<'_>; 25] = [
        ("BAN /.*", &[], "", &[0, 1, 2, 3, 4]),
        ("PURGE /", &[("x-magento-tags-pattern", ".*")], "", &[0, 1, 2, 3, 4]),
        ("PURGE /", &[("x-magento-tags-pattern", "((^|,)other(,|$))|((^|,)author:b.2(,|$))")], "", &[3, 4]),
        ("PURGE /", &[("x-magento-tags-pattern", "((^|,)other(,|$))"), ("x-purge-token", "t")], "", &[4]),
        ("BAN /", &[("xkey", "other")], "", &[4]),
        ("PURGE /", &[("clear-cache", "true")], "", &[0, 1, 2, 3, 4]),
        ("PURGE /souin-api/souin/flush", &[], "", &[0, 1, 2, 3, 4]),
        ("PURGE /", &[("cache-tags", "book:2|other")], "", &[1, 4]),
        ("PURGETAGS /", &fos_ban, "", &[2, 3]),
        ("BAN /", &[("apiplatform-ban-regex", r"(book\:2|author\:a\-1)($|\,)")], "", &[1, 2]),
        ("BAN /", &fos_ban, "", &[2, 3]),
        ("BAN /", &match_all, "", &[0, 1, 2, 3, 4]),
        ("BAN /", &[("cache-tags", "book:2|author:b.2")], "", &[1, 3]),
        ("BAN /", &[("purge-cache-tags", "book:2")], "", &[1]),
        ("PURGE /", &[("xkey", "book:2 other")], "", &[1, 4]),
        ("PURGE /souin-api/souin", &[("surrogate-key", "book:2, other")], "", &[1, 4]),
        ("PURGEKEYS /", &[("xkey-softpurge", "other")], "", &[4]),
        ("PURGETAGS /", &[("x-cache-tags", "book:2,other")], "", &[1, 4]),
        ("PURGE /other?x=1", &[("host", "api.test")], "", &[4]),
        ("POST /service/s/purge/book%3A2", &[], "", &[1]),
        (
            "POST /service/s/purge",
            &[("surrogate-key", "other")],
            r#"{"surrogate_keys": ["book:2"]}"#,
            &[1, 4],
        ),
        ("POST /service/s/purge_all", &[], "", &[0, 1, 2, 3, 4]),
        (
            cloudflare,
            &[],
            r#"{"files": ["https://api.test/other", {"url": "https://api.test/book:2", "headers": {}}]}"#,
            &[1, 4],
        ),
        (cloudflare, &[], r#"{"prefixes": ["api.test/other"]}"#, &[4]),
        (cloudflare, &[], r#"{"hosts": ["api.test"]}"#, &[0, 1, 2, 3, 4]),
    ];
    for (request, headers, body, invalidated) in accepted {
        assert_eq!(
            effect(&proxy, request, headers, body).await,
            (200, invalidated.to_vec()),
            "{request} {headers:?} {body}"
        );
    }
    let refused: [(&str, Headers<'_>, &str); 23] = [
        ("PURGE /", &[("key", "other")], ""),
        ("PURGE /", &[("x-match", "other")], ""),
        ("POST /invalidate", &[], r#"{"id": 7, "status": "published"}"#),
        ("POST /invalidate", &[], r#"{"payload": {"tags": ["other"]}}"#),
        ("POST /invalidate", &[], r#"{"tag": "other", "ts_ms": 1}"#),
        ("POST /invalidate", &[], r#"{"schema": {}, "payload": {"id": 2, "__op": "u", "__table": "books"}}"#),
        ("PURGE /", &[("x-magento-tags-pattern", "((^|,)book.+(,|$))")], ""),
        ("PURGE /other", &[("x-shop-tags", "book:2")], ""),
        ("PURGE /other", &[("xkey", "other"), ("x-ban-pattern", "book")], ""),
        ("BAN /", &[("x-url", ".*"), ("x-drupal-cache-tags", "other")], ""),
        ("PURGE /other", &[("apiplatform-ban-regex", r"(book.*)($|\,)")], ""),
        ("PURGETAGS /", &[("x-cache-tags", "(^|,)(book.+)(,|$)")], ""),
        ("PURGE /other", &[("x-url", "^/book")], ""),
        ("PURGE /other", &[("x-purge-method", "regex")], ""),
        ("BAN /", &[("apiplatform-ban-regex", r"(book.*)($|\,)")], ""),
        ("BAN /", &[("x-cache-tags", r"(^|,)(book\:\d)(,|$)")], ""),
        ("BAN /", &[("cache-tags", "other|book:.+")], ""),
        ("BAN /", &[("x-url", "^/other")], ""),
        ("PURGEKEYS /", &[], ""),
        ("PURGE /other*", &[], ""),
        ("POST /service/s/purge", &[], "{}"),
        (cloudflare, &[], r#"{"purge_everything": false}"#),
        (cloudflare, &[], r#"{"tag": ["other"]}"#),
    ];
    for (request, headers, body) in refused {
        assert_eq!(
            effect(&proxy, request, headers, body).await,
            (400, vec![]),
            "{request} {headers:?} {body}"
        );
    }
}

#[tokio::test]
async fn debezium_is_never_refused_what_it_sends_by_itself() {
    let proxy = start().await;
    let source = |table| json!({"connector": "postgresql", "schema": "public", "table": table});
    let row = json!({"id": 2, "author": "a-1"});
    let cloud_event = json!({
        "specversion": "1.0", "id": "x", "source": "/debezium/postgresql/shop", "iodebeziumop": "c",
        "iodebeziumschema": "public", "iodebeziumtable": "books", "data": {"schema": {}, "payload": {"before": null, "after": row}},
    });
    for (payload, invalidated) in [
        (json!({"ts_ms": 1}), &[][..]),
        (json!({"schema": {"name": "io.debezium.connector.common.Heartbeat"}, "payload": {"ts_ms": 1}}), &[]),
        (json!({"status": "END", "id": "571:5", "event_count": 2, "data_collections": []}), &[]),
        (json!({"op": "m", "source": source(""), "message": {"prefix": "p", "content": "YQ=="}}), &[]),
        (json!({"source": {"table": null}, "databaseName": "shop", "ddl": "CREATE DATABASE x"}), &[]),
        (json!({"specversion": "1.0", "source": "/debezium", "data": {"status": "BEGIN", "id": "1"}}), &[]),
        (json!({"op": "c", "source": source("loans"), "after": row}), &[]),
        (json!({"source": source("loans"), "ddl": "ALTER TABLE loans ADD x int", "tableChanges": []}), &[]),
        (
            json!({"source": source("books"), "ddl": "ALTER TABLE books ADD x int", "tableChanges": []}),
            &[0, 1, 2, 3, 4],
        ),
        (
            json!([{"ts_ms": 1}, {"op": "d", "source": source("loans")}, {"op": "c", "source": source("books"), "after": row}]),
            &[1, 2],
        ),
        (cloud_event, &[1, 2]),
    ] {
        assert_eq!(
            effect(&proxy, "POST /invalidate", &[], &payload.to_string()).await,
            (200, invalidated.to_vec()),
            "{payload}"
        );
    }
    assert_eq!(proxy.metric("tagcache_skipped_events_total").await, 7.0);
    assert_eq!(proxy.metric("tagcache_unmapped_rows_total").await, 3.0);

    let of_partition = json!({"op": "c", "source": source("books_2027"), "after": row});
    let warning = proxy.webhook(of_partition.to_string()).await.json()["warnings"][0].to_string();
    assert!(warning.contains("books_2027") && warning.contains("publish_via_partition_root"), "{warning}");
}

#[tokio::test]
async fn an_update_names_only_the_mappings_whose_columns_it_may_have_changed() {
    let mappings = "[[tables]]\nname = 'books'\ntags = ['book:{id}']\nignore_columns = ['seen']\n\
                    [[tables]]\nname = 'books'\ntags = ['other']\ncolumns = ['stock']\n";
    let proxy = Proxy::start(&Origin::tagged_by_url().await, &format!("{NO_SETTLE}{mappings}")).await;
    let row = |title, stock: u8, seen: u8| json!({"id": 2, "title": title, "stock": stock, "seen": seen});
    let supabase = |old, new| json!({"type": "UPDATE", "table": "books", "old_record": old, "record": new});
    let hasura = |old, new| json!({"table": {"name": "books"}, "event": {"op": "UPDATE", "data": {"old": old, "new": new}}});
    let debezium = |old, new| json!({"op": "u", "source": {"table": "books"}, "before": old, "after": new});
    let mut with_schema = json!({"payload": debezium(row("a", 1, 1), row("b", 1, 2))});
    with_schema["schema"] =
        json!({"fields": [{"field": "after", "fields": [{"field": "title", "type": "bytes"}]}]});
    for (payload, invalidated) in [
        (supabase(row("a", 0, 1), row("a", 0, 1)), &[][..]),
        (supabase(row("a", 0, 1), row("a", 0, 2)), &[]),
        (hasura(row("a", 0, 1), row("b", 0, 2)), &[1]),
        (hasura(row("a", 0, 1), row("a", 1, 1)), &[1, 4]),
        (debezium(row("a", 0, 1), row("a", 0, 2)), &[]),
        (with_schema, &[1]),
        // These cannot show what changed.
        (supabase(json!({"id": 2}), row("a", 0, 1)), &[1, 4]),
        (debezium(row("", 0, 0), row("a", 0, 0)), &[1, 4]),
        (debezium(row("", 0, 0), row("", 0, 0)), &[1, 4]),
    ] {
        assert_eq!(
            effect(&proxy, "POST /invalidate", &[], &payload.to_string()).await,
            (200, invalidated.to_vec()),
            "{payload}"
        );
    }
}

#[tokio::test]
async fn a_signed_call_opens_the_webhook_and_nothing_else() {
    use base64::Engine;
    let token = "a-token-of-twenty-four-bytes";
    let proxy =
        Proxy::start(&Origin::tagged_by_url().await, &format!("{NO_SETTLE}admin.token = '{token}'")).await;
    let (body, now) = (r#"{"tags": ["other"]}"#, tagcache::support::time::wall_time() / 1000);
    for (request, key, time, sent, outcome) in [
        ("POST /invalidate", token, now, body, (200, vec![4])),
        ("POST /invalidate", "another", now, body, (401, vec![])),
        ("POST /invalidate", token, now - 600, body, (401, vec![])),
        ("POST /invalidate", token, now, r#"{"all": true}"#, (401, vec![])),
        ("POST /service/s/purge_all", token, now, body, (401, vec![])),
    ] {
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, key.as_bytes());
        let signature = aws_lc_rs::hmac::sign(&key, format!("msg_1.{time}.{body}").as_bytes());
        let signatures =
            format!("v1,b2xk v1,{}", base64::engine::general_purpose::STANDARD.encode(signature));
        let headers = [
            ("webhook-id", "msg_1"),
            ("webhook-timestamp", &time.to_string()),
            ("webhook-signature", &signatures),
        ];
        assert_eq!(effect(&proxy, request, &headers, sent).await, outcome, "{request} {time} {sent}");
    }
}

#[tokio::test]
async fn what_drupal_and_magento_tag_they_can_purge() {
    let origin = Origin::new(|seen| respond(200, &[(&seen.url[1..], "a b,c")], "")).await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    for (url, method, header) in [
        ("/purge-cache-tags", "BAN", ("purge-cache-tags", "b|x")),
        ("/x-magento-tags", "PURGE", ("x-magento-tags-pattern", "((^|,)c(,|$))")),
    ] {
        proxy.warm(&[url], &[]).await;
        assert_eq!(proxy.ask_admin(method, "/", &[header], "").await.status, 200);
        assert_eq!(proxy.get(url).await.reason(), "invalidated");
    }
}

#[tokio::test]
async fn a_queued_purge_is_accepted_and_a_queued_webhook_call_is_not() {
    let mut redis = Redis::start().await;
    let proxy = Proxy::on(Some(&redis), &Origin::tagged_by_url().await, "").await;
    redis.process.kill();
    for (method, url, body, status) in [
        ("PURGE", "/other", "", 202),
        ("POST", "/service/s/purge/other", "", 202),
        ("POST", "/client/v4/zones/z/purge_cache", r#"{"tags": ["a"]}"#, 202),
        ("POST", "/invalidate", r#"{"tags": ["b"]}"#, 503),
    ] {
        assert_eq!(proxy.ask_admin(method, url, &[], body).await.status, status, "{url}");
    }
    assert_eq!(proxy.metric("tagcache_pending_invalidations").await, 4.0);
}
