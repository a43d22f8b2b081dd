//! Checks on a new connection that `postgres.url` still leads to a session's server.
//!
//! A session outlives the move of an address, so it can stay on an old primary that nobody writes to any more.

use std::time::Duration;

use anyhow::ensure;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::connect::PostgresConnector;
use super::server::PrimaryServer;

/// Connecting costs the server a process, so these pauses lie between two checks.
pub const USUAL_PAUSE: Duration = Duration::from_millis(20);
pub const PAUSE_IN_FAILOVER: Duration = Duration::from_millis(200);

pub struct FailoverCheck {
    pub connector: PostgresConnector,
    /// When the last check began, and what it found. It is held during a check.
    last: Mutex<Option<(Instant, Result<PrimaryServer, String>)>>,
}

impl FailoverCheck {
    pub fn new(connector: PostgresConnector) -> Self {
        Self { connector, last: Mutex::default() }
    }

    /// Returns when the check began, which is no earlier than `since`. Callers that wait together share one.
    pub async fn confirm(
        &self,
        primary: &PrimaryServer,
        since: Instant,
        pause: Duration,
    ) -> anyhow::Result<Instant> {
        let mut last = self.last.lock().await;
        let (began, found) = match &mut *last {
            Some(recent) if recent.0 >= since => recent,
            older => {
                if let Some((began, _)) = older {
                    sleep_until(*began + pause).await;
                }
                let began = Instant::now();
                let found = self.connector.connect().await;
                older.insert((began, found.map(|found| found.primary).map_err(|error| error.to_string())))
            }
        };
        let found = found.clone().map_err(anyhow::Error::msg)?;
        ensure!(found == *primary, "postgres.url now leads to another server");
        Ok(*began)
    }

    /// Whether a check after `since` has found another server.
    pub fn has_moved_from(&self, primary: &PrimaryServer, since: Instant) -> bool {
        let last = self.last.try_lock();
        last.is_ok_and(
            |last| matches!(&*last, Some((began, Ok(found))) if *began > since && found != primary),
        )
    }
}
