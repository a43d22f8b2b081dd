//! The Postgres outbox, from the printed SQL to a fresh response.

mod connecting;
mod coverage;
mod failover;
mod faults;
mod harmless;
mod health;
mod identities;
mod installing;
mod letter_case;
mod mixed_load;
mod other_tables;
mod random_tables;
mod triggers;
mod writes;

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::support::postgres::{self, Postgres};
use crate::support::proxy::{NO_SETTLE, command};
use crate::support::{Origin, Proxy, eventually, respond};

const SCHEMA: &str = "
    CREATE TABLE authors (name text PRIMARY KEY);
    CREATE TABLE books (id bigint PRIMARY KEY, author text REFERENCES authors ON DELETE CASCADE, version int DEFAULT 0, seen_at timestamptz, notes json);
    INSERT INTO authors VALUES ('ann'), ('bo');
    INSERT INTO books VALUES (1, 'ann'), (2, 'bo');
    GRANT ALL ON authors, books TO app;";
const TABLES: &str = "[[tables]]\nname = 'books'\ntags = ['book:{id}', 'author:{author}']\n";
const URLS: [&str; 5] = ["/book:1", "/book:2", "/author:ann", "/author:bo", "/other"];

pub async fn sql_for(settings: &str, flags: &[&str]) -> String {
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

pub fn draining(database: &Postgres) -> String {
    format!("{NO_SETTLE}postgres.url = '{}'\n", database.url("owner"))
}

pub async fn count(client: &Client, rows: &str) -> i64 {
    client.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await.unwrap().get(0)
}

/// The first column of a query.
pub async fn texts(client: &Client, query: &str) -> Vec<String> {
    client.query(query, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
}

/// Those of the URLs that are still hits once a statement has been drained.
pub async fn spared_by<'a>(
    proxy: &Proxy,
    urls: &[&'a str],
    client: &Client,
    statement: &str,
) -> Vec<&'a str> {
    proxy.warm(urls, &[]).await;
    client.batch_execute(statement).await.unwrap();
    assert_eq!(proxy.send("POST", "/barrier", &[]).await.reason(), "invalidation-acknowledged");
    proxy.hits_among(urls, &[]).await
}

async fn drained(owner: &Client) {
    eventually("the outbox is empty", async || count(owner, "tagcache.outbox").await == 0).await;
}

/// An API that sends no tags. `GET /books/ID` gives a book's version, and `POST /edit/ID` raises it.
async fn book_api(url: String) -> Origin {
    let idle = std::sync::Arc::new(Mutex::new(VecDeque::<Client>::new()));
    Origin::asynchronous(move |seen| {
        let id = seen.url.rsplit('/').next().unwrap();
        let statement = match seen.is_read() {
            true => format!("SELECT version FROM books WHERE id = {id}"),
            false => format!("UPDATE books SET version = version + 1 WHERE id = {id} RETURNING version"),
        };
        let (url, idle) = (url.clone(), idle.clone());
        let version = async move {
            let kept = std::iter::from_fn(|| idle.lock().pop_front()).find(|client| !client.is_closed());
            let client = if kept.is_some() { kept } else { postgres::connect(&url).await }?;
            let messages = client.simple_query(&statement).await.ok()?;
            idle.lock().push_back(client);
            messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(row.get(0)?.to_owned()),
                _ => None,
            })
        };
        async { version.await.map_or_else(|| respond(503, &[], ""), |version| respond(200, &[], version)) }
    })
    .await
}

const BOOK_ROUTE: &str = "[[routes]]\npath = '/books/{id}'\nttl = '1h'\ntags = ['book:{id}']\n";
