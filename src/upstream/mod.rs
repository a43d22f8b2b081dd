//! The origin's client: its cap on requests in flight, its time limits and its one retry.

mod download;
mod pool;
pub mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response, header};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use self::download::Download;
use self::pool::{Connection, Pool, Protocols};
use self::upload::{Progress, SharedProgress};
use crate::body::{self, Body, BoxError};
use crate::config::{UpstreamSettings, UpstreamUrl};
use crate::origin::{Origin, OriginError, OriginReply, Patience};
use crate::rules::{fields, write};
use crate::stall::Stall;
use crate::telemetry::catalogue::ORIGIN_REQUESTS;
use crate::time::wall_time;

/// How many requests may wait for a place among those in flight.
const MAX_QUEUED: usize = 10_000;
/// An upload that is still waiting for its client after this gives up its place.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

pub struct Upstream {
    url: UpstreamUrl,
    settings: UpstreamSettings,
    pool: Arc<Pool>,
    in_flight: Semaphore,
    queue: Semaphore,
    requests: metrics::Counter,
    /// The second in which a failure was last logged.
    last_logged: AtomicU64,
}

impl Origin for Upstream {
    fn send<'a>(&'a self, request: Request<Body>, patience: Patience<'a>) -> BoxFuture<'a, OriginReply> {
        Box::pin(self.exchange(request, patience))
    }
}

impl Upstream {
    pub fn new(url: &UpstreamUrl, settings: &UpstreamSettings) -> anyhow::Result<Self> {
        Ok(Self {
            url: url.clone(),
            settings: settings.clone(),
            pool: Pool::new(url, settings)?,
            in_flight: Semaphore::new(settings.max_in_flight),
            queue: Semaphore::new(MAX_QUEUED),
            requests: metrics::counter!(ORIGIN_REQUESTS),
            last_logged: 0.into(),
        })
    }

    /// Opens a connection, and sends nothing.
    pub async fn try_out(&self) -> anyhow::Result<()> {
        let connection = timeout(self.settings.connect_timeout, self.pool.connect(Protocols::Any)).await?;
        connection.map(drop).map_err(anyhow::Error::from_boxed)
    }

