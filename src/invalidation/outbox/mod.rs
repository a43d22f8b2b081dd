//! Drains the Postgres outbox, and vouches that changes in the database reach the cache.
//!
//! Every replica checks the triggers and drains once a round, and whenever one of its writes waits for that.
//! One replica in the fleet, the poller, also looks for rows every few milliseconds.

mod barrier;
mod check;
mod fleet;
mod health;
mod session;
pub mod sql;
mod table;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::barrier::Barrier;
use self::barrier::Waiters;
use self::check::Installation;
use self::fleet::{Fleet, Mappings};
use self::health::Health;
use self::session::{ConnectError, Connector, Session};
use self::table::{BATCH_ROWS, OutboxTable, Reach};
use super::{Invalidator, Source};
use crate::config::{PostgresSettings, Table};
use crate::key::Key;
use crate::tag::TagList;

const POLL_EVERY: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const VACUUM_AFTER_ROWS: u64 = 5000;

pub struct Drain {
    invalidator: &'static Invalidator,
    barrier: &'static Barrier,
    fleet: Arc<Fleet>,
    connector: Connector,
    schema: String,
    table: OutboxTable,
    health: Health,
    /// The state of the catalog that this replica saw last.
    catalog: Option<Key>,
    rows_since_vacuum: u64,
}

/// Connects and checks the triggers, as a replica would. Returns advice, if there is any.
pub async fn try_out(settings: &PostgresSettings, tables: &[Table]) -> anyhow::Result<Option<String>> {
    let session = Connector::new(settings.connection()?)?.connect().await?;
    match check::inspect(&session, &settings.schema, tables).await? {
        Installation::Complete { advice, .. } => Ok(advice),
        Installation::Unusable(problem) | Installation::Incomplete(problem) => bail!(problem),
    }
}

impl Drain {
    /// Applies the backlog, or logs why it cannot. Fails only on a set-up that would never work.
    pub async fn start(
        settings: &PostgresSettings,
        invalidator: &'static Invalidator,
        mappings: Mappings,
    ) -> anyhow::Result<(Arc<Fleet>, impl Future<Output = ()> + use<>)> {
        let mut drain = Self {
            invalidator,
            barrier: invalidator.outbox.as_ref().context("postgres.url is not set")?,
            fleet: Arc::new(Fleet::new(settings, invalidator.coherence, mappings)),
            connector: Connector::new(settings.connection()?)?,
            schema: settings.schema.clone(),
            table: OutboxTable::in_schema(&settings.schema),
            health: Health::default(),
            catalog: None,
            rows_since_vacuum: 0,
        };
        let session = match drain.connector.connect().await {
            Err(error @ ConnectError::Misconfigured(_)) => return Err(error.into()),
            connected => drain.begin(connected).await,
        };
        let fleet = drain.fleet.clone();
        let _ = fleet.report(&fleet.mappings(), None).await;
        let work = async move {
            let fleet = drain.fleet.clone();
            tokio::join!(drain.run(session), fleet.keep_reporting());
        };
        Ok((fleet, work))
    }

    async fn run(mut self, mut session: Option<Session>) {
        loop {
            if let Some(session) = session {
                let Err(error) = self.keep_draining(&session).await;
                self.lose(&error);
            }
            sleep(RETRY_AFTER.min(self.fleet.round)).await;
            session = self.begin(self.connector.connect().await).await;
        }
    }

    /// Runs a new session's first round.
    async fn begin(&mut self, connected: Result<Session, ConnectError>) -> Option<Session> {
        let first_round = async {
            let session = connected?;
            self.round(&session).await?;
            Ok(session)
        };
        first_round.await.inspect_err(|error| self.lose(error)).ok()
    }

    fn lose(&mut self, error: &anyhow::Error) {
        self.fail(format!("the Postgres outbox cannot be reached: {error:#}"));
    }

    fn fail(&mut self, problem: String) {
        self.barrier.close();
        self.health.bad(problem);
    }

