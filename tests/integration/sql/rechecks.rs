//! Entries that are kept because their statements still give the same rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Shop, TABLES, explain, report, statement};
use crate::outbox::count;
use crate::support::postgres::Pooler;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

const SEARCH: &str = "SELECT title FROM books WHERE title LIKE $1 ORDER BY id";
const HARMLESS: &str = "UPDATE books SET title = title || 'x' WHERE id = 50";

fn search(pattern: &str) -> Value {
    statement(SEARCH, json!([pattern]))
}

async fn start(shop: &Shop, redis: Option<&Redis>, more: &str) -> Proxy {
    Proxy::on(redis, &shop.origin, &shop.settings_with_rechecks(more)).await
}

/// Fills an entry, and waits until its baseline is stored too.
async fn fill(proxy: &Proxy, url: &str) {
    let (stored, before) =
        ("tagcache_recheck_baselines_total", proxy.metric("tagcache_recheck_baselines_total").await);
    assert!(!proxy.get(url).await.is_hit());
    eventually("the baseline is stored", async || proxy.metric(stored).await > before).await;
}

async fn reason_after(shop: &Shop, proxy: &Proxy, change: &str, url: &str) -> String {
    shop.ended_by(proxy, &[], change).await;
    proxy.get(url).await.reason().to_owned()
}

#[tokio::test]
async fn an_entry_is_kept_while_its_rows_are_the_same_and_only_slices_were_named() {
    let shop = Shop::new().await;
    shop.sends(
        "/search",
        report(&[search("book 1"), statement("SELECT name FROM authors WHERE id = 1", json!([]))]),
    );
    let proxy = start(&shop, None, "routes = [{ path = '/search', tags = ['own'] }]").await;
    fill(&proxy, "/search").await;
    for change in [HARMLESS, "INSERT INTO books SELECT generate_series(1000, 3000)"] {
        shop.ended_by(&proxy, &[], change).await;
        let status = proxy.get("/search").await.header("cache-status").unwrap().to_owned();
        assert!(
            status.starts_with("tagcache; hit; ttl=") && status.ends_with("; detail=rechecked"),
            "{status}"
        );
        eventually("it is a plain hit again", async || proxy.get("/search").await.reason() == "hit").await;
    }
    for change in [
        "UPDATE books SET title = 'book 1' WHERE id = 2",
        "UPDATE authors SET name = 'new' WHERE id = 1",
        &format!("{HARMLESS}; SELECT tagcache.invalidate('own')"),
    ] {
        shop.ended_by(&proxy, &[], change).await;
        assert_eq!(proxy.get("/search").await.reason(), "invalidated", "{change}");
        // The mock's report says that the search gives one row.
        shop.ended_by(
            &proxy,
            &[],
            "UPDATE books SET title = 'book 2' WHERE id = 2; SELECT tagcache.invalidate('own')",
        )
        .await;
        fill(&proxy, "/search").await;
    }
    assert_eq!(
        reason_after(&shop, &proxy, &format!("{HARMLESS}; INSERT INTO settings VALUES ('')"), "/search")
            .await,
        "invalidated"
    );
    for (result, expected) in [("kept", 2.0), ("changed", 1.0)] {
        assert_eq!(proxy.metric(&format!("tagcache_rechecks_total{{result=\"{result}\"")).await, expected);
    }
    assert_eq!(proxy.metric("tagcache_recheck_duration_seconds_count").await, 3.0);
}

#[tokio::test]
async fn readers_entries_and_replicas_share_a_recheck_and_redis_holds_no_statement() {
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    let pooler = Pooler::before(&shop.database).await;
    let urls = ["/one", "/two"];
    let pattern = "SELECT title FROM books WHERE title = ANY ($1) AND id < $2 AND $3 AND $4::text IS NULL;";
    urls.iter()
        .for_each(|url| shop.runs(url, pattern, json!([["book 1", "se\"cret\\", null], 50, true, null])));
    let settings = shop
        .settings_with_rechecks("redis.timeout = '3s'")
        .replace(&shop.database.url("owner"), &pooler.url());
    let (first, second) = (
        Proxy::on(Some(&redis), &shop.origin, &settings).await,
        Proxy::on(Some(&redis), &shop.origin, &settings).await,
    );
    for url in urls {
        fill(&first, url).await;
    }
    eventually("Redis has all four", async || redis.entry_keys().await.len() == 4).await;
    let stored = String::from_utf8_lossy_owned(redis.dump().await);
    assert!(!stored.contains("SELECT title") && !stored.contains("cret"));

    shop.ended_by(&first, &[], HARMLESS).await;
    let asked = shop.origin.count();
    let replies = join_all((0..20).map(|number| second.get(urls[number % 2]))).await;
    assert!(
        replies.iter().all(|reply| ["hit", "rechecked"].contains(&reply.reason()))
            && shop.origin.count() == asked,
        "{replies:?}"
    );
    for (proxy, purpose) in [(&first, "baseline"), (&second, "recheck")] {
        assert_eq!(
            proxy.metric(&format!("tagcache_recheck_statements_total{{purpose=\"{purpose}\"")).await,
            1.0
        );
    }

    // What another secret has sealed is not run.
    let stranger = Proxy::on(Some(&redis), &shop.origin, &settings.replace(super::SECRET, "another")).await;
    shop.ended_by(&first, &[], HARMLESS).await;
    assert_eq!(stranger.get("/one").await.reason(), "sql-no-report");
    assert_eq!(stranger.metric("tagcache_recheck_statements_total").await, 0.0);
}

