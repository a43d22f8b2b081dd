//! Connections to one origin.

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::{Request, Response, Uri, Version, header};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connection as _, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower_service::Service;

use crate::body::{Body, BoxError};
use crate::config::{UpstreamSettings, UpstreamUrl};

/// Each new connection resolves the origin's name again, so this is how long a changed address takes.
const MAX_AGE: Duration = Duration::from_secs(30);
/// Fewer than any server allows, so that long streams cannot make other requests queue behind them.
const STREAMS_PER_CONNECTION: usize = 64;
/// An origin may send each tag on a line of its own. hyper allocates for this many on every response,
/// and beyond it that slows forwarding by a twentieth.
const MAX_HEADER_LINES: usize = 2_500;
const STREAM_WINDOW: u32 = 512 << 10;
const SWEEP_EVERY: Duration = Duration::from_millis(250);
const MAX_HEAD: usize = 1 << 20;

/// What a request can be sent over.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocols {
    Any,
    Http1,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    /// Its reference count is its number of streams, and one for the pool.
    Http2(Arc<http2::SendRequest<Body>>),
}

pub struct Connection {
    sender: Sender,
    opened: Instant,
    used: Instant,
    pub reused: bool,
}

impl Connection {
    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    fn has_room(&self, protocols: Protocols) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => {
                protocols == Protocols::Any && Arc::strong_count(sender) <= STREAMS_PER_CONNECTION
            }
        }
    }

    /// Another handle on the same connection, if it can carry several requests at once.
    fn share(&mut self, now: Instant) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        self.used = now;
        Some(Self { sender: Sender::Http2(sender.clone()), ..*self })
    }

    /// `request` has a path for its target, and a `Host`.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
        origin: &Uri,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        match &mut self.sender {
            Sender::Http1(sender) => sender.try_send_request(request).await,
            Sender::Http2(sender) => {
                let mut target = origin.clone().into_parts();
                let host = request.headers_mut().remove(header::HOST);
                target.authority = host.and_then(|host| host.as_bytes().try_into().ok()).or(target.authority);
                target.path_and_query = request.uri().path_and_query().cloned();
                *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
                *request.version_mut() = Version::HTTP_2;
                // Rewritten for HTTP/2, the request could not be handed to any other connection.
                http2::SendRequest::clone(sender).try_send_request(request).await.map_err(|mut error| {
                    error.take_message();
                    error
                })
            }
        }
    }
}

pub struct Pool {
    pub origin: Uri,
    connector: HttpsConnector<HttpConnector>,
    http1_connector: HttpsConnector<HttpConnector>,
    assume_http2: bool,
    idle_timeout: Duration,
    /// The most recently used is last.
    open: Mutex<Vec<Connection>>,
}

impl Pool {
    pub fn new(url: &UpstreamUrl, settings: &UpstreamSettings) -> anyhow::Result<Arc<Self>> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        // Shared among the name's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(settings.connect_timeout));
        let tls = if url.tls {
            crate::tls::client(settings.ca_file.as_deref())
        } else {
            crate::tls::unused_client()
        }?;
        let builder =
            || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
        let pool = Arc::new(Self {
            origin: format!("{}://{}/", if url.tls { "https" } else { "http" }, url.authority).parse()?,
            connector: builder().enable_http2().wrap_connector(tcp.clone()),
            http1_connector: builder().wrap_connector(tcp),
            assume_http2: settings.http2 && !url.tls,
            idle_timeout: settings.idle_timeout,
            open: Mutex::default(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        Ok(pool)
    }

    fn is_current(&self, connection: &Connection, now: Instant) -> bool {
        now - connection.used < self.idle_timeout && now - connection.opened < MAX_AGE
    }

    pub fn take(&self, protocols: Protocols) -> Option<Connection> {
        let mut open = self.open.lock();
        let now = Instant::now();
        let index = open
            .iter()
            .rposition(|open| self.is_current(open, now) && open.has_room(protocols) && !open.is_closed())?;
        let connection = open[index].share(now).unwrap_or_else(|| open.remove(index));
        Some(Connection { reused: true, ..connection })
    }

    /// Takes a connection back once its response is over.
    pub fn put(&self, connection: Connection) {
        if matches!(connection.sender, Sender::Http1(_)) {
            self.open.lock().push(Connection { used: Instant::now(), ..connection });
        }
    }

    pub async fn connect(&self, protocols: Protocols) -> Result<Connection, BoxError> {
        let mut connector =
            if protocols == Protocols::Http1 { &self.http1_connector } else { &self.connector }.clone();
        let stream = connector.call(self.origin.clone()).await?;
        let sender =
            if stream.connected().is_negotiated_h2() || (self.assume_http2 && protocols == Protocols::Any) {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                builder.timer(TokioTimer::new()).max_header_list_size(MAX_HEAD as u32);
                // Every stream can fill its window, so that one slow client cannot hold up the others.
                builder.initial_stream_window_size(STREAM_WINDOW);
                builder.initial_connection_window_size(STREAM_WINDOW * (STREAMS_PER_CONNECTION as u32 + 1));
                let (sender, driver) = builder.handshake(stream).await?;
                tokio::spawn(driver);
                Sender::Http2(Arc::new(sender))
            } else {
                let (sender, driver) = http1::Builder::new()
                    .max_headers(MAX_HEADER_LINES)
                    .max_buf_size(MAX_HEAD)
                    .handshake(stream)
                    .await?;
                tokio::spawn(driver.with_upgrades());
                Sender::Http1(sender)
            };
        let now = Instant::now();
        let mut connection = Connection { sender, opened: now, used: now, reused: false };
        self.open.lock().extend(connection.share(now));
        Ok(connection)
    }
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let now = Instant::now();
        pool.open.lock().retain(|connection| pool.is_current(connection, now) && !connection.is_closed());
    }
}
