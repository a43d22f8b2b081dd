//! Settle deadlines stay with their tags, whatever is lost.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Origin, Proxy, Redis, eventually, respond};

const SETTINGS: &str = "invalidation.settle = '200ms'\nredis.timeout = '3s'\ncache.memory = '1MiB'\n";

async fn api() -> Origin {
    Origin::new(|seen| match seen.is_read() {
        true => respond(200, &[("cache-tags", seen.url[1..].split('?').next().unwrap())], seen.number),
        false => respond(502, &[], ""),
    })
    .await
}

/// The seconds for which a new entry with this tag is fresh.
async fn life(proxy: &Proxy, tag: &str) -> i64 {
    let url = format!("/{tag}?{}", fastrand::u64(..));
    proxy.get(&url).await;
    let second = proxy.get(&url).await;
    if second.is_hit() { second.ttl() } else { 0 }
}

async fn only_the_item_settles(proxy: &Proxy) {
    eventually("other entries get their whole life", async || life(proxy, "other").await > 30).await;
    assert!(life(proxy, "item").await <= 1);
    let explained =
        |tag: &'static str| async move { proxy.admin_json(&format!("/explain?url=/{tag}")).await };
    assert!(explained("item").await["settling"].as_str().unwrap().starts_with("\"item\" settles for"));
    assert_eq!(explained("other").await["settling"], Value::Null);
}

#[tokio::test]
async fn a_long_deadline_keeps_its_tag_through_a_new_server_and_a_lost_log() {
    let (mut redis, origin) = (Redis::start().await, api().await);
    let first = Proxy::on(Some(&redis), &origin, SETTINGS).await;
    first.invalidate(r#"{"tags": ["item"], "settle": "1h"}"#).await;
    only_the_item_settles(&Proxy::on(Some(&redis), &origin, SETTINGS).await).await;

    redis.run("SAVE").await;
    redis.restart().await;
    eventually("an epoch begins", async || first.metric("tagcache_epochs_total").await > 0.0).await;
    only_the_item_settles(&first).await;
    only_the_item_settles(&Proxy::on(Some(&redis), &origin, SETTINGS).await).await;

    redis.run("FLUSHALL").await;
    eventually("another begins", async || first.metric("tagcache_epochs_total").await > 1.0).await;
    only_the_item_settles(&first).await;
}

#[tokio::test]
async fn a_flood_of_open_writes_settles_only_their_own_paths() {
    let (redis, origin) = (Redis::start().await, api().await);
    let proxy = Proxy::on(Some(&redis), &origin, SETTINGS).await;
    proxy.invalidate(r#"{"tags": ["item"], "settle": "1h"}"#).await;
    let client = async |client: usize| {
        let mut connection = proxy.connect().await;
        for n in 0..90 {
            let url = format!("/junk/{client}-{n}-{}", "x".repeat(600));
            assert_eq!(connection.send("DELETE", &url, &[], b"").await.unwrap().status, 502);
        }
    };
    join_all((0..100).map(client)).await;
    assert!(life(&proxy, "other").await > 30);
    assert_eq!(proxy.metric("tagcache_settle_spills_total").await, 0.0);

    let log: Vec<(String, Vec<String>)> = redis.call(&["XRANGE", "tagcache:l", "-", "+", "COUNT", "1"]).await;
    assert_ne!(log[0].1[1], "item\n", "the log did not overflow");
    let late = Proxy::on(Some(&redis), &origin, SETTINGS).await;
    only_the_item_settles(&late).await;
    assert!(life(&late, &format!("junk/99-89-{}", "x".repeat(600))).await <= 1);
}

#[tokio::test]
async fn deadlines_that_do_not_fit_spill_briefly_and_visibly() {
    let proxy = Proxy::start(&api().await, SETTINGS).await;
    for call in 0..3 {
        let tags = Vec::from_iter(call * 100_000..(call + 1) * 100_000);
        proxy.invalidate(&json!({ "tags": tags, "settle": "1h" }).to_string()).await;
    }
    assert!((1.0..=30.0).contains(&proxy.metric("tagcache_settle_spill_seconds").await));
    assert!((2..=30).contains(&life(&proxy, "other").await));
    assert!(proxy.admin_json("/explain?url=/other").await["settling"].as_str().unwrap().contains("spills"));
}