#[tokio::test]
async fn a_statement_that_is_not_rechecked_still_ends_an_entry_with_very_many_tags() {
    let shop = Shop::new().await;
    let authors = |batch| {
        statement(
            "SELECT * FROM authors WHERE id = ANY ($1)",
            json!([Vec::from_iter(batch * 200..batch * 200 + 200)]),
        )
    };
    let books = [
        statement("SELECT * FROM books WHERE title = $1", json!(["book 1"])),
        statement("SELECT * FROM books WHERE id = 7", json!([])),
    ];
    shop.sends("/page", report(&Vec::from_iter((0..12).map(authors).chain(books))));
    let proxy = start(&shop, None, "").await;
    fill(&proxy, "/page").await;
    assert_eq!(reason_after(&shop, &proxy, HARMLESS, "/page").await, "rechecked");
    assert_eq!(
        reason_after(&shop, &proxy, "UPDATE books SET title = 'new' WHERE id = 7", "/page").await,
        "invalidated"
    );
}

#[tokio::test]
async fn a_baseline_serves_only_its_own_fill() {
    let shop = Shop::new().await;
    let runs = Arc::new(parking_lot::Mutex::new(search("book 1")));
    let reported = runs.clone();
    let origin = Origin::new(move |_| {
        let report = report(&[reported.lock().clone()]);
        respond(200, &[("tagcache-report", &report), ("date", "Fri, 01 Jan 2027 00:00:00 GMT")], "the same")
    })
    .await;
    let settings = shop.settings_with_rechecks(
        "routes = [{ path = '/{*rest}', tags = ['own'], ttl = '1h', exact_writes = true }]",
    );
    let proxy = Proxy::start(&origin, &settings).await;
    fill(&proxy, "/page").await;
    assert_eq!(
        reason_after(&shop, &proxy, "UPDATE books SET title = 'book 1', id = 0 WHERE id = 1", "/page").await,
        "rechecked"
    );

    // The next fill has the same content and tags, and gets no baseline.
    *runs.lock() = statement(SEARCH, json!([{}]));
    proxy.invalidate_tag("own").await;
    proxy.warm(&["/page"], &[]).await;
    assert_eq!(reason_after(&shop, &proxy, HARMLESS, "/page").await, "invalidated");
}

