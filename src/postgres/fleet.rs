//! What replicas tell each other about the outbox: who polls it, how long it is vouched for, and which state
//! of the catalog has been acted on. An embedded replica is its own fleet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::coherence::Coherence;
use crate::config::{PostgresSettings, Table};
use crate::model::{Key, KeyBuilder};
use crate::store::{DrainReport, DrainState};

/// A poller that misses this many reports has lost its turn.
const POLLER_GRACE: u32 = 2;
/// A vouch must be made, reported and read before it ends, with room to spare.
const ROUNDS_PER_LAG: u32 = 5;

/// The mappings in force, which a reload may change.
pub type Mappings = Box<dyn Fn() -> Arc<[Table]> + Send + Sync>;

pub struct Coordinator {
    coherence: &'static Coherence,
    mappings: Mappings,
    schema: String,
    max_lag: Duration,
    /// How often each replica checks the outbox, and reports.
    pub round: Duration,
    /// The mappings that this replica last vouched for, and until when.
    vouch: Mutex<Option<(Key, Instant)>>,
    last_drained: Mutex<Option<Instant>>,
    is_poller: AtomicBool,
}

impl Coordinator {
    pub fn new(settings: &PostgresSettings, coherence: &'static Coherence, mappings: Mappings) -> Self {
        Self {
            coherence,
            mappings,
            schema: settings.schema.clone(),
            max_lag: settings.max_lag,
            round: settings.poll_interval.min(settings.max_lag / ROUNDS_PER_LAG),
            vouch: Mutex::default(),
            last_drained: Mutex::default(),
            is_poller: true.into(),
        }
    }

    pub fn mappings(&self) -> Arc<[Table]> {
        (self.mappings)()
    }

    /// A digest of the feed's settings. Replicas share a lease only if theirs match.
    fn subject(&self, mappings: &[Table]) -> Key {
        let mut digest = KeyBuilder::default();
        digest.part(&self.schema).part(self.max_lag.as_millis().to_le_bytes());
        mappings.iter().for_each(|mapping| _ = digest.part(mapping.full_name()).part(mapping.digest()));
        digest.finish()
    }

    pub fn is_poller(&self) -> bool {
        self.is_poller.load(Relaxed)
    }

    /// Says that every change to these tables from before `as_of` has been applied.
    pub fn vouch(&self, mappings: &[Table], as_of: Instant) {
        *self.last_drained.lock() = Some(Instant::now());
        let until = as_of + self.max_lag;
        self.coherence.feed.vouch_until(until);
        *self.vouch.lock() = Some((self.subject(mappings), until));
    }

    pub async fn keep_reporting(&self) {
        loop {
            tokio::time::sleep(self.round).await;
            let _ = self.report(&self.mappings(), None).await;
        }
    }

    /// Reports, and records `catalog` if there is one. `None` on the embedded store.
    pub async fn report(
        &self,
        mappings: &[Table],
        catalog: Option<Key>,
    ) -> anyhow::Result<Option<DrainState>> {
        let Some(shared) = self.coherence.shared_tier() else {
            anyhow::ensure!(self.coherence.is_up(), "Redis cannot be used");
            return Ok(None);
        };
        let sent = Instant::now();
        let subject = self.subject(mappings);
        let turn = self.round * POLLER_GRACE;
        let can_poll = self.last_drained.lock().is_some_and(|at| sent - at < turn);
        let vouch = self.vouch.lock().filter(|(vouched, _)| *vouched == subject);
        let report = DrainReport {
            subject,
            polls_for: if can_poll { turn } else { Duration::ZERO },
            vouches_for: vouch.map_or(Duration::ZERO, |(_, until)| until.saturating_duration_since(sent)),
            catalog,
        };
        let state = shared.store.report_drain(report).await?;
        self.is_poller.store(state.is_poller, Relaxed);
        self.coherence.feed.vouch_until(sent + state.vouched_for.min(self.max_lag));
        Ok(Some(state))
    }

    /// Lets another replica take over the polling at its next round.
    pub async fn resign(&self) {
        self.last_drained.lock().take();
        let _ = self.report(&self.mappings(), None).await;
    }
}
