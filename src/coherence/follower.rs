//! The one task that sends a replica's invalidations and follows the shared log.

use std::sync::atomic::Ordering;
use std::time::Duration;

use metrics::counter;
use tokio::time::Instant;

use super::Coherence;
use super::replica::Replica;
use crate::config::MAX_SETTLE;
use crate::entry::Clock;
use crate::store::{Deadline, Invalidation, LogRecord, Position, StoreError, SyncKind, SyncReply};
use crate::telemetry::catalogue::{EPOCHS, GAPS, SYNCS};
use crate::time::Millis;

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Shutdown {
    /// Every write has been answered.
    Clean,
    CutShort,
}

pub struct Follower<'a> {
    coherence: &'a Coherence,
    replica: &'a Replica,
    next_heartbeat: Instant,
    /// The failure that is being retried.
    failure: Option<String>,
    syncs: metrics::Counter,
}

impl<'a> Follower<'a> {
    pub(super) fn new(coherence: &'a Coherence, replica: &'a Replica) -> Self {
        Self { coherence, replica, next_heartbeat: Instant::now(), failure: None, syncs: counter!(SYNCS) }
    }

    /// Reads the log so far, or finds the store down.
    pub async fn catch_up(&mut self) {
        while self.step().await && self.replica.lease.is_revoked() {}
    }

    pub async fn run(mut self, stop: impl Future<Output = Shutdown>) {
        let mut stop = std::pin::pin!(stop);
        let shutdown = loop {
            // A step is never cancelled, since it holds a batch that is in no queue.
            tokio::select! {
                biased;
                shutdown = &mut stop => break shutdown,
                () = self.next_work() => self.step().await,
            };
        };
        while !self.replica.queue.lock().is_empty() && self.step().await {}
        let owed = self.replica.queue.lock().tags();
        if shutdown == Shutdown::CutShort || owed > 0 || self.replica.store.deregister().await.is_err() {
            tracing::warn!(
                owed,
                "leaving without deregistering, so the other replicas will invalidate everything"
            );
        }
    }

    fn is_sync_due(&self) -> bool {
        let lease = &self.replica.lease;
        lease.is_revoked() || lease.is_wanted() || Instant::now() >= self.next_heartbeat
    }

    async fn next_work(&self) {
        if self.failure.is_some() {
            return tokio::time::sleep(RETRY_AFTER).await;
        }
        while !self.is_sync_due() && self.replica.queue.lock().is_empty() {
            let _ = tokio::time::timeout_at(self.next_heartbeat, self.replica.work.notified()).await;
        }
    }

    /// Sends one batch and one sync, side by side, as far as they are due. False if either failed.
    async fn step(&mut self) -> bool {
        let replica = self.replica;
        let at = replica.position();
        let (owes_replay, batch) = {
            let mut queue = replica.queue.lock();
            (queue.has_overdue(), self.failure.is_none().then(|| queue.pop()).flatten())
        };
        let send = async {
            let Some(batch) = batch else { return Ok(()) };
            match replica.store.invalidate(at, &batch.invalidation).await {
                Ok(window) => {
                    let acknowledge_from = Instant::now() + window.max(replica.window);
                    batch.waiters.into_iter().for_each(|waiter| _ = waiter.send(acknowledge_from));
                    Ok(())
                }
                Err(error) => {
                    replica.queue.lock().put_back(batch);
                    Err(error)
                }
            }
        };
        let sent = Instant::now();
        let is_due = self.is_sync_due();
        let kind = if sent >= self.next_heartbeat { SyncKind::Heartbeat } else { SyncKind::Plain };
        let sync = async {
            if is_due {
                self.syncs.increment(1);
                let reply = replica.store.sync(at, kind).await?;
                if reply.has_gap_after(at) {
                    self.recover_deadlines(&reply).await?;
                }
                // Memory is used again only after a sync that was sent after the replay.
                if self.apply(at, reply) && !owes_replay {
                    replica.progress.lock().synced = Some(sent);
                    replica.lease.grant(sent);
                }
            }
            Ok(())
        };
        let (delivered, synced) = tokio::join!(send, sync);
        match delivered.and(synced) {
            Ok(()) => self.succeed((kind == SyncKind::Heartbeat).then_some(sent)),
            Err(error) => self.fail(&error),
        }
        self.failure.is_none()
    }

    fn succeed(&mut self, heartbeat: Option<Instant>) {
        if let Some(sent) = heartbeat {
            self.next_heartbeat = sent + HEARTBEAT;
        }
        if self.failure.take().is_some() {
            tracing::info!("Redis is back");
        }
        self.replica.queue.lock().mark_reachable();
    }

    fn fail(&mut self, error: &StoreError) {
        // Revoked first, so that nobody who is told of a failure can then be served from memory.
        self.replica.lease.revoke();
        self.replica.queue.lock().mark_unreachable();
        let error = error.to_string();
        if self.failure.as_ref() != Some(&error) {
            tracing::warn!(error, "Redis cannot be used, so requests go to the origin");
        }
        self.failure = Some(error);
    }

    /// Learns what is settling without the records that said so.
    async fn recover_deadlines(&self, reply: &SyncReply) -> Result<(), StoreError> {
        let left = |until: Millis| Duration::from_millis(until.saturating_sub(reply.now)).min(MAX_SETTLE);
        if reply.has_deadlines {
            for Deadline { tags, until } in self.replica.store.deadlines().await? {
                self.coherence.settling.add(tags, left(until));
            }
        }
        self.coherence.settling.spill(left(reply.spill_until));
        Ok(())
    }

    /// Applies a reply to the ledger, and returns whether that is now complete.
    fn apply(&self, from: Position, reply: SyncReply) -> bool {
        let Self { coherence, replica, .. } = *self;
        let ledger = &coherence.ledger;
        let was_running = replica.progress.lock().synced.is_some();
        let skip_to = |clock: Clock| {
            if clock > ledger.cursor() {
                counter!(GAPS).increment(was_running.into());
                ledger.skip_to(clock);
            }
        };

        if reply.epoch != from.epoch {
            if was_running {
                tracing::warn!("Redis may have lost invalidations, so everything is invalidated");
                counter!(EPOCHS).increment(1);
                let invalidation = Invalidation::of_everything("epoch", coherence.default_settle);
                let record = LogRecord { clock: reply.epoch, time: reply.now, invalidation };
                coherence.apply(record, Duration::ZERO);
            } else {
                ledger.skip_to(reply.epoch);
            }
        }
        for record in reply.records {
            skip_to(record.clock.saturating_sub(1));
            let age = Duration::from_millis(reply.now.saturating_sub(record.time));
            coherence.apply(record, age);
        }
        if reply.complete {
            skip_to(reply.clock);
        }

        coherence.bypass.store(reply.bypass, Ordering::Relaxed);
        let mut progress = replica.progress.lock();
        progress.largest_window = reply.largest_window;
        progress.position = Position { epoch: reply.epoch, cursor: ledger.cursor() };
        if let Some(fleet) = reply.fleet {
            progress.members = fleet.members;
            replica.full.store(fleet.full, Ordering::Relaxed);
        }
        reply.complete
    }
}
