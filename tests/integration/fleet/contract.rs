//! One contract for both stores. Entries are written through one cache and read through another, so
//! that on Redis every verdict rests on what the scripts keep.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use tagcache::cache::{Cache, CacheRequest, Claiming, Insertion};
use tagcache::coherence::Follower;
use tagcache::coherence::{Coherence, PeerClient, Stamp, Validity};
use tagcache::config::{Secret, Settings};
use tagcache::model::{Address, Content, EVERYTHING, Entry, Headers, Key, Lifetime, TagList, Vary};
use tagcache::store::redis::RedisStore;
use tagcache::store::{Force, Invalidation, Member, Offer, Position, SharedStore, SyncKind, Window};
use tagcache::support::time::steady_time;
use tokio::time::Instant;

use crate::support::{Redis, eventually};

crate::on_both_stores!(
    an_entry_comes_back_whole,
    an_entry_expires_at_its_boundary,
    an_invalidation_between_stamp_and_write_refuses_it,
    a_stamp_from_the_future_is_refused,
    any_one_of_several_tags_invalidates,
    an_unrelated_tag_neither_invalidates_nor_refuses,
    each_invalidation_moves_the_clock_by_one,
    a_lost_tag_does_not_revive_what_it_invalidated,
    a_lost_clock_voids_entries_and_fills_from_before,
    a_recreated_tag_does_not_revive_an_old_entry,
    a_tag_invalidated_and_then_lost_during_a_fill_refuses_it,
    a_dropped_entry_is_gone_and_fences_nothing,
);

const MINUTE: u64 = 60_000;

struct Store<'a> {
    redis: Option<&'a Redis>,
    coherence: &'static Coherence,
    cache: &'static Cache,
}

fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.cache.max_ttl = Duration::from_secs(600);
    settings.cache.memory = bytesize::ByteSize::mib(16);
    settings.invalidation.settle = Duration::ZERO;
    settings.redis.timeout = Duration::from_secs(3);
    settings
}

async fn shared(redis: &Redis) -> RedisStore {
    RedisStore::open(&Secret::from(redis.url().as_str()), &settings(), settings().admin.listen).await.unwrap()
}

struct Anyone;

impl CacheRequest for Anyone {
    fn selection(&self, _: &Vary) -> Option<Key> {
        None
    }

    fn flight_key(&self, address: Address) -> Key {
        address.primary
    }
}

struct NoPeers;

impl PeerClient for NoPeers {
    fn hand_over<'a>(
        &'a self,
        _: &'a Member,
        _: &'a Invalidation,
    ) -> BoxFuture<'a, anyhow::Result<Duration>> {
        async { anyhow::bail!("these replicas have no listeners") }.boxed()
    }
}

fn content(body: &[u8], ttl: u64) -> Content {
    let (now, end) = (steady_time(), steady_time() + ttl);
    let lifetime = Lifetime { born: now, fresh_until: end, keep_until: end, ..Lifetime::default() };
    Content { body: Bytes::copy_from_slice(body), lifetime, ..Content::default() }
}

fn tag_list(tags: &[&str]) -> TagList {
    tags.iter().copied().chain([EVERYTHING]).collect()
}

impl<'a> Store<'a> {
    async fn open(redis: Option<&'a Redis>) -> Self {
        let mut store: Option<Arc<dyn SharedStore>> = None;
        if let Some(redis) = redis {
            store = Some(Arc::new(shared(redis).await));
        }
        let coherence: &Coherence = Box::leak(Box::new(Coherence::new(&settings(), store)));
        if let Some(mut follower) = Follower::of(coherence, Arc::new(NoPeers)) {
            follower.catch_up().await;
            tokio::spawn(follower.run(std::future::pending().boxed()));
        }
        Self {
            redis,
            coherence,
            cache: Box::leak(Box::new(Cache::new(&settings().cache, coherence).unwrap())),
        }
    }

    async fn stamp(&self) -> Stamp {
        assert!(self.coherence.wait_for_sync(Instant::now()).await);
        self.coherence.stamp()
    }

