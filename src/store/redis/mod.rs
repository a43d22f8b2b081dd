//! The shared store on Redis. Each step is one of the Lua scripts beside this file.

pub mod codec;
mod connect;
mod link;
mod registry;
mod reply;
mod script;
mod sentinel;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::HeaderName;

use self::link::Link;
use self::registry::Presence;
use self::script::{BYPASS, DRAIN, INVALIDATE, PROBE, READ, SYNC, WRITE};
use super::{
    Deadline, DrainReport, DrainState, Force, Invalidation, Offer, Position, Reply, SharedStore, StoreError,
    Switch, SyncKind, SyncReply, Window,
};
use crate::config::{Secret, Settings};
use crate::entry::{Clock, Entry};
use crate::key::Key;
use crate::tag::{EVERYTHING, FleetTagId, TagList};
use crate::time::{Millis, millis, steady_time};
use crate::variant::{Address, Vary};

pub struct RedisStore {
    link: Link,
    /// The clock, the state and the log, which every script declares.
    core_keys: [String; 3],
    /// What scripts that move the clock also declare.
    log_keys: [String; 2],
    deadlines_key: String,
    /// The registry, and what replicas say about themselves.
    registry_keys: [String; 2],
    /// The poller of the outbox, and what the other keys about that start with.
    outbox_key: String,
    entry_prefix: String,
    tag_prefix: String,
    presence: Presence,
    budget: u64,
    max_ttl: Millis,
    default_settle: Millis,
}

impl RedisStore {
    /// Fails only on a set-up that would never work. A server that is merely down is connected to later.
    /// `admin` is where the admin listener is bound.
    pub async fn open(url: &Secret, settings: &Settings, admin: SocketAddr) -> Result<Self, StoreError> {
        let key = |suffix: &str| format!("{}:{suffix}", settings.redis.prefix);
        let link =
            Link::new(&settings.redis, url, PROBE.call(2, ["x", "y"].map(key).to_vec(), key("t:"))).await;
        if let Err(error @ StoreError::Misconfigured(_)) = link.check().await {
            return Err(error);
        }
        Ok(Self {
            link,
            core_keys: ["c", "s", "l"].map(key),
            log_keys: [key("t:") + EVERYTHING, key("x")],
            deadlines_key: key("d"),
            registry_keys: ["r", "a"].map(key),
            outbox_key: key("o"),
            entry_prefix: key("e:"),
            tag_prefix: key("t:"),
            presence: Presence::new(settings, admin),
            budget: settings.redis.budget.as_u64(),
            max_ttl: millis(settings.cache.max_ttl),
            default_settle: millis(settings.invalidation.settle),
        })
    }

    /// Fails also if the server is merely down.
    pub async fn try_out(&self) -> Result<(), StoreError> {
        self.link.check().await
    }

    /// The two keys under which an address may have its entry.
    fn entry_keys(&self, address: Address) -> [String; 2] {
        [address.primary, address.secondary()].map(|key| format!("{}{key}", self.entry_prefix))
    }

    fn tag_keys(&self, tags: &TagList) -> Vec<String> {
        tags.iter().map(|tag| [&self.tag_prefix, tag].concat()).collect()
    }

    /// The arguments that every script starts with.
    fn caller(&self, at: Position, detection: &'static str) -> (Clock, Clock, Millis, &'static str) {
        (at.epoch, at.cursor, self.max_ttl, detection)
    }

    /// Runs the write script. With an empty `value` it only checks and re-arms the tags.
    async fn put(
        &self,
        at: Position,
        entry_keys: &[String],
        entry: &Entry,
        stamp: Clock,
        ttl: Millis,
        value: &[u8],
    ) -> Result<bool, StoreError> {
        let tags = entry.tags();
        let json = serde_json::Value::from_iter(tags.iter()).to_string();
        let keys = (&self.core_keys, entry_keys, self.tag_keys(tags));
        let variant = &entry.content.variant;
        let own = (stamp, json, ttl, value, selection_field(variant.selection), vary_field(&variant.vary));
        let call = |detection| WRITE.call(5 + tags.len(), keys, (self.caller(at, detection), own));
        self.link.data(&WRITE, call).await
    }
}

/// Tells the variants of one URL apart. The whole digest, in the entry's value, has the last word.
fn selection_field(selection: Option<Key>) -> String {
    selection.map_or_else(String::new, |selection| format!("{:x}", selection.short()))
}

fn vary_field(vary: &Vary) -> String {
    let names = vary.names.iter().map(HeaderName::as_str);
    names.chain(vary.is_strict.then_some("*")).collect::<Vec<_>>().join(",")
}

impl SharedStore for RedisStore {
    fn replica_id(&self) -> &str {
        &self.presence.id
    }

    fn sync<'a>(&'a self, at: Position, window: Window, kind: SyncKind<'a>) -> Reply<'a, Option<SyncReply>> {
        let heartbeat = kind == SyncKind::Heartbeat;
        let summary = if let SyncKind::UnlessStill(summary) = kind { summary } else { "" };
        let call = move |detection| {
            let micros = window.length.as_micros() as u64;
            let own = (
                summary,
                &self.presence.id,
                micros,
                heartbeat,
                self.budget,
                self.presence.description(window),
            );
            let keys = (&self.core_keys, &self.log_keys, &self.registry_keys);
            SYNC.call(7, keys, (self.caller(at, detection), self.default_settle, own))
        };
        async move {
            if heartbeat {
                self.presence.find_address().await;
            }
            let reply: Option<_> = self.link.control(&SYNC, call).await?;
            if heartbeat {
                self.link.ping_data_connection(&self.core_keys[0]);
            }
            reply
                .map(|reply| reply::sync(reply, &self.presence))
                .transpose()
                .map_err(|_| link::unexpected_reply())
        }
        .boxed()
    }

