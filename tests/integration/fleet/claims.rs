//! One fetch for the whole fleet.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, Reply, eventually, respond};

const TAGGED: (&str, &str) = ("reply-cache-tags", "a");

async fn fleet(redis: &Redis, origin: &Origin, size: usize) -> Vec<Proxy> {
    let settings = format!("{NO_SETTLE}redis.timeout = '3s'");
    join_all((0..size).map(|_| Proxy::on(Some(redis), origin, &settings))).await
}

async fn waits(fleet: &[Proxy]) -> f64 {
    join_all(fleet.iter().map(|proxy| proxy.metric("tagcache_claim_waits_total"))).await.iter().sum()
}

/// Asks every replica while the origin holds the first one's fetch, and runs `meanwhile` once the others wait.
async fn race(fleet: &[Proxy], origin: &Origin, headers: Headers<'_>, meanwhile: impl Future) -> Vec<Reply> {
    let (fetches, waited) = (origin.count(), waits(fleet).await);
    origin.hold();
    let mut replies = vec![fleet[0].spawn("GET", "/", headers)];
    origin.wait_for(fetches + 1).await;
    replies.extend(fleet[1..].iter().map(|proxy| proxy.spawn("GET", "/", headers)));
    eventually("the others wait", async || waits(fleet).await >= waited + (fleet.len() - 1) as f64).await;
    meanwhile.await;
    origin.release();
    join_all(replies).await.into_iter().map(Result::unwrap).collect()
}

fn bodies(replies: &[Reply]) -> Vec<&str> {
    replies.iter().map(Reply::text).collect()
}

#[tokio::test]
async fn one_replica_fetches_for_all_and_renews_its_claim() {
    let (redis, origin) = (Redis::start().await, Origin::obedient().await);
    let fleet = fleet(&redis, &origin, 4).await;
    let varying = [TAGGED, ("reply-vary", "authorization")];
    let past_a_claims_lifetime = tokio::time::sleep(Duration::from_millis(1600));
    assert_eq!(bodies(&race(&fleet, &origin, &varying, past_a_claims_lifetime).await), ["1"; 4]);
    fleet[1].invalidate_tag("a").await;
    assert_eq!(bodies(&race(&fleet, &origin, &varying, async {}).await), ["2"; 4]);

    // So is a variant that is not the first, and a caller's own entry.
    let others = [("accept-language", "de"), ("authorization", "Bearer ann")];
    for (other, body) in others.into_iter().zip(["3", "4"]) {
        let headers = [TAGGED, varying[1], other];
        assert_eq!(bodies(&race(&fleet, &origin, &headers, async {}).await), [body; 4], "{other:?}");
    }
}

#[tokio::test]
async fn waiters_all_fetch_at_once_if_the_answer_cannot_be_shared() {
    let large = "x".repeat(2 << 20);
    let answers: [(u16, Headers<'static>, &str); 4] = [
        (200, &[("cache-control", "no-store")], ""),
        (200, &[("cache-control", "no-cache"), ("etag", "\"1\"")], ""),
        (404, &[], ""),
        (200, &[("cache-tags", "a")], &large),
    ];
    for (status, headers, body) in answers {
        let body = body.to_owned();
        let (redis, origin) =
            (Redis::start().await, Origin::new(move |_| respond(status, headers, &body)).await);
        let fleet = fleet(&redis, &origin, 4).await;
        let all_ask_while_none_is_answered = async {
            origin.release_up_to(1);
            origin.wait_for(4).await;
        };
        race(&fleet, &origin, &[], all_ask_while_none_is_answered).await;
        assert_eq!(waits(&fleet).await, 3.0, "{headers:?}");
    }
}

#[tokio::test]
async fn nobody_waits_for_long_on_a_fetch_that_hangs() {
    let origin = Origin::new(|seen| {
        let mut response = seen.obey();
        response.extensions_mut().insert(Duration::from_secs(if seen.number == 1 { 3600 } else { 0 }));
        response
    })
    .await;
    let redis = Redis::start().await;
    let fleet = fleet(&redis, &origin, 2).await;
    let hung = fleet[0].spawn("GET", "/", &[TAGGED]);
    origin.wait_for(1).await;
    assert_eq!(fleet[1].get_with("/", &[TAGGED]).await.text(), "2");
    hung.abort();
}

#[tokio::test]
async fn a_waiter_takes_over_from_a_holder_that_dies() {
    let (redis, origin) = (Redis::start().await, Origin::obedient().await);
    let mut fleet = fleet(&redis, &origin, 3).await;
    origin.hold();
    let mut doomed = fleet[0].connect().await;
    tokio::spawn(async move { doomed.send("GET", "/", &[TAGGED], b"").await });
    origin.wait_for(1).await;
    let waiters = [1, 2].map(|replica| fleet[replica].spawn("GET", "/", &[TAGGED]));
    eventually("both wait", async || waits(&fleet).await == 2.0).await;
    let claims: Vec<String> = redis.call(&["KEYS", "tagcache:f:*"]).await;
    assert!(redis.call::<u64>(&["PTTL", &claims[0]]).await <= 750);
    fleet[0].process.kill();
    origin.release();
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap().text(), "2");
    }
}

