//! `name = "*"`: the mapping for every table that no other mapping names.

use super::{SCHEMA, draining, sql_for};
use crate::support::postgres::Postgres;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, eventually};

const TABLES: &str = "tables = [
    { name = '*', tags = ['rest'] },
    { name = 'books', tags = ['book:{id}'] },
    { name = 'visits', tags = [] },
]\n";
const URLS: [&str; 2] = ["/rest", "/book:1"];
const MORE_TABLES: &str = "
    CREATE TABLE visits (at int);
    CREATE TABLE outbox (message text);
    CREATE SCHEMA branch;
    CREATE TABLE branch.shelves (id int);
    CREATE TABLE \"Odd 'name\" (value json);
    CREATE TABLE sales (year int) PARTITION BY LIST (year);
    CREATE TABLE sales_rest PARTITION OF sales DEFAULT;";

#[tokio::test]
async fn a_change_to_any_other_table_names_the_wildcards_tags() {
    let database = Postgres::start().await;
    let owner = database.connect("owner").await;
    let other_fleet = sql_for(&format!("{TABLES}postgres.schema = 'second'"), &[]).await;
    let install = sql_for(TABLES, &[]).await;
    owner.batch_execute(&[SCHEMA, MORE_TABLES, &other_fleet, &install, &other_fleet].concat()).await.unwrap();
    database.connect("postgres").await.batch_execute("CREATE TABLE foreign_owned ()").await.unwrap();
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, &format!("{}{TABLES}", draining(&database))).await;
    assert!(proxy.log().contains("does not own: foreign_owned"), "{}", proxy.log());

    let spared_by = async |statement: &str| super::spared_by(&proxy, &URLS, &owner, statement).await;
    for statement in [
        "INSERT INTO authors VALUES ('cy')",
        "UPDATE authors SET name = 'di' WHERE name = 'cy'",
        "INSERT INTO outbox VALUES ('m')",
        "INSERT INTO branch.shelves VALUES (1)",
        "INSERT INTO \"Odd 'name\" VALUES ('1'), ('2')",
        "UPDATE \"Odd 'name\" SET value = '3'",
        "INSERT INTO sales_rest VALUES (1)",
        "TRUNCATE sales",
    ] {
        assert_eq!(spared_by(statement).await, ["/book:1"], "{statement}");
    }
    assert_eq!(spared_by("UPDATE books SET version = 1 WHERE id = 1").await, ["/rest"]);
    assert_eq!(spared_by("INSERT INTO visits VALUES (1); UPDATE authors SET name = name").await, URLS);

    owner.batch_execute("CREATE TABLE added ()").await.unwrap();
    eventually("the new table is missed", async || proxy.log().contains("the triggers on added are missing"))
        .await;
    owner.batch_execute(&install).await.unwrap();
    eventually("it is mended", async || proxy.metric("tagcache_outbox_up").await == 1.0).await;
    assert_eq!(spared_by("INSERT INTO added DEFAULT VALUES").await, ["/book:1"]);
}

#[tokio::test]
async fn a_row_change_of_any_other_table_names_them_too() {
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{TABLES}")).await;
    for (table, spared) in [("devices", &["/book:1"][..]), ("books", &["/rest"]), ("visits", &URLS)] {
        proxy.warm(&URLS, &[]).await;
        proxy
            .invalidate(&format!(r#"{{"type": "INSERT", "table": "{table}", "record": {{"id": 1}}}}"#))
            .await;
        assert_eq!(proxy.hits_among(&URLS, &[]).await, spared, "{table}");
    }
}

#[tokio::test]
async fn a_wildcard_that_names_columns_stops_start_up() {
    for (mapping, cause) in [
        ("name = '*', tags = ['row:{id}']", "no fields"),
        ("name = '*', tags = ['rest'], ignore_columns = ['seen']", "ignore_columns"),
        ("name = 'log_*', tags = ['rest']", "whole name"),
        ("name = '*', tags = []", "cannot be empty"),
        ("name = 'visits', tags = []", "cannot be empty"),
    ] {
        let settings = format!("tables = [{{ {mapping} }}]");
        let log =
            Proxy::launch(&["serve", "--upstream", "http://127.0.0.1:1"], &settings).await.err().unwrap();
        assert!(log.contains("tables.0.") && log.contains(cause), "{log}");
    }
}
