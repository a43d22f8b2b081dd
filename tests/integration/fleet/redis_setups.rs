//! Redis as people run it, and the set-ups that are refused at start-up.

use std::time::Duration;

use crate::support::process::free_port;
use crate::support::relay::Relay;
use crate::support::{Certificates, Origin, Proxy, Redis, eventually};

async fn caches_with(settings: &str) -> Proxy {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, settings).await;
    proxy.warm(&["/"], &[]).await;
    proxy.invalidate(r#"{"tags": ["a"], "settle": "0s"}"#).await;
    assert_eq!(proxy.get("/").await.reason(), "invalidated");
    proxy
}

async fn is_refused(settings: &str, cause: &str) {
    let log =
        Proxy::launch(&["serve", "--upstream", "http://127.0.0.1:1"], settings).await.err().expect(cause);
    assert!(log.contains(cause) && !log.contains("hunter"), "expected {cause:?} in: {log}");
}

#[tokio::test]
async fn tls_needs_the_right_authority() {
    let (files, port) = (Certificates::new(), free_port());
    let (cert, key, ca) = (files.path("cert"), files.path("key"), files.path("ca"));
    let _redis = Redis::with(
        &format!("tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-auth-clients no\n"),
        &[],
    )
    .await;
    let url = format!("redis.url = 'rediss://127.0.0.1:{port}'\n");
    caches_with(&format!("{url}redis.ca_file = '{ca}'")).await;
    is_refused(&url, "not trusted").await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_taken_only_when_verifying_is_off() {
    let (files, port) = (Certificates::self_signed(), free_port());
    let (cert, key) = (files.path("cert"), files.path("key"));
    let tls = format!("tls-port {port}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-auth-clients no\n");
    let _redis = Redis::with(&tls, &[]).await;
    let url = format!("redis.url = 'rediss://127.0.0.1:{port}'\n");
    is_refused(&url, "redis.verify_certificate").await;
    caches_with(&format!("{url}redis.verify_certificate = false")).await;
}

#[tokio::test]
async fn an_acl_user_logs_in_with_a_password_file() {
    let users = "user cache on >hunter%2 ~tagcache:* +@all -@dangerous +info\n\
                 user no-streams on >hunter2 ~* +@all -@stream\n\
                 user elsewhere on >hunter2 ~other:* +@all\nrequirepass hunter3\n";
    let redis = Redis::with(users, &[]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hunter%2\r\n").unwrap();
    let url = |login: &str| format!("redis.url = 'redis://{login}127.0.0.1:{}'\n", redis.port);
    caches_with(&format!("{}redis.password_file = '{}'", url("cache@"), file.path().display())).await;
    is_refused(&url("cache:hunter4@"), "refused the password").await;
    is_refused(&url(""), "needs a password").await;
    is_refused(&url("no-streams:hunter2@"), "XADD").await;
    is_refused(&url("elsewhere:hunter2@"), "lacks a permission").await;
}

#[tokio::test]
async fn without_info_a_closed_connection_starts_an_epoch_but_a_timeout_does_not() {
    let redis = Redis::with("user cache on >p ~* +@all -@dangerous\n", &[]).await;
    let proxy = caches_with(&format!("redis.url = 'redis://cache:p@127.0.0.1:{}'", redis.port)).await;
    assert!(proxy.log().contains("refuses INFO"));
    redis.process.signal("STOP");
    proxy.wait_until_store_is(false).await;
    redis.process.signal("CONT");
    proxy.wait_until_store_is(true).await;
    assert!(proxy.get("/").await.is_hit());
    redis.run("CLIENT KILL USER cache").await;
    eventually("an epoch begins", async || proxy.metric("tagcache_epochs_total").await >= 1.0).await;
    assert_eq!(proxy.get("/").await.reason(), "invalidated");
}

#[tokio::test]
async fn a_fenced_primary_counts_as_down() {
    let redis = Redis::start().await;
    let proxy = caches_with(&redis.setting()).await;
    redis.run("CONFIG SET min-replicas-to-write 1").await;
    proxy.wait_until_store_is(false).await;
    assert_eq!(proxy.get("/").await.reason(), "store-down");
}

#[tokio::test]
async fn a_server_of_the_wrong_kind_is_refused() {
    let primary = Redis::start().await;
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}\n", primary.port), &[]).await;
    let sentinel = Redis::with("", &["--sentinel"]).await;
    let cluster = Redis::with("cluster-enabled yes\n", &[]).await;
    let slots: Vec<_> = (0..16_384).map(|slot| slot.to_string()).collect();
    cluster.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" "))).await;
    cluster.wait_for_info("CLUSTER INFO", "cluster_state:ok").await;

    is_refused(&replica.setting(), "read-only replica").await;
    is_refused(&sentinel.setting(), "lacks a command").await;
    // A Cluster of one node answers as a sharding proxy does.
    is_refused(&cluster.setting(), "give redis.prefix a hash tag").await;
    caches_with(&(cluster.setting() + "redis.prefix = '{a}'")).await;
    is_refused(&(cluster.setting() + "redis.cluster = true"), "hash tag").await;
    is_refused(&(primary.setting() + "redis.cluster = true\nredis.prefix = '{a}'"), "not a Cluster").await;
    is_refused(&format!("redis.url = '{}/99'", primary.url()), "database").await;
    is_refused(
        &format!("redis.url = 'redis://typo'\nredis.sentinels = ['{}']", sentinel.url()),
        "no primary called typo",
    )
    .await;
}

#[tokio::test]
async fn without_info_a_replica_that_starts_trusts_nothing() {
    let mut redis = Redis::with("user cache on >p ~* +@all -@dangerous\n", &[]).await;
    let settings = format!("redis.url = 'redis://cache:p@127.0.0.1:{}'", redis.port);
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let mut before = Proxy::start(&origin, &settings).await;
    before.get("/").await;
    redis.wait_for_fills().await;
    redis.run("SAVE").await;
    before.invalidate(r#"{"tags": ["a"]}"#).await;
    before.stop().await;
    redis.restart().await;
    assert_eq!(Proxy::start(&origin, &settings).await.get("/").await.text(), "2");
}

#[tokio::test]
async fn a_replica_on_a_slow_link_reconnects() {
    let redis = Redis::start().await;
    let relay = Relay::to(redis.port).await;
    let proxy = caches_with(&relay.setting()).await;
    relay.cut();
    proxy.wait_until_store_is(false).await;
    relay.slow_down(Duration::from_millis(55));
    relay.mend();
    proxy.wait_until_store_is(true).await;
}

#[tokio::test]
async fn either_connection_is_replaced_when_it_dies_silently() {
    for connection in 0..2 {
        let redis = Redis::start().await;
        let relay = Relay::to(redis.port).await;
        let proxy = caches_with(&relay.setting()).await;
        relay.deafen(connection);
        let stored = redis.entry_keys().await.len();
        eventually("entries reach Redis again", async || {
            proxy.get(&format!("/{}", fastrand::u64(..))).await;
            redis.entry_keys().await.len() > stored + 1
        })
        .await;
    }
}
