//! A wall clock that is set back.

use std::process::Command;

use crate::support::process::run;
use crate::support::proxy::BINARY;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

crate::on_both_stores!(entries_go_on_ageing);

/// A replica whose wall clock is off by what the file says, while its monotonic one runs true.
async fn replica(redis: Option<&Redis>, origin: &Origin, offset: &std::path::Path) -> Proxy {
    let library = run("faketime", &["-m", "now", "printenv", "LD_PRELOAD"]).await;
    let mut command = Command::new(BINARY);
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", offset);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let settings = redis.map(Redis::setting).unwrap_or_default();
    Proxy::launch_from(command, &["serve", "--upstream", &origin.url()], &settings).await.unwrap()
}

async fn entries_go_on_ageing(redis: Option<&Redis>) {
    let origin = Origin::new(|seen| respond(200, &[("cache-control", "max-age=3")], seen.number)).await;
    let offset = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&offset, "+0").unwrap();
    let proxy = replica(redis, &origin, offset.path()).await;
    proxy.warm(&["/"], &[]).await;

    std::fs::write(&offset, "-1h").unwrap();
    proxy.process.signal("HUP");
    eventually("the clock is seen to be back", async || {
        let line: serde_json::Value = serde_json::from_str(proxy.log().lines().last().unwrap()).unwrap();
        let logged = humantime::parse_rfc3339(line["timestamp"].as_str().unwrap()).unwrap();
        logged.elapsed().is_ok_and(|ago| ago.as_secs() > 3000)
    })
    .await;
    eventually("it expires", async || proxy.get("/").await.text() == "2").await;
    let hit = proxy.get("/").await;
    assert!(hit.is_hit() && hit.ttl() <= 3, "{hit:?}");
}

/// While Redis's wall clock is behind, a new epoch can begin at a clock that a replica has already reached.
#[tokio::test]
async fn a_new_epoch_is_noticed_even_at_a_clock_that_was_seen_before() {
    let (redis, origin) = (Redis::start().await, Origin::tagged_by_url().await);
    let proxy = Proxy::on(Some(&redis), &origin, "invalidation.settle = '0s'\nredis.window = '0s'").await;
    let flush = "local clock, server = redis.call('GET', 'tagcache:c'), redis.call('HMGET', 'tagcache:s', 'server', 'roster')
        redis.call('FLUSHALL')
        redis.call('SET', 'tagcache:c', clock)
        redis.call('HSET', 'tagcache:s', 'epoch', clock, 'server', server[1], 'roster', server[2])";
    proxy.invalidate_tag("other").await;
    proxy.warm(&["/item"], &[]).await;
    redis.call::<()>(&["EVAL", flush, "0"]).await;
    assert_eq!(proxy.get("/item").await.reason(), "invalidated");
}

#[tokio::test]
async fn an_entry_that_redis_keeps_for_longer_than_it_was_given_is_a_miss() {
    let (redis, origin) = (Redis::start().await, Origin::with(&[("cache-control", "max-age=60")]).await);
    Proxy::on(Some(&redis), &origin, "").await.warm(&["/"], &[]).await;
    // This is what a step back of Redis's own clock does to it.
    redis.run(&format!("PEXPIRE {} 660000", redis.entry_keys().await[0])).await;
    assert_eq!(Proxy::on(Some(&redis), &origin, "").await.get("/").await.reason(), "cold");
}