    async fn write(&self, key: &str, fill: Stamp, content: Content, tags: &[&str]) -> bool {
        let entry = self.cache.new_entry(fill, content, &tag_list(tags), steady_time());
        let stored = self.cache.insert(Key::of(key), &entry, None).await == Insertion::Stored;
        self.cache.shared.finish_offers().await;
        // Whatever the replica decided, the script must refuse by itself.
        if let Some(redis) = self.redis.filter(|_| !stored) {
            let store = shared(redis).await;
            assert!(!store.write(position(&store).await, offer(key, &entry)).await.unwrap());
        }
        stored
    }

    async fn fill(&self, key: &str, tags: &[&str]) {
        assert!(self.write(key, self.stamp().await, content(b"body", MINUTE), tags).await);
    }

    async fn read(&self, key: &str) -> Option<Arc<Entry>> {
        let entry = match self.redis {
            Some(_) => {
                let other = Self::open(self.redis).await;
                let loaded = other.cache.load(Address::of_url(Key::of(key)), 0, &Anyone, Claiming::No).await;
                loaded.entry.filter(|(_, validity)| *validity == Validity::Valid)?.0
            }
            None => self.in_memory(key).await?,
        };
        Some(entry).filter(|entry| entry.is_fresh(steady_time()))
    }

    async fn in_memory(&self, key: &str) -> Option<Arc<Entry>> {
        assert!(self.coherence.wait_for_sync(Instant::now()).await);
        let (entry, validity) = self.cache.find(Key::of(key), |_| None).entry?;
        (validity == Validity::Valid).then_some(entry)
    }

    async fn is_gone(&self, key: &str) -> bool {
        self.read(key).await.is_none() && self.in_memory(key).await.is_none()
    }

    async fn invalidate(&self, tags: TagList) {
        self.coherence
            .invalidate(Invalidation {
                tags,
                force: Force::Hard,
                settle: Duration::ZERO,
                source: "test".into(),
            })
            .await
            .unwrap();
    }

    async fn invalidate_one(&self, tag: &str) {
        self.invalidate(TagList::from_iter([tag])).await;
    }

    /// Redis evicts a tag's key; the embedded store forgets it under a flood of others.
    async fn lose_tag(&self, tag: &str) {
        match self.redis {
            Some(redis) => redis.run(&format!("DEL tagcache:t:{tag}")).await,
            None => {
                let flood: Vec<_> = (0..100_000).map(|n| format!("flood:{n}")).collect();
                self.invalidate(flood.iter().map(String::as_str).collect()).await;
            }
        }
    }

    /// The embedded store loses its clock only with its process.
    async fn lose_clock(self) -> Self {
        match self.redis {
            Some(redis) => redis.run("DEL tagcache:c").await,
            None => {
                eventually("time has passed the clock", async || {
                    steady_time() * 1000 > self.coherence.stamp().clock
                })
                .await
            }
        }
        let reopened = Self::open(self.redis).await;
        if self.redis.is_some() { self } else { reopened }
    }
}

fn offer<'a>(key: &str, entry: &'a Entry) -> Offer<'a> {
    Offer { primary: Key::of(key), entry, stamp: entry.stamp(), claim: None }
}

async fn position(store: &RedisStore) -> Position {
    let reply = store.sync(Position::default(), Window::default(), SyncKind::Plain).await.unwrap().unwrap();
    Position { epoch: reply.epoch, cursor: reply.clock }
}

async fn an_entry_comes_back_whole(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    let lines = [("link", &b"<a>"[..]), ("link", b"<b>"), ("x-latin", b"\xe9")];
    let headers: HeaderMap =
        lines.iter().map(|(name, value)| (name.parse().unwrap(), (*value).try_into().unwrap())).collect();
    for body in [&b""[..], b"text", &Vec::from_iter(0..=255)] {
        let written = Content {
            status: StatusCode::GONE,
            headers: Headers::pack(&headers, |_| true),
            public: true,
            ..content(body, MINUTE)
        };
        assert!(store.write("k", store.stamp().await, written, &["a", "é\"\\"]).await);
        let entry = store.read("k").await.unwrap();
        assert_eq!(
            (entry.content.status, &entry.content.body[..], entry.content.public),
            (StatusCode::GONE, body, true)
        );
        assert_eq!(
            (entry.content.headers.to_map(), entry.tags()),
            (headers.clone(), &tag_list(&["a", "é\"\\"]))
        );
    }
    assert!(store.read("other").await.is_none());
}

