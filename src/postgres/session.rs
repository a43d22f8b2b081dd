//! A connection to Postgres. It keeps no state between transactions, so it works through a pooler.

use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::config::PostgresConnection;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0:#}")]
    Unavailable(anyhow::Error),
    /// The set-up is wrong, so retrying will not help.
    #[error("{0:#}")]
    Misconfigured(anyhow::Error),
}

pub struct PostgresConnector {
    config: tokio_postgres::Config,
    tls: MakeRustlsConnect,
}

impl PostgresConnector {
    pub fn new(connection: PostgresConnection) -> anyhow::Result<Self> {
        let tls = crate::net::tls::client_checking(connection.ca_file.as_deref(), connection.check)?;
        let mut config = connection.config;
        config.application_name("tagcache");
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub async fn connect(&self) -> Result<Session, ConnectError> {
        let connected = timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await;
        let (client, driver) =
            connected.context("no answer").map_err(ConnectError::Unavailable)?.map_err(classify)?;
        let driver = tokio::spawn(async move { _ = driver.await });
        Ok(Session { client, _driver: AbortOnDropHandle::new(driver) })
    }
}

fn classify(error: tokio_postgres::Error) -> ConnectError {
    let code = error.code().cloned();
    let error = anyhow::Error::from(error);
    // A pooler's refusals, and the library's own, keep their cause only as text.
    let says = |sign: &str| format!("{error:#}").contains(sign);
    let cause = match code {
        Some(SqlState::INVALID_PASSWORD | SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "Postgres refused the log-in"
        }
        Some(SqlState::INVALID_CATALOG_NAME) => "the database does not exist",
        _ if says("authentication failed") || says("password missing") => "Postgres refused the log-in",
        _ if says("invalid peer certificate") => {
            "the certificate of Postgres is not trusted; give it or its authority in postgres.ca_file, and use \
             sslmode=verify-ca if it does not name the host"
        }
        _ if says("does not support TLS") => "the URL or postgres.ca_file asks for TLS",
        _ => return ConnectError::Unavailable(error),
    };
    ConnectError::Misconfigured(error.context(cause))
}

pub struct Session {
    client: Client,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    /// The rows that some statements return. Plain text keeps each step to one round trip, and prepares nothing.
    pub async fn rows(&self, statements: &str) -> anyhow::Result<Vec<ResultRow>> {
        let messages =
            timeout(QUERY_TIMEOUT, self.client.simple_query(statements)).await.context("no answer")??;
        let row =
            |message| if let SimpleQueryMessage::Row(row) = message { Some(ResultRow(row)) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    pub async fn row(&self, statements: &str) -> anyhow::Result<ResultRow> {
        self.rows(statements).await?.pop().context("Postgres returned no row")
    }
}

pub struct ResultRow(SimpleQueryRow);

impl ResultRow {
    /// `None` for NULL.
    pub fn text(&self, column: &str) -> Option<&str> {
        self.0.try_get(column).ok()?
    }

    pub fn number(&self, column: &str) -> f64 {
        self.text(column).and_then(|text| text.parse().ok()).unwrap_or(0.0)
    }

    pub fn is(&self, column: &str) -> bool {
        self.text(column) == Some("t")
    }
}
