//! Several processes on one Redis, and each way in which Redis lets them down.

use std::time::Duration;

use futures_util::future::join_all;

use crate::support::process::free_port;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

async fn pair(settings: &str) -> (Redis, Origin, Proxy, Proxy) {
    let redis = Redis::start().await;
    let origin = Origin::tagged_by_url().await;
    let (a, b) =
        (Proxy::on(Some(&redis), &origin, settings).await, Proxy::on(Some(&redis), &origin, settings).await);
    (redis, origin, a, b)
}

#[tokio::test]
async fn a_write_through_one_replica_is_seen_at_once_through_the_other() {
    let (_redis, _origin, a, b) = pair(NO_SETTLE).await;
    for _ in 0..50 {
        b.warm(&["/item"], &[]).await;
        let write: u32 = a.send("PUT", "/item", &[]).await.text().parse().unwrap();
        assert!(b.get("/item").await.text().parse::<u32>().unwrap() > write);
    }
}

#[tokio::test]
async fn a_cold_replica_warms_from_redis_and_then_answers_from_memory() {
    let (redis, origin, a, b) = pair("").await;
    a.get("/item").await;
    assert!(b.get("/item").await.is_hit());
    redis.run(&format!("DEL {}", redis.entry_keys().await[0])).await;
    assert!(b.get("/item").await.is_hit());
    assert_eq!(origin.count(), 1);
    for tier in ["redis", "memory"] {
        assert_eq!(b.metric(&format!("tagcache_hits_total{{tier=\"{tier}\"}}")).await, 1.0);
    }
}

