//! Triggers that do not match the settings, and tables that change under them.

use super::{SCHEMA, TABLES, draining, installed, sql_for};
use crate::support::postgres::Postgres;
use crate::support::relay::Relay;
use crate::support::{Origin, Proxy, Redis, eventually};

const QUICK: &str = "postgres.max_lag = '1s'\n";

async fn wait_for_reason(proxy: &Proxy, reason: &str) {
    eventually(reason, async || proxy.get("/other").await.reason() == reason).await;
}

#[tokio::test]
async fn missing_triggers_are_named_and_send_reads_to_the_origin_until_they_are_back() {
    let tables = format!("{TABLES}[[tables]]\nname = 'loans'\ntags = ['loans']\n");
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let owner = database.connect("owner").await;
    let proxy = Proxy::start(&origin, &format!("{QUICK}{}{tables}", draining(&database))).await;
    let install = sql_for(&tables, &[]).await;
    let loans = "CREATE TABLE loans (day int) PARTITION BY LIST (day);";
    let schema = [SCHEMA, loans].concat();
    let other_mapping = sql_for(&tables.replace("['loans']", "['loans']\ncolumns = ['day']"), &[]).await;
    let cases = [
        (schema.as_str(), "", "the outbox is not installed"),
        (
            "CREATE TABLE loans_1 PARTITION OF loans FOR VALUES IN (1)",
            "",
            "the triggers on loans_1 are missing",
        ),
        (&other_mapping, "", "the triggers on loans are missing"),
        (
            "CREATE TABLE items (LIKE books); ALTER TABLE books INHERIT items",
            "ALTER TABLE books NO INHERIT items;",
            "books is a partition or a child table",
        ),
        ("DROP TABLE loans", loans, "the table loans does not exist"),
    ];
    for (fault, remedy, message) in cases {
        owner.batch_execute(fault).await.unwrap();
        wait_for_reason(&proxy, "outbox-lagging").await;
        assert_eq!(proxy.metric("tagcache_outbox_up").await, 0.0);
        assert_eq!(proxy.send("POST", "/x", &[]).await.reason(), "invalidation-pending");
        let log = proxy.log();
        assert!(log.lines().any(|line| line.contains(message) && line.contains("tagcache pg sql")), "{log}");
        owner.batch_execute(&[remedy, &install].concat()).await.unwrap();
        wait_for_reason(&proxy, "hit").await;
    }
}

#[tokio::test]
async fn every_replica_learns_of_a_gap_long_before_the_lease_ends() {
    let ((database, owner), origin, redis) =
        (installed().await, Origin::tagged_by_url().await, Redis::start().await);
    let settings = format!("postgres.max_lag = '1h'\n{}{TABLES}", draining(&database));
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Proxy::on(Some(&redis), &origin, &settings).await);
    }
    for (change, is_up) in [("DISABLE", 0.0), ("ENABLE", 1.0)] {
        owner.batch_execute(&format!("ALTER TABLE books {change} TRIGGER USER")).await.unwrap();
        for replica in &replicas {
            eventually(change, async || replica.metric("tagcache_outbox_up").await == is_up).await;
        }
    }
    assert!(replicas[0].log().contains("enabled without ALWAYS"), "{}", replicas[0].log());
}

#[tokio::test]
async fn a_change_that_no_trigger_sees_invalidates_everything_also_while_no_replica_runs() {
    let ((database, owner), origin, redis) =
        (installed().await, Origin::tagged_by_url().await, Redis::start().await);
    let settings = format!("{}{TABLES}", draining(&database));
    let mut proxy = Proxy::on(Some(&redis), &origin, &settings).await;
    for change in [
        "ALTER TABLE books ADD price int DEFAULT 5",
        "ALTER TABLE books ALTER price TYPE int USING price * 2",
        "ALTER TABLE books DISABLE TRIGGER USER; UPDATE books SET price = 1; ALTER TABLE books ENABLE TRIGGER USER",
    ] {
        wait_for_reason(&proxy, "hit").await;
        owner.batch_execute(change).await.unwrap();
        wait_for_reason(&proxy, "invalidated").await;
    }
    for (change, reason) in [
        ("ANALYZE books; CREATE INDEX ON books (price)", "hit"),
        ("ALTER TABLE books DROP price", "invalidated"),
    ] {
        wait_for_reason(&proxy, "hit").await;
        redis.wait_for_fills().await;
        proxy.stop().await;
        owner.batch_execute(change).await.unwrap();
        proxy = Proxy::on(Some(&redis), &origin, &settings).await;
        assert_eq!(proxy.get("/other").await.reason(), reason, "{change}");
    }
}

#[tokio::test]
async fn hits_go_on_while_any_replica_drains_and_then_entries_only_cover_failures() {
    let ((database, _), origin, redis) = (installed().await, Origin::obedient().await, Redis::start().await);
    let relays = [Relay::to(database.port).await, Relay::to(database.port).await];
    let mut replicas = Vec::new();
    for relay in &relays {
        let settings = draining(&database).replace(&database.port.to_string(), &relay.port.to_string());
        replicas.push(
            Proxy::on(Some(&redis), &origin, &format!("postgres.max_lag = '2s'\n{settings}{TABLES}")).await,
        );
    }
    let (proxy, tagged) = (&replicas[0], [("reply-cache-tags", "a")]);
    proxy.warm(&["/other"], &tagged).await;
    relays[0].cut();
    let cut = std::time::Instant::now();
    while cut.elapsed().as_secs() < 3 {
        assert_eq!(proxy.get("/other").await.reason(), "hit");
    }
    relays[1].cut();
    eventually("it lags", async || proxy.get_with("/other", &tagged).await.reason() == "outbox-lagging")
        .await;
    assert_eq!(proxy.get_with("/other", &tagged).await.text(), origin.count().to_string());
    let covered = proxy.get_with("/other", &[("reply-status", "503")]).await;
    assert_eq!((covered.status, covered.reason()), (200, "stale-if-error"));
    relays[1].mend();
    eventually("hits resume", async || proxy.get_with("/other", &tagged).await.is_hit()).await;
}
