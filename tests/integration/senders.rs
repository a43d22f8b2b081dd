//! Row changes and purge calls, as other software sends them.

use serde_json::json;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy};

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
    let decimal_id = json!({"fields": [{"field": "after", "fields": [{"field": "id", "type": "bytes"}]}]});
    for (payload, invalidated) in [
        (supabase("UPDATE", &new, &old), &[0, 2, 3][..]),
        (supabase("INSERT", &new, null), &[0, 3]),
        (supabase("DELETE", null, &orphan), &[1]),
        (supabase("DELETE", null, &key_only), everything),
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
    let accepted: [Case<'_>; 20] = [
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
    let refused: [(&str, Headers<'_>, &str); 9] = [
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