    async fn exchange(&self, mut request: Request<Body>, patience: Patience<'_>) -> OriginReply {
        let mut place = Some(self.admit().await?);
        let progress = request.extensions_mut().remove::<SharedProgress>();
        let is_upgrade = request.headers().contains_key(header::UPGRADE);
        let protocols = if is_upgrade { Protocols::Http1 } else { Protocols::Any };
        let repeatable = matches!(patience, Patience::GiveUp)
            && !write::is_write(request.method())
            && request.body().is_end_stream();
        let mut pooled = self.pool.take(protocols);
        loop {
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                // Boxed, so that the future of every request has no room for a handshake.
                None => Box::pin(self.connect(protocols)).await?,
            };
            let spare = (repeatable && connection.reused).then(|| copy_head(&request));
            self.requests.increment(1);
            let reply = self.await_reply(
                connection.send(request, &self.pool.origin),
                progress.as_ref(),
                &mut place,
                patience,
            );
            let mut error = match reply.await? {
                Ok(response)
                    if is_compressed_in_transfer(&response)
                        || (response.status().is_informational() && !is_upgrade) =>
                {
                    let cause = "it used an upgrade or a transfer coding that was not offered";
                    return Err(self.failed(OriginError::Unreadable, cause.into()));
                }
                Err(error) if is_unreadable(error.error()) => {
                    return Err(self.failed(OriginError::Unreadable, error.into_error().into()));
                }
                Ok(response) => return Ok(self.receive(response, connection)),
                Err(error) => error,
            };
            if let Some(Progress::Failed(error)) = progress.as_ref().map(|progress| *progress.lock()) {
                return Err(error);
            }
            // The origin had closed this connection. A request that never left is safe to send, even a write.
            match error.take_message().or(spare).filter(|_| connection.reused) {
                Some(again) => request = again,
                None => return Err(self.failed(OriginError::Broken, error.into_error().into())),
            }
        }
    }

    /// A place is held until the response's head arrives at most, so that long streams do not use them up.
    async fn admit(&self) -> Result<SemaphorePermit<'_>, OriginError> {
        if let Ok(place) = self.in_flight.try_acquire() {
            return Ok(place);
        }
        let _queued = self.queue.try_acquire().map_err(|_| OriginError::Overloaded)?;
        let place = timeout(self.settings.response_timeout, self.in_flight.acquire()).await;
        place.ok().and_then(Result::ok).ok_or(OriginError::Overloaded)
    }

    async fn connect(&self, protocols: Protocols) -> Result<Connection, OriginError> {
        let connection = timeout(self.settings.connect_timeout, self.pool.connect(protocols)).await;
        connection
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(|error| self.failed(OriginError::Unreachable, error))
    }

    /// The time limit counts from the last part of the upload that the origin took.
    async fn await_reply<T>(
        &self,
        reply: impl Future<Output = T>,
        progress: Option<&SharedProgress>,
        place: &mut Option<SemaphorePermit<'_>>,
        mut patience: Patience<'_>,
    ) -> Result<T, OriginError> {
        let mut reply = std::pin::pin!(reply);
        let limit = self.settings.response_timeout;
        let first_look = if progress.is_some() { limit.min(SLOW_UPLOAD) } else { limit };
        let mut deadline = Instant::now() + first_look;
        loop {
            if let Ok(reply) = timeout_at(deadline, &mut reply).await {
                return Ok(reply);
            }
            let now = Instant::now();
            deadline = match progress.map(|progress| *progress.lock()) {
                Some(Progress::AwaitingClient) => {
                    place.take();
                    now + limit
                }
                Some(Progress::AwaitingOriginSince(since)) if since + limit > now => {
                    (since + limit).min(now + SLOW_UPLOAD)
                }
                _ => {
                    let Patience::NotifyAndWait(late) = std::mem::replace(&mut patience, Patience::GiveUp)
                    else {
                        return Err(
                            self.failed(OriginError::Timeout, "no response within the time limit".into())
                        );
                    };
                    late.notify_one();
                    now + self.settings.late_write_timeout
                }
            };
        }
    }

    fn receive(&self, response: Response<Incoming>, connection: Connection) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        fields::remove_hop_by_hop(&mut head.headers);
        head.version = http::Version::HTTP_11;
        let is_open_ended = body.size_hint().exact().is_none() && fields::is_event_stream(&head.headers);
        let stall = (!is_open_ended).then(|| Stall::new(self.settings.response_timeout));
        let download = Download { body, stall, connection: Some(connection), pool: self.pool.clone() };
        Response::from_parts(head, body::stream(download))
    }

    /// Logs the cause, at most once a second, since an outage fails every request.
    fn failed(&self, failure: OriginError, error: BoxError) -> OriginError {
        let second = wall_time() / 1000;
        if self.last_logged.swap(second, Relaxed) != second {
            let cause = format!("{:#}", anyhow::Error::from_boxed(error));
            tracing::warn!(upstream = %self.url.authority, reason = failure.reason().name(), cause, "a request failed");
        }
        failure
    }
}

/// Whether a response arrived, and this side refused its head.
fn is_unreadable(error: &hyper::Error) -> bool {
    let http2 = std::error::Error::source(error).and_then(|source| source.downcast_ref::<h2::Error>());
    error.is_parse() || http2.is_some_and(h2::Error::is_library)
}

/// Whether the body would be passed on in a form that its headers no longer describe.
fn is_compressed_in_transfer(response: &Response<Incoming>) -> bool {
    let compresses = |coding: &[u8]| {
        let coding = coding.to_ascii_lowercase();
        [&b"gzip"[..], b"deflate", b"compress"].iter().any(|name| coding.ends_with(name))
    };
    fields::members(response.headers(), header::TRANSFER_ENCODING).any(compresses)
}

fn copy_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(body::empty());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}
