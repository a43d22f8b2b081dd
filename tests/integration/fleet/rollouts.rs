//! Replicas whose settings differ in what changes invalidate.

use crate::support::proxy::NO_SETTLE;
use crate::support::relay::Relay;
use crate::support::{Origin, Proxy, Redis, eventually};

/// Routes for reading and editing a film under this tag, and for reading an actor.
fn settings(tag: &str) -> String {
    format!(
        "{NO_SETTLE}route_defaults.ttl = '1h'
        routes = [
            {{ path = '/films/{{id}}', tags = ['{tag}:{{id}}'] }},
            {{ path = '/edit/{{id}}', invalidates = ['{tag}:{{id}}'] }},
            {{ path = '/actors/{{id}}', tags = ['actor:{{id}}'], invalidates = ['actor:{{id}}'] }},
        ]\n"
    )
}

/// Asserts that what `reader` gives after the write was fetched after it. The origin answers with a count.
async fn reads_the_write(origin: &Origin, writer: &Proxy, write: &str, reader: &Proxy, url: &str) {
    for _ in 0..2 {
        reader.get(url).await;
    }
    assert_eq!(writer.send("POST", write, &[]).await.reason(), "invalidation-acknowledged");
    let written = origin.count();
    let reply = reader.get(url).await;
    assert!(reply.text().parse::<usize>().unwrap() > written, "{reply:?}");
}

async fn caches_again(proxy: &Proxy, url: &str) {
    eventually("it is cached again", async || proxy.get(url).await.is_hit()).await;
}

#[tokio::test]
async fn replicas_with_renamed_tags_read_each_others_writes_and_other_routes_keep_their_entries() {
    let (origin, redis) = (Origin::with(&[]).await, Redis::start().await);
    let mut old = Proxy::on(Some(&redis), &origin, &settings("film")).await;
    old.warm(&["/films/1", "/actors/1"], &[]).await;
    let new = Proxy::on(Some(&redis), &origin, &settings("movie")).await;
    reads_the_write(&origin, &new, "/edit/1", &old, "/films/1").await;
    reads_the_write(&origin, &old, "/edit/1", &new, "/films/1").await;
    for replica in [&old, &new] {
        assert_eq!(replica.get("/films/1").await.reason(), "settings-differ");
        assert_eq!(replica.get("/actors/1").await.reason(), "hit");
    }

    old.stop().await;
    caches_again(&new, "/films/1").await;
    new.send("POST", "/edit/2", &[]).await;
    assert_eq!(new.hits_among(&["/films/1", "/actors/1"], &[]).await, ["/films/1", "/actors/1"]);
}

#[tokio::test]
async fn a_reload_of_one_replica_is_as_safe() {
    let (origin, redis) = (Origin::with(&[]).await, Redis::start().await);
    let first = Proxy::on(Some(&redis), &origin, &settings("film")).await;
    let second = Proxy::on(Some(&redis), &origin, &settings("film")).await;
    second.warm(&["/films/1", "/actors/1"], &[]).await;
    first.reload(&(redis.setting() + &settings("movie"))).await;
    reads_the_write(&origin, &first, "/edit/1", &second, "/films/1").await;
    reads_the_write(&origin, &second, "/edit/1", &first, "/films/1").await;

    second.reload(&(redis.setting() + &settings("movie"))).await;
    reads_the_write(&origin, &first, "/edit/1", &second, "/films/1").await;
    for replica in [&first, &second] {
        caches_again(replica, "/films/1").await;
        assert_eq!(replica.get("/actors/1").await.reason(), "hit");
    }
}

#[tokio::test]
async fn a_replica_that_is_cut_off_and_misses_the_change_still_reaches_the_new_tags() {
    let (origin, redis) = (Origin::with(&[]).await, Redis::start().await);
    let relay = Relay::to(redis.port).await;
    let new = Proxy::on(Some(&redis), &origin, &settings("film")).await;
    let old = Proxy::start(&origin, &(relay.setting() + &settings("film"))).await;
    relay.cut();
    old.wait_until_store_is(false).await;
    new.reload(&(redis.setting() + &settings("movie"))).await;
    caches_again(&new, "/films/1").await;
    reads_the_write(&origin, &old, "/edit/1", &new, "/films/1").await;
}

