//! An identity whose end the database announces.

use super::{SCHEMA, TABLES, draining, sql_for};
use crate::support::postgres::{self, Postgres};
use crate::support::relay::Relay;
use crate::support::{Origin, Proxy, eventually, respond};

const ROUTE: &str = "[[routes]]\npath = '/{*rest}'\nttl = '1h'
    identity = { path = '/session', partition = '{$}', ttl = '1h' }\n";

#[tokio::test]
async fn a_caller_who_has_moved_fills_nothing_for_their_old_group_whatever_the_outbox_does() {
    let database = Postgres::start().await;
    let owner = database.connect("owner").await;
    let same_author = "UPDATE books SET author = 'ann';";
    owner.batch_execute(&[SCHEMA, same_author, &sql_for(TABLES, &[]).await].concat()).await.unwrap();
    // The callers are books, and their group is their author.
    let url = database.url("app");
    let origin = Origin::asynchronous(move |seen| {
        let (url, id) = (url.clone(), seen.header("authorization").unwrap().to_owned());
        let tag = if seen.url == "/session" { format!("book:{id}") } else { "data".into() };
        async move {
            let query = format!("SELECT to_json(author)::text FROM books WHERE id = {id}");
            let row = postgres::connect(&url).await.unwrap().query_one(&query, &[]).await.unwrap();
            respond(200, &[("cache-tags", &tag)], row.get::<_, &str>(0))
        }
    })
    .await;
    let relay = Relay::to(database.port).await;
    let through_relay = draining(&database).replace(&database.port.to_string(), &relay.port.to_string());
    let proxy =
        Proxy::start(&origin, &format!("{through_relay}postgres.max_lag = '1m'\n{TABLES}{ROUTE}")).await;
    let [mover, colleague] = ["1", "2"].map(|id| [("authorization", id)]);

    for round in 0..20 {
        let url = format!("/{round}");
        owner.batch_execute(same_author).await.unwrap();
        proxy.send("POST", "/barrier", &colleague).await;
        proxy.warm(&["/first"], &mover).await;
        if round == 19 {
            relay.cut();
            eventually("the outbox is lost", async || proxy.metric("tagcache_outbox_up").await == 0.0).await;
        }
        owner.batch_execute("UPDATE books SET author = 'bo' WHERE id = 1").await.unwrap();
        assert_eq!(proxy.get_with(&url, &mover).await.text(), "\"bo\"");
        assert_eq!(proxy.get_with(&url, &colleague).await.text(), "\"ann\"", "round {round}");
    }
    assert_eq!(proxy.get_with("/19", &colleague).await.reason(), "outbox-lagging");
}
