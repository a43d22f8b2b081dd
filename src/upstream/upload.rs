//! The body of a client's request, on its way to the origin. Its start is kept, in case it must be sent again.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header};
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::config::ProxySettings;
use crate::net::body::{self, Body, BoxError};
use crate::net::stall::Stall;
use crate::support::allocator::Allowance;
use crate::upstream::origin::OriginError;

/// How long an origin gets to answer `Expect` before the body is sent anyway (RFC 9110, section 10.1.1).
const CONTINUE_WAIT: Duration = Duration::from_secs(1);
/// More than an HTTP/2 origin takes of a stream that it has not accepted, with one read beyond that.
const MAX_KEPT_BYTES: usize = 192 << 10;
const MAX_KEPT_PARTS: usize = 64;
/// hyper queues 16 parts for an origin that stalls, whatever their size.
const MAX_PART: usize = 8 << 10;

/// Tells the origin's slowness and faults from the client's.
#[derive(Clone, Copy)]
pub enum UploadProgress {
    AwaitingClient,
    AwaitingOriginSince(Instant),
    Failed(OriginError),
}

pub enum Upload {
    Whole(Bytes),
    Stream(Arc<Mutex<UploadStream>>),
}

pub struct UploadStream {
    body: Body,
    is_over: bool,
    stall: Stall,
    bytes_left: u64,
    progress: UploadProgress,
    /// All that has been read, until that is too much.
    kept: Option<VecDeque<Bytes>>,
    /// An earlier attempt gets nothing more.
    attempt: u32,
    _memory: Allowance,
}

impl Upload {
    pub fn new(body: Body, limits: &ProxySettings) -> Self {
        let Body::Whole(whole) = body else {
            return Self::Stream(Arc::new(Mutex::new(UploadStream {
                body,
                is_over: false,
                stall: Stall::new(limits.client_timeout),
                bytes_left: limits.max_request_body.map_or(u64::MAX, |limit| limit.as_u64()),
                progress: UploadProgress::AwaitingClient,
                kept: Some(VecDeque::new()),
                attempt: 0,
                _memory: Allowance::for_transfer(),
            })));
        };
        Self::Whole(whole)
    }

    pub fn progress(&self) -> Option<UploadProgress> {
        let Self::Stream(source) = self else { return None };
        Some(source.lock().progress)
    }

    /// The request with this body from its start. `None` if that is no longer kept.
    pub fn attach(&self, mut head: Request<()>) -> Option<Request<Body>> {
        let source = match self {
            Self::Whole(whole) => return Some(head.map(|()| body::full(whole.clone()))),
            Self::Stream(source) => source,
        };
        if !head.headers().contains_key(header::CONTENT_LENGTH) {
            // Said outright, since the library would leave out the body of a GET.
            head.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let consent = head.headers().contains_key(header::EXPECT).then(|| await_consent(&mut head));
        let mut shared = source.lock();
        let unsent = shared.kept.clone()?;
        shared.attempt += 1;
        shared.progress = UploadProgress::AwaitingOriginSince(Instant::now());
        let attempt = Attempt { source: source.clone(), number: shared.attempt, consent, unsent };
        Some(head.map(|()| body::stream(attempt)))
    }
}

/// Lets the body of a request with `Expect` follow its head.
#[derive(Clone)]
struct Consent(Arc<Notify>);

/// For a connection on which the origin's consent would never be seen.
pub fn assume_consent(request: &Request<Body>) {
    if let Some(Consent(given)) = request.extensions().get() {
        given.notify_one();
    }
}

fn await_consent(head: &mut Request<()>) -> BoxFuture<'static, ()> {
    let given = Arc::new(Notify::new());
    let give = given.clone();
    head.extensions_mut().insert(Consent(given.clone()));
    hyper::ext::on_informational(head, move |response| {
        if response.status() == StatusCode::CONTINUE {
            give.notify_one();
        }
    });
    async move { _ = tokio::time::timeout(CONTINUE_WAIT, given.notified()).await }.boxed()
}

impl UploadStream {
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, OriginError>> {
        let poll = if self.is_over { Poll::Ready(None) } else { Pin::new(&mut self.body).poll_frame(cx) };
        let frame = ready!(self.stall.watch(cx, poll)).ok().and_then(|frame| frame.transpose().ok());
        let Some(frame) = frame.ok_or(OriginError::BrokenUpload)? else {
            self.is_over = true;
            return Poll::Ready(Ok(None));
        };
        let length = frame.data_ref().map_or(0, Bytes::len);
        self.bytes_left = self.bytes_left.checked_sub(length as u64).ok_or(OriginError::UploadTooLarge)?;
        self.kept = self.kept.take().zip(frame.data_ref()).and_then(|(mut kept, part)| {
            kept.push_back(part.clone());
            (kept.len() <= MAX_KEPT_PARTS && length_of(&kept) <= MAX_KEPT_BYTES).then_some(kept)
        });
        Poll::Ready(Ok(Some(frame)))
    }
}

fn length_of(parts: &VecDeque<Bytes>) -> usize {
    parts.iter().map(Bytes::len).sum()
}

struct Attempt {
    source: Arc<Mutex<UploadStream>>,
    number: u32,
    /// Reading the body makes the client send it, so that waits for the origin's consent.
    consent: Option<BoxFuture<'static, ()>>,
    unsent: VecDeque<Bytes>,
}

impl Attempt {
    fn poll_source(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, BoxError>> {
        let mut source = self.source.lock();
        if source.attempt != self.number {
            return Poll::Ready(Err("the request is being sent again".into()));
        }
        let poll = source.poll_client(cx);
        source.progress = match poll {
            Poll::Pending => UploadProgress::AwaitingClient,
            Poll::Ready(Ok(_)) => UploadProgress::AwaitingOriginSince(Instant::now()),
            Poll::Ready(Err(error)) => UploadProgress::Failed(error),
        };
        poll.map_err(|error| error.reason().name().into())
    }
}

impl http_body::Body for Attempt {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(consent) = &mut self.consent {
            ready!(consent.poll_unpin(cx));
            self.consent = None;
        }
        let mut part = match self.unsent.pop_front() {
            Some(part) => part,
            None => match ready!(self.poll_source(cx))?.map(Frame::into_data) {
                Some(Ok(part)) => part,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            },
        };
        if part.len() > MAX_PART {
            self.unsent.push_front(part.split_off(MAX_PART));
        }
        Poll::Ready(Some(Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        let source = self.source.lock();
        self.unsent.is_empty() && source.attempt == self.number && source.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.source.lock().body.size_hint().exact();
        rest.map(|rest| SizeHint::with_exact(rest + length_of(&self.unsent) as u64)).unwrap_or_default()
    }
}
