//! The real cache, follower and queue against a model of the shared store, in virtual time.
//!
//! Calls are delayed, reordered and lost; keys are evicted, the log is trimmed and the store rolled back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tagcache::cache::Cache;
use tagcache::coherence::{Coherence, Validity};
use tagcache::config::Settings;
use tagcache::entry::{Clock, Content, Entry};
use tagcache::key::Key;
use tagcache::store::{
    Invalidation, LogRecord, Position, Reply, SharedStore, StoreError, Switch, SyncKind, SyncReply,
};
use tagcache::tag::{EVERYTHING, TagList};
use tagcache::variant::Address;
use tokio::time::{Instant, sleep};

const SEEDS: u64 = 60;
const ITEMS: usize = 6;
const LONGEST_WINDOW: Duration = Duration::from_millis(20);
const RUN_FOR: Duration = Duration::from_secs(3);

/// What a snapshot of the store holds.
#[derive(Clone, Default)]
struct Data {
    clock: Clock,
    epoch: Clock,
    server: u32,
    versions: HashMap<String, Clock>,
    entries: HashMap<Key, (Clock, Arc<Entry>)>,
    log: Vec<LogRecord>,
    windows: HashMap<usize, Duration>,
}

#[derive(Default)]
struct World {
    random: fastrand::Rng,
    data: Data,
    snapshot: Data,
    server: u32,
    /// The truth, and how much of it has been acknowledged, for each item.
    database: [u64; ITEMS],
    acknowledged: [u64; ITEMS],
    reads: u32,
    cached_reads: u32,
    stale: Vec<String>,
    wary_until: Option<Instant>,
}

impl World {
    fn is_trusted(&self, at: Position) -> bool {
        let data = &self.data;
        data.epoch > 0
            && data.server == self.server
            && data.clock >= at.cursor
            && (data.epoch == at.epoch || data.epoch > at.cursor)
    }

    /// The model has no wall clock, so a new epoch may reuse clock values: the hardest case.
    fn ensure_epoch(&mut self, at: Position) {
        if !self.is_trusted(at) {
            let data = &mut self.data;
            data.clock = data.clock.max(at.cursor) + 1;
            (data.epoch, data.server) = (data.clock, self.server);
            self.wary_until = Some(Instant::now() + LONGEST_WINDOW);
            data.log.clear();
            data.versions.insert(EVERYTHING.into(), data.clock);
        }
    }

    fn accepts(&mut self, at: Position, entry: &Entry, stamp: Clock) -> bool {
        if !self.is_trusted(at) {
            return false;
        }
        let data = &mut self.data;
        let newest =
            entry.tags().iter().map(|tag| *data.versions.entry(tag.into()).or_insert(data.clock)).max();
        let since: Vec<_> = data.log.iter().filter(|record| record.clock > stamp).collect();
        let names_ours = |record: &&LogRecord| {
            record.invalidation.tags.iter().any(|tag| entry.tags().iter().any(|ours| ours == tag))
        };
        let can_advance = stamp + since.len() as u64 == data.clock && !since.iter().any(names_ours);
        (data.epoch..=data.clock).contains(&stamp) && (newest <= Some(stamp) || can_advance)
    }

    fn largest_window(&self) -> Duration {
        let wary = self.wary_until.map(|until| until.saturating_duration_since(Instant::now()));
        self.data.windows.values().copied().chain(wary).max().unwrap_or_default()
    }

    fn misbehave(&mut self) {
        let random = &mut self.random;
        match random.u8(..20) {
            0..=7 => self.data.log.clear(),
            8..=11 => _ = self.data.versions.remove(&format!("item:{}", random.usize(..ITEMS))),
            12..=14 => _ = self.data.entries.remove(&Key::of([random.u8(..ITEMS as u8)])),
            15..=17 => self.snapshot = self.data.clone(),
            18 => (self.data, self.server) = (self.snapshot.clone(), self.server + 1),
            _ => self.data = Data::default(),
        }
    }
}

type Shared = Arc<Mutex<World>>;

async fn pause(world: &Shared, most_millis: u64) {
    let millis = world.lock().random.u64(..=most_millis);
    sleep(Duration::from_millis(millis)).await;
}

struct Model {
    world: Shared,
    replica: usize,
    window: Duration,
}

