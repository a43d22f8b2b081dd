//! A rolling upgrade from 0.1.0. What that version wrote to Redis stands in for its replicas.

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis};

const PARTITIONED: &str = "[[routes]]\npath = '/me'\ncredentials = 'partition'\n";
const ANN: (&str, &str) = ("authorization", "Bearer ann");
const SESSION: (&str, &str) = ("cookie", "sid=1");

/// A read, and the write that ends it, with what 0.1.0 made of each.
struct Golden {
    url: &'static str,
    headers: Headers<'static>,
    entry_tags: &'static [&'static str],
    write_url: &'static str,
    write_headers: Headers<'static>,
    logged_tags: &'static str,
}

const GOLDEN: [Golden; 2] = [
    Golden {
        url: "/Books/01.json",
        headers: &[],
        entry_tags: &["book:1", "all entries", "path /books/01", "below /books"],
        write_url: "/Books/01.json",
        write_headers: &[],
        logged_tags: "path /books/01\npath /\npath /books\n",
    },
    Golden {
        url: "/me",
        headers: &[ANN, SESSION],
        entry_tags: &[
            "book:1",
            "all entries",
            "path /me",
            "credential 3250b57e88faf8362ad0409afb511981",
            "credential b591b83df4308ff5f475d8f1c0b9f1ab",
        ],
        write_url: "/out",
        write_headers: &[ANN],
        logged_tags: "credential b591b83df4308ff5f475d8f1c0b9f1ab\npath /out\npath /\n",
    },
];

/// A 200 with the body `old`, fresh until 2100, in format version 1.
const VERSION_1_VALUE: &[u8] = b"\x01\x00\xc8\x01\x00\x00\x00\x00\x00\
    \x80\xb0\x8f\xe6\xb2\x77\x80\xb0\x8f\xe6\xb2\x77\x80\xb0\x8f\xe6\xb2\x77\x80\xb0\x8f\xe6\xb2\x77\x80\xb0\x8f\xe6\xb2\x77\
    \x03old";

async fn start() -> (Redis, Proxy) {
    let redis = Redis::start().await;
    let origin = Origin::new(|seen| {
        crate::support::respond(200, if seen.is_read() { &[("cache-tags", "book:1")] } else { &[] }, "new")
    })
    .await;
    let proxy = Proxy::on(Some(&redis), &origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    (redis, proxy)
}

/// Leaves in Redis what an invalidation by 0.1.0 does.
async fn invalidate_as_released(redis: &Redis, lines: &str) {
    let script = "local clock = string.format('%.0f', redis.call('INCR', 'tagcache:c'))
        for tag in string.gmatch(ARGV[1], '[^\\n]+') do redis.call('SET', 'tagcache:t:' .. tag, clock, 'XX') end
        redis.call('XADD', 'tagcache:l', clock .. '-0', 'tags', ARGV[1], 'time', '1798894853530', 'settle', '2000', 'source', 'write')
        redis.call('HSET', 'tagcache:s', 'logged', clock)";
    redis.call::<()>(&["EVAL", script, "0", lines]).await;
}

#[tokio::test]
async fn an_invalidation_by_the_released_version_ends_new_entries() {
    let (redis, proxy) = start().await;
    for golden in GOLDEN {
        proxy.warm(&[golden.url, "/me"], golden.headers).await;
        proxy.warm(&["/unrelated"], &[]).await;
        invalidate_as_released(&redis, golden.logged_tags).await;
        // It would wait for the window, as this does.
        proxy.invalidate(r#"{"tags": ["nothing"]}"#).await;
        assert_eq!(proxy.get_with(golden.url, golden.headers).await.reason(), "invalidated");
        assert_eq!(proxy.get("/unrelated").await.reason(), "hit");
    }
    assert_eq!(proxy.metric("tagcache_gaps_total").await + proxy.metric("tagcache_epochs_total").await, 0.0);
}

#[tokio::test]
async fn a_new_invalidation_is_logged_as_the_released_version_reads_it() {
    let (redis, proxy) = start().await;
    for golden in GOLDEN {
        proxy.get_with(golden.url, golden.headers).await;
        redis.wait_for_fills().await;
        for tag in golden.entry_tags {
            assert!(redis.call::<bool>(&["EXISTS", &format!("tagcache:t:{tag}")]).await, "{tag}");
        }
        proxy.send("PUT", golden.write_url, golden.write_headers).await;

        let mut log: Vec<(String, Vec<(String, String)>)> =
            redis.call(&["XRANGE", "tagcache:l", "-", "+"]).await;
        let (id, fields) = log.pop().unwrap();
        let clock: String = redis.call(&["GET", "tagcache:c"]).await;
        assert_eq!(id, format!("{clock}-0"));
        let (names, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        assert_eq!(names[..4], ["tags", "time", "settle", "source"]);
        assert!(values[1].parse::<u64>().is_ok() && values[2] == "0" && values[3] == "write", "{values:?}");
        for tag in golden.logged_tags.lines() {
            assert!(values[0].split_terminator('\n').any(|logged| logged == tag), "{tag}");
            let version: Option<String> = redis.call(&["GET", &format!("tagcache:t:{tag}")]).await;
            assert!(version.is_none_or(|version| version == clock), "{tag}");
        }
    }
}

#[tokio::test]
async fn an_entry_that_the_released_version_stored_is_never_served() {
    let (redis, origin) = (Redis::start().await, Origin::with(&[("cache-control", "max-age=60")]).await);
    Proxy::on(Some(&redis), &origin, "").await.warm(&["/"], &[]).await;
    let key = redis.entry_keys().await.remove(0);
    let mut connection =
        redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    redis::cmd("HSET").arg(key).arg("value").arg(VERSION_1_VALUE).exec_async(&mut connection).await.unwrap();
    let reply = Proxy::on(Some(&redis), &origin, "").await.get("/").await;
    assert_eq!((reply.reason(), reply.text()), ("cold", "2"));
}
