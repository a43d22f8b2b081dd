//! Three real proxies between a model of the origin and a model of the shared store, in seeded virtual time.
//!
//! Each read is compared with the writes that were acknowledged before it began.

mod api;
mod peers;
mod rechecks;
mod store;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tagcache::coherence::Coherence;
use tagcache::coherence::Follower;
use tagcache::config::{Config, Settings};
use tagcache::insight::Insight;
use tagcache::invalidation::{Invalidator, Source};
use tagcache::model::TagList;
use tagcache::net::body;
use tagcache::proxy::{Connect, Proxy};
use tagcache::server::Client;
use tagcache::store::Force;
use tagcache::support::forever;
use tagcache::upstream::origin::Origin;
use tokio::time::{Instant, sleep};

use self::api::{Api, Database, ITEMS};
use self::peers::Peers;
use self::store::{Model, Server};
use crate::support::Reply;

const SEEDS: u64 = 16;
const REPLICAS: usize = 3;
const READERS_PER_REPLICA: usize = 5;
const RUN_FOR: Duration = Duration::from_secs(8);

#[derive(Clone)]
struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    fn below(&self, limit: usize) -> usize {
        self.0.lock().usize(..limit)
    }

    async fn pause(&self, most_millis: usize) {
        sleep(Duration::from_millis(self.below(most_millis + 1) as u64)).await;
    }
}

#[derive(Default)]
struct Findings {
    /// How many reads had each reason, and how many shared another's fill.
    reads: BTreeMap<String, u32>,
    stale: Vec<String>,
    hand_overs: u32,
    lost_bids: u32,
    grown_windows: u32,
}

#[derive(Clone)]
struct World {
    seed: u64,
    dice: Dice,
    database: Database,
    acknowledged: Database,
    /// These need only not be served as fresh.
    soft_purged: Database,
    peers: Arc<Peers>,
    server: Arc<Mutex<Server>>,
    findings: Arc<Mutex<Findings>>,
}

impl World {
    async fn start_replica(
        &self,
        replica: usize,
        mut settings: Settings,
        api: Arc<dyn Origin>,
    ) -> &'static Proxy {
        settings.upstream.url = Some("http://api".into());
        settings.cache.memory = bytesize::ByteSize::mib(1);
        settings.invalidation.settle = Duration::ZERO;

        let store =
            Model { server: self.server.clone(), dice: self.dice.clone(), replica, id: replica.to_string() };
        let coherence: &Coherence = forever(Coherence::new(&settings, Some(Arc::new(store))));
        let mut follower = Follower::of(coherence, self.peers.clone()).unwrap();
        self.peers.replicas.lock().push(coherence);
        follower.catch_up().await;
        tokio::spawn(follower.run(std::future::pending()));

        let connect: Connect = Box::new(move |_, _| Ok(api.clone()));
        let invalidator = forever(Invalidator::new(coherence, &settings));
        Box::leak(Box::new(
            Proxy::new(
                Config::of(settings).unwrap(),
                coherence,
                invalidator,
                connect,
                forever(Insight::default()),
            )
            .unwrap(),
        ))
    }

    /// Runs to the end of the simulation.
    async fn disturb_the_store(&self) {
        let start = Instant::now();
        // The first replica is far from the store for long enough that its window grows.
        let far = Duration::from_secs(1)..Duration::from_secs(6);
        let mut cut_off = None;
        while start.elapsed() < RUN_FOR {
            self.dice.pause(40).await;
            let mut server = self.server.lock();
            server.misbehave(&self.dice);
            if self.dice.below(12) == 0 {
                cut_off = Some(self.dice.below(REPLICAS * 3)).filter(|replica| *replica < REPLICAS);
            }
            server.distances = [Some(if far.contains(&start.elapsed()) { 8 } else { 0 }), Some(0), Some(0)];
            cut_off.inspect(|replica| server.distances[*replica] = None);
        }
        let mut findings = self.findings.lock();
        findings.hand_overs += self.peers.accepted();
        findings.lost_bids += self.server.lock().lost_bids;
        findings.grown_windows +=
            u32::from(self.server.lock().longest_window_seen > Duration::from_millis(50));
    }

    async fn keep_reading(self, proxy: &'static Proxy) {
        loop {
            self.dice.pause(4).await;
            let item = self.dice.below(ITEMS);
            let floor = self.acknowledged.get(item);
            let fresh_floor = floor.max(self.soft_purged.get(item));
            let reply = send(proxy, "GET", &format!("/read/{item}")).await;
            let mut findings = self.findings.lock();
            let is_collapsed = reply.header("cache-status").unwrap().contains("collapsed");
            *findings
                .reads
                .entry(if is_collapsed { "collapsed" } else { reply.reason() }.to_owned())
                .or_default() += 1;
            let floor = if reply.reason().starts_with("stale-") { floor } else { fresh_floor };
            if reply.status == 200 && reply.text().parse::<u64>().unwrap() < floor {
                findings
                    .stale
                    .push(format!("item {item} gave {reply:?} after version {floor} was acknowledged"));
            }
        }
    }

    /// Writes through the proxy, or to the database and then as the webhook does.
    async fn keep_writing(self, proxy: &'static Proxy) {
        loop {
            self.dice.pause(80).await;
            let item = self.dice.below(ITEMS);
            if self.dice.below(2) == 0 {
                let reply = send(proxy, "PUT", &format!("/write/{item}")).await;
                if reply.reason() == "invalidation-acknowledged" {
                    self.acknowledged.raise(item, reply.text().parse().unwrap());
                }
                continue;
            }
            let version = self.database.change(item);
            let tags = TagList::from_iter([format!("item:{item}").as_str()]);
            let force = Force::soft_if(self.dice.below(2) == 0);
            if proxy.storage.invalidator.invalidate(force, Source::Webhook, tags, None).await.is_ok() {
                (if force == Force::Soft { &self.soft_purged } else { &self.acknowledged })
                    .raise(item, version);
            }
        }
    }
}

