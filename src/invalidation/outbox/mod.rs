//! Drains the Postgres outbox. Every replica does, and a row's lock decides who takes it.

pub mod sql;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use metrics::gauge;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Invalidator, Source};
use crate::config::PostgresSettings;
use crate::tag::TagList;
use crate::telemetry::catalogue::{OUTBOX_AGE, OUTBOX_BACKLOG, OUTBOX_UP};

const BATCH_ROWS: u64 = 100_000;
/// A batch past either of these collapses into one invalidation of everything.
const EXACT_ROWS: u64 = 10_000;
const EXACT_BYTES: u64 = 4 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);

struct Session {
    client: Client,
    notified: Arc<Notify>,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    /// The last row that some statements return. Plain text keeps each step to one round trip.
    async fn run(&self, statements: &str) -> anyhow::Result<Option<SimpleQueryRow>> {
        let messages =
            timeout(QUERY_TIMEOUT, self.client.simple_query(statements)).await.context("no answer")??;
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(messages.into_iter().filter_map(row).next_back())
    }
}

fn column<T: std::str::FromStr>(row: Option<&SimpleQueryRow>, index: usize) -> Option<T> {
    row?.try_get(index).ok()??.parse().ok()
}

pub struct Drain {
    invalidator: &'static Invalidator,
    connection: tokio_postgres::Config,
    tls: MakeRustlsConnect,
    schema: String,
    poll_interval: Duration,
    session: Option<Session>,
    /// The failure that is being retried.
    failure: Option<String>,
}

impl Drain {
    /// Applies the backlog, or logs why it cannot. `None` without `postgres.url`.
    pub async fn start(
        settings: &PostgresSettings,
        invalidator: &'static Invalidator,
    ) -> anyhow::Result<Option<Self>> {
        let Some(mut connection) = settings.connection() else { return Ok(None) };
        connection.application_name("tagcache");
        let mut drain = Self {
            invalidator,
            connection,
            tls: MakeRustlsConnect::new(crate::tls::client(settings.ca_file.as_deref())?),
            schema: sql::identifier(&settings.schema),
            poll_interval: settings.poll_interval,
            session: None,
            failure: None,
        };
        drain.attempt(true, true).await;
        Ok(Some(drain))
    }

    pub async fn run(mut self) {
        let mut next_poll = Instant::now();
        loop {
            // Rows are safe where they are, so they stay there while the store is down.
            let store_is_up = self.invalidator.coherence.is_up();
            let polls = Instant::now() >= next_poll;
            if polls {
                next_poll = Instant::now() + self.poll_interval;
            }
            let is_done = self.attempt(store_is_up, polls).await;
            match &self.session {
                Some(session) if is_done => _ = timeout_at(next_poll, session.notified.notified()).await,
                _ => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// Returns whether nothing is left to retry.
    async fn attempt(&mut self, drains: bool, measures: bool) -> bool {
        let outcome = async {
            let session = match self.session.take() {
                Some(session) => session,
                None => timeout(CONNECT_TIMEOUT, self.connect()).await.context("no answer")??,
            };
            let is_done = drains && self.drain(&session).await?;
            if measures {
                self.measure(&session).await?;
            }
            anyhow::Ok((session, is_done))
        }
        .await;
        gauge!(OUTBOX_UP).set(u8::from(outcome.is_ok()));
        match outcome {
            Ok((session, is_done)) => {
                if self.failure.take().is_some() {
                    tracing::info!("the Postgres outbox is being drained again");
                }
                self.session = Some(session);
                is_done
            }
            Err(error) => {
                let error = format!("{error:#}");
                if self.failure.as_ref() != Some(&error) {
                    tracing::warn!(
                        error,
                        "the Postgres outbox cannot be reached, so changes in it are not applied yet"
                    );
                }
                self.failure = Some(error);
                false
            }
        }
    }

    async fn connect(&self) -> anyhow::Result<Session> {
        let (client, mut connection) = self.connection.connect(self.tls.clone()).await?;
        let notified = Arc::new(Notify::new());
        let wake = notified.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
                if matches!(message, AsyncMessage::Notification(_)) {
                    wake.notify_one();
                }
            }
            wake.notify_one();
        });
        let session = Session { client, notified, _driver: AbortOnDropHandle::new(driver) };
        session.run(&format!("LISTEN {}", self.schema)).await?;
        Ok(session)
    }

    /// Rows are deleted in a transaction that commits only after their invalidation holds. No position
    /// is kept, so the order in which writers commit does not matter. False if the store failed.
    async fn drain(&self, session: &Session) -> anyhow::Result<bool> {
        let schema = &self.schema;
        // The timeout frees the rows of a replica that hangs. A commit that is lost only repeats work.
        let take = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = '5s';
             SET LOCAL synchronous_commit = off;
             WITH taken AS (
                 DELETE FROM {schema}.outbox
                 WHERE id = ANY (ARRAY(SELECT id FROM {schema}.outbox LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED))
                 RETURNING tags
             )
             SELECT count(*),
                 CASE WHEN count(*) <= {EXACT_ROWS} AND count(tags) = count(*) AND sum(octet_length(tags)) <= {EXACT_BYTES}
                 THEN (SELECT string_agg(tags, ' ') FROM taken) END
             FROM taken"
        );
        loop {
            let taken = session.run(&take).await.map_err(|error| self.with_fix(error))?;
            let rows: u64 = column(taken.as_ref(), 0).context("the outbox gave no count")?;
            let mut tags = TagList::default();
            match column::<String>(taken.as_ref(), 1) {
                Some(text) => tags.add_text(&text),
                None if rows > 0 => tags = TagList::everything(),
                None => {}
            }
            let applied =
                self.invalidator.invalidate(Source::Outbox, tags.deduplicated(), None).await.is_ok();
            session.run(if applied { "COMMIT" } else { "ROLLBACK" }).await?;
            if !applied || rows < BATCH_ROWS {
                return Ok(applied);
            }
        }
    }

    fn with_fix(&self, error: anyhow::Error) -> anyhow::Error {
        let schema = &self.schema;
        let role = sql::identifier(self.connection.get_user().unwrap_or_default());
        match error.downcast_ref().and_then(tokio_postgres::Error::code) {
            Some(&SqlState::UNDEFINED_TABLE) => error.context("run the SQL that `tagcache pg sql` prints"),
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                error.context(format!("run GRANT SELECT, UPDATE, DELETE ON {schema}.outbox TO {role}"))
            }
            _ => error,
        }
    }

    async fn measure(&self, session: &Session) -> anyhow::Result<()> {
        let query = format!(
            "SELECT count(*), extract(epoch FROM clock_timestamp() - min(created_at)) FROM {}.outbox",
            self.schema
        );
        let row = session.run(&query).await?;
        gauge!(OUTBOX_BACKLOG).set(column(row.as_ref(), 0).unwrap_or(0.0));
        gauge!(OUTBOX_AGE).set(column(row.as_ref(), 1).unwrap_or(0.0));
        Ok(())
    }
}
