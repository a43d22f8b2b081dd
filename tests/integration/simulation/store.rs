//! A model of the shared store. Calls are delayed, reordered and lost; keys are evicted, the log is
//! trimmed and the store rolled back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tagcache::model::{Address, Clock, EVERYTHING, Entry, Key};
use tagcache::store::{
    CLAIM_LIFETIME, ClaimId, ClaimRequest, ClaimResult, ClaimUpdate, Deadline, DrainReport, DrainState,
    Fleet, Invalidation, LogRecord, Member, Offer, Position, ReadRequest, ReadResult, SharedStore,
    StoreError, StoreFuture, Switch, SyncKind, SyncReply, Window,
};
use tokio::time::{Instant, sleep};

use super::{Dice, REPLICAS};

/// The model shortens the second for which a lost registry holds acknowledgements up.
const LONGEST_WINDOW: Duration = Duration::from_millis(200);

/// What a snapshot of the store holds.
#[derive(Clone, Default)]
struct Data {
    clock: Clock,
    epoch: Clock,
    last_wildcard: Clock,
    server: u32,
    versions: BTreeMap<String, Clock>,
    entries: BTreeMap<[u8; 32], (Clock, Arc<Entry>)>,
    /// The holder, unless it has given up, and the end.
    claims: BTreeMap<[u8; 32], (Option<u64>, Instant)>,
    log: Vec<LogRecord>,
    windows: BTreeMap<usize, Window>,
}

#[derive(Default)]
pub struct Server {
    data: Data,
    snapshot: Data,
    id: u32,
    epochs: BTreeSet<Clock>,
    wary_until: Option<Instant>,
    /// For each replica, the milliseconds that each way of a call takes at least. `None` while it is cut off.
    pub distances: [Option<u64>; REPLICAS],
    pub longest_window_seen: Duration,
    pub lost_bids: u32,
}

impl Server {
    fn is_trusted(&self, at: Position) -> bool {
        let data = &self.data;
        data.epoch > 0
            && data.server == self.id
            && data.clock >= at.cursor
            && (data.epoch == at.epoch || data.epoch > at.cursor)
    }

    /// The model has no wall clock, so a new epoch may reuse clock values, though not another epoch's number.
    fn ensure_epoch(&mut self, at: Position) {
        if !self.is_trusted(at) {
            let data = &mut self.data;
            data.clock = data.clock.max(at.cursor) + 1;
            while !self.epochs.insert(data.clock) {
                data.clock += 1;
            }
            data.epoch = data.clock;
            data.server = self.id;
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
        (data.epoch.max(data.last_wildcard)..=data.clock).contains(&stamp)
            && (newest <= Some(stamp) || can_advance)
    }

    fn claim_result(&mut self, claim_request: ClaimRequest) -> ClaimResult {
        let now = Instant::now();
        self.data.claims.retain(|_, (_, end)| *end > now);
        match self
            .data
            .claims
            .entry(claim_request.keys[0].into())
            .or_insert((Some(claim_request.token), now + CLAIM_LIFETIME))
            .0
        {
            Some(token) if token == claim_request.token => {
                ClaimResult::Won(ClaimId { key: claim_request.keys[0], token })
            }
            Some(holder) => {
                self.lost_bids += 1;
                ClaimResult::Lost(holder)
            }
            None => ClaimResult::Nobody,
        }
    }

    fn update_claim(&mut self, claim: ClaimId, update: ClaimUpdate) {
        let held = self.data.claims.get_mut(&<[u8; 32]>::from(claim.key));
        let Some(held) = held.filter(|(holder, _)| *holder == Some(claim.token)) else { return };
        let now = Instant::now();
        *held = match update {
            ClaimUpdate::Renew => (held.0, now + CLAIM_LIFETIME),
            ClaimUpdate::Release => (None, now),
            ClaimUpdate::GiveUp => (None, now + CLAIM_LIFETIME),
        };
    }

    fn largest_window(&self) -> Duration {
        let wary = self.wary_until.map(|until| until.saturating_duration_since(Instant::now()));
        self.data.windows.values().map(|window| window.length).chain(wary).max().unwrap_or_default()
    }

    pub fn misbehave(&mut self, dice: &Dice) {
        let data = &mut self.data;
        match dice.below(20) {
            0..=7 => data.log.clear(),
            8..=11 => data.versions.retain(|_, _| dice.below(6) != 0),
            12..=14 => data.entries.retain(|_, _| dice.below(6) != 0),
            15..=17 => self.snapshot = data.clone(),
            18 if dice.below(3) == 0 => {
                *data = self.snapshot.clone();
                self.id += 1;
            }
            19 if dice.below(3) == 0 => *data = Data::default(),
            _ => {}
        }
    }
}

/// One replica's view of the server.
pub struct Model {
    pub server: Arc<Mutex<Server>>,
    pub dice: Dice,
    pub replica: usize,
    pub id: String,
}

impl Model {
    /// Runs a step atomically, somewhere between the call and its reply, or even after the caller gave up.
    fn call<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> StoreFuture<'static, T> {
        let server = self.server.clone();
        let dice = self.dice.clone();
        let luck = dice.below(400);
        let slowest = if dice.below(20) == 0 { 15 } else { 1 };
        let distance = self.server.lock().distances[self.replica].map(Duration::from_millis);
        let running = tokio::spawn(async move {
            sleep(distance?).await;
            dice.pause(slowest).await;
            let reply = (luck != 0).then(|| step(&mut server.lock()));
            sleep(distance? + Duration::from_micros(1)).await;
            dice.pause(slowest).await;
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
    Arc::new(Entry::new(entry.content.clone(), entry.tags(), stamp))
}

impl SharedStore for Model {
    fn replica_id(&self) -> &str {
        &self.id
    }

    fn sync<'a>(
        &'a self,
        at: Position,
        window: Window,
        kind: SyncKind<'a>,
    ) -> StoreFuture<'a, Option<SyncReply>> {
        let replica = self.replica;
        let known =
            if let SyncKind::UnlessStill(summary) = kind { summary.to_owned() } else { String::new() };
        self.call(move |server| {
            let summary =
                |server: &Server| format!("{} {} {}", server.data.clock, server.data.epoch, server.id);
            if summary(server) == known {
                return None;
            }
            server.ensure_epoch(at);
            let registered = server.data.windows.entry(replica).or_insert(window);
            if registered.serial <= window.serial {
                *registered = window;
            }
            server.longest_window_seen = server.longest_window_seen.max(window.length);
            let mut unread = server.data.log.iter().filter(|record| record.clock > at.cursor).cloned();
            let (records, complete) = (unread.by_ref().take(3).collect(), unread.next().is_none());
            let member = |other: usize| Member {
                id: other.to_string(),
                name: other.to_string(),
                address: Some(other.to_string()),
                window_ms: 0.0,
                silent_ms: 0,
                this: other == replica,
            };
            Some(SyncReply {
                epoch: server.data.epoch,
                clock: server.data.clock,
                records,
                complete,
                largest_window: server.largest_window(),
                summary: summary(server),
                fleet: Some(Fleet { members: (0..REPLICAS).map(member).collect(), full: false }),
                ..SyncReply::default()
            })
        })
    }

