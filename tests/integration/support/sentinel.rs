//! A primary and its replica, watched by a real Sentinel.

use std::collections::HashMap;

use super::{Redis, eventually};

pub struct Watched {
    pub sentinel: Redis,
    /// The primary comes first.
    pub servers: [Redis; 2],
}

impl Watched {
    pub async fn start() -> Self {
        let first = Redis::start().await;
        let second = Redis::with(&format!("replicaof 127.0.0.1 {}\n", first.port), &[]).await;
        second.wait_for_info("INFO replication", "master_link_status:up").await;
        let watch = format!(
            "sentinel monitor cache 127.0.0.1 {} 1\nsentinel down-after-milliseconds cache 1000\nsentinel failover-timeout cache 3000\n",
            first.port
        );
        Self { sentinel: Redis::with(&watch, &["--sentinel"]).await, servers: [first, second] }
    }

    pub fn settings(&self) -> String {
        format!("redis.url = 'redis://cache'\nredis.sentinels = ['{}']\n", self.sentinel.url())
    }

    pub async fn wait_for_a_good_replica(&self) {
        eventually("the sentinel knows a good replica", async || {
            let known: Vec<HashMap<String, String>> =
                self.sentinel.call(&["SENTINEL", "replicas", "cache"]).await;
            known.iter().any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        })
        .await;
    }
}
