//! A replica that is cut off from Redis, with and without a peer to turn to.

use crate::support::proxy::NO_SETTLE;
use crate::support::relay::Relay;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

struct Fleet {
    origin: Origin,
    /// The way from `cut_off` to Redis.
    to_redis: Relay,
    cut_off: Proxy,
    peer: Proxy,
    redis: Redis,
}

impl Fleet {
    /// The peer joins last, so that it is known only if replicas learn of each other at once.
    async fn start(settings: &str, peer_settings: &str) -> Self {
        let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
        let to_redis = Relay::to(redis.port).await;
        let cut_off = Proxy::start(&origin, &[&to_redis.setting(), NO_SETTLE, settings].concat()).await;
        let peer = Proxy::on(Some(&redis), &origin, &[NO_SETTLE, settings, peer_settings].concat()).await;
        for replica in [&peer, &cut_off] {
            replica.warm(&["/written", "/hooked", "/other"], &[]).await;
        }
        Self { origin, to_redis, cut_off, peer, redis }
    }
}

const HOOKED: &str = r#"{"tags": ["hooked"]}"#;
const NO_LISTENER: &str = "replica.address = '127.0.0.1:1'\n";

#[tokio::test]
async fn its_writes_are_acknowledged_through_a_peer_and_outlive_it() {
    let Fleet { to_redis, mut cut_off, peer, origin: _origin, redis: _redis } =
        Fleet::start("admin.token = 'hunter2'\n", "").await;
    to_redis.cut();
    assert_eq!(cut_off.send("PUT", "/written", &[]).await.reason(), "invalidation-acknowledged");
    assert_eq!(peer.get("/written").await.reason(), "invalidated");
    assert_ne!(cut_off.get("/written").await.text(), "1");
    let token = [("authorization", "Bearer hunter2")];
    assert_eq!(cut_off.ask_admin("POST", "/invalidate", &token, HOOKED).await.status, 200);
    assert_eq!(cut_off.metric("tagcache_hand_overs_total{result=\"accepted\"}").await, 2.0);
    cut_off.stop().await;
    assert_eq!(peer.hits_among(&["/hooked", "/other"], &[]).await, ["/other"]);
    assert_eq!(peer.ask_admin("POST", "/peer", &[], "{}").await.status, 401);
}

#[tokio::test]
async fn it_hands_its_queue_over_when_a_peer_is_back_and_before_it_exits() {
    let Fleet { to_redis, mut cut_off, peer, origin: _origin, redis: _redis } = Fleet::start("", "").await;
    to_redis.cut();
    peer.process.signal("STOP");
    assert_eq!(cut_off.webhook(HOOKED).await.status, 503);
    let tags = serde_json::json!({ "tags": Vec::from_iter((0..5000).map(|n| n.to_string()).chain(["written".into()])) });
    assert_eq!(cut_off.webhook(tags.to_string()).await.status, 503);
    peer.process.signal("CONT");
    peer.wait_until_store_is(true).await;
    cut_off.stop().await;
    assert!(!cut_off.log().contains("leaving with invalidations"), "{}", cut_off.log());
    eventually("the peer knows", async || peer.get("/written").await.reason() == "invalidated").await;
    assert_eq!(peer.get("/hooked").await.reason(), "invalidated");
}

#[tokio::test]
async fn whoever_else_has_a_peers_address_gets_no_token_and_acknowledges_nothing() {
    let stranger = Origin::new(|_| respond(200, &[], "{}")).await;
    let address = format!("replica.address = '{}'\n", stranger.address);
    let mut fleet = Fleet::start("admin.token = 'hunter2'\n", &address).await;
    fleet.to_redis.cut();
    assert_eq!(fleet.cut_off.send("PUT", "/written", &[]).await.reason(), "invalidation-pending");
    assert!(!format!("{:?}", stranger.last()).contains("hunter2"));
    assert!(!String::from_utf8_lossy(&fleet.redis.dump().await).contains("hunter2"));

    // Nor does a replica of another fleet, although it has the same token.
    let other_fleet =
        Proxy::on(Some(&fleet.redis), &fleet.origin, "admin.token = 'hunter2'\nredis.prefix = 'other'").await;
    let call = stranger.last();
    let signature = ["webhook-id", "webhook-timestamp", "webhook-signature"]
        .map(|name| (name, call.header(name).unwrap()));
    assert_eq!(other_fleet.ask_admin("POST", "/peer", &signature, &call.body).await.status, 421);
    assert_eq!(fleet.peer.ask_admin("POST", "/peer", &signature, &call.body).await.status, 200);

    fleet.cut_off.stop().await;
    assert!(fleet.cut_off.log().contains("run tagcache invalidate --all"));
}