async fn an_entry_expires_at_its_boundary(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    let written = content(b"", MINUTE);
    let end = written.lifetime.fresh_until;
    store.write("k", store.stamp().await, written, &[]).await;
    let entry = store.read("k").await.unwrap();
    // Redis's own countdown, which is rounded, may bring the end forward.
    let kept_end = entry.content.lifetime.fresh_until;
    assert!((end - 5..=end).contains(&kept_end) && entry.is_fresh(kept_end - 1) && !entry.is_fresh(kept_end));
    store.write("brief", store.stamp().await, content(b"", 50), &[]).await;
    eventually("it expires", async || store.read("brief").await.is_none()).await;
}

async fn an_invalidation_between_stamp_and_write_refuses_it(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    store.fill("other", &["known"]).await;
    for tag in ["known", "never-seen"] {
        let fill = store.stamp().await;
        store.invalidate_one(tag).await;
        assert!(!store.write("k", fill, content(b"", MINUTE), &[tag]).await);
        assert!(store.is_gone("k").await);
    }
}

async fn a_stamp_from_the_future_is_refused(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    let fill = store.stamp().await;
    assert!(!store.write("k", Stamp { clock: fill.clock + 1, ..fill }, content(b"", MINUTE), &["a"]).await);
    assert!(store.is_gone("k").await);
}

async fn any_one_of_several_tags_invalidates(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    for tag in ["a", "b", "c", EVERYTHING] {
        store.fill("k", &["a", "b", "c"]).await;
        assert!(store.read("k").await.is_some());
        store.invalidate_one(tag).await;
        assert!(store.is_gone("k").await, "{tag}");
    }
}

async fn an_unrelated_tag_neither_invalidates_nor_refuses(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    let fill = store.stamp().await;
    store.invalidate_one("unrelated").await;
    assert!(store.write("k", fill, content(b"", MINUTE), &["new"]).await);
    store.invalidate_one("NEW").await;
    assert!(store.read("k").await.is_some() && store.in_memory("k").await.is_some());
}

async fn each_invalidation_moves_the_clock_by_one(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    let start = store.stamp().await.clock;
    store.invalidate_one("a").await;
    store.invalidate(TagList::from_iter(["a", "b", "c"])).await;
    store.fill("k", &["a"]).await;
    assert_eq!(store.stamp().await.clock, start + 2);
}

async fn a_lost_tag_does_not_revive_what_it_invalidated(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    store.fill("k", &["a"]).await;
    store.invalidate_one("a").await;
    store.lose_tag("a").await;
    assert!(store.is_gone("k").await);
}

async fn a_lost_clock_voids_entries_and_fills_from_before(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    store.fill("k", &["a"]).await;
    let fill = store.stamp().await;
    let store = store.lose_clock().await;
    eventually("the entry is void", async || store.is_gone("k").await).await;
    assert!(store.stamp().await.clock > fill.clock);
    assert!(!store.write("slow", fill, content(b"", MINUTE), &["a"]).await);
    store.fill("k", &["a"]).await;
}

async fn a_recreated_tag_does_not_revive_an_old_entry(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    store.fill("old", &["a"]).await;
    store.lose_tag("a").await;
    store.invalidate_one("a").await;
    store.lose_tag("a").await;
    store.fill("new", &["a"]).await;
    assert!(store.is_gone("old").await && store.read("new").await.is_some());
}

async fn a_tag_invalidated_and_then_lost_during_a_fill_refuses_it(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    store.fill("other", &["a"]).await;
    let fill = store.stamp().await;
    store.invalidate_one("a").await;
    store.lose_tag("a").await;
    assert!(!store.write("k", fill, content(b"", MINUTE), &["a"]).await);
    assert!(store.is_gone("k").await);
}

async fn a_dropped_entry_is_gone_and_fences_nothing(redis: Option<&Redis>) {
    let store = Store::open(redis).await;
    store.fill("k", &["a"]).await;
    let fill = store.stamp().await;
    store.cache.remove(Address::of_url(Key::of("k"))).await;
    assert!(store.is_gone("k").await);
    assert!(store.write("k", fill, content(b"", MINUTE), &["a"]).await);
}

