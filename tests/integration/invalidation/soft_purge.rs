//! Purges that expire entries instead of ending them.

use std::time::Duration;

use crate::support::proxy::{NO_SETTLE, command};
use crate::support::{Headers, Origin, Proxy, Redis, eventually, respond};

crate::on_both_stores!(
    the_old_entry_is_served_while_one_full_fetch_refreshes_it,
    without_a_grace_the_old_entry_is_not_served,
    the_grace_counts_from_the_first_purge,
    a_hard_purge_wins_in_either_order,
    a_purge_during_a_fill_expires_its_entry,
    forgotten_soft_purges_count_as_hard,
);

const SOFT: &str = r#"{"tags": ["a"], "soft": true}"#;
const HARD: &str = r#"{"tags": ["a"]}"#;
/// Its lifetime is past `cache.max_ttl`, which must leave its grace intact.
const WITH_GRACE: Headers<'_> = &[
    ("cache-tags", "a"),
    ("etag", "\"1\""),
    ("cache-control", "max-age=31536000, stale-while-revalidate=600"),
];

/// The first takes the purges, and the last the reads.
async fn fleet(redis: Option<&Redis>, origin: &Origin) -> Vec<Proxy> {
    let mut fleet = vec![Proxy::on(redis, origin, NO_SETTLE).await];
    if redis.is_some() {
        fleet.push(Proxy::on(redis, origin, NO_SETTLE).await);
    }
    fleet
}

async fn the_old_entry_is_served_while_one_full_fetch_refreshes_it(redis: Option<&Redis>) {
    let origin = Origin::with(WITH_GRACE).await;
    let fleet = fleet(redis, &origin).await;
    for proxy in &fleet {
        proxy.warm(&["/"], &[]).await;
    }
    origin.hold();
    assert_eq!(fleet[0].webhook(SOFT).await.json()["soft"], true);
    for proxy in fleet.iter().cycle().take(6) {
        let reply = proxy.get("/").await;
        assert_eq!((reply.reason(), reply.text()), ("stale-while-revalidate", "1"));
    }
    origin.wait_for(2).await;
    origin.release();
    for proxy in &fleet {
        eventually("it is refreshed", async || proxy.get("/").await.is_hit()).await;
        assert_eq!(proxy.get("/").await.text(), "2");
    }
    assert_eq!((origin.count(), origin.last().header("if-none-match")), (2, None));
    assert_eq!(fleet[0].admin_json("/history").await["invalidations"][0]["soft"], true);
}

async fn without_a_grace_the_old_entry_is_not_served(redis: Option<&Redis>) {
    let origin = Origin::obedient().await;
    let proxy = Proxy::on(redis, &origin, NO_SETTLE).await;
    let tagged = ("reply-cache-tags", "a");
    proxy.warm(&["/plain", "/failing"], &[tagged]).await;
    proxy.warm(&["/covered"], &[tagged, ("reply-cache-control", "max-age=60, stale-if-error=60")]).await;
    proxy.invalidate(SOFT).await;
    assert_eq!(proxy.get_with("/plain", &[tagged]).await.reason(), "soft-purged");
    assert_eq!(proxy.get_with("/failing", &[("reply-status", "503")]).await.status, 503);
    assert_eq!(proxy.get_with("/covered", &[("reply-status", "503")]).await.reason(), "stale-if-error");
}

async fn the_grace_counts_from_the_first_purge(redis: Option<&Redis>) {
    let origin =
        Origin::with(&[("cache-tags", "a"), ("cache-control", "max-age=60, stale-while-revalidate=1")]).await;
    let fleet = fleet(redis, &origin).await;
    let reader = fleet.last().unwrap();
    reader.warm(&["/"], &[]).await;
    fleet[0].invalidate(SOFT).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    fleet[0].invalidate(SOFT).await;
    assert_eq!(reader.get("/").await.reason(), "soft-purged");
}

async fn a_hard_purge_wins_in_either_order(redis: Option<&Redis>) {
    let origin = Origin::with(WITH_GRACE).await;
    let fleet = fleet(redis, &origin).await;
    let reader = fleet.last().unwrap();
    for purges in [[SOFT, HARD], [HARD, SOFT]] {
        reader.warm(&["/"], &[]).await;
        for purge in purges {
            fleet[0].invalidate(purge).await;
        }
        assert_eq!(reader.get("/").await.reason(), "invalidated");
    }
}