    /// Returns only when the session has failed.
    async fn keep_draining(&mut self, session: &Session) -> anyhow::Result<std::convert::Infallible> {
        let mut next_round = Instant::now();
        loop {
            next_round +=
                if self.health.is_good() { self.fleet.round } else { self.fleet.round.min(RETRY_AFTER) };
            let mut next_poll = Instant::now() + POLL_EVERY;
            while Instant::now() < next_round {
                let is_polling = self.fleet.is_poller() && self.health.is_good();
                let wake = if is_polling { next_poll.min(next_round) } else { next_round };
                let _ = timeout_at(wake, self.barrier.wanted()).await;
                next_poll = Instant::now() + POLL_EVERY;
                let waiters = self.barrier.take_waiters();
                if !waiters.is_empty() {
                    self.drain(session, Reach::Committed, waiters).await?;
                } else if is_polling && self.table.has_rows(session).await? {
                    self.drain(session, Reach::Free, waiters).await?;
                }
            }
            next_round = Instant::now();
            self.round(session).await?;
        }
    }

    /// Checks the installation, applies what is due, and if all is well vouches for it.
    async fn round(&mut self, session: &Session) -> anyhow::Result<()> {
        let began = Instant::now();
        let mappings = self.fleet.mappings();
        let verdict = match check::inspect(session, &self.schema, &mappings).await? {
            Installation::Complete { catalog, advice } => Ok((catalog, advice)),
            Installation::Incomplete(problem) => Err(problem),
            Installation::Unusable(problem) => {
                self.note_gap(&mappings).await;
                self.fail(problem);
                return Ok(());
            }
        };
        let backlog = self.table.backlog(session).await?;
        let is_drained =
            backlog.rows == 0.0 || self.drain(session, Reach::Committed, Waiters::none()).await?;
        self.health.measured(&if is_drained { Default::default() } else { backlog });
        match verdict {
            Err(problem) => {
                self.note_gap(&mappings).await;
                self.fail(problem);
            }
            Ok((catalog, advice)) => match self.act_on(catalog, &mappings).await {
                Ok(()) if is_drained => {
                    self.fleet.vouch(&mappings, began);
                    self.fleet.note_drained();
                    self.barrier.open();
                    self.health.good(advice);
                }
                _ => self.fail("rows wait in the outbox, since Redis cannot be used".into()),
            },
        }
        Ok(())
    }

    /// Invalidates everything if the catalog has changed since the fleet last saw it. Rows may have changed
    /// with it, unseen by any trigger.
    async fn act_on(&mut self, catalog: Key, mappings: &[Table]) -> anyhow::Result<()> {
        let shared = self.fleet.report(mappings, None).await?;
        let is_embedded = shared.is_none();
        let recorded = shared.and_then(|state| state.catalog);
        // An embedded replica that has only just started holds nothing.
        let known = recorded.or(self.catalog).or(is_embedded.then_some(catalog));
        if known != Some(catalog) {
            tracing::info!(
                "the mapped tables or their triggers are new or have changed, so everything is invalidated"
            );
            let invalidated = self.invalidator.invalidate(Source::Outbox, TagList::everything(), None).await;
            invalidated.ok().context("Redis cannot be used")?;
        }
        if recorded != Some(catalog) {
            self.fleet.report(mappings, Some(catalog)).await?;
        }
        self.catalog = Some(catalog);
        Ok(())
    }

    /// Records a state that no complete catalog equals, so that mending it invalidates everything.
    async fn note_gap(&mut self, mappings: &[Table]) {
        let gap = Key::of("incomplete");
        self.catalog = Some(gap);
        let _ = self.fleet.report(mappings, Some(gap)).await;
    }

    /// Applies rows until none is due, and releases the waiters. False if the store cannot be used.
    async fn drain(&mut self, session: &Session, reach: Reach, mut waiters: Waiters) -> anyhow::Result<bool> {
        // Rows are safe where they are, so they stay there while the store is down.
        while self.invalidator.coherence.is_up() {
            let batch = self.table.take(session, reach).await?;
            if self.invalidator.invalidate(Source::Outbox, batch.tags, None).await.is_err() {
                session.rows("ROLLBACK").await?;
                break;
            }
            // A batch that leaves rows behind has invalidated everything.
            waiters.release();
            session.rows("COMMIT").await?;
            self.rows_since_vacuum += batch.taken;
            if self.rows_since_vacuum >= VACUUM_AFTER_ROWS {
                self.rows_since_vacuum = 0;
                self.table.vacuum(session).await;
            }
            if batch.taken < BATCH_ROWS {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