async fn send(proxy: &'static Proxy, method: &str, url: &str) -> Reply {
    let request =
        Request::builder().method(method).uri(url).header("host", "api").body(body::empty()).unwrap();
    let client = Client { ip: Ipv4Addr::LOCALHOST.into(), tls: false, is_ambiguous: false };
    let (head, body) = proxy.serve(request, client).await.into_parts();
    Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body: body.collect().await.unwrap().to_bytes(),
    }
}

async fn simulate(world: World) {
    let second_window =
        [None, Some(0), Some(5), Some(20)][world.seed as usize % 4].map(Duration::from_millis);
    let api = Arc::new(Api { database: world.database.clone(), dice: world.dice.clone() });
    let mut proxies = Vec::new();
    for (replica, window) in [None, second_window, None].into_iter().enumerate() {
        let mut settings = Settings::default();
        settings.redis.window = window;
        proxies.push(world.start_replica(replica, settings, api.clone()).await);
    }
    for proxy in proxies {
        for _ in 0..READERS_PER_REPLICA {
            tokio::spawn(world.clone().keep_reading(proxy));
        }
        tokio::spawn(world.clone().keep_writing(proxy));
    }
    world.disturb_the_store().await;
}

/// Stops after the first seed that has a stale read.
fn run_seeds<F: Future<Output = ()>>(simulate: impl Fn(World) -> F) -> Findings {
    let findings = Arc::new(Mutex::new(Findings::default()));
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in (0..seeds).take_while(|_| findings.lock().stale.is_empty()) {
        println!("seed {seed}");
        let dice = Dice(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let world = World {
                seed,
                peers: Arc::new(Peers::new(dice.clone())),
                dice,
                database: Database::default(),
                acknowledged: Database::default(),
                soft_purged: Database::default(),
                server: Arc::default(),
                findings: findings.clone(),
            };
            world.server.lock().distances = [Some(0); REPLICAS];
            simulate(world).await;
        });
    }
    std::mem::take(&mut findings.lock())
}

#[test]
fn no_read_is_stale_whatever_the_store_does() {
    let Findings { reads, stale, hand_overs, lost_bids, grown_windows } = &run_seeds(simulate);
    assert_eq!(stale.first(), None);
    // A cache that serves nothing is never stale, so every way of serving must have been taken.
    let counts = format!("{hand_overs} hand-overs, {lost_bids} lost bids, {grown_windows} grown windows");
    println!("{reads:?}, {counts}");
    assert!(*hand_overs > 100 && *lost_bids > 100 && *grown_windows > 10, "{counts}");
    for way in [
        "hit",
        "collapsed",
        "revalidated",
        "stale-while-revalidate",
        "stale-if-error",
        "invalidated",
        "soft-purged",
    ] {
        assert!(reads.get(way) > Some(&100), "too few reads were {way}: {reads:?}");
    }
    assert!(reads["hit"] * 3 > reads.values().sum(), "{reads:?}");
}