async fn a_purge_during_a_fill_expires_its_entry(redis: Option<&Redis>) {
    let origin = Origin::with(WITH_GRACE).await;
    let fleet = fleet(redis, &origin).await;
    origin.hold();
    let first = fleet[0].spawn("GET", "/", &[]);
    origin.wait_for(1).await;
    fleet[0].invalidate(SOFT).await;
    let waiter = fleet[0].spawn("GET", "/", &[]);
    fleet[0].wait_for_clients(2).await;
    origin.release();
    assert_eq!(first.await.unwrap().text(), "1");
    assert_eq!(waiter.await.unwrap().text(), "2");
    assert_eq!(fleet.last().unwrap().get("/").await.text(), "2");
}

async fn forgotten_soft_purges_count_as_hard(redis: Option<&Redis>) {
    let origin = Origin::with(WITH_GRACE).await;
    let proxy = Proxy::on(redis, &origin, &format!("{NO_SETTLE}redis.timeout = '3s'")).await;
    let flood = serde_json::json!({ "tags": Vec::from_iter(0..50_000), "soft": true }).to_string();
    for purges in [vec![SOFT; 9], vec![SOFT, &flood]] {
        proxy.warm(&["/"], &[]).await;
        for purge in purges {
            proxy.invalidate(purge).await;
        }
        assert_eq!(proxy.get("/").await.reason(), "invalidated");
    }
}

#[tokio::test]
async fn a_soft_purge_that_the_log_has_lost_counts_as_hard() {
    let (redis, origin) = (Redis::start().await, Origin::with(WITH_GRACE).await);
    let mut first = Proxy::on(Some(&redis), &origin, NO_SETTLE).await;
    first.warm(&["/"], &[]).await;
    first.invalidate(SOFT).await;
    first.stop().await;
    redis.run("DEL tagcache:l").await;
    assert_eq!(Proxy::on(Some(&redis), &origin, NO_SETTLE).await.get("/").await.text(), "2");
}

#[tokio::test]
async fn each_client_can_ask_for_a_soft_purge_and_is_told_so() {
    let origin = Origin::new(|seen| respond(200, WITH_GRACE, seen.number)).await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    let soft = ("fastly-soft-purge", "1");
    let calls: [(&str, &str, Headers<'_>, bool); 8] = [
        ("POST", "/service/s/purge/a", &[soft], true),
        ("POST", "/service/s/purge", &[soft, ("surrogate-key", "a")], true),
        ("POST", "/purge/api.test/item", &[soft], true),
        ("PURGE", "/item", &[soft], true),
        ("PURGEKEYS", "/", &[("xkey-softpurge", "a")], true),
        ("PURGEKEYS", "/", &[("xkey-softpurge", "b"), ("xkey-purge", "a")], false),
        ("POST", "/service/s/purge/a", &[("fastly-soft-purge", "0")], false),
        ("POST", "/service/s/purge_all", &[soft], false),
    ];
    let warm = async || eventually("it is fresh", async || proxy.get("/item").await.is_hit()).await;
    for (method, url, headers, is_soft) in calls {
        warm().await;
        let answer = proxy.ask_admin(method, url, headers, "").await;
        assert_eq!((answer.status, answer.header("fastly-soft-purge").is_some()), (200, is_soft), "{url}");
        let expected = if is_soft { "stale-while-revalidate" } else { "invalidated" };
        assert_eq!(proxy.get("/item").await.reason(), expected, "{url} {headers:?}");
    }
    warm().await;
    let output = command(&["invalidate", "--soft", "a", "--admin", &proxy.admin.to_string()], &[]).await;
    assert!(String::from_utf8_lossy(&output.stdout).starts_with("Soft-purged"), "{output:?}");
    assert_eq!(proxy.get("/item").await.reason(), "stale-while-revalidate");
    assert_eq!(proxy.webhook(r#"{"tags": ["a"], "soft": "yes"}"#).await.status, 400);
}

#[tokio::test]
async fn a_refresh_while_the_tag_settles_keeps_its_grace() {
    let origin = Origin::with(WITH_GRACE).await;
    let proxy = Proxy::start(&origin, "invalidation.settle = '1m'").await;
    proxy.warm(&["/"], &[]).await;
    proxy.invalidate(SOFT).await;
    eventually("it has been refreshed twice", async || {
        let reply = proxy.get("/").await;
        assert!(["hit", "stale-while-revalidate"].contains(&reply.reason()), "{reply:?}");
        reply.text() == "3"
    })
    .await;
    assert_eq!(origin.last().header("if-none-match"), None);
}