impl Model {
    /// Runs a step atomically, somewhere between the call and its reply, or even after the caller gave up.
    fn call<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Reply<'static, T> {
        let world = self.world.clone();
        let (luck, slowest) = {
            let random = &mut world.lock().random;
            (random.u16(..400), if random.u8(..20) == 0 { 15 } else { 1 })
        };
        let running = tokio::spawn(async move {
            pause(&world, slowest).await;
            let reply = (luck != 0).then(|| step(&mut world.lock()));
            sleep(Duration::from_micros(1)).await;
            pause(&world, slowest).await;
            reply
        });
        async move {
            let reply = if luck == 1 { None } else { running.await.unwrap().filter(|_| luck != 2) };
            reply.ok_or(StoreError::Unavailable("lost".into()))
        }
        .boxed()
    }
}

fn copy(entry: &Entry, stamp: Clock) -> Arc<Entry> {
    Arc::new(Entry::new(
        Content { body: entry.content.body.clone(), ..Content::default() },
        entry.tags(),
        stamp,
    ))
}

impl SharedStore for Model {
    fn sync(&self, at: Position, _: SyncKind) -> Reply<'_, SyncReply> {
        let (replica, window) = (self.replica, self.window);
        self.call(move |world| {
            world.ensure_epoch(at);
            world.data.windows.insert(replica, window);
            let mut unread = world.data.log.iter().filter(|record| record.clock > at.cursor).cloned();
            let (records, complete) = (unread.by_ref().take(3).collect(), unread.next().is_none());
            let Data { epoch, clock, .. } = world.data;
            SyncReply {
                epoch,
                clock,
                records,
                complete,
                largest_window: world.largest_window(),
                ..SyncReply::default()
            }
        })
    }

    fn invalidate<'a>(&'a self, at: Position, invalidation: &'a Invalidation) -> Reply<'a, Duration> {
        let invalidation = invalidation.clone();
        self.call(move |world| {
            world.ensure_epoch(at);
            let data = &mut world.data;
            data.clock += 1;
            for tag in invalidation.tags.iter() {
                data.versions.entry(tag.into()).and_modify(|version| *version = data.clock);
            }
            data.log.push(LogRecord { clock: data.clock, time: 0, invalidation });
            world.largest_window()
        })
    }

    fn read(&self, at: Position, address: Address) -> Reply<'_, Option<Arc<Entry>>> {
        self.call(move |world| {
            let (stamp, entry) = world.data.entries.get(&address.primary).filter(|_| world.is_trusted(at))?;
            let is_valid = entry
                .tags()
                .iter()
                .all(|tag| world.data.versions.get(tag).is_some_and(|version| version <= stamp));
            is_valid.then(|| copy(entry, at.cursor))
        })
    }

    fn write<'a>(&'a self, at: Position, key: Key, entry: &'a Entry) -> Reply<'a, bool> {
        let entry = copy(entry, entry.stamp());
        let stamp = entry.stamp();
        self.call(move |world| {
            let accepted = world.accepts(at, &entry, stamp);
            world.data.entries.extend(accepted.then_some((key, (world.data.clock, entry))));
            accepted
        })
    }

    fn verify<'a>(&'a self, at: Position, entry: &'a Entry) -> Reply<'a, bool> {
        let entry = copy(entry, entry.stamp());
        self.call(move |world| world.accepts(at, &entry, entry.stamp()))
    }

    fn remove(&self, address: Address) -> Reply<'_, ()> {
        self.call(move |world| _ = world.data.entries.remove(&address.primary))
    }

    fn set_bypass(&self, _: Switch) -> Reply<'_, ()> {
        unreachable!("the simulation never bypasses")
    }

    fn deregister(&self) -> Reply<'_, ()> {
        unreachable!("simulated replicas never leave")
    }
}

/// Each item's latest fetch on one replica, for later requests to wait on.
type Fetches = Arc<Mutex<HashMap<usize, Arc<Entry>>>>;