/// What only the shared store has: keys that expire, and keys that others can damage.
mod redis_keys {
    use super::*;

    async fn expires_in_about(redis: &Redis, key: &str, millis: u64) {
        let left: u64 = redis.call(&["PTTL", key]).await;
        assert!((millis - 20_000..=millis).contains(&left), "{key} has {left} ms left");
    }

    fn entry_key(key: &str) -> String {
        format!("tagcache:e:{}", Key::of(key))
    }

    #[tokio::test]
    async fn entries_expire_within_max_ttl_and_tags_are_re_armed() {
        let redis = Redis::start().await;
        let store = Store::open(Some(&redis)).await;
        store.fill("k", &["a"]).await;
        expires_in_about(&redis, &entry_key("k"), MINUTE).await;
        expires_in_about(&redis, "tagcache:t:a", 10 * MINUTE).await;
        assert_eq!(redis.call::<i64>(&["PTTL", "tagcache:c"]).await, -1);

        redis.run("PEXPIRE tagcache:t:a 60000").await;
        store.write("long", store.stamp().await, content(b"", 999 * MINUTE), &["a"]).await;
        expires_in_about(&redis, &entry_key("long"), 10 * MINUTE).await;
        expires_in_about(&redis, "tagcache:t:a", 10 * MINUTE).await;

        redis.run("PEXPIRE tagcache:t:a 60000").await;
        store.invalidate(TagList::from_iter(["a", "unused"])).await;
        expires_in_about(&redis, "tagcache:t:a", 10 * MINUTE).await;
        assert_eq!(
            redis.call::<String>(&["GET", "tagcache:t:a"]).await,
            redis.call::<String>(&["GET", "tagcache:c"]).await
        );
        assert!(!redis.call::<bool>(&["EXISTS", "tagcache:t:unused"]).await);
    }

    #[tokio::test]
    async fn a_corrupt_entry_is_a_miss_and_can_be_replaced() {
        let redis = Redis::start().await;
        let (store, key) = (Store::open(Some(&redis)).await, entry_key("k"));
        let damages = [
            "HSET KEY clock nan",
            "HSET KEY clock 9000000000000000",
            "HDEL KEY clock",
            "HSET KEY tags {}",
            "HSET KEY tags [1]",
            "HSET KEY tags [",
            "HSET KEY value \u{3}junk",
            "HSET KEY value \u{4}",
            "HDEL KEY value",
            "HSET KEY epoch 1",
            "SET KEY string",
        ];
        for damage in damages {
            store.fill("k", &["a"]).await;
            assert!(store.read("k").await.is_some(), "before {damage}");
            redis.run(&damage.replace("KEY", &key)).await;
            assert!(store.read("k").await.is_none(), "{damage}");
        }
        // A tag's key matters to a replica that the log does not tell.
        for damage in ["SET tagcache:t:a junk", "DEL tagcache:t:a"] {
            store.fill("k", &["a"]).await;
            redis.run("INCR tagcache:c").await;
            assert!(store.read("k").await.is_some(), "before {damage}");
            redis.run(damage).await;
            assert!(store.read("k").await.is_none(), "{damage}");
            store.invalidate_one("unrelated").await;
        }
    }

    #[tokio::test]
    async fn the_write_script_advances_a_stamp_only_over_a_whole_log() {
        let redis = Redis::start().await;
        let (store, shared) = (Store::open(Some(&redis)).await, shared(&redis).await);
        for (tag, outside_bump) in [("first", false), ("second", true)] {
            let at = position(&shared).await;
            store.invalidate_one("unrelated").await;
            if outside_bump {
                redis.run("INCR tagcache:c").await;
            }
            let entry = Entry::new(content(b"", MINUTE), &tag_list(&[tag]), at.cursor);
            assert_eq!(shared.write(at, offer(tag, &entry)).await.unwrap(), !outside_bump);
            assert!(redis.call::<bool>(&["EXISTS", &format!("tagcache:t:{tag}")]).await);
        }
    }
}
