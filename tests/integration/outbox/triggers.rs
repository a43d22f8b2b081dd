//! Which tags each statement names.

use super::{SCHEMA, TABLES, URLS, count, drained, draining, installed, sql_for};
use crate::support::postgres::Postgres;
use crate::support::process::{free_port, in_repository};
use crate::support::{Origin, Proxy, Redis, eventually};

#[tokio::test]
async fn each_kind_of_statement_invalidates_what_it_changed() {
    let ((database, owner), origin) = (installed().await, Origin::tagged_by_url().await);
    let over_tls =
        format!("{}postgres.ca_file = '{}'", draining(&database), database.certificates.path("ca"));
    let (proxy, app) = (Proxy::start(&origin, &over_tls).await, database.connect("app").await);
    assert_eq!(count(&owner, "pg_stat_ssl WHERE ssl").await, 1);
    let cases: [(&str, &[usize]); 12] = [
        ("UPDATE books SET author = 'bo' WHERE id = 1", &[1, 4]),
        ("BEGIN; DELETE FROM books; ROLLBACK", &[0, 1, 2, 3, 4]),
        ("UPDATE books SET version = 1 WHERE false", &[0, 1, 2, 3, 4]),
        ("DELETE FROM authors WHERE name = 'bo'", &[2, 4]),
        ("INSERT INTO books VALUES (1, NULL)", &[1, 2, 3, 4]),
        ("INSERT INTO books VALUES (1, 'ann') ON CONFLICT (id) DO UPDATE SET author = 'ann'", &[1, 3, 4]),
        ("SELECT tagcache.invalidate('other')", &[0, 1, 2, 3]),
        ("SELECT tagcache.invalidate(ARRAY['other', NULL, 'book:2'])", &[0, 2, 3]),
        ("INSERT INTO books SELECT generate_series(10, 60009)", &[4]),
        ("UPDATE books SET version = 2", &[4]),
        ("TRUNCATE books", &[4]),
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
    assert!(proxy.hits_among(&URLS[..4], &[]).await.is_empty());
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
    owner.batch_execute("TRUNCATE tagcache.outbox").await.unwrap();
    let first = Proxy::on(Some(&redis), &origin, "").await;
    first.warm(&URLS[..2], &[]).await;
    redis.wait_for_fills().await;
    drop(first);
    owner.batch_execute("UPDATE books SET version = 1 WHERE id = 1").await.unwrap();
    let without_redis = format!("{}redis.url = 'redis://127.0.0.1:{}'", draining(&database), free_port());
    let stuck = Proxy::start(&origin, &without_redis).await;
    assert_eq!(stuck.metric("tagcache_outbox_backlog").await, 1.0);
    assert!(stuck.metric("tagcache_outbox_age_seconds").await > 0.0);

    let fresh = Proxy::on(Some(&redis), &origin, &draining(&database)).await;
    assert_eq!(fresh.get("/book:1").await.reason(), "invalidated");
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

    owner.batch_execute("CREATE TABLE plain ()").await.unwrap();
    for (table, cause) in [("plain", "has no column missing"), ("part", "map its parent")] {
        let sql = sql_for(&format!("[[tables]]\nname = '{table}'\ntags = ['{{missing}}']"), &[]).await;
        assert!(format!("{:?}", owner.batch_execute(&sql).await.unwrap_err()).contains(cause));
        owner.batch_execute("ROLLBACK").await.unwrap();
    }
}

#[tokio::test]
async fn an_update_names_only_the_mappings_whose_columns_it_changed() {
    let mappings = "
        [[tables]]
        name = 'books'
        tags = ['book:{id}']
        ignore_columns = ['seen_at']
        [[tables]]
        name = 'books'
        tags = ['other']
        columns = ['version']
        [[tables]]
        name = 'public.books'
        tags = ['author:{author}']
        columns = []
    ";
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let owner = database.connect("owner").await;
    owner.batch_execute(&[SCHEMA, &sql_for(mappings, &[]).await].concat()).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + mappings)).await;
    let cases: [(&str, &[usize]); 13] = [
        ("UPDATE books SET version = version WHERE id = 1", &[]),
        ("UPDATE books SET version = version", &[]),
        ("UPDATE books SET seen_at = now() WHERE id = 1", &[]),
        ("UPDATE books SET seen_at = now()", &[]),
        (r#"UPDATE books SET notes = '{"a": "\u0000"}' WHERE id = 1"#, &[0]),
        (r#"UPDATE books SET notes = '{"a": "\u0000"}', seen_at = now()"#, &[1]),
        ("UPDATE books SET version = 1 WHERE id = 2", &[1, 4]),
        // Two rows trade values, so only pairing old and new shows a change.
        ("UPDATE books SET version = 1 - version", &[0, 1, 4]),
        ("UPDATE books SET author = NULL WHERE id = 1", &[0, 2]),
        ("UPDATE books SET author = 'bo'", &[0, 3]),
        ("DELETE FROM books WHERE id = 2", &[1, 3, 4]),
        ("INSERT INTO books VALUES (2, 'ann')", &[1, 2, 4]),
        (
            "BEGIN; UPDATE books SET notes = '1' WHERE id = 2; PREPARE TRANSACTION 'two'; COMMIT PREPARED 'two'",
            &[1],
        ),
    ];
    for (statements, ended) in cases {
        proxy.warm(&URLS, &[]).await;
        for statement in statements.split("; ") {
            owner.batch_execute(statement).await.unwrap();
        }
        drained(&owner).await;
        let survivors = URLS.into_iter().enumerate().filter(|(index, _)| !ended.contains(index));
        assert_eq!(
            proxy.hits_among(&URLS, &[]).await,
            Vec::from_iter(survivors.map(|(_, url)| url)),
            "{statements}"
        );
    }
    let misspelt = sql_for(&mappings.replace("seen_at", "seen"), &[]).await;
    assert!(format!("{:?}", owner.batch_execute(&misspelt).await.unwrap_err()).contains("seen"));
}

#[tokio::test]
async fn rows_from_the_first_releases_triggers_are_drained_and_reinstalling_replaces_those() {
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let owner = database.connect("owner").await;
    let released =
        std::fs::read_to_string(in_repository("tests/integration/outbox/triggers-0.1.0.sql")).unwrap();
    owner.batch_execute(&[SCHEMA, &released].concat()).await.unwrap();
    owner.batch_execute("UPDATE books SET version = 1 WHERE id = 1").await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    drained(&owner).await;
    assert!(proxy.admin_json("/history").await.to_string().contains("book:1"));
    assert!(proxy.log().contains("tagcache pg sql"), "{}", proxy.log());
    assert_eq!(proxy.get("/other").await.reason(), "outbox-lagging");

    owner.batch_execute(&sql_for(TABLES, &[]).await).await.unwrap();
    drained(&owner).await;
    eventually("it is used again", async || proxy.get("/other").await.is_hit()).await;
    assert_eq!(count(&owner, "pg_proc WHERE prosrc ~ 'PERFORM pg_notify'").await, 0);
}

#[tokio::test]
async fn a_lookup_names_a_parent_as_urls_do_and_fails_closed() {
    let mapping = "
        [[tables]]
        name = 'reviews'
        tags = ['reviews:{book}']
        lookups.book = { by = 'book_id', table = 'books', column = 'slug' }
    ";
    let schema = "
        CREATE TABLE books (id int PRIMARY KEY, slug text UNIQUE, sold int);
        CREATE TABLE reviews (book_id int, stars int);
        INSERT INTO books VALUES (1, 'emma'), (2, 'dune');
        GRANT ALL ON reviews TO app;";
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let (owner, other) = (database.connect("owner").await, database.connect("owner").await);
    owner.batch_execute(&[schema, &sql_for(mapping, &[]).await].concat()).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + mapping)).await;
    let urls = ["/reviews:emma", "/reviews:dune", "/other"];
    let survivors_of = async |client: &tokio_postgres::Client, statement: &str| {
        proxy.warm(&urls, &[]).await;
        client.batch_execute(statement).await.unwrap();
        drained(&owner).await;
        proxy.hits_among(&urls, &[]).await
    };
    let review_emma = "INSERT INTO reviews VALUES (1, 5)";
    assert_eq!(survivors_of(&owner, review_emma).await, urls[1..]);
    assert_eq!(survivors_of(&owner, "UPDATE reviews SET book_id = 2").await, urls[2..]);
    assert_eq!(survivors_of(&owner, "INSERT INTO reviews VALUES (NULL, 1)").await, urls);
    assert_eq!(survivors_of(&owner, "UPDATE reviews SET stars = 3").await, [urls[0], urls[2]]);

    // A counter that is being raised is in nobody's way, and a rename is not waited for.
    other.batch_execute("BEGIN; UPDATE books SET sold = 1").await.unwrap();
    assert_eq!(survivors_of(&owner, review_emma).await, urls[1..]);
    other.batch_execute("COMMIT; BEGIN; UPDATE books SET slug = 'emma-2' WHERE id = 1").await.unwrap();
    assert_eq!(survivors_of(&owner, review_emma).await, ["/other"]);
    other.batch_execute("ROLLBACK; BEGIN; INSERT INTO reviews VALUES (1, 2)").await.unwrap();
    assert!(owner.batch_execute("SELECT FROM books WHERE id = 1 FOR UPDATE NOWAIT").await.is_err());
    other.batch_execute("ROLLBACK").await.unwrap();

    assert_eq!(survivors_of(&owner, "INSERT INTO reviews VALUES (9, 1)").await, ["/other"]);
    assert_eq!(survivors_of(&database.connect("app").await, review_emma).await, urls[1..]);
    proxy.warm(&urls, &[]).await;
    proxy
        .invalidate(r#"{"type": "INSERT", "table": "reviews", "record": {"book_id": 1, "book": "x"}}"#)
        .await;
    assert!(proxy.hits_among(&urls, &[]).await.is_empty());

    let misspelt = sql_for(&mapping.replace("'slug'", "'snail'"), &[]).await;
    assert!(format!("{:?}", owner.batch_execute(&misspelt).await.unwrap_err()).contains("snail"));
}
