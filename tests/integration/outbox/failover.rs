//! Real standbys that are promoted, servers that are restored, and replicas that leave.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{BOOK_ROUTE, TABLES, URLS, count, draining, installed, spared_by};
use crate::support::postgres::{self, Postgres};
use crate::support::process::run;
use crate::support::proxy::NO_SETTLE;
use crate::support::relay::Relay;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

const MAX_LAG: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Failover {
    old_primary_runs: bool,
    loses_commits: bool,
    /// Writes through the proxy go on meanwhile, and may be what makes a replica notice.
    is_written: bool,
}

/// An API that connects anew for each request, so it follows an address at once. A write sets a version never used before.
async fn api_at(url: String) -> Origin {
    let versions = Arc::new(AtomicI32::new(1000));
    Origin::asynchronous(move |seen| {
        let (id, version) = (seen.url.rsplit('/').next().unwrap(), versions.fetch_add(1, SeqCst));
        let statement = match seen.is_read() {
            true => format!("SELECT version FROM books WHERE id = {id}"),
            false => format!("UPDATE books SET version = {version} WHERE id = {id} RETURNING version"),
        };
        let url = url.clone();
        let version = async move {
            Some(postgres::connect(&url).await?.query_one(&statement, &[]).await.ok()?.get::<_, i32>(0))
        };
        async { version.await.map_or_else(|| respond(503, &[], ""), |version| respond(200, &[], version)) }
    })
    .await
}

