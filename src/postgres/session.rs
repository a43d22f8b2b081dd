//! A connection to Postgres. It keeps no state between transactions, so it works through a pooler.

use std::time::Duration;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, Config, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Session {
    client: Client,
    tls: MakeRustlsConnect,
    /// The driver ends once this is dropped, at the latest after a short wait.
    _is_open: oneshot::Sender<()>,
}

impl Session {
    pub async fn open(config: &Config, tls: &MakeRustlsConnect) -> Result<Self, tokio_postgres::Error> {
        let (client, driver) = config.connect(tls.clone()).await?;
        // Once the client is gone the driver says goodbye, which keeps a pooler's and the server's logs quiet.
        let (is_open, closed) = oneshot::channel();
        tokio::spawn(async move {
            let is_late = async { _ = (closed.await, sleep(CANCEL_TIMEOUT).await) };
            tokio::select! { _ = driver => {}, () = is_late => {} }
        });
        Ok(Self { client, tls: tls.clone(), _is_open: is_open })
    }

    /// For a statement with parameters. Its caller must set a time limit.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The rows that some statements return. Plain text keeps each step to one round trip, and prepares nothing.
    pub async fn rows(&self, statements: &str) -> anyhow::Result<Vec<ResultRow>> {
        let Ok(messages) = timeout(QUERY_TIMEOUT, self.client.simple_query(statements)).await else {
            // A backend that waits for a lock does not notice that its client has left.
            let _ = timeout(CANCEL_TIMEOUT, self.client.cancel_token().cancel_query(self.tls.clone())).await;
            bail!("no answer");
        };
        let row =
            |message| if let SimpleQueryMessage::Row(row) = message { Some(ResultRow(row)) } else { None };
        Ok(messages?.into_iter().filter_map(row).collect())
    }

    pub async fn row(&self, statements: &str) -> anyhow::Result<ResultRow> {
        self.rows(statements).await?.pop().context("Postgres returned no row")
    }
}

/// Selects text that may not be UTF-8. A database in `SQL_ASCII` stores such text, and then refuses to send it.
pub fn as_bytes(text: &str) -> String {
    format!(
        "encode(convert_to({text}, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END), 'base64')"
    )
}

pub struct ResultRow(SimpleQueryRow);

impl ResultRow {
    /// `None` for NULL.
    pub fn text(&self, column: &str) -> Option<&str> {
        self.0.try_get(column).ok()?
    }

    /// For a column that was selected with [`as_bytes`]. It is empty for NULL.
    pub fn bytes_as_text(&self, column: &str) -> anyhow::Result<String> {
        let bytes = BASE64_STANDARD.decode(self.text(column).unwrap_or_default().replace('\n', ""))?;
        Ok(String::from_utf8_lossy_owned(bytes))
    }

    pub fn number(&self, column: &str) -> f64 {
        self.text(column).and_then(|text| text.parse().ok()).unwrap_or(0.0)
    }

    pub fn is(&self, column: &str) -> bool {
        self.text(column) == Some("t")
    }
}
