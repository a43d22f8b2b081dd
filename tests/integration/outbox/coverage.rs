//! Tables and columns whose changes are easy to miss.

use super::{SCHEMA, TABLES, URLS, count, draining, installed, spared_by, sql_for};
use crate::support::postgres::{Postgres, Version};
use crate::support::{Origin, Proxy, eventually};

#[tokio::test]
async fn a_virtual_column_gives_its_tag_and_an_array_one_for_each_item() {
    let (database, origin) = (Postgres::of(Version::Eighteen).await, Origin::tagged_by_url().await);
    let mapping =
        "[[tables]]\nname = 'shirts'\ntags = ['slug:{slug}', 'label:{labels}']\nignore_columns = ['name']\n";
    let schema =
        "CREATE TABLE shirts (name text, slug text GENERATED ALWAYS AS (name || '-x'), labels text[]);";
    let owner = database.connect("owner").await;
    owner.batch_execute(&[schema, &sql_for(mapping, &[]).await].concat()).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + mapping)).await;
    let urls = ["/slug:a-x", "/slug:b-x", "/label:red", "/label:blue", "/label:green"];
    for (statement, spared) in [
        ("INSERT INTO shirts (name, labels) VALUES ('a', '{red,blue}')", &[urls[1], urls[4]][..]),
        ("UPDATE shirts SET labels = '{}'", &[urls[1], urls[4]]),
        ("UPDATE shirts SET name = 'b'", &urls[2..]),
        ("DELETE FROM shirts", &[urls[0], urls[2], urls[3], urls[4]]),
    ] {
        assert_eq!(spared_by(&proxy, &urls, &owner, statement).await, spared, "{statement}");
    }
    owner.batch_execute("ALTER TABLE shirts ALTER slug SET EXPRESSION AS (name || '-y')").await.unwrap();
    eventually("that is a gap", async || proxy.log().contains("the triggers on shirts are missing")).await;
}

#[tokio::test]
async fn a_row_that_is_lost_on_its_way_to_another_partition_is_named() {
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let schema = "CREATE TABLE books (id int, author text) PARTITION BY LIST (id);
        CREATE TABLE kept PARTITION OF books DEFAULT; CREATE TABLE skipped PARTITION OF books FOR VALUES IN (9);
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER skip BEFORE INSERT ON skipped FOR EACH ROW EXECUTE FUNCTION skip(); INSERT INTO books VALUES (1);";
    let owner = database.connect("owner").await;
    owner.batch_execute(&[schema, &sql_for(TABLES, &[]).await].concat()).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    assert_eq!(spared_by(&proxy, &URLS, &owner, "UPDATE books SET id = 9").await, URLS[1..]);
}

#[tokio::test]
async fn a_value_that_is_not_utf_8_does_not_stop_the_drain() {
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let create = "CREATE DATABASE bytes OWNER owner ENCODING SQL_ASCII TEMPLATE template0";
    database.connect("postgres").await.batch_execute(create).await.unwrap();
    let owner =
        crate::support::postgres::connect(&database.url("owner").replace("shop", "bytes")).await.unwrap();
    owner.batch_execute(&[SCHEMA, &sql_for(TABLES, &[]).await].concat()).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database).replace("shop", "bytes") + TABLES)).await;
    let insert =
        r"INSERT INTO authors VALUES (E'caf\xe9'); UPDATE books SET author = E'caf\xe9' WHERE id = 1";
    assert_eq!(spared_by(&proxy, &URLS, &owner, insert).await, ["/book:2", "/author:bo", "/other"]);
}

#[tokio::test]
async fn a_name_without_a_schema_is_watched_in_every_schema() {
    let ((database, owner), origin) = (installed().await, Origin::tagged_by_url().await);
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    owner.batch_execute("CREATE SCHEMA tenant2; CREATE TABLE tenant2.books (LIKE books)").await.unwrap();
    eventually("that is a gap", async || proxy.log().contains("the triggers on tenant2.books are missing"))
        .await;
    drop(proxy);
    let install = sql_for(TABLES, &[]).await;
    owner.batch_execute(&install).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    assert_eq!(spared_by(&proxy, &URLS, &owner, "INSERT INTO tenant2.books VALUES (1)").await, URLS[1..]);

    owner.batch_execute("CREATE SCHEMA unrelated; CREATE TABLE unrelated.books (isbn text)").await.unwrap();
    let refusal = format!("{:?}", owner.batch_execute(&install).await.unwrap_err());
    assert!(
        refusal.contains("unrelated.books has no column") && refusal.contains("name the schema"),
        "{refusal}"
    );
}

