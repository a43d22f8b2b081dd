//! A write through the proxy waits for the outbox.

use futures_util::future::join_all;

use super::{BOOK_ROUTE, TABLES, book_api, draining, installed};
use crate::support::postgres::Pooler;
use crate::support::proxy::NO_SETTLE;
use crate::support::relay::Relay;
use crate::support::{Proxy, Redis, eventually};

const WRITERS: usize = 20;

/// Each writer has a book of its own. It warms that on one replica, changes it through another, and reads again.
async fn read_own_writes(api_url: String, outbox_url: String, rounds: usize) {
    let (redis, origin) = (Redis::start().await, book_api(api_url).await);
    let settings =
        format!("{NO_SETTLE}redis.timeout = '3s'\npostgres.url = '{outbox_url}'\n{BOOK_ROUTE}{TABLES}");
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Proxy::on(Some(&redis), &origin, &settings).await);
    }
    let writer = async |book: usize| {
        let mut connections = join_all(replicas.iter().map(Proxy::connect)).await;
        let (read, write) = (format!("/books/{book}"), format!("/edit/{book}"));
        let mut warm = 0;
        for round in 0..rounds / WRITERS {
            let (reader, writer) = ((book + round) % 3, (book + round + 1) % 3);
            warm += usize::from(connections[reader].send("GET", &read, &[], b"").await.unwrap().is_hit());
            let written = connections[writer].send("POST", &write, &[], b"").await.unwrap();
            assert_eq!((written.status, written.reason()), (200, "invalidation-acknowledged"));
            let reply = connections[reader].send("GET", &read, &[], b"").await.unwrap();
            assert_eq!(reply.body, written.body, "book {book} in round {round}: {reply:?}");
        }
        warm
    };
    let warm: usize = join_all((10..10 + WRITERS).map(writer)).await.into_iter().sum();
    assert!(warm > rounds / 2, "only {warm} of {rounds} rounds began with a hit, which proves little");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_is_read_back_on_every_replica_with_tags_only_from_triggers() {
    let (database, owner) = installed().await;
    owner.batch_execute("INSERT INTO books SELECT generate_series(10, 99)").await.unwrap();
    read_own_writes(database.url("app"), database.url("owner"), 10_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_is_read_back_through_pgbouncer_in_transaction_mode() {
    let (database, owner) = installed().await;
    owner.batch_execute("INSERT INTO books SELECT generate_series(10, 99)").await.unwrap();
    let pooler = Pooler::before(&database).await;
    read_own_writes(pooler.url(), pooler.url(), 2000).await;
}

#[tokio::test]
async fn a_write_covers_the_rows_that_another_replica_has_taken_and_sits_on() {
    let (database, owner) = installed().await;
    let origin = book_api(database.url("app")).await;
    let relay = Relay::to(database.port).await;
    let settings = draining(&database).replace(&database.port.to_string(), &relay.port.to_string());
    let proxy = Proxy::start(&origin, &format!("{settings}{BOOK_ROUTE}{TABLES}")).await;
    proxy.warm(&["/books/1"], &[]).await;

    // The proxy is held still until the row is locked, so that it cannot take the row first.
    proxy.process.signal("STOP");
    owner.batch_execute("UPDATE books SET version = 7 WHERE id = 1").await.unwrap();
    owner.batch_execute("BEGIN; DELETE FROM tagcache.outbox").await.unwrap();
    proxy.process.signal("CONT");
    assert_eq!(proxy.send("POST", "/edit/2", &[]).await.reason(), "invalidation-acknowledged");
    assert_eq!(proxy.get("/books/1").await.text(), "7");
    owner.batch_execute("COMMIT").await.unwrap();

    // A database that hangs makes one write wait, and one that is gone makes none.
    relay.deafen(0);
    for _ in 0..2 {
        let reply = proxy.send("POST", "/edit/2", &[]).await;
        assert_eq!((reply.status, reply.reason()), (200, "invalidation-pending"));
    }
    relay.cut();
    eventually("the loss is noticed", async || proxy.metric("tagcache_outbox_up").await == 0.0).await;
    relay.mend();
    eventually("writes are acknowledged again", async || {
        proxy.send("POST", "/edit/2", &[]).await.reason() == "invalidation-acknowledged"
    })
    .await;
}
