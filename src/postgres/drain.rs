//! Drains the Postgres outbox, and vouches that changes in the database reach the cache.
//!
//! Every replica checks the triggers and drains once a round, and whenever one of its writes waits for that.
//! One replica in the fleet, the poller, also looks for rows every few milliseconds.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::check;
use super::fleet::{Coordinator, Mappings};
use super::health::Health;
use super::round::{Round, RoundEvent, Task};
use super::session::{ConnectError, PostgresConnector, Session};
use super::table::{BATCH_ROWS, OutboxTable, RowScope};
use crate::config::PostgresSettings;
use crate::invalidation::{Barrier, Invalidator, Source, WaitingWrites};
use crate::model::TagList;
use crate::store::Force;

const POLL_EVERY: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const VACUUM_AFTER_ROWS: u64 = 5000;

/// This replica's draining, while it runs.
pub struct Outbox {
    fleet: Arc<Coordinator>,
    task: JoinHandle<()>,
}

struct Drain {
    invalidator: &'static Invalidator,
    barrier: &'static Barrier,
    fleet: Arc<Coordinator>,
    connector: PostgresConnector,
    schema: String,
    table: OutboxTable,
    health: Health,
    decisions: Round,
    rows_since_vacuum: u64,
}

impl Outbox {
    /// Applies the backlog, or logs why it cannot. Fails only on a set-up that would never work.
    pub async fn start(
        settings: &PostgresSettings,
        invalidator: &'static Invalidator,
        mappings: Mappings,
    ) -> anyhow::Result<Self> {
        let mut drain = Drain {
            invalidator,
            barrier: invalidator.barrier.as_ref().context("postgres.url is not set")?,
            fleet: Arc::new(Coordinator::new(settings, invalidator.coherence, mappings)),
            connector: PostgresConnector::new(settings.connection()?)?,
            schema: settings.schema.clone(),
            table: OutboxTable::in_schema(&settings.schema),
            health: Health::default(),
            decisions: Round::default(),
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
        Ok(Self { fleet, task: tokio::spawn(work) })
    }

    pub async fn stop(self) {
        self.task.abort();
        self.fleet.resign().await;
    }
}

impl Drain {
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
                    self.drain(session, RowScope::Committed, waiters).await?;
                } else if is_polling && self.table.has_rows(session).await? {
                    self.drain(session, RowScope::Free, waiters).await?;
                }
            }
            next_round = Instant::now();
            self.round(session).await?;
        }
    }

    /// Carries out what [`Round`] decides. Fails only with the session.
    async fn round(&mut self, session: &Session) -> anyhow::Result<()> {
        let began = Instant::now();
        let mappings = self.fleet.mappings();
        let done_if = |is_done| if is_done { RoundEvent::Done } else { RoundEvent::StoreDown };
        let mut event = RoundEvent::Inspected(check::inspect(session, &self.schema, &mappings).await?);
        loop {
            event = match self.decisions.next(event) {
                Task::Drain => {
                    let backlog = self.table.backlog(session).await?;
                    let is_drained = backlog.rows == 0.0
                        || self.drain(session, RowScope::Committed, WaitingWrites::none()).await?;
                    self.health.measured(&if is_drained { Default::default() } else { backlog });
                    done_if(is_drained)
                }
                Task::ReadCatalog => match self.fleet.report(&mappings, None).await {
                    Ok(Some(shared)) => RoundEvent::CatalogRead(shared.catalog),
                    Ok(None) => RoundEvent::IsEmbedded,
                    Err(_) => RoundEvent::StoreDown,
                },
                Task::InvalidateEverything => {
                    tracing::info!(
                        "the mapped tables or their triggers are new or have changed, so everything is invalidated"
                    );
                    done_if(
                        self.invalidator
                            .invalidate(Force::Hard, Source::Outbox, TagList::everything(), None)
                            .await
                            .is_ok(),
                    )
                }
                Task::RecordCatalog(catalog) => {
                    done_if(self.fleet.report(&mappings, Some(catalog)).await.is_ok())
                }
                Task::Vouch { advice } => {
                    self.fleet.vouch(&mappings, began);
                    self.barrier.open();
                    self.health.good(advice);
                    return Ok(());
                }
                Task::Fail(problem) => {
                    self.fail(problem);
                    return Ok(());
                }
            };
        }
    }

    /// Applies rows until none is due, and releases the waiters. False if the store cannot be used.
    async fn drain(
        &mut self,
        session: &Session,
        reach: RowScope,
        mut waiters: WaitingWrites,
    ) -> anyhow::Result<bool> {
        // Rows are safe where they are, so they stay there while the store is down.
        while self.invalidator.coherence.is_up() {
            let batch = self.table.take(session, reach).await?;
            if self.invalidator.invalidate(Force::Hard, Source::Outbox, batch.tags, None).await.is_err() {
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
