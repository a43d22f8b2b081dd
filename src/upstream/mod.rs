//! The origin's client: its cap on requests in flight, its time limits and its one retry.

mod download;
mod pool;
pub mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderValue, Request, Response, header};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use self::download::Download;
use self::pool::{Connection, Pool};
use self::upload::{Progress, SharedProgress};
use crate::body::{self, Body, BoxError};
use crate::config::{UpstreamSettings, UpstreamUrl};
use crate::rules::reason::Reason;
use crate::rules::{fields, write};
use crate::stall::Stall;
use crate::telemetry::catalogue::ORIGIN_REQUESTS;
use crate::time::wall_time;

/// How many requests may wait for a place among those in flight.
const MAX_QUEUED: usize = 10_000;
/// An upload that is still waiting for its client after this gives up its place.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

pub struct Upstream {
    pub url: UpstreamUrl,
    pub host: HeaderValue,
    pub keeps_host: bool,
    settings: UpstreamSettings,
    pool: Arc<Pool>,
    in_flight: Semaphore,
    queue: Semaphore,
    requests: metrics::Counter,
    /// The second in which a failure was last logged.
    last_logged: AtomicU64,
}

impl Upstream {
    pub fn new(url: &UpstreamUrl, settings: &UpstreamSettings) -> anyhow::Result<Self> {
        Ok(Self {
            url: url.clone(),
            host: url.authority.as_str().parse()?,
            keeps_host: settings.keep_host.unwrap_or(!url.tls),
            settings: settings.clone(),
            pool: Pool::new(url, settings)?,
            in_flight: Semaphore::new(settings.max_in_flight),
            queue: Semaphore::new(MAX_QUEUED),
            requests: metrics::counter!(ORIGIN_REQUESTS),
            last_logged: 0.into(),
        })
    }

    /// Sends a request, and returns the response without its hop-by-hop headers.
    ///
    /// With `on_late`, the response timeout only notifies, and `late_write_timeout` ends the wait.
    pub async fn send(
        &self,
        mut request: Request<Body>,
        on_late: Option<&Notify>,
    ) -> Result<Response<Body>, Reason> {
        let mut place = Some(self.admit().await?);
        let progress = request.extensions_mut().remove::<SharedProgress>();
        let needs_http1 = request.headers().contains_key(header::UPGRADE);
        let repeatable =
            on_late.is_none() && !write::is_write(request.method()) && request.body().is_end_stream();
        let mut pooled = self.pool.take(needs_http1);
        loop {
            let mut connection = match pooled.take() {
                Some(connection) => connection,
                None => Box::pin(self.connect(needs_http1)).await?,
            };
            let spare = (repeatable && connection.reused).then(|| copy_head(&request));
            self.requests.increment(1);
            let reply = self.await_reply(
                connection.send(request, &self.pool.origin),
                progress.as_ref(),
                &mut place,
                on_late,
            );
            let mut error = match reply.await? {
                Ok(response) if is_unasked_for(&response, needs_http1) => {
                    let cause = "it used an upgrade or a transfer coding that was not offered";
                    return Err(self.failed(Reason::OriginUnreadable, cause.into()));
                }
                Err(error) if is_unreadable(error.error()) => {
                    return Err(self.failed(Reason::OriginUnreadable, error.into_error().into()));
                }
                Ok(response) => return Ok(self.receive(response, connection)),
                Err(error) => error,
            };
            if let Some(Progress::Failed(reason)) = progress.as_ref().map(|progress| *progress.lock()) {
                return Err(reason);
            }
            // The origin had closed this connection. A request that never left is safe to send, even a write.
            match error.take_message().or(spare).filter(|_| connection.reused) {
                Some(again) => request = again,
                None => return Err(self.failed(Reason::OriginBroken, error.into_error().into())),
            }
        }
    }

    /// A place is held until the response's head arrives at most, so that long streams do not use them up.
    async fn admit(&self) -> Result<SemaphorePermit<'_>, Reason> {
        if let Ok(place) = self.in_flight.try_acquire() {
            return Ok(place);
        }
        let _queued = self.queue.try_acquire().map_err(|_| Reason::Overloaded)?;
        let place = timeout(self.settings.response_timeout, self.in_flight.acquire()).await;
        place.ok().and_then(Result::ok).ok_or(Reason::Overloaded)
    }

    async fn connect(&self, needs_http1: bool) -> Result<Connection, Reason> {
        let connection = timeout(self.settings.connect_timeout, self.pool.connect(needs_http1)).await;
        connection
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(|error| self.failed(Reason::OriginUnreachable, error))
    }

    /// The time limit counts from the last part of the upload that the origin took.
    async fn await_reply<T>(
        &self,
        reply: impl Future<Output = T>,
        progress: Option<&SharedProgress>,
        place: &mut Option<SemaphorePermit<'_>>,
        mut on_late: Option<&Notify>,
    ) -> Result<T, Reason> {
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
                    let late =
                        || self.failed(Reason::OriginTimeout, "no response within the time limit".into());
                    on_late.take().ok_or_else(late)?.notify_one();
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
    fn failed(&self, reason: Reason, error: BoxError) -> Reason {
        let second = wall_time() / 1000;
        if self.last_logged.swap(second, Relaxed) != second {
            let cause = format!("{:#}", anyhow::Error::from_boxed(error));
            tracing::warn!(upstream = %self.url.authority, reason = reason.name(), cause, "a request failed");
        }
        reason
    }

    pub fn response_timeout(&self) -> Duration {
        self.settings.response_timeout
    }
}

/// Whether a response arrived, and this side refused its head.
fn is_unreadable(error: &hyper::Error) -> bool {
    let http2 = std::error::Error::source(error).and_then(|source| source.downcast_ref::<h2::Error>());
    error.is_parse() || http2.is_some_and(h2::Error::is_library)
}

/// Whether the body would be passed on in a form that its headers no longer describe.
fn is_unasked_for(response: &Response<Incoming>, offered_upgrade: bool) -> bool {
    let compresses = |coding: &[u8]| {
        let coding = coding.to_ascii_lowercase();
        [&b"gzip"[..], b"deflate", b"compress"].iter().any(|name| coding.ends_with(name))
    };
    (response.status().is_informational() && !offered_upgrade)
        || fields::members(response.headers(), header::TRANSFER_ENCODING).any(compresses)
}

fn copy_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(body::empty());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}