#[tokio::test]
async fn under_steady_invalidation_a_replica_waits_for_two_fetches_at_most() {
    let (redis, origin) = (Redis::start().await, Origin::obedient().await);
    let fleet = fleet(&redis, &origin, 5).await;
    let overtake_each_fetch = async {
        for (overtaken, then_fetched) in [(1, 2), (2, 5)] {
            fleet[0].invalidate_tag("a").await;
            origin.release_up_to(overtaken);
            origin.wait_for(then_fetched).await;
            eventually("each has seen the next holder", async || waits(&fleet).await == 7.0).await;
        }
    };
    let replies = race(&fleet, &origin, &[TAGGED], overtake_each_fetch).await;
    assert_eq!(HashSet::<&str>::from_iter(bodies(&replies)).len(), 5);
}

/// Each call, as its words, with those of the commands that its script runs.
async fn calls_during(redis: &Redis, work: impl Future) -> Vec<(Vec<String>, Vec<Vec<String>>)> {
    let mut monitor =
        BufReader::new(tokio::net::TcpStream::connect(("127.0.0.1", redis.port)).await.unwrap());
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = monitor.lines();
    lines.next_line().await.unwrap();
    work.await;
    redis.run("ECHO finished").await;
    let mut calls: Vec<(Vec<String>, Vec<_>)> = Vec::new();
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.ends_with("\"finished\"")) {
        let (source, command) = line.split_once("] \"").unwrap();
        let words = command.trim_end_matches('"').split("\" \"").map(str::to_owned).collect();
        match calls.last_mut().filter(|_| source.ends_with("lua")) {
            Some((_, commands)) => commands.push(words),
            None => calls.push((words, Vec::new())),
        }
    }
    calls
}

#[tokio::test]
async fn a_miss_makes_one_call_before_it_fetches_and_scripts_declare_every_key() {
    let (redis, origin) = (Redis::start().await, Origin::obedient().await);
    let mut fleet = Vec::new();
    let mut calls = calls_during(&redis, async {
        fleet = self::fleet(&redis, &origin, 3).await;
        race(&fleet[..2], &origin, &[TAGGED], tokio::time::sleep(Duration::from_millis(300))).await;
        fleet[0].invalidate(r#"{"tags": ["b"], "settle": "1m"}"#).await;
        fleet[0].get("/uncacheable").await;
    })
    .await;

    // The first has the entry that is invalidated in memory, and the last finds it in Redis.
    for replica in [&fleet[0], &fleet[2]] {
        replica.invalidate_tag("a").await;
        origin.hold();
        let mut reply = None;
        let until_fetch = calls_during(&redis, async {
            let fetches = origin.count();
            reply = Some(replica.spawn("GET", "/", &[TAGGED]));
            origin.wait_for(fetches + 1).await;
        })
        .await;
        origin.release();
        assert_eq!(reply.unwrap().await.unwrap().reason(), "invalidated");
        let reads =
            until_fetch.iter().filter(|(call, _)| call.iter().any(|word| word.starts_with("tagcache:e:")));
        assert_eq!(reads.count(), 1);
        calls.extend(until_fetch);
        assert!(fleet[1].get_with("/", &[TAGGED]).await.is_hit());
    }

    for (call, commands) in calls.iter().filter(|(_, commands)| !commands.is_empty()) {
        let declared = &call[3..][..call[2].parse().unwrap()];
        for command in commands {
            let mut keys = command.iter().filter(|word| word.starts_with("tagcache:"));
            assert!(keys.all(|key| declared.contains(key)), "{command:?} in {declared:?}");
        }
    }
    assert!(calls.iter().filter(|(_, commands)| !commands.is_empty()).count() > 20);
}
