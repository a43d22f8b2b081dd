//! The open connections to one upstream's servers.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Connector, OriginConnection, Protocols};
use super::servers::{Chosen, OriginServer, Servers};
use crate::config::{UpstreamSettings, UpstreamUrl};
use crate::net::body::BoxError;

/// Behind one address there may be a balancer of connections, which needs new ones to spread the load.
const MAX_AGE: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_millis(250);
const RESOLVE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Allowed,
    /// The origin may have just closed all of them.
    Avoided,
}

pub struct Pool {
    pub servers: Servers,
    connector: Connector,
    connect_timeout: Duration,
    idle_timeout: Duration,
    /// The most recently used is last.
    open: Mutex<Vec<OriginConnection>>,
}

impl Pool {
    pub fn new(
        url: &UpstreamUrl,
        settings: &UpstreamSettings,
        earlier: Option<&Self>,
    ) -> anyhow::Result<Arc<Self>> {
        let pool = Arc::new(Self {
            servers: Servers::new(url.servers(settings), earlier.map(|pool| &pool.servers)),
            connector: Connector::new(url, settings)?,
            connect_timeout: settings.connect_timeout,
            idle_timeout: settings.idle_timeout,
            open: Mutex::default(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        tokio::spawn(watch_servers(Arc::downgrade(&pool)));
        Ok(pool)
    }

    fn is_current(&self, connection: &OriginConnection, now: Instant) -> bool {
        now - connection.used < self.idle_timeout
            && now - connection.opened < MAX_AGE
            && !connection.is_closed()
    }

    /// A connection to the best server but `last_tried`, or to that one if there is no other.
    pub async fn get(
        &self,
        protocols: Protocols,
        reuse: Reuse,
        last_tried: Option<SocketAddr>,
    ) -> Result<(OriginConnection, Chosen), BoxError> {
        let other = self
            .servers
            .choose(last_tried.as_slice())
            .filter(|other| last_tried.is_none() || !other.0.is_left_out());
        let chosen = other.or_else(|| self.servers.choose(&[]));
        let pooled = chosen
            .as_ref()
            .filter(|_| reuse == Reuse::Allowed)
            .and_then(|chosen| self.take(chosen.0.address, protocols));
        match (pooled, chosen) {
            (Some(connection), Some(chosen)) => Ok((connection, chosen)),
            // Boxed, so that the future of every request has no room for a handshake.
            (_, chosen) => {
                Box::pin(timeout(self.connect_timeout, self.connect_to_any(chosen, protocols))).await?
            }
        }
    }

    fn take(&self, server: SocketAddr, protocols: Protocols) -> Option<OriginConnection> {
        let mut open = self.open.lock();
        let now = Instant::now();
        let index = open.iter().rposition(|open| {
            open.server == server && open.has_room(protocols) && self.is_current(open, now)
        })?;
        let mut connection = open[index].share(now).unwrap_or_else(|| open.remove(index));
        connection.is_reused = true;
        Some(connection)
    }

    /// Takes a connection back once its response is over.
    pub fn put(&self, mut connection: OriginConnection) {
        if !connection.is_shared() {
            connection.used = Instant::now();
            self.open.lock().push(connection);
        }
    }

    async fn connect_to_any(
        &self,
        mut next: Option<Chosen>,
        protocols: Protocols,
    ) -> Result<(OriginConnection, Chosen), BoxError> {
        let mut tried = Vec::new();
        let mut last_error = BoxError::from("its name has no address");
        loop {
            // The names may have other addresses by now. Requests that fail together share one look-up.
            if next.is_none() {
                if let Err(error) = self.servers.resolve(Duration::ZERO).await {
                    last_error = error.into();
                }
                next = self.servers.choose(&tried);
            }
            let Some(chosen) = next else { return Err(last_error) };
            match self.connect(&chosen.0, protocols).await {
                Ok(connection) => return Ok((connection, chosen)),
                Err(error) => last_error = error,
            }
            tried.push(chosen.0.address);
            next = self.servers.choose(&tried);
        }
    }

    /// Where there are several servers, a silent one leaves time for two more.
    pub async fn connect(
        &self,
        server: &OriginServer,
        protocols: Protocols,
    ) -> Result<OriginConnection, BoxError> {
        let share = self.connect_timeout / self.servers.all().len().clamp(1, 3) as u32;
        let connected = timeout(share, self.connector.connect(server.address, protocols)).await;
        let mut connection =
            connected.unwrap_or_else(|late| Err(late.into())).inspect_err(|_| server.refused())?;
        self.open.lock().extend(connection.share(Instant::now()));
        Ok(connection)
    }
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let now = Instant::now();
        pool.open.lock().retain(|connection| pool.is_current(connection, now));
    }
}

/// Keeps the addresses current, and takes a server back once it accepts a connection, at no request's expense.
async fn watch_servers(pool: Weak<Pool>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let _ = pool.servers.resolve(RESOLVE_EVERY).await;
        let try_again = async |server: &Arc<OriginServer>| {
            if pool.connect(server, Protocols::Any).await.is_ok() {
                server.take_back();
            }
        };
        let servers = pool.servers.all();
        futures_util::future::join_all(
            servers.iter().filter(|server| server.is_due_for_a_try()).map(try_again),
        )
        .await;
    }
}