    fn invalidate<'a>(&'a self, at: Position, invalidation: &'a Invalidation) -> StoreFuture<'a, Duration> {
        let invalidation = invalidation.clone();
        self.call(move |server| {
            server.ensure_epoch(at);
            let data = &mut server.data;
            data.clock += 1;
            if invalidation.tags.has_wildcard() {
                data.last_wildcard = data.clock;
            }
            for tag in invalidation.tags.iter() {
                data.versions.entry(tag.into()).and_modify(|version| *version = data.clock);
            }
            data.log.push(LogRecord { clock: data.clock, time: 0, invalidation });
            server.largest_window()
        })
    }

    fn read(&self, at: Position, lookup: ReadRequest) -> StoreFuture<'_, ReadResult> {
        self.call(move |server| {
            if !server.is_trusted(at) {
                return ReadResult { entry: None, claim_result: ClaimResult::Nobody };
            }
            let stored = server.data.entries.get(&<[u8; 32]>::from(lookup.address.primary));
            let wanted = lookup.not_before.max(server.data.epoch)..=server.data.clock;
            let entry = stored.filter(|(stamp, _)| wanted.contains(stamp));
            let entry = entry.map(|(stamp, entry)| copy(entry, at.cursor.min(*stamp)));
            ReadResult {
                entry,
                claim_result: lookup
                    .claim_request
                    .map_or(ClaimResult::Nobody, |claim_request| server.claim_result(claim_request)),
            }
        })
    }

    fn update_claim(&self, claim: ClaimId, update: ClaimUpdate) -> StoreFuture<'_, ()> {
        self.call(move |server| server.update_claim(claim, update))
    }

    fn write<'a>(
        &'a self,
        at: Position,
        Offer { primary, entry, stamp, claim }: Offer<'a>,
    ) -> StoreFuture<'a, bool> {
        let entry = copy(entry, stamp);
        self.call(move |server| {
            let accepted = server.accepts(at, &entry, stamp);
            server.data.entries.extend(accepted.then_some((primary.into(), (server.data.clock, entry))));
            claim.inspect(|claim| server.update_claim(*claim, ClaimUpdate::Release));
            accepted
        })
    }

    fn verify<'a>(&'a self, at: Position, entry: &'a Entry) -> StoreFuture<'a, bool> {
        let entry = copy(entry, entry.stamp());
        self.call(move |server| server.accepts(at, &entry, entry.stamp()))
    }

    fn remove(&self, address: Address) -> StoreFuture<'_, ()> {
        self.call(move |server| _ = server.data.entries.remove(&<[u8; 32]>::from(address.primary)))
    }

    fn deadlines(&self) -> StoreFuture<'_, Vec<Deadline>> {
        unreachable!("nothing settles in the simulation")
    }

    fn share_persisted_queries<'a>(&'a self, _: &'a [Key], _: &'a [Key]) -> StoreFuture<'a, bool> {
        unreachable!("the simulation has no GraphQL")
    }

    fn set_bypass(&self, _: Switch) -> StoreFuture<'_, ()> {
        unreachable!("the simulation never bypasses")
    }

    fn report_drain(&self, _: DrainReport) -> StoreFuture<'_, DrainState> {
        unreachable!("the simulation has no outbox")
    }

    fn deregister(&self) -> StoreFuture<'_, ()> {
        unreachable!("simulated replicas never leave")
    }
}