/// The proxy's steps for one read: memory, the store, a fetch under way, and the origin.
async fn read(
    coherence: &Coherence,
    cache: &Cache,
    world: &Shared,
    fetches: &Fetches,
    item: usize,
) -> (Arc<Entry>, bool) {
    let (arrived, key) = (Instant::now(), Key::of([item as u8]));
    if coherence.synced(arrived).await {
        match cache.find(key, |_| None).entry {
            Some((entry, Validity::Valid)) => return (entry, true),
            Some((entry, Validity::Unknown)) if coherence.verify(&entry).await => return (entry, true),
            _ => {}
        }
        if let Some(entry) = cache.load(Address::of_url(key), |_| None).await {
            return (entry, true);
        }
    }
    let under_way = fetches.lock().get(&item).cloned();
    if let Some(entry) = under_way
        && coherence.is_valid_for(&entry, arrived).await
    {
        return (entry, true);
    }
    let fill = coherence.stamp();
    let content = Content { body: world.lock().database[item].to_string().into(), ..Content::default() };
    let entry = cache.new_entry(fill, content, &TagList::from_iter([EVERYTHING, &format!("item:{item}")]), 0);
    fetches.lock().insert(item, entry.clone());
    pause(world, 30).await;
    cache.insert(key, &entry).await;
    (entry, false)
}

async fn keep_reading(coherence: &Coherence, cache: &Cache, world: Shared, fetches: Fetches) {
    loop {
        pause(&world, 4).await;
        let (item, floor) = {
            let world = &mut *world.lock();
            let item = world.random.usize(..ITEMS);
            (item, world.acknowledged[item])
        };
        let (entry, was_cached) = read(coherence, cache, &world, &fetches, item).await;
        let version: u64 = str::from_utf8(&entry.content.body).unwrap().parse().unwrap();
        let world = &mut *world.lock();
        world.reads += 1;
        world.cached_reads += u32::from(was_cached);
        world.stale.extend(
            (version < floor)
                .then(|| format!("item {item} was read at {version} after {floor} was acknowledged")),
        );
    }
}

async fn keep_writing(coherence: &Coherence, world: Shared) {
    loop {
        pause(&world, 80).await;
        let (item, version) = {
            let world = &mut *world.lock();
            let item = world.random.usize(..ITEMS);
            world.database[item] += 1;
            (item, world.database[item])
        };
        let tags = TagList::from_iter([format!("item:{item}").as_str()]);
        if coherence
            .invalidate(Invalidation { tags, settle: Duration::ZERO, source: "write".into() })
            .await
            .is_ok()
        {
            let acknowledged = &mut world.lock().acknowledged[item];
            *acknowledged = version.max(*acknowledged);
        }
    }
}

async fn simulate(seed: u64) -> Shared {
    let world = Arc::new(Mutex::new(World { random: fastrand::Rng::with_seed(seed), ..World::default() }));
    let mut caches = Vec::new();
    for (replica, window) in
        [5, [0, 5, 20][seed as usize % 3], 5].map(Duration::from_millis).into_iter().enumerate()
    {
        let mut settings = Settings::default();
        (settings.redis.window, settings.invalidation.settle) = (window, Duration::ZERO);
        let store = Arc::new(Model { world: world.clone(), replica, window });
        let coherence: &Coherence = Box::leak(Box::new(Coherence::new(&settings, Some(store))));
        let cache: &Cache = Box::leak(Box::new(Cache::new(&settings.cache, coherence).unwrap()));
        let mut follower = coherence.follower().unwrap();
        follower.catch_up().await;
        tokio::spawn(follower.run(std::future::pending()));
        caches.push((coherence, cache));
    }
    for (coherence, cache) in caches {
        let fetches = Fetches::default();
        for _ in 0..3 {
            tokio::spawn(keep_reading(coherence, cache, world.clone(), fetches.clone()));
        }
        tokio::spawn(keep_writing(coherence, world.clone()));
    }
    let end = Instant::now() + RUN_FOR;
    while Instant::now() < end {
        pause(&world, 40).await;
        world.lock().misbehave();
    }
    world
}

#[test]
fn no_read_is_stale_whatever_the_store_does() {
    let (mut reads, mut cached_reads) = (0, 0);
    for seed in 0..SEEDS {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let world = runtime.block_on(simulate(seed));
        let world = world.lock();
        assert!(world.stale.is_empty(), "seed {seed}: {:?}", world.stale);
        (reads, cached_reads) = (reads + world.reads, cached_reads + world.cached_reads);
    }
    println!("{reads} reads, {cached_reads} from the cache");
    assert!(
        cached_reads * 2 > reads,
        "a cache that serves nothing is never stale: {cached_reads} of {reads}"
    );
}