#[tokio::test]
async fn an_invalidation_waits_for_the_largest_window_in_the_fleet() {
    let (redis, origin, a, _b) = pair(NO_SETTLE).await;
    let slow = Proxy::on(Some(&redis), &origin, "redis.window = '1s'").await;
    slow.warm(&["/item"], &[]).await;
    a.invalidate(r#"{"tags": ["item"]}"#).await;
    assert_eq!(slow.get("/item").await.reason(), "invalidated");

    // Also when Redis has lost the record of that window.
    let last = Proxy::on(Some(&redis), &origin, "redis.window = '1s'").await;
    last.get("/other").await;
    redis.run("FLUSHALL").await;
    a.invalidate(r#"{"tags": ["other"]}"#).await;
    assert_eq!(last.get("/other").await.reason(), "invalidated");
}

#[tokio::test]
async fn after_a_gap_entries_are_checked_with_redis_again() {
    let (redis, origin, a, _b) = pair("redis.window = '0s'").await;
    a.warm(&["/item", "/other"], &[]).await;
    let clock: String = redis.call::<u64>(&["INCR", "tagcache:c"]).await.to_string();
    redis.run(&format!("SET tagcache:t:item {clock}")).await;
    assert_eq!(a.hits_among(&["/item", "/other"], &[]).await, ["/other"]);
    assert_eq!((origin.count(), a.metric("tagcache_gaps_total").await), (3, 1.0));
}

#[tokio::test]
async fn a_restart_from_an_old_snapshot_does_not_bring_entries_back() {
    let (mut redis, origin, mut a, mut b) = pair(NO_SETTLE).await;
    a.get("/item").await;
    // With every replica gone, only the server's own id shows that something was forgotten.
    b.stop().await;
    redis.wait_for_fills().await;
    redis.run("SAVE").await;
    a.invalidate(r#"{"tags": ["item"]}"#).await;
    a.stop().await;
    redis.restart().await;
    assert_eq!(redis.entry_keys().await.len(), 1);
    assert_eq!(Proxy::on(Some(&redis), &origin, "").await.get("/item").await.text(), "2");
}

#[tokio::test]
async fn a_killed_replica_is_struck_off_once_and_a_stopped_one_never() {
    let (redis, origin, mut stopped, b) = pair("").await;
    let strike_offs = async || b.admin_json("/history").await.to_string().matches("strike-off").count();
    stopped.stop().await;
    assert_eq!(redis.call::<u32>(&["HLEN", "tagcache:r"]).await, 1);
    b.warm(&["/item"], &[]).await;
    drop(Proxy::on(Some(&redis), &origin, "").await);
    eventually("it is struck off", async || strike_offs().await == 1).await;
    assert_eq!(b.get("/item").await.reason(), "invalidated");
    assert_eq!(redis.call::<u32>(&["HLEN", "tagcache:r"]).await, 1);
}

#[tokio::test]
async fn requests_reach_the_origin_when_redis_is_down_from_the_start_and_still_share_fetches() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, &format!("redis.url = 'redis://127.0.0.1:{}'", free_port())).await;
    origin.hold();
    let first = proxy.spawn("GET", "/", &[]);
    origin.wait_for(1).await;
    let later: Vec<_> = (0..30).map(|_| proxy.spawn("GET", "/", &[])).collect();
    proxy.wait_for_clients(31).await;
    origin.release();
    assert_eq!(first.await.unwrap().reason(), "store-down");
    assert!(join_all(later).await.into_iter().all(|reply| reply.unwrap().text() != "1"));
    assert!(origin.count() < 10, "{} fetches", origin.count());
}

#[tokio::test]
async fn with_redis_hung_later_requests_do_not_wait_for_it() {
    let (redis, _origin, a, _b) = pair("").await;
    a.warm(&["/item"], &[]).await;
    redis.process.signal("STOP");
    a.wait_until_store_is(false).await;
    for n in 0..100 {
        assert_eq!(a.get(&format!("/{n}")).await.reason(), "store-down");
    }
    assert_eq!(a.metric("tagcache_store_errors_total{operation=\"read\"}").await, 0.0);
    assert_eq!(a.metric("tagcache_store_errors_total{operation=\"write\"}").await, 0.0);
    redis.process.signal("CONT");
    a.wait_until_store_is(true).await;
}

#[tokio::test]
async fn a_full_redis_still_syncs_and_invalidates_but_takes_no_entries() {
    let (redis, _origin, a, b) = pair(NO_SETTLE).await;
    b.warm(&["/item"], &[]).await;
    redis.wait_for_fills().await;
    let earlier = redis.entry_keys().await;
    redis.run("CONFIG SET maxmemory 1").await;
    a.invalidate(r#"{"tags": ["item"]}"#).await;
    assert_eq!(b.get("/item").await.reason(), "invalidated");
    b.warm(&["/item", "/new"], &[]).await;
    assert_eq!(redis.entry_keys().await, earlier);
    assert_eq!([a.get("/item").await.reason(), a.get("/new").await.reason()], ["invalidated", "cold"]);
}

#[tokio::test]
async fn entries_past_the_budget_and_large_bodies_stay_in_memory() {
    let redis = Redis::start().await;
    let origin =
        Origin::new(|seen| respond(200, &[("cache-tags", "a")], "x".repeat(seen.url[1..].parse().unwrap())))
            .await;
    let (thrifty, roomy) = (
        Proxy::on(Some(&redis), &origin, "redis.budget = 1").await,
        Proxy::on(Some(&redis), &origin, "").await,
    );
    thrifty.warm(&["/10"], &[]).await;
    roomy.warm(&["/2000000"], &[]).await;
    assert!(redis.entry_keys().await.is_empty());
    assert_eq!(thrifty.metric("tagcache_store_full").await, 1.0);
}

#[tokio::test]
async fn a_call_with_100_000_tags_reaches_the_other_replica_in_bounded_records() {
    let (redis, _origin, a, b) = pair("redis.timeout = '3s'").await;
    b.warm(&["/99999", "/other"], &[]).await;
    let body = serde_json::json!({ "tags": Vec::from_iter(0..100_000) }).to_string();
    let mut call = std::pin::pin!(a.invalidate(&body));
    while tokio::time::timeout(Duration::from_millis(1), &mut call).await.is_err() {
        assert!(b.get("/other").await.is_hit());
    }
    assert_eq!(b.hits_among(&["/99999", "/other"], &[]).await, ["/other"]);
    assert_eq!(redis.call::<u32>(&["XLEN", "tagcache:l"]).await, 100);
}

#[tokio::test]
async fn the_log_is_capped_in_bytes() {
    let (redis, _origin, a, _b) = pair("redis.timeout = '3s'").await;
    let tags: Vec<_> = (0..12_000).map(|n| format!("{n:01000}")).collect();
    a.invalidate(&serde_json::json!({ "tags": tags }).to_string()).await;
    let bytes: u64 = redis.call(&["MEMORY", "USAGE", "tagcache:l", "SAMPLES", "0"]).await;
    assert!((4 << 20..11 << 20).contains(&bytes), "{bytes}");
}

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_request_and_keeps_the_cache() {
    use std::sync::Arc;

    use crate::support::Connection;
    use crate::support::proxy::HOST;

    let settings = "proxy.drain_delay = '500ms'\nredis.timeout = '3s'";
    let (redis, origin, a, b) = pair(settings).await;
    let mut replicas = vec![a, b, Proxy::on(Some(&redis), &origin, settings).await];
    replicas[0].warm(&["/0", "/1", "/2", "/3"], &[]).await;
    let ready =
        Arc::new(parking_lot::Mutex::new(Vec::from_iter(replicas.iter().map(|replica| replica.address))));
    let clients = (0..4).map(|n| {
        let ready = ready.clone();
        tokio::spawn(async move {
            // Like a load balancer, it keeps a connection until the server ends it.
            while let Some(address) = { fastrand::choice(ready.lock().clone()) } {
                let mut connection = Connection::open(address, HOST).await.unwrap();
                while !ready.lock().is_empty() {
                    let reply = connection.send("GET", &format!("/{n}"), &[], b"").await.unwrap();
                    assert!(reply.is_hit(), "{reply:?}");
                    if reply.header("connection") == Some("close") {
                        break;
                    }
                }
            }
        })
    });
    let clients: Vec<_> = clients.collect();
    for _ in 0..3 {
        let mut old = replicas.remove(0);
        old.process.signal("TERM");
        eventually("it reports draining", async || {
            old.ask_admin("GET", "/readyz", &[], "").await.status == 503
        })
        .await;
        ready.lock().retain(|address| *address != old.address);
        assert!(old.process.exited().await.success());
        let new = Proxy::on(Some(&redis), &origin, settings).await;
        ready.lock().push(new.address);
        replicas.push(new);
    }
    ready.lock().clear();
    join_all(clients).await.into_iter().for_each(Result::unwrap);
    assert_eq!((origin.count(), redis.call::<u32>(&["HLEN", "tagcache:r"]).await), (4, 3));
}