/// Book 1 is written through the proxy, book 2 in the database, and book 3 only by the commit that may be lost.
async fn promote_a_standby(Failover { old_primary_runs, loses_commits, is_written }: Failover) {
    let ((mut primary, owner), redis) = (installed().await, Redis::start().await);
    owner.batch_execute("INSERT INTO books VALUES (3)").await.unwrap();
    let (address, replication) = (Relay::to(primary.port).await, Relay::to(primary.port).await);
    let standby = Postgres::standby(replication.port).await;
    let url = format!("postgres://owner@127.0.0.1:{}/shop", address.port);
    let origin = api_at(url.clone()).await;
    let settings = format!("{NO_SETTLE}postgres = {{ url = '{url}', max_lag = '1s' }}\n{BOOK_ROUTE}{TABLES}");
    let replicas = join_all([0; 3].map(|_| Proxy::on(Some(&redis), &origin, &settings))).await;

    if loses_commits {
        replication.cut();
    }
    assert_eq!(replicas[0].send("POST", "/edit/3", &[]).await.reason(), "invalidation-acknowledged");
    let last_commit = replicas[0].get("/books/3").await.text().to_owned();
    let promoted = standby.connect("owner").await;
    eventually("it has caught up", async || {
        loses_commits || count(&promoted, "books WHERE version > 0").await == 1
    })
    .await;
    for replica in &replicas {
        for url in ["/books/1", "/books/2", "/books/3"] {
            eventually("hits flow", async || replica.get(url).await.is_hit()).await;
        }
    }

    let moved_at = Mutex::new(None);
    let is_past = |time: Duration| moved_at.lock().is_some_and(|at: Instant| at.elapsed() > time);
    let fail_over = async {
        if !old_primary_runs {
            primary.crash().await;
        }
        standby.promote().await;
        promoted.batch_execute("UPDATE books SET version = 7 WHERE id = 2").await.unwrap();
        address.move_to(standby.port);
        *moved_at.lock() = Some(Instant::now());
    };
    let write_and_read_back = async {
        let mut acknowledged = 0;
        while is_written && (!is_past(2 * MAX_LAG) || acknowledged < 10) {
            assert!(!is_past(30 * MAX_LAG), "writes are no longer acknowledged");
            // The database itself may lose a write from before the move.
            let is_after = is_past(Duration::ZERO);
            let written = replicas[fastrand::usize(..3)].send("POST", "/edit/1", &[]).await;
            let is_due = is_after && written.status == 200 && written.reason() == "invalidation-acknowledged";
            acknowledged += usize::from(is_due);
            for replica in &replicas {
                let reply = replica.get("/books/1").await;
                assert!(!is_due || reply.body == written.body, "{reply:?} after {written:?}");
            }
        }
    };
    let read = async {
        let third = if loses_commits { "0" } else { &last_commit };
        while !is_past(2 * MAX_LAG) {
            for (replica, (url, truth)) in
                replicas.iter().flat_map(|one| [(one, ("/books/2", "7")), (one, ("/books/3", third))])
            {
                let (is_due, reply) = (is_past(MAX_LAG), replica.get(url).await);
                assert!(!is_due || reply.text() == truth, "{url}: {reply:?}");
            }
        }
    };
    tokio::join!(fail_over, write_and_read_back, read);
    for replica in &replicas {
        eventually("hits resume", async || replica.get("/books/2").await.is_hit()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_stale_after_a_crash_and_a_promotion() {
    for loses_commits in [false, true] {
        promote_a_standby(Failover { old_primary_runs: false, loses_commits, is_written: true }).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_stale_after_a_promotion_with_the_old_primary_left_running() {
    for (loses_commits, is_written) in [(false, true), (true, true), (true, false)] {
        promote_a_standby(Failover { old_primary_runs: true, loses_commits, is_written }).await;
    }
}

#[tokio::test]
async fn of_several_hosts_the_promoted_one_is_used() {
    let ((primary, _), origin) = (installed().await, Origin::tagged_by_url().await);
    let standby = Postgres::standby(primary.port).await;
    let url = format!("postgres://owner@127.0.0.1:{},127.0.0.1:{}/shop", primary.port, standby.port);
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}postgres.url = '{url}'\n{TABLES}")).await;
    proxy.warm(&URLS, &[]).await;
    standby.promote().await;
    eventually("the move is noticed", async || !proxy.get("/other").await.is_hit()).await;
    eventually("it drains there", async || proxy.metric("tagcache_outbox_up").await == 1.0).await;
    let promoted = standby.connect("owner").await;
    assert_eq!(spared_by(&proxy, &URLS[..2], &promoted, "DELETE FROM books WHERE id = 1").await, ["/book:2"]);
}

#[tokio::test]
async fn a_replica_that_lands_on_a_standby_troubles_no_other_and_finds_its_way_back() {
    let ((primary, _), origin, redis) =
        (installed().await, Origin::tagged_by_url().await, Redis::start().await);
    let standby = Postgres::standby(primary.port).await;
    let (address, settings) = (Relay::to(standby.port).await, draining(&primary) + TABLES);
    let healthy = Proxy::on(Some(&redis), &origin, &settings).await;
    healthy.warm(&URLS, &[]).await;
    let misled = settings.replace(&primary.port.to_string(), &address.port.to_string());
    let misled = Proxy::on(Some(&redis), &origin, &misled).await;
    assert!(misled.log().contains("leads to a standby"), "{}", misled.log());
    let began = Instant::now();
    while began.elapsed() < 2 * MAX_LAG {
        assert_eq!(healthy.hits_among(&URLS, &[]).await, URLS);
    }
    address.move_to(primary.port);
    eventually("it reconnects", async || misled.metric("tagcache_outbox_up").await == 1.0).await;
    assert_eq!(healthy.hits_among(&URLS, &[]).await, URLS);
}

#[tokio::test]
async fn a_restore_from_a_dump_invalidates_everything() {
    let ((database, owner), origin, redis) =
        (installed().await, Origin::tagged_by_url().await, Redis::start().await);
    let (url, folder) = (database.url("owner"), tempfile::tempdir().unwrap());
    let dump = folder.path().join("dump").display().to_string();
    run(&database.tool("pg_dump"), &["--format=custom", "--file", &dump, &url]).await;
    let proxy = Proxy::on(Some(&redis), &origin, &(draining(&database) + TABLES)).await;
    proxy.warm(&URLS, &[]).await;
    run(&database.tool("pg_restore"), &["--clean", "--single-transaction", "--dbname", &url, &dump]).await;
    eventually("it is noticed", async || !proxy.get("/other").await.is_hit()).await;
    eventually("it drains again", async || proxy.metric("tagcache_outbox_up").await == 1.0).await;
    assert_eq!(spared_by(&proxy, &URLS[..2], &owner, "DELETE FROM books WHERE id = 1").await, ["/book:2"]);
}

#[tokio::test]
async fn the_polling_replica_stops_only_once_another_polls() {
    let ((database, _), origin, redis) =
        (installed().await, Origin::tagged_by_url().await, Redis::start().await);
    let settings = draining(&database) + TABLES;
    let mut first = Proxy::on(Some(&redis), &origin, &settings).await;
    let _second = Proxy::on(Some(&redis), &origin, &settings).await;
    eventually("they know of each other", async || {
        first.admin_json("/status").await["replicas"][1].is_object()
    })
    .await;
    let key = redis.call::<Vec<String>>(&["KEYS", "*:o"]).await.remove(0);
    let poller = async || redis.call::<Option<String>>(&["GET", &key]).await;
    let before = poller().await;
    first.stop().await;
    let after = poller().await;
    assert!(before.is_some() && after.is_some() && after != before, "{before:?}, then {after:?}");
}
