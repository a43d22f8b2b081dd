//! Three replicas under load while the outbox, its triggers and its servers fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::{BOOK_ROUTE, TABLES, book_api, drained, installed, sql_for};
use crate::support::proxy::NO_SETTLE;
use crate::support::relay::Relay;
use crate::support::{Proxy, Redis, eventually, postgres};

#[tokio::test(flavor = "multi_thread")]
async fn no_event_is_lost_while_replicas_redis_and_postgres_are_killed_in_turn() {
    const BOOKS: i64 = 300;
    let ((mut database, owner), mut redis) = (installed().await, Redis::start().await);
    owner.execute("INSERT INTO books SELECT generate_series(3, $1::bigint)", &[&BOOKS]).await.unwrap();
    let origin = book_api(database.url("app")).await;
    let settings = format!("{NO_SETTLE}postgres.url = '{}'\n{BOOK_ROUTE}{TABLES}", database.url("owner"));
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Proxy::on(Some(&redis), &origin, &settings).await);
    }

    // Killing Redis voids the whole cache, which would hide an earlier loss, so each kill is checked.
    for victim in ["replica", "postgres", "redis"] {
        let (url, is_over) = (database.url("app"), Arc::new(AtomicBool::new(false)));
        let over = is_over.clone();
        let writer = tokio::spawn(async move {
            while !over.load(SeqCst) {
                let Some(client) = postgres::connect(&url).await else { continue };
                let update = || {
                    format!("UPDATE books SET version = version + 1 WHERE id = {}", fastrand::i64(1..=BOOKS))
                };
                while !over.load(SeqCst) && client.batch_execute(&update()).await.is_ok() {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            }
        });
        let read_for_a_while = async |replicas: &[Proxy]| {
            for _ in 0..100 {
                replicas[fastrand::usize(..replicas.len())]
                    .get(&format!("/books/{}", fastrand::i64(1..=BOOKS)))
                    .await;
            }
        };
        read_for_a_while(&replicas).await;
        match victim {
            "replica" => drop(replicas.remove(0)),
            "postgres" => database.crash().await,
            _ => redis.process.kill(),
        }
        read_for_a_while(&replicas).await;
        match victim {
            "replica" => replicas.push(Proxy::on(Some(&redis), &origin, &settings).await),
            "postgres" => database.restart(),
            _ => redis.restart().await,
        }
        let owner = database.connect("owner").await;
        read_for_a_while(&replicas).await;
        is_over.store(true, SeqCst);
        writer.await.unwrap();
        drained(&owner).await;

        let rows = owner.query("SELECT id, version FROM books", &[]).await.unwrap();
        for replica in &replicas {
            let mut connection = replica.connect().await;
            for (id, version) in rows.iter().map(|row| (row.get::<_, i64>(0), row.get::<_, i32>(1))) {
                let reply = connection.send("GET", &format!("/books/{id}"), &[], b"").await.unwrap();
                assert_eq!(reply.text(), version.to_string(), "book {id} after killing {victim}");
            }
        }
    }
    assert!(replicas[0].metric("tagcache_hits_total").await > 100.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_read_is_stale_for_longer_than_max_lag_while_the_source_is_broken() {
    const MAX_LAG: Duration = Duration::from_secs(1);
    let ((database, owner), redis) = (installed().await, Redis::start().await);
    let (origin, relay) = (book_api(database.url("owner")).await, Relay::to(database.port).await);
    let url = database.url("owner").replace(&database.port.to_string(), &relay.port.to_string());
    let settings = format!("{NO_SETTLE}postgres = {{ url = '{url}', max_lag = '1s' }}\n{BOOK_ROUTE}{TABLES}");
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Proxy::on(Some(&redis), &origin, &settings).await);
    }
    let install = sql_for(TABLES, &[]).await;
    let rebuild = "CREATE TABLE copy (LIKE books INCLUDING ALL); INSERT INTO copy SELECT * FROM books;
        DROP TABLE books; ALTER TABLE copy RENAME TO books";
    let function =
        super::texts(&owner, "SELECT proname::text FROM pg_proc WHERE proname ~ '^tagcache_table'").await;
    let drop_function = format!("DROP FUNCTION tagcache.{} CASCADE", function[0]);
    let faults = [
        (drop_function.as_str(), install.as_str()),
        (rebuild, &install),
        ("ALTER TABLE books DISABLE TRIGGER USER", "ALTER TABLE books ENABLE TRIGGER USER"),
        ("", ""),
    ];
    for (fault, remedy) in faults {
        for replica in &replicas {
            eventually("hits flow", async || replica.get("/books/1").await.is_hit()).await;
        }
        owner.batch_execute(fault).await.unwrap();
        if fault.is_empty() {
            relay.cut();
        }
        let mut commits = Vec::new();
        let began = Instant::now();
        let mut is_mended = false;
        while began.elapsed() < MAX_LAG * 4 {
            // Book 1 changes only during the fault, so nothing but the recovery can invalidate it afterwards.
            if began.elapsed() < MAX_LAG * 2 {
                let row = owner
                    .query_one("UPDATE books SET version = version + 1 WHERE id = 1 RETURNING version", &[]);
                commits.push((row.await.unwrap().get::<_, i32>(0), Instant::now()));
            } else if !std::mem::replace(&mut is_mended, true) {
                owner.batch_execute(remedy).await.unwrap();
                relay.mend();
            }
            for replica in &replicas {
                let due =
                    commits.iter().rfind(|(_, at)| at.elapsed() > MAX_LAG).map_or(0, |(version, _)| *version);
                let reply = replica.get("/books/1").await;
                assert!(
                    reply.text().parse::<i32>().unwrap() >= due,
                    "{fault:?}: {reply:?} after version {due}"
                );
            }
        }
    }
    let lagging = "tagcache_requests_total{route=\"/books/{id}\",outcome=\"pass\",reason=\"outbox-lagging\"";
    assert!(replicas[0].metric(lagging).await > 10.0);
}
