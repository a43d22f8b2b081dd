//! Columns that Postgres compares without regard to case.

use super::{draining, sql_for};
use crate::support::postgres::Postgres;
use crate::support::{Origin, Proxy};

const SETTINGS: &str = "
tables = [{ name = 'shops', tags = ['Shop:{slug}'] }]
route_defaults.ttl = '1h'
routes = [
    { path = '/shops/{slug}', tags = ['Shop:{slug}'] },
    { path = '/items', tags = ['Shop:{query.shop}'] },
    { path = '/rename/{slug}', invalidates = ['Shop:{slug}'] },
]\n";

#[tokio::test]
async fn a_changed_row_ends_every_casing_of_its_name() {
    let database = Postgres::start().await;
    let owner = database.connect("owner").await;
    let schema = "CREATE EXTENSION citext; CREATE TABLE shops (slug citext, rank int);
        INSERT INTO shops VALUES ('ZoëMart', 1);";
    owner.batch_execute(&[schema, &sql_for(SETTINGS, &[]).await].concat()).await.unwrap();
    let proxy = Proxy::start(&Origin::with(&[]).await, &format!("{}{SETTINGS}", draining(&database))).await;
    let urls =
        ["/shops/zo%C3%ABmart", "/shops/ZO%C3%8BMART", "/items?shop=ZO%C3%8BMART", "/items?shop=other"];

    proxy.warm(&urls, &[]).await;
    owner.batch_execute("UPDATE shops SET rank = 2").await.unwrap();
    proxy.send("POST", "/barrier", &[]).await;
    assert_eq!(proxy.hits_among(&urls, &[]).await, ["/items?shop=other"]);

    proxy.invalidate(r#"{"type": "INSERT", "table": "shops", "record": {"slug": "ZoëMart"}}"#).await;
    assert_eq!(proxy.hits_among(&urls, &[]).await, ["/items?shop=other"]);

    proxy.send("POST", "/rename/zO%C3%ABmarT", &[]).await;
    assert_eq!(proxy.hits_among(&urls, &[]).await, ["/items?shop=other"]);
}
