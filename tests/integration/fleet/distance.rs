//! The window and the syncs, at any distance from Redis.

use std::time::Duration;

use crate::support::proxy::NO_SETTLE;
use crate::support::relay::Relay;
use crate::support::{Origin, Proxy, Redis, eventually};

const EACH_WAY: Duration = Duration::from_millis(25);

#[tokio::test]
async fn the_window_follows_the_round_trip_and_no_read_is_stale_meanwhile() {
    let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
    let relay = Relay::to(redis.port).await;
    let far = Proxy::start(&origin, &(relay.setting() + "redis.timeout = '3s'\n" + NO_SETTLE)).await;
    let near = Proxy::on(Some(&redis), &origin, NO_SETTLE).await;
    let window_after_a_write = async || {
        far.warm(&["/item"], &[]).await;
        let written: u32 = near.send("PUT", "/item", &[]).await.text().parse().unwrap();
        assert!(far.get("/item").await.text().parse::<u32>().unwrap() > written);
        far.metric("tagcache_window_seconds").await
    };
    relay.slow_down(EACH_WAY);
    eventually("the window grows", async || window_after_a_write().await > 0.15).await;
    for _ in 0..3 {
        window_after_a_write().await;
    }
    relay.slow_down(Duration::ZERO);
    eventually("the window shrinks", async || window_after_a_write().await < 0.05).await;
}

#[tokio::test]
async fn a_set_window_stays_and_a_warning_says_when_it_is_too_short() {
    let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
    let relay = Relay::to(redis.port).await;
    relay.slow_down(EACH_WAY);
    let far = Proxy::start(&origin, &(relay.setting() + "redis.window = '5ms'\nredis.timeout = '3s'")).await;
    eventually("it warns", async || far.log().contains("too far for redis.window")).await;
    assert_eq!(far.metric("tagcache_window_seconds").await, 0.005);
}

#[tokio::test]
async fn the_lease_is_renewed_between_requests_and_not_once_they_stop() {
    let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
    let proxy = Proxy::on(Some(&redis), &origin, "redis.window = '50ms'").await;
    let syncs_in = async |time| {
        let before = proxy.metric("tagcache_syncs_total").await;
        tokio::time::sleep(time).await;
        proxy.metric("tagcache_syncs_total").await - before
    };
    eventually("a few requests keep it syncing", async || {
        for _ in 0..5 {
            proxy.get("/item").await;
            tokio::time::sleep(Duration::from_millis(60)).await;
        }
        syncs_in(Duration::from_millis(500)).await > 8.0
    })
    .await;
    eventually("only heartbeats are left", async || syncs_in(Duration::from_secs(1)).await <= 2.0).await;
    proxy.get("/item").await;
    assert!(syncs_in(Duration::from_millis(500)).await <= 2.0);
}

#[tokio::test]
async fn a_replica_of_another_server_is_noticed_although_the_clock_is_the_same() {
    for users in ["", "user default on nopass ~* +@all -info\n"] {
        let (redis, origin) = (Redis::with(users, &[]).await, Origin::tagged_by_url().await);
        let proxy = Proxy::on(Some(&redis), &origin, "redis.window = '0s'").await;
        proxy.warm(&["/item"], &[]).await;
        redis.run("REPLICAOF 127.0.0.1 1").await;
        assert_eq!(proxy.get("/item").await.reason(), "store-down");
    }
}

#[tokio::test]
async fn a_replica_that_starts_on_a_flushed_redis_waits_out_windows_that_it_cannot_know() {
    for loss in ["FLUSHALL", "DEL tagcache:r"] {
        let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
        let settings = format!("{NO_SETTLE}redis.window = '1s'");
        let slow = Proxy::on(Some(&redis), &origin, &settings).await;
        slow.warm(&["/item"], &[]).await;
        redis.run(loss).await;
        Proxy::on(Some(&redis), &origin, NO_SETTLE).await.invalidate_tag("item").await;
        assert_eq!(slow.get("/item").await.text(), "2", "{loss}");
    }
}