#[tokio::test]
async fn explain_and_check_say_why_a_statement_is_not_rechecked() {
    let schema = "
        ALTER TABLE books ADD added timestamptz; CREATE SCHEMA branch; CREATE TABLE branch.authors (LIKE authors);
        CREATE TABLE notes (id int); ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (id = 1);
        CREATE TABLE hidden (id int);";
    let shop = Shop::with(schema, &format!("{TABLES}notes = {{}}\nhidden = {{}}")).await;
    shop.owner.batch_execute("GRANT SELECT, UPDATE, DELETE ON tagcache.outbox TO app").await.unwrap();
    let settings = shop.settings_with_rechecks("").replace("owner@", "app@");
    let proxy = Proxy::start(&shop.origin, &settings).await;
    for (number, (sql, parameters, cause)) in [
        ("SELECT count(*) FROM notes", json!([]), "a table has row-level security"),
        ("SELECT count(*) FROM authors", json!([]), "one of its names is in several schemas"),
        ("SELECT count(DISTINCT added::date) FROM books", json!([]), "it may depend on the session"),
        (
            "SELECT id FROM books ORDER BY coalesce(added, added) LIMIT 1",
            json!([]),
            "it may depend on the session",
        ),
        ("SELECT count(*) FROM books WHERE title = current_user", json!([]), "it may depend on the session"),
        (
            "SELECT count(*) FROM books WHERE title > $1",
            json!([{}]),
            "one of its parameters was not reported",
        ),
        ("SELECT count(*) FROM hidden", json!([]), "the role in postgres.url may not read its tables"),
        ("SELECT id FROM books", json!([]), "it gives tagcache another number of rows than the API"),
        (
            "SELECT count(*) FROM books a, books b, books c, books d, books e",
            json!([]),
            "it takes over 100 ms",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let url = format!("/{number}");
        shop.runs(&url, sql, parameters);
        proxy.warm(&[&url], &[]).await;
        eventually(cause, async || {
            explain(&proxy, &url).await.contains(&format!("It is not rechecked, since {cause}"))
        })
        .await;
    }
    assert_eq!(proxy.metric("tagcache_recheck_baselines_total").await, 0.0);
    let printed = shop.check(&proxy).await.1;
    assert!(printed.contains("rechecks need: GRANT SELECT ON ") && printed.contains("hidden"), "{printed}");
}

#[tokio::test]
async fn a_recheck_gives_way_to_a_migration_and_stops_where_it_mostly_finds_a_change() {
    // The digest must not be made with this.
    let shop = Shop::with("CREATE FUNCTION concat(text) RETURNS text LANGUAGE sql RETURN '';", TABLES).await;
    shop.sends("/search", report(&[search("book 1")]));
    shop.runs("/sum", "SELECT sum(length(title)) FROM books", json!([]));
    let (proxy, migration) = (start(&shop, None, "").await, shop.database.connect("owner").await);
    fill(&proxy, "/search").await;
    shop.ended_by(&proxy, &[], HARMLESS).await;
    migration.batch_execute("BEGIN; LOCK books").await.unwrap();
    assert_eq!(proxy.get("/search").await.reason(), "invalidated");
    eventually("no recheck waits", async || count(&shop.owner, "pg_locks WHERE NOT granted").await == 0)
        .await;
    migration.batch_execute("COMMIT").await.unwrap();

    eventually("it is paused", async || {
        assert!(!reason_after(&shop, &proxy, HARMLESS, "/sum").await.contains("rechecked"));
        explain(&proxy, "/sum").await.contains("since its rechecks have mostly found a change")
    })
    .await;
}

#[tokio::test]
async fn shadow_mode_predicts_a_recheck_and_compares_its_entry() {
    let shop = Shop::new().await;
    shop.sends("/search", report(&[search("book 1")]));
    let proxy = start(&shop, None, "cache.shadow = true").await;
    fill(&proxy, "/search").await;
    assert_eq!(reason_after(&shop, &proxy, HARMLESS, "/search").await, "shadow-hit");
    eventually("it is compared", async || proxy.metric("tagcache_shadow_comparisons_total").await == 1.0)
        .await;
}

/// Each page sums a range of books, and so depends on the whole table. Values only rise.
#[tokio::test(flavor = "multi_thread")]
async fn no_read_is_stale_with_writers_and_readers_on_three_replicas() {
    const PAGES: usize = 10;
    const READERS: usize = 12;
    const SUM: &str = "SELECT sum(author_id)::int FROM books WHERE id BETWEEN $1 * 10 + 1 AND $1 * 10 + 10";
    const RAISE: &str = "UPDATE books SET author_id = author_id + 1 WHERE id = $1 * 10 + 1";
    let reads = std::env::var("FAULT_READS").map_or(20_000, |reads| reads.parse::<usize>().unwrap());
    let (shop, redis) = (Shop::new().await, Redis::start().await);
    let client = Arc::new(shop.database.connect("app").await);
    let origin = Origin::asynchronous(move |seen| {
        let (client, is_read, page) =
            (client.clone(), seen.is_read(), seen.url.rsplit('/').next().unwrap().parse::<i32>().unwrap());
        async move {
            if !is_read {
                client.execute(RAISE, &[&page]).await.unwrap();
            }
            let sum: i32 = client.query_one(SUM, &[&page]).await.unwrap().get(0);
            respond(
                200,
                &[(
                    "tagcache-report",
                    &report(&[statement(if is_read { SUM } else { RAISE }, json!([page]))]),
                )],
                sum,
            )
        }
    })
    .await;
    let settings = shop.settings_with_rechecks("redis.timeout = '3s'");
    let replicas = join_all([(); 3].map(|()| Proxy::on(Some(&redis), &origin, &settings))).await;
    let acknowledged = [(); PAGES].map(|()| AtomicI32::new(0));

    let read = async |reader: usize| {
        let (mut connection, mut rechecked) = (replicas[reader % 3].connect().await, 0);
        for _ in 0..reads / READERS {
            let page = fastrand::usize(..PAGES);
            let floor = acknowledged[page].load(SeqCst);
            let reply = connection.send("GET", &format!("/read/{page}"), &[], b"").await.unwrap();
            assert!(reply.text().parse::<i32>().unwrap() >= floor, "{reply:?} after {floor}");
            rechecked += usize::from(reply.reason() == "rechecked");
        }
        rechecked
    };
    let write = async || {
        loop {
            tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..100))).await;
            let page = fastrand::usize(..PAGES);
            let reply = replicas[fastrand::usize(..3)].send("POST", &format!("/write/{page}"), &[]).await;
            if reply.reason() == "invalidation-acknowledged" {
                acknowledged[page].fetch_max(reply.text().parse().unwrap(), SeqCst);
            }
        }
    };
    let rechecked: usize = tokio::select! {
        counts = join_all((0..READERS).map(read)) => counts.iter().sum(),
        _ = join_all([write(), write()]) => 0,
    };
    println!("{rechecked} of {reads} reads were rechecked");
    assert!(rechecked > reads / 100, "only {rechecked} reads were rechecked, which proves little");
}