    fn deadlines(&self) -> Reply<'_, Vec<Deadline>> {
        let deadline = |(packed, until): (Vec<u8>, f64)| {
            let tags = packed.as_chunks().0.iter().map(|id| FleetTagId(u64::from_le_bytes(*id))).collect();
            Deadline { tags, until: until as Millis }
        };
        async move {
            let all = redis::cmd("ZRANGE").arg(&self.deadlines_key).arg((0, -1, "WITHSCORES")).take();
            let found: Vec<_> = self.link.command("deadlines", &all).await?;
            Ok(found.into_iter().map(deadline).collect())
        }
        .boxed()
    }

    fn invalidate<'a>(&'a self, at: Position, invalidation: &'a Invalidation) -> Reply<'a, Duration> {
        let Invalidation { tags, force, settle, source } = invalidation;
        let call = move |detection| {
            let keys = (&self.core_keys, &self.log_keys, &self.deadlines_key, self.tag_keys(tags));
            let long_settling = tags.iter().filter(|_| millis(*settle) > self.default_settle);
            let long_settling: Vec<u8> =
                long_settling.flat_map(|tag| FleetTagId::of(tag).0.to_le_bytes()).collect();
            let own = (tags.as_lines(), millis(*settle), source, *force == Force::Soft, long_settling);
            INVALIDATE.call(6 + tags.len(), keys, (self.caller(at, detection), self.default_settle, own))
        };
        async move { self.link.control(&INVALIDATE, call).await.map(Duration::from_micros) }.boxed()
    }

    fn read(&self, at: Position, address: Address) -> Reply<'_, Option<Arc<Entry>>> {
        let call = move |detection| {
            let own = (&self.tag_prefix, selection_field(address.selection));
            READ.call(5, (&self.core_keys, &self.entry_keys(address)), (self.caller(at, detection), own))
        };
        async move {
            let found: Option<(Vec<u8>, Vec<u8>, i64)> = self.link.data(&READ, call).await?;
            Ok(found.and_then(|(json, value, ttl)| {
                let tags: Vec<String> = serde_json::from_slice(&json).ok()?;
                let mut content = codec::decode(&value)?;
                content.lifetime.fit_to(u64::try_from(ttl).ok()?, steady_time())?;
                Some(Arc::new(Entry::new(content, &tags.iter().map(String::as_str).collect(), at.cursor)))
            }))
        }
        .boxed()
    }

    fn write<'a>(&'a self, at: Position, Offer { primary, entry, stamp }: Offer<'a>) -> Reply<'a, bool> {
        async move {
            let ttl = entry.content.lifetime.keep_until.saturating_sub(steady_time());
            let keys = self.entry_keys(entry.address(primary));
            match codec::encode(&entry.content) {
                Some(value) if ttl > 0 => self.put(at, &keys, entry, stamp, ttl, &value).await,
                _ => Ok(false),
            }
        }
        .boxed()
    }

    fn verify<'a>(&'a self, at: Position, entry: &'a Entry) -> Reply<'a, bool> {
        // With no value the entry's keys are not touched, so two that always exist stand in for them.
        self.put(at, &self.core_keys[..2], entry, entry.stamp(), self.max_ttl, b"").boxed()
    }

    fn remove(&self, address: Address) -> Reply<'_, ()> {
        async move { self.link.command("drop", redis::cmd("DEL").arg(&self.entry_keys(address))).await }
            .boxed()
    }

    fn set_bypass(&self, switch: Switch) -> Reply<'_, ()> {
        let keys = (&self.core_keys[1], &self.log_keys[1]);
        self.link.data(&BYPASS, move |_| BYPASS.call(2, keys, switch == Switch::On)).boxed()
    }

    fn report_drain(&self, report: DrainReport) -> Reply<'_, DrainState> {
        let call = move |_| {
            let about_subject =
                |what| format!("{}:{:.16}:{what}", self.outbox_key, report.subject.to_string());
            let keys =
                (&self.outbox_key, about_subject("vouch"), about_subject("catalog"), &self.log_keys[1]);
            let catalog = report.catalog.as_ref().map_or(&[][..], Key::as_ref);
            DRAIN.call(
                4,
                keys,
                (
                    &self.presence.id,
                    millis(report.polls_for),
                    millis(report.vouches_for),
                    self.max_ttl,
                    catalog,
                ),
            )
        };
        async move {
            let (is_poller, vouched_for, catalog): (bool, Millis, Option<Vec<u8>>) =
                self.link.data(&DRAIN, call).await?;
            let catalog = catalog.and_then(|bytes| <[u8; 32]>::try_from(bytes).ok()).map(Key::from);
            Ok(DrainState { is_poller, vouched_for: Duration::from_millis(vouched_for), catalog })
        }
        .boxed()
    }

    fn deregister(&self) -> Reply<'_, ()> {
        async {
            self.link
                .command("deregister", redis::cmd("HDEL").arg(&self.registry_keys[0]).arg(&self.presence.id))
                .await
        }
        .boxed()
    }
}