#[tokio::test]
async fn rolling_back_revives_no_entry() {
    let (origin, redis) = (Origin::with(&[]).await, Redis::start().await);
    let embedded = Proxy::start(&origin, &settings("film")).await;
    embedded.warm(&["/films/1", "/actors/1"], &[]).await;
    embedded.reload(&settings("movie")).await;
    embedded.send("POST", "/edit/1", &[]).await;
    embedded.reload(&settings("film")).await;
    assert_eq!(embedded.hits_among(&["/films/1", "/actors/1"], &[]).await, ["/actors/1"]);

    // No two of these run at once.
    let mut replica = Proxy::on(Some(&redis), &origin, &settings("film")).await;
    replica.warm(&["/films/1", "/actors/1"], &[]).await;
    replica.stop().await;
    let mut replica = Proxy::on(Some(&redis), &origin, &settings("movie")).await;
    replica.send("POST", "/edit/1", &[]).await;
    replica.stop().await;
    let replica = Proxy::on(Some(&redis), &origin, &settings("film")).await;
    assert_eq!(replica.hits_among(&["/films/1", "/actors/1"], &[]).await, ["/actors/1"]);
}

#[tokio::test]
async fn a_narrower_route_exact_writes_and_a_mapping_count_as_changes() {
    let (origin, redis) = (Origin::with(&[]).await, Redis::start().await);
    let common = format!(
        "{NO_SETTLE}route_defaults.ttl = '1h'
        [[routes]]\npath = '/edit/{{*rest}}'\ninvalidates = ['films']
        [[routes]]\npath = '/list'\ntags = ['films']
        [[routes]]\npath = '/reviews/{{id}}'\ntags = ['review:{{id}}']
        [[routes]]\npath = '/shops/{{*rest}}'\n"
    );
    let mapping = "[[tables]]\nname = 'reviews'\ntags = ['review:{id}']";
    let old = Proxy::on(Some(&redis), &origin, &format!("{common}{mapping}")).await;
    old.warm(&["/list", "/shops", "/reviews/1"], &[]).await;
    let changed = format!("{common}exact_writes = true\n[[routes]]\npath = '/edit/cast/{{id}}'");
    let new = Proxy::on(Some(&redis), &origin, &changed).await;
    assert_eq!(old.get("/reviews/1").await.reason(), "settings-differ");
    reads_the_write(&origin, &new, "/edit/cast/1", &old, "/list").await;
    reads_the_write(&origin, &new, "/shops/1", &old, "/shops").await;
}

#[tokio::test]
async fn a_wildcard_ends_everything_while_a_replica_that_knows_none_is_registered() {
    let (origin, redis) = (Origin::tagged_by_url().await, Redis::start().await);
    let settings = format!("{NO_SETTLE}[[routes]]\npath = '/edit'\ninvalidates = ['film:{{query.id}}']");
    let proxy = Proxy::on(Some(&redis), &origin, &settings).await;
    for spared in [&["/actor:1"][..], &[]] {
        proxy.warm(&["/film:1", "/actor:1"], &[]).await;
        if spared.is_empty() {
            // As 0.2.0 registers.
            let now = tagcache::support::time::wall_time();
            redis.call::<()>(&["HSET", "tagcache:r", "released", &format!("{now} 5000")]).await;
            redis.call::<()>(&["HSET", "tagcache:a", "released", "0 127.0.0.1:1 released"]).await;
        }
        proxy.send("POST", "/edit", &[]).await;
        assert_eq!(proxy.hits_among(&["/film:1", "/actor:1"], &[]).await, spared);
    }
}