#[tokio::test]
async fn a_publication_of_all_tables_goes_on_and_its_subscriber_is_watched() {
    let (publisher, subscriber) = tokio::join!(Postgres::start(), Postgres::start());
    let (source, copy) = (publisher.connect("postgres").await, subscriber.connect("postgres").await);
    source.batch_execute(&format!("{SCHEMA} CREATE PUBLICATION everything FOR ALL TABLES")).await.unwrap();
    copy.batch_execute(&format!("{SCHEMA} TRUNCATE authors, books")).await.unwrap();
    let subscribe =
        format!("CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything", publisher.url("postgres"));
    copy.batch_execute(&subscribe).await.unwrap();
    eventually("it is copied", async || count(&copy, "books").await == 2).await;
    // Only the publisher has an outbox of this name.
    source.batch_execute(&sql_for(&format!("postgres.schema = 'first'\n{TABLES}"), &[]).await).await.unwrap();
    copy.batch_execute(&sql_for(TABLES, &[]).await).await.unwrap();

    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, &(draining(&subscriber).replace("owner@", "postgres@") + TABLES)).await;
    for (statement, spared) in [
        ("UPDATE books SET author = 'bo' WHERE id = 1", &["/book:2", "/other"][..]),
        ("DELETE FROM books WHERE id = 1", &["/book:2", "/author:ann", "/other"]),
        ("INSERT INTO books VALUES (1)", &URLS[1..]),
        ("TRUNCATE books", &["/other"]),
    ] {
        proxy.warm(&URLS, &[]).await;
        source.batch_execute(statement).await.unwrap();
        eventually(statement, async || !proxy.get("/book:1").await.is_hit()).await;
        assert_eq!(proxy.hits_among(&URLS[1..], &[]).await, spared, "{statement}");
    }
}

#[tokio::test]
async fn a_connection_that_outlives_a_change_of_type_names_exact_tags() {
    let ((database, owner), origin) = (installed().await, Origin::tagged_by_url().await);
    let (pooled, update) =
        (database.connect("app").await, "UPDATE books SET version = version + 1 WHERE id = 1;");
    pooled.batch_execute(&update.repeat(10)).await.unwrap();
    owner.batch_execute("ALTER TABLE books ALTER id TYPE numeric").await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    assert_eq!(spared_by(&proxy, &URLS, &pooled, update).await, ["/book:2", "/author:bo", "/other"]);
}

#[tokio::test]
async fn a_lookup_sees_past_row_level_security_or_is_refused_with_the_cause() {
    let mapping = "[[tables]]\nname = 'reviews'\ntags = ['book:{book}']\n\
                   lookups.book = { by = 'book_id', table = 'books', column = 'slug' }\n";
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let (owner, install) = (database.connect("owner").await, sql_for(mapping, &[]).await);
    let schema = "CREATE TABLE books (id int PRIMARY KEY, slug text); INSERT INTO books VALUES (7, '1');
        CREATE TABLE reviews (book_id int); GRANT ALL ON books, reviews TO app; ALTER TABLE books ENABLE ROW LEVEL SECURITY";
    owner.batch_execute(schema).await.unwrap();
    for (change, cause) in [
        ("CREATE UNIQUE INDEX ON books (slug) WHERE id > 0", "neither partial"),
        ("CREATE UNIQUE INDEX ON books (lower(slug))", "nor on an expression"),
        ("ALTER TABLE books ADD UNIQUE (slug), FORCE ROW LEVEL SECURITY", "row-level security hides"),
    ] {
        owner.batch_execute(change).await.unwrap();
        let refusal = format!("{:?}", owner.batch_execute(&install).await.unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
    owner.batch_execute("ALTER TABLE books NO FORCE ROW LEVEL SECURITY").await.unwrap();
    // A superuser's install must not lend the function a superuser's rights.
    database.connect("postgres").await.batch_execute(&install).await.unwrap();
    assert_eq!(
        count(&owner, "pg_proc WHERE proname ~ '^tagcache_table' AND proowner = 'owner'::regrole").await,
        1
    );
    let proxy = Proxy::start(&origin, &(draining(&database).replace("owner@", "postgres@") + mapping)).await;
    let app = database.connect("app").await;
    assert_eq!(spared_by(&proxy, &URLS, &app, "INSERT INTO reviews VALUES (7)").await, URLS[1..]);
}
