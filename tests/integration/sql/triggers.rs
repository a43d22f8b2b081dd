//! The installed triggers are the truth, whatever the settings and the migrations.

use serde_json::json;

use super::{Shop, TABLES, explain};
use crate::outbox::{count, sql_for};
use crate::support::{Proxy, eventually};

#[tokio::test]
async fn replicas_go_by_the_keys_that_are_installed() {
    let shop = Shop::new().await;
    shop.runs("/book", "SELECT title FROM books WHERE id = 1", json!([]));
    shop.sends("/tagcache-check", super::report(&[]));
    let proxy = shop.proxy("").await;
    assert!(shop.check(&proxy).await.0);
    let retitle = |id| format!("UPDATE books SET title = title || 'x' WHERE id = {id}");
    assert!(shop.ended_by(&proxy, &["/book"], &retitle(2)).await.is_empty());

    // A write with the old function must end before the new one is installed.
    let (writer, other_keys) = (
        shop.database.connect("app").await,
        sql_for(&TABLES.replace("'author_id', 'id'", "'title'"), &[]).await,
    );
    writer.batch_execute(&format!("BEGIN; {}", retitle(3))).await.unwrap();
    let waits = "pg_locks WHERE NOT granted";
    let commit = async {
        eventually("the installer waits", async || count(&writer, waits).await > 0).await;
        writer.batch_execute("COMMIT").await.unwrap();
    };
    tokio::join!(shop.owner.batch_execute(&other_keys), commit).0.unwrap();
    // The check of the catalog invalidates once more, which would hide a wrong tag.
    eventually("that is over", async || proxy.log().contains("have changed, so everything is invalidated"))
        .await;
    for id in [1, 2] {
        assert_eq!(shop.ended_by(&proxy, &["/book"], &retitle(id)).await, ["/book"]);
    }
    let (is_fine, printed) = shop.check(&proxy).await;
    assert!(!is_fine && printed.contains("the triggers on books are not those of [sql.tables]"), "{printed}");
}

#[tokio::test]
async fn a_migration_ends_everything_and_does_not_turn_the_cache_off() {
    let shop = Shop::new().await;
    shop.runs("/book", "SELECT title FROM books WHERE id = 1", json!([]));
    shop.runs("/price", "SELECT price FROM books WHERE id = 1", json!([]));
    shop.runs("/added", "SELECT * FROM added", json!([]));
    shop.runs("/author", "SELECT name FROM authors WHERE id = 1", json!([]));
    shop.sends("/tagcache-check", super::report(&[]));
    let (proxy, urls) = (shop.proxy("").await, ["/book", "/price"]);
    proxy.warm(&urls[..1], &[]).await;
    let migration = "CREATE TABLE added (); ALTER TABLE books ADD price int; CREATE SCHEMA tenant; CREATE TABLE tenant.authors (LIKE authors)";
    shop.owner.batch_execute(migration).await.unwrap();
    eventually("it is noticed", async || !proxy.get("/book").await.is_hit()).await;
    assert_eq!(shop.ended_by(&proxy, &urls, "UPDATE books SET price = 5 WHERE id = 1").await, ["/price"]);
    for url in ["/added", "/author"] {
        assert_eq!(proxy.get(url).await.reason(), "sql-unwatched");
    }
    assert!(explain(&proxy, "/added").await.contains("added lacks its triggers"));
    let (is_fine, printed) = shop.check(&proxy).await;
    assert!(is_fine && printed.contains("is stored: public.added, tenant.authors"), "{printed}");

    // Until the triggers are installed again, a change of a table that has lost a column names all of it.
    shop.owner.batch_execute("ALTER TABLE books DROP author_id").await.unwrap();
    eventually("it is noticed", async || !proxy.get("/book").await.is_hit()).await;
    assert_eq!(shop.ended_by(&proxy, &urls, "UPDATE books SET price = 6 WHERE id = 2").await, urls);
}

#[tokio::test]
async fn a_wrong_table_column_or_key_is_refused_with_its_name() {
    let shop = Shop::with("ALTER TABLE books ADD price numeric, ADD code char(3);", TABLES).await;
    for (tables, cause) in [
        ("novels = {}", "the table novels does not exist"),
        ("books = { keys = ['isbn'] }", "books has no column isbn"),
        ("books = { ignore_columns = ['seen'] }", "books has no column seen"),
        ("books = { ignore_clock = ['due'] }", "books has no column due"),
        ("books = { keys = [['id', 'price']] }", "books.price cannot be a key"),
        ("books = { keys = ['code'] }", "its type character(3) cannot be compared safely"),
    ] {
        let tables = format!("[sql.tables]\n{tables}");
        let refusal =
            format!("{:?}", shop.owner.batch_execute(&sql_for(&tables, &[]).await).await.unwrap_err());
        let proxy = Proxy::start(&shop.origin, &shop.settings("").replace(TABLES, &tables)).await;
        let printed = shop.check(&proxy).await.1;
        assert!(refusal.contains(cause) && printed.contains(cause), "{refusal}\n{printed}");
    }
    for (settings, cause) in [
        ("sql.secret = 'x'", "needs postgres.url"),
        ("sql.secret = 'two words'", "one word"),
        ("sql.tables.'public.books' = {}", "without its schema"),
        ("sql.tables.books = { keys = [[]] }", "1 to 6 columns"),
        ("sql.tables.books = { keys = [{ id = 1 }] }", "a key must be"),
        ("sql.tables.books = { keys = ['id'], ignore_columns = ['id'] }", "which is in a key"),
    ] {
        let log =
            Proxy::launch(&["serve", "--upstream", "http://127.0.0.1:1"], settings).await.err().unwrap();
        assert!(log.contains("sql.") && log.contains(cause), "{log}");
    }
}

#[tokio::test]
async fn odd_names_stay_text_and_removing_leaves_nothing() {
    let table = "\"it's \"\"odd\"\" $code$ %s\nDECLARE\"";
    let schema = format!("CREATE TABLE {table} (\"a'%I\" text, \"$code$\" int);");
    let tables = r#"sql.tables."it's \"odd\" $code$ %s\nDECLARE" = { keys = ["a'%I"] }"#;
    let shop = Shop::with(&schema, tables).await;
    for (url, value) in [("/one", "x\"\n"), ("/other", "y")] {
        shop.runs(url, &format!("SELECT \"$code$\" FROM {table} WHERE \"a'%I\" = $1"), json!([value]));
    }
    let proxy = shop.proxy("").await;
    for change in
        [format!("INSERT INTO {table} VALUES ('x\"\n')"), format!("UPDATE {table} SET \"$code$\" = 1")]
    {
        assert_eq!(shop.ended_by(&proxy, &["/one", "/other"], &change).await, ["/one"]);
    }
    shop.owner.batch_execute(&sql_for(tables, &["--remove"]).await).await.unwrap();
    assert_eq!(
        count(&shop.owner, "pg_trigger").await
            + count(&shop.owner, "pg_namespace WHERE nspname = 'tagcache'").await,
        0
    );
}
