//! The Postgres outbox, from the printed SQL to a fresh response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio_postgres::Client;

use crate::support::postgres::{self, Postgres};
use crate::support::process::free_port;
use crate::support::proxy::{NO_SETTLE, command};
use crate::support::{Origin, Proxy, Redis, eventually, respond};

const SCHEMA: &str = "
    CREATE TABLE authors (name text PRIMARY KEY);
    CREATE TABLE books (id bigint PRIMARY KEY, author text REFERENCES authors ON DELETE CASCADE, version int DEFAULT 0);
    INSERT INTO authors VALUES ('ann'), ('bo');
    INSERT INTO books VALUES (1, 'ann'), (2, 'bo');
    GRANT ALL ON authors, books TO app;";
const TABLES: &str = "[[tables]]\nname = 'books'\ntags = ['book:{id}', 'author:{author}']\n";
const URLS: [&str; 5] = ["/book:1", "/book:2", "/author:ann", "/author:bo", "/other"];

async fn sql_for(settings: &str, flags: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    let output =
        command(&[&["pg", "sql", "--config", file.path().to_str().unwrap()], flags].concat(), &[]).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn installed() -> (Postgres, Client) {
    let database = Postgres::start().await;
    let (owner, sql) = (database.connect("owner").await, sql_for(TABLES, &[]).await);
    owner.batch_execute(&[SCHEMA, &sql, &sql].concat()).await.unwrap();
    (database, owner)
}

/// Polling is too slow to matter, so only NOTIFY can wake it.
fn draining(database: &Postgres) -> String {
    format!("{NO_SETTLE}postgres.url = '{}'\npostgres.poll_interval = '1h'\n", database.url("owner"))
}

async fn count(client: &Client, rows: &str) -> i64 {
    client.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
}

async fn drained(owner: &Client) {
    eventually("the outbox is empty", async || count(owner, "tagcache.outbox").await == 0).await;
}

#[tokio::test]
async fn each_kind_of_statement_invalidates_what_it_changed() {
    let ((database, owner), origin) = (installed().await, Origin::tagged_by_url().await);
    let over_tls =
        format!("{}postgres.ca_file = '{}'", draining(&database), database.certificates.path("ca"));
    let (proxy, app) = (Proxy::start(&origin, &over_tls).await, database.connect("app").await);
    assert_eq!(count(&owner, "pg_stat_ssl WHERE ssl").await, 1);
    let cases: [(&str, &[usize]); 11] = [
        ("UPDATE books SET author = 'bo' WHERE id = 1", &[1, 4]),
        ("BEGIN; DELETE FROM books; ROLLBACK", &[0, 1, 2, 3, 4]),
        ("UPDATE books SET version = 1 WHERE false", &[0, 1, 2, 3, 4]),
        ("DELETE FROM authors WHERE name = 'bo'", &[2, 4]),
        ("INSERT INTO books VALUES (1, NULL)", &[1, 2, 3, 4]),
        ("INSERT INTO books VALUES (1, 'ann') ON CONFLICT (id) DO UPDATE SET author = 'ann'", &[1, 3, 4]),
        ("SELECT tagcache.invalidate('other')", &[0, 1, 2, 3]),
        ("SELECT tagcache.invalidate(ARRAY['other', NULL, 'book:2'])", &[0, 2, 3]),
        ("INSERT INTO books SELECT generate_series(10, 100009)", &[]),
        ("TRUNCATE books", &[]),
        ("SELECT tagcache.invalidate('x' || n) FROM generate_series(1, 10001) n", &[]),
    ];
    for (statement, survivors) in cases {
        proxy.warm(&URLS, &[]).await;
        app.batch_execute(statement).await.unwrap();
        drained(&owner).await;
        assert_eq!(
            proxy.hits_among(&URLS, &[]).await,
            Vec::from_iter(survivors.iter().map(|index| URLS[*index])),
            "{statement}"
        );
    }
    assert!(app.batch_execute("DELETE FROM tagcache.outbox").await.is_err());

    let definers = "pg_proc WHERE prosecdef AND prorettype = 'trigger'::regtype";
    assert_eq!(
        count(&owner, definers).await
            + count(&owner, "pg_trigger WHERE tgname ~ 'tagcache' AND tgenabled <> 'A'").await,
        0
    );

    // A renamed column must neither break the application's writes nor hide them.
    proxy.warm(&URLS, &[]).await;
    owner
        .batch_execute("ALTER TABLE books RENAME author TO writer; INSERT INTO books VALUES (5)")
        .await
        .unwrap();
    drained(&owner).await;
    assert!(proxy.hits_among(&URLS, &[]).await.is_empty());
}

#[tokio::test]
async fn transactions_that_commit_out_of_order_lose_nothing() {
    let ((database, owner), origin) = (installed().await, Origin::tagged_by_url().await);
    let (proxy, slow) = (Proxy::start(&origin, &draining(&database)).await, database.connect("app").await);
    proxy.warm(&URLS[..2], &[]).await;
    slow.batch_execute("BEGIN; UPDATE books SET version = 1 WHERE id = 1").await.unwrap();
    owner.batch_execute("UPDATE books SET version = 1 WHERE id = 2").await.unwrap();
    drained(&owner).await;
    assert_eq!(proxy.hits_among(&URLS[..2], &[]).await, ["/book:1"]);
    slow.batch_execute("COMMIT").await.unwrap();
    drained(&owner).await;
    assert_eq!(proxy.hits_among(&URLS[..2], &[]).await, ["/book:2"]);
}

#[tokio::test]
async fn rows_stay_until_applied_and_a_new_replica_drains_them_before_it_serves() {
    let ((database, owner), origin, redis) =
        (installed().await, Origin::tagged_by_url().await, Redis::start().await);
    Proxy::on(Some(&redis), &origin, "").await.warm(&URLS[..2], &[]).await;
    owner.batch_execute("UPDATE books SET version = 1 WHERE id = 1").await.unwrap();
    let without_redis = format!("{}redis.url = 'redis://127.0.0.1:{}'", draining(&database), free_port());
    let stuck = Proxy::start(&origin, &without_redis).await;
    assert_eq!(stuck.metric("tagcache_outbox_backlog").await, 1.0);
    assert!(stuck.metric("tagcache_outbox_age_seconds").await > 0.0);

    let fresh = Proxy::on(Some(&redis), &origin, &draining(&database)).await;
    assert!(!fresh.get("/book:1").await.is_hit());
    let without_rights = Proxy::start(&origin, &format!("postgres.url = '{}'", database.url("app"))).await;
    assert!(without_rights.log().contains("GRANT SELECT, UPDATE, DELETE"));
    let without_postgres = format!("postgres.url = 'postgres://app:hunter2@127.0.0.1:{}/shop'", free_port());
    let log = Proxy::start(&origin, &without_postgres).await.log();
    assert!(log.contains("Postgres outbox cannot be reached") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn odd_names_and_values_stay_text_and_give_the_same_tags_from_every_source() {
    let (database, origin) = (Postgres::start().await, Origin::with(&[]).await);
    let mapping = r#"
        postgres.schema = "Out\"box's $code$"
        [[tables]]
        name = "My Schema.it's \"odd\"; $code$ \\ %s"
        tags = ['''n'\:{the "tag"}''']
        [[routes]]
        path = "/{name}"
        tags = ['''n'\:{name}''']
    "#;
    let (owner, table) = (database.connect("owner").await, r#""My Schema"."it's ""odd""; $code$ \ %s""#);
    let create = format!(
        r#"CREATE SCHEMA "My Schema"; CREATE TABLE {table} ("the ""tag""" text) PARTITION BY LIST ("the ""tag""");
           CREATE TABLE part PARTITION OF {table} DEFAULT;"#
    );
    owner.batch_execute(&(create + &sql_for(mapping, &[]).await)).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + mapping)).await;
    for (value, url) in [("a,b", "/a%2Cb"), ("Jane Doe", "/Jane%20Doe"), ("O'\"Neil\\", "/O'%22Neil%5C")] {
        for target in [table, "part"] {
            proxy.warm(&[url, "/other"], &[]).await;
            owner.execute(&format!("INSERT INTO {target} VALUES ($1)"), &[&value]).await.unwrap();
            eventually(value, async || proxy.get(url).await.reason() == "invalidated").await;
        }
        let row = serde_json::json!({"type": "INSERT", "table": "it's \"odd\"; $code$ \\ %s", "record": {"the \"tag\"": value}});
        proxy.invalidate(&row.to_string()).await;
        assert_eq!(proxy.hits_among(&[url, "/other"], &[]).await, ["/other"]);
    }
    drop(proxy);
    owner.batch_execute(&sql_for(mapping, &["--remove"]).await.repeat(2)).await.unwrap();
    assert_eq!(
        count(&owner, "pg_trigger").await + count(&owner, "pg_namespace WHERE nspname LIKE 'Out%'").await,
        0
    );

    for (template, cause) in [("{missing}", "missing"), ("fine", "map its parent")] {
        let sql = sql_for(&format!("[[tables]]\nname = 'part'\ntags = ['{template}']"), &[]).await;
        assert!(format!("{:?}", owner.batch_execute(&sql).await.unwrap_err()).contains(cause));
        owner.batch_execute("ROLLBACK").await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_event_is_lost_while_replicas_redis_and_postgres_are_killed_in_turn() {
    const BOOKS: i64 = 300;
    let ((mut database, owner), mut redis) = (installed().await, Redis::start().await);
    owner.execute("INSERT INTO books SELECT generate_series(3, $1::bigint)", &[&BOOKS]).await.unwrap();
    let (url, reader) = (database.url("app"), parking_lot::Mutex::new(None::<Client>));
    let origin = Origin::new(move |seen| {
        let query = async {
            let kept = reader.lock().take().filter(|client| !client.is_closed());
            let client = if kept.is_some() { kept } else { postgres::connect(&url).await }?;
            let row = client
                .query_one(&format!("SELECT version FROM books WHERE id = {}", &seen.url[1..]), &[])
                .await
                .ok()?;
            *reader.lock() = Some(client);
            Some(row.get::<_, i32>(0))
        };
        match tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(query)) {
            Some(version) => respond(
                200,
                &[("cache-tags", &format!("book:{}", &seen.url[1..])), ("cache-control", "max-age=3600")],
                version,
            ),
            None => respond(503, &[], ""),
        }
    })
    .await;
    let settings = format!("{NO_SETTLE}postgres.url = '{}'", database.url("owner"));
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
                    .get(&format!("/{}", fastrand::i64(1..=BOOKS)))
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
                let reply = connection.send("GET", &format!("/{id}"), &[], b"").await.unwrap();
                assert_eq!(reply.text(), version.to_string(), "book {id} after killing {victim}");
            }
        }
    }
    assert!(replicas[0].metric("tagcache_hits_total").await > 100.0);
}