#[tokio::test]
async fn without_a_peer_it_marks_its_writes_pending_and_replays_them_before_it_serves() {
    let Fleet { to_redis, cut_off, peer, origin: _origin, redis: _redis } =
        Fleet::start("", NO_LISTENER).await;
    to_redis.cut();
    let write = cut_off.send("PUT", "/written", &[]).await;
    assert_eq!((write.status, write.reason()), (200, "invalidation-pending"));
    let webhook = cut_off.webhook(HOOKED).await;
    assert_eq!((webhook.status, webhook.header("retry-after")), (503, Some("1")));
    assert_eq!(cut_off.get("/other").await.reason(), "store-down");
    assert!(cut_off.metric("tagcache_pending_invalidations").await > 0.0);
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(cut_off.ask_admin("GET", probe, &[], "").await.status, 200);
    }

    to_redis.mend();
    eventually("it serves again", async || cut_off.get("/other").await.is_hit()).await;
    assert_eq!(cut_off.get("/written").await.reason(), "invalidated");
    eventually("the other replica knows", async || peer.get("/hooked").await.reason() == "invalidated").await;
}

#[tokio::test]
async fn a_queue_that_overflows_becomes_one_invalidation_of_everything() {
    let Fleet { to_redis, cut_off, peer, origin: _origin, redis: _redis } =
        Fleet::start("", NO_LISTENER).await;
    to_redis.cut();
    let body = serde_json::json!({ "tags": Vec::from_iter(0..100_000) }).to_string();
    for _ in 0..3 {
        assert_eq!(cut_off.webhook(&body).await.status, 503);
    }
    assert!(cut_off.metric("tagcache_pending_invalidations").await <= 1001.0);
    to_redis.mend();
    eventually("it is applied", async || peer.admin_json("/history").await.to_string().contains("overflow"))
        .await;
    assert_eq!(peer.get("/other").await.reason(), "invalidated");
}

#[tokio::test]
async fn replicas_register_a_name_and_an_address() {
    let fleet = Fleet::start("", "replica = { name = 'left one', address = 'cache-1.internal' }").await;
    let status = fleet.cut_off.admin_json("/status").await;
    let mut replicas = status["replicas"].as_array().unwrap().clone();
    replicas.sort_by_key(|replica| replica["this"] == true);
    assert_eq!(replicas[0]["name"], "left one");
    assert_eq!(replicas[0]["address"], format!("cache-1.internal:{}", fleet.peer.admin.port()));
    assert!(replicas[1]["name"].as_str().unwrap().ends_with(&format!(":{}", fleet.cut_off.admin.port())));
    assert_eq!(replicas[1]["address"], fleet.cut_off.admin.to_string());
}

#[tokio::test]
async fn the_one_peer_that_has_redis_is_found_among_many() {
    let fleet = Fleet::start("", "").await;
    let settings = fleet.to_redis.setting();
    let others = futures_util::future::join_all((0..5).map(|_| Proxy::start(&fleet.origin, &settings))).await;
    for other in &others {
        eventually("it knows them all", async || other.metric("tagcache_replicas").await == 7.0).await;
    }
    fleet.to_redis.cut();
    for other in &others {
        other.wait_until_store_is(false).await;
    }
    for other in &others {
        assert_eq!(other.webhook(HOOKED).await.status, 200);
    }
}
