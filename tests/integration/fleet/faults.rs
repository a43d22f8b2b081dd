//! Three real replicas under load while Redis, the network and the replicas themselves fail.
//!
//! Each read is compared with the writes that were acknowledged before it began. `FAULT_READS` has
//! every test repeat its faults until it has checked that many reads.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tagcache::net::body::BoxError;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::proxy::{HOST, NO_SETTLE};
use crate::support::relay::Relay;
use crate::support::sentinel::Watched;
use crate::support::{Connection, Origin, Proxy, Redis, eventually, respond};

const ITEMS: usize = 24;
/// How long a fault lasts, and how long the fleet then runs before the next.
const SPELL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Books {
    database: [AtomicU64; ITEMS],
    acknowledged: [AtomicU64; ITEMS],
    /// Each replica's proxy and admin address; `None` while it is being killed.
    addresses: Mutex<[Option<(SocketAddr, SocketAddr)>; 3]>,
    hits: [AtomicU64; 3],
    reads: AtomicU64,
    writes: AtomicU64,
    pending: AtomicU64,
    phase: Mutex<&'static str>,
    violations: Mutex<Vec<String>>,
    is_over: AtomicBool,
}

impl Books {
    fn report(&self, violation: String) {
        self.violations.lock().push(format!("{}: {violation}", self.phase.lock()));
    }

    async fn read(&self, connection: &mut Connection, replica: usize) -> Result<(), BoxError> {
        let item = fastrand::usize(..ITEMS);
        let floor = self.acknowledged[item].load(SeqCst);
        let reply = connection.send("GET", &format!("/items/{item}"), &[], b"").await?;
        if reply.status != 200 || reply.text().parse::<u64>()? < floor {
            self.report(format!("replica {replica} gave {reply:?} after version {floor} was acknowledged"));
        }
        self.reads.fetch_add(1, SeqCst);
        self.hits[replica].fetch_add(reply.is_hit().into(), SeqCst);
        Ok(())
    }

