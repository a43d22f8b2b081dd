//! Runs the API's statements again, on a few connections of their own. The database comes first: each is read-only,
//! waits for no lock to speak of, and is soon cancelled.

use std::error::Error;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::connect::{Database, PostgresConnector};
use super::server::run_expression;
use super::sql::quoting::{identifier, literal};
use crate::config::PostgresSettings;
use crate::model::Key;
use crate::sql::{ReadFailure, Recheckable, RowReader, RowsDigest, Urgency};

const CONNECTIONS: usize = 4;
/// First digests leave the others to readers.
const BACKGROUND_CONNECTIONS: usize = 2;
const LIMITS: &str = "SET LOCAL statement_timeout = '100ms'; SET LOCAL lock_timeout = '5ms'; \
    SET LOCAL idle_in_transaction_session_timeout = '1s'; SET LOCAL jit = off; SET LOCAL row_security = off; \
    SET LOCAL max_parallel_workers_per_gather = 0";
const READER_WAITS: Duration = Duration::from_millis(100);
const BACKGROUND_WAITS: Duration = Duration::from_secs(5);
/// A server that takes this long has not even managed to cancel the statement.
const NO_ANSWER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct RecheckPool {
    connector: PostgresConnector,
    run_expression: String,
    connections: Semaphore,
    background: Semaphore,
    idle: Mutex<Vec<Database>>,
    down_until: Mutex<Option<Instant>>,
}

impl RecheckPool {
    pub fn new(settings: &PostgresSettings) -> anyhow::Result<Self> {
        Ok(Self {
            connector: PostgresConnector::new(settings)?,
            run_expression: run_expression(&settings.schema),
            connections: Semaphore::new(CONNECTIONS),
            background: Semaphore::new(BACKGROUND_CONNECTIONS),
            idle: Mutex::default(),
            down_until: Mutex::default(),
        })
    }

    async fn run_in_turn(
        &self,
        statement: &Recheckable,
        urgency: Urgency,
    ) -> Result<RowsDigest, ReadFailure> {
        let is_urgent = urgency == Urgency::Reader;
        let turn = async {
            let background = if is_urgent { None } else { Some(self.background.acquire().await) };
            (background, self.connections.acquire().await)
        };
        let _turn = timeout(if is_urgent { READER_WAITS } else { BACKGROUND_WAITS }, turn)
            .await
            .map_err(|_| ReadFailure::Unavailable)?;
        if *self.down_until.lock() > Some(Instant::now()) {
            return Err(ReadFailure::Unavailable);
        }
        let kept = std::iter::from_fn(|| self.idle.lock().pop()).find(|database| {
            database.primary.run == statement.server && !database.session.client().is_closed()
        });
        let database = if kept.is_some() { kept } else { self.connector.connect().await.ok() };
        let outcome = match &database {
            Some(database) => timeout(NO_ANSWER, self.run(database, statement))
                .await
                .unwrap_or(Err(ReadFailure::Unavailable)),
            None => Err(ReadFailure::Unavailable),
        };
        match outcome {
            Err(ReadFailure::Unavailable) => *self.down_until.lock() = Some(Instant::now() + RETRY_AFTER),
            _ => self.idle.lock().extend(database),
        }
        outcome
    }

    async fn run(&self, database: &Database, statement: &Recheckable) -> Result<RowsDigest, ReadFailure> {
        let path = Vec::from_iter(statement.schemas.iter().map(|schema| identifier(schema))).join(", ");
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {LIMITS}; SELECT {} AS run, set_config('search_path', {}, true); SET TRANSACTION READ ONLY",
            self.run_expression,
            literal(&path),
        );
        // The application's schemas are in the path, and may have functions of these names.
        let query = format!(
            "SELECT pg_catalog.count(*), pg_catalog.sha256(pg_catalog.textsend(
                coalesce(pg_catalog.string_agg(ROW(tagcache_rows.*)::pg_catalog.text, ''), '')
            )) FROM (\n{}\n) tagcache_rows",
            statement.sql
        );
        let values = Vec::from_iter(statement.params.iter().map(TextParameter));
        let parameters =
            Vec::from_iter(values.iter().map(|value| (value as &(dyn ToSql + Sync), value.declared_type())));
        // The three leave together, and in this order. The second is parsed as one statement, whatever its text.
        let client = database.session.client();
        let (began, rows, ended) = tokio::join!(biased; database.session.row(&begin), client.query_typed(&query, &parameters), client.batch_execute("ROLLBACK"));
        let began = began.ok().filter(|_| ended.is_ok()).ok_or(ReadFailure::Unavailable)?;
        if began.text("run") != Some(&statement.server) {
            return Err(ReadFailure::Unavailable);
        }
        let rows = rows.map_err(failure)?;
        let digest_of = |row: &tokio_postgres::Row| {
            let (count, digest) = (row.try_get::<_, i64>(0).ok()?, row.try_get::<_, &[u8]>(1).ok()?);
            Some(RowsDigest { count: count.try_into().ok()?, digest: Key::of(digest).into() })
        };
        rows.first().and_then(digest_of).ok_or(ReadFailure::Unavailable)
    }
}

impl RowReader for RecheckPool {
    fn digest<'a>(
        &'a self,
        statement: &'a Recheckable,
        urgency: Urgency,
    ) -> BoxFuture<'a, Result<RowsDigest, ReadFailure>> {
        self.run_in_turn(statement, urgency).boxed()
    }
}

/// The server's own message may quote a parameter.
fn failure(error: tokio_postgres::Error) -> ReadFailure {
    ReadFailure::Refused(match error.code() {
        None => return ReadFailure::Unavailable,
        Some(&SqlState::LOCK_NOT_AVAILABLE) => return ReadFailure::Unavailable,
        Some(&SqlState::QUERY_CANCELED) => "it takes over 100 ms".into(),
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => "the role in postgres.url may not read its tables".into(),
        Some(code) => format!("Postgres refused it with the error {}", code.code()),
    })
}

/// A value from a report, sent as text.
#[derive(Debug)]
struct TextParameter<'a>(&'a Value);

impl TextParameter<'_> {
    /// As for a literal, the statement decides the type of a string.
    fn declared_type(&self) -> Type {
        match self.0 {
            Value::Bool(_) => Type::BOOL,
            Value::Number(number) if number.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()) => {
                Type::INT4
            }
            Value::Number(number) if number.is_i64() => Type::INT8,
            Value::Number(_) => Type::NUMERIC,
            _ => Type::UNKNOWN,
        }
    }
}

impl ToSql for TextParameter<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let item = |item: &Value| match item {
            Value::String(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            other => other.to_string(),
        };
        let text = match self.0 {
            Value::Null => return Ok(IsNull::Yes),
            Value::String(text) => text.clone(),
            Value::Array(items) => format!("{{{}}}", Vec::from_iter(items.iter().map(item)).join(",")),
            other => other.to_string(),
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