    /// Writes through the proxy, or to the database and then to the webhook.
    async fn write(&self, proxy: &mut Connection, admin: &mut Connection) -> Result<(), BoxError> {
        sleep(Duration::from_millis(fastrand::u64(..30))).await;
        let item = fastrand::usize(..ITEMS);
        let (version, is_acknowledged) = if fastrand::bool() {
            let reply = proxy.send("PUT", &format!("/items/{item}"), &[], b"").await?;
            (reply.text().parse()?, reply.reason() == "invalidation-acknowledged")
        } else {
            let version = self.database[item].fetch_add(1, SeqCst) + 1;
            // The items have no grace, so a soft purge must hold like a hard one.
            let body = format!(r#"{{"tags": ["item:{item}"], "soft": {}}}"#, fastrand::bool());
            (version, admin.send("POST", "/invalidate", &[], body.as_bytes()).await?.status == 200)
        };
        self.acknowledged[item].fetch_max(if is_acknowledged { version } else { 0 }, SeqCst);
        (if is_acknowledged { &self.writes } else { &self.pending }).fetch_add(1, SeqCst);
        Ok(())
    }

    async fn keep_going(self: Arc<Self>, replica: usize, writes: bool) {
        while !self.is_over.load(SeqCst) {
            let Some((proxy, admin)) = self.addresses.lock()[replica] else {
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let session = async {
                let (mut proxy, mut admin) =
                    (Connection::open(proxy, HOST).await?, Connection::open(admin, HOST).await?);
                while !self.is_over.load(SeqCst) {
                    if writes {
                        self.write(&mut proxy, &mut admin).await?
                    } else {
                        self.read(&mut proxy, replica).await?
                    }
                }
                Ok::<_, BoxError>(())
            };
            if let Err(error) = session.await
                && self.addresses.lock()[replica] == Some((proxy, admin))
            {
                return self.report(format!("a request to replica {replica} failed: {error}"));
            }
        }
    }
}

struct Fleet {
    books: Arc<Books>,
    origin: Origin,
    settings: [String; 3],
    replicas: Vec<Proxy>,
    clients: JoinSet<()>,
}

impl Fleet {
    async fn start(settings: [String; 3]) -> Self {
        let books = Arc::new(Books::default());
        let database = books.clone();
        let origin = Origin::new(move |seen| {
            let item: usize = seen.url["/items/".len()..].parse().unwrap();
            let version = database.database[item].fetch_add((!seen.is_read()).into(), SeqCst)
                + u64::from(!seen.is_read());
            let mut response = respond(200, &[("cache-tags", &format!("item:{item}"))], version);
            // A slow read carries old data past a later write.
            response.extensions_mut().insert(Duration::from_millis(if fastrand::u8(..8) == 0 {
                25
            } else {
                0
            }));
            response
        })
        .await;
        let settings = settings.map(|store| store + NO_SETTLE);
        let mut fleet = Self { books, origin, settings, replicas: Vec::new(), clients: JoinSet::new() };
        for replica in 0..3 {
            fleet.launch(replica).await;
            for writes in [true, false, false, false, false] {
                fleet.clients.spawn(fleet.books.clone().keep_going(replica, writes));
            }
        }
        fleet
    }

    async fn launch(&mut self, replica: usize) {
        let proxy = Proxy::start(&self.origin, &self.settings[replica]).await;
        self.books.addresses.lock()[replica] = Some((proxy.address, proxy.admin));
        self.replicas.insert(replica, proxy);
    }

    /// Waits until hits and writes flow again, and then names the next fault.
    async fn next(&self, phase: &'static str) {
        sleep(SPELL).await;
        for (replica, hits) in self.replicas.iter().zip(&self.books.hits) {
            replica.wait_until_store_is(true).await;
            let before = hits.load(SeqCst);
            eventually(&format!("hits resume after {}", self.books.phase.lock().to_owned()), async || {
                assert_eq!(self.books.violations.lock().first(), None);
                hits.load(SeqCst) > before + 20
            })
            .await;
        }
        // Acknowledgements pause after a change of epoch, and a fault without writes around it proves nothing.
        let before = self.books.writes.load(SeqCst);
        eventually("writes resume", async || self.books.writes.load(SeqCst) > before + 20).await;
        *self.books.phase.lock() = phase;
    }

    async fn has_read_enough(&self) -> bool {
        self.next("between rounds").await;
        self.books.reads.load(SeqCst)
            >= std::env::var("FAULT_READS").map_or(0, |reads| reads.parse().unwrap())
    }

    async fn finish(self, name: &str) {
        self.books.is_over.store(true, SeqCst);
        self.clients.join_all().await;
        let [reads, writes, pending] =
            [&self.books.reads, &self.books.writes, &self.books.pending].map(|n| n.load(SeqCst));
        let hits: u64 = self.books.hits.iter().map(|hits| hits.load(SeqCst)).sum();
        println!("{name}: {reads} reads, {hits} hits, {writes} writes acknowledged, {pending} pending");
        assert_eq!(self.books.violations.lock().first(), None);
        let waits =
            join_all(self.replicas.iter().map(|replica| replica.metric("tagcache_claim_waits_total"))).await;
        assert!(waits.iter().sum::<f64>() > 0.0, "no replica waited for another's fetch");
        assert!(writes > 20, "too few writes were acknowledged to prove anything");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_read_is_stale_or_fails_through_faults_of_one_redis() {
    let mut redis = Redis::start().await;
    let relays = [Relay::to(redis.port).await, Relay::to(redis.port).await];
    let mut fleet = Fleet::start([relays[0].setting(), relays[1].setting(), redis.setting()]).await;
    loop {
        for (phase, command) in [
            ("flush", "FLUSHALL"),
            ("script flush", "SCRIPT FLUSH"),
            ("cut connections", "CLIENT KILL TYPE normal"),
        ] {
            fleet.next(phase).await;
            redis.run(command).await;
        }
        fleet.next("Redis paused").await;
        redis.process.signal("STOP");
        sleep(SPELL).await;
        redis.process.signal("CONT");

        fleet.next("Redis killed").await;
        redis.process.kill();
        sleep(SPELL).await;
        redis.restart().await;

        fleet.next("old snapshot").await;
        redis.run("SAVE").await;
        sleep(SPELL).await;
        redis.restart().await;

        for policy in ["noeviction", "allkeys-lru"] {
            fleet.next(policy).await;
            redis.run(&format!("CONFIG SET maxmemory-policy {policy}")).await;
            redis.run("CONFIG SET maxmemory 1").await;
            sleep(SPELL).await;
            redis.run("CONFIG SET maxmemory 0").await;
        }

        fleet.next("a replica cut off while the log is lost").await;
        relays[0].cut();
        sleep(SPELL).await;
        relays[0].mend();
        for _ in 0..40 {
            redis.run("DEL tagcache:l").await;
            sleep(SPELL / 100).await;
        }

        fleet.next("a replica cut off from Redis alone, and then stopped").await;
        relays[0].cut();
        let pending = fleet.books.pending.load(SeqCst);
        let handed_over =
            async || fleet.replicas[0].metric("tagcache_hand_overs_total{result=\"accepted\"}").await;
        let before = handed_over().await;
        eventually("writes go through peers", async || handed_over().await > before + 20.0).await;
        assert_eq!(fleet.books.pending.load(SeqCst), pending);
        fleet.books.addresses.lock()[0] = None;
        fleet.replicas.remove(0).stop().await;
        relays[0].mend();
        fleet.launch(0).await;

        fleet.next("Redis moves away from a replica, and back").await;
        for (each_way, is_reached) in
            [(10, (|window| window > 0.06) as fn(f64) -> bool), (0, |window| window < 0.06)]
        {
            relays[1].slow_down(Duration::from_millis(each_way));
            let window = async || fleet.replicas[1].metric("tagcache_window_seconds").await;
            eventually("the window follows", async || is_reached(window().await)).await;
            sleep(SPELL).await;
        }

        fleet.next("a replica paused").await;
        fleet.replicas[1].process.signal("STOP");
        sleep(SPELL).await;
        fleet.replicas[1].process.signal("CONT");

        fleet.next("a replica killed").await;
        fleet.books.addresses.lock()[2] = None;
        drop(fleet.replicas.remove(2));
        fleet.launch(2).await;
        if fleet.has_read_enough().await {
            return fleet.finish("one Redis").await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_read_is_stale_or_fails_through_sentinel_failovers() {
    let mut watched = Watched::start().await;
    let settings = watched.settings();
    let fleet = Fleet::start([(); 3].map(|()| settings.clone())).await;
    loop {
        for is_crash in [false, true] {
            fleet.next(if is_crash { "primary killed" } else { "primary deposed alive" }).await;
            watched.wait_for_a_good_replica().await;
            let Watched { sentinel, servers } = &mut watched;
            let [old, new] = &mut *servers;
            if is_crash {
                old.process.kill()
            } else {
                sentinel.run("SENTINEL FAILOVER cache").await
            }
            sentinel.wait_for_info("INFO sentinel", &format!("address=127.0.0.1:{}", new.port)).await;
            fleet.next("the old primary rejoins").await;
            if is_crash {
                old.restart().await;
            }
            old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port)).await;
            old.wait_for_info("INFO replication", "master_link_status:up").await;
            servers.swap(0, 1);
        }
        if fleet.has_read_enough().await {
            return fleet.finish("Sentinel").await;
        }
    }
}

async fn node_id(node: &Redis) -> String {
    node.call(&["CLUSTER", "MYID"]).await
}

/// Moves a slot key by key, so that for a while some of its keys are on each node.
async fn migrate(slot: &str, from: &Redis, to: &Redis) {
    let (source, target) = (node_id(from).await, node_id(to).await);
    to.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {source}")).await;
    from.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {target}")).await;
    while let Some(key) = from.call::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", slot, "1"]).await.pop() {
        from.call::<String>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), &key, "0", "5000", "REPLACE"])
            .await;
    }
    for node in [to, from] {
        node.run(&format!("CLUSTER SETSLOT {slot} NODE {target}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_read_is_stale_or_fails_through_a_cluster_failover_and_slot_migrations() {
    let mut nodes = Vec::new();
    for _ in 0..4 {
        nodes.push(
            Redis::with(
                "cluster-enabled yes\ncluster-node-timeout 1000\ncluster-replica-validity-factor 0\n",
                &[],
            )
            .await,
        );
    }
    // The prefix's slot starts on node 0, whose replica is node 3.
    let slot = nodes[0].call::<u16>(&["CLUSTER", "KEYSLOT", "{tagcache}"]).await.to_string();
    let others: Vec<_> =
        (0..16_384).map(|n| n.to_string()).filter(|n| *n != slot && n != "0" && n != "1").collect();
    nodes[0].run(&format!("CLUSTER ADDSLOTS {slot} {}", others.join(" "))).await;
    for (node, own_slot) in nodes[1..3].iter().zip(0..) {
        node.run(&format!("CLUSTER ADDSLOTS {own_slot}")).await;
    }
    for (index, node) in nodes.iter().enumerate() {
        node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1)).await;
    }
    for node in &nodes[1..] {
        node.run(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[0].port)).await;
    }
    for node in &nodes {
        node.wait_for_info("CLUSTER INFO", "cluster_known_nodes:4").await;
        node.wait_for_info("CLUSTER INFO", "cluster_state:ok").await;
    }
    nodes[3].run(&format!("CLUSTER REPLICATE {}", node_id(&nodes[0]).await)).await;
    let settings = format!(
        "redis = {{ url = '{}', cluster = true, cluster_nodes = ['127.0.0.1:{}'], prefix = '{{tagcache}}' }}\n",
        nodes[0].url(),
        nodes[2].port
    );
    let fleet = Fleet::start([(); 3].map(|()| settings.clone())).await;
    loop {
        nodes[3].wait_for_info("INFO replication", "master_link_status:up").await;
        fleet.next("slot migrates").await;
        migrate(&slot, &nodes[0], &nodes[1]).await;
        fleet.next("slot migrates back").await;
        migrate(&slot, &nodes[1], &nodes[0]).await;

        fleet.next("primary killed").await;
        nodes[0].process.kill();
        nodes[3].wait_for_info("INFO replication", "role:master").await;
        fleet.next("the old primary rejoins").await;
        nodes[0].restart().await;
        nodes.swap(0, 3);
        if fleet.has_read_enough().await {
            return fleet.finish("Cluster").await;
        }
    }
}
