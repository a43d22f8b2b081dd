//! The body of a client's request, on its way to the origin.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header};
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::body::{self, Body, BoxError};
use crate::config::ProxySettings;
use crate::origin::OriginError;
use crate::stall::Stall;

/// How long an origin gets to answer `Expect` before the body is sent anyway (RFC 9110, section 10.1.1).
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

/// Tells the origin's slowness and faults from the client's.
#[derive(Clone, Copy)]
pub enum Progress {
    AwaitingClient,
    AwaitingOriginSince(Instant),
    Failed(OriginError),
}

pub type SharedProgress = Arc<Mutex<Progress>>;

struct Upload {
    body: Body,
    /// Reading the body makes the client send it, so that waits for the origin's consent.
    consent: Option<BoxFuture<'static, ()>>,
    stall: Stall,
    bytes_left: u64,
    progress: SharedProgress,
}

/// Makes `body` the body of `request`.
pub fn attach(request: &mut Request<Body>, body: Body, limits: &ProxySettings) {
    if let Body::Whole(_) = body {
        *request.body_mut() = body;
        return;
    }
    let consent = request.headers().contains_key(header::EXPECT).then(|| {
        let given = Arc::new(Notify::new());
        let give = given.clone();
        hyper::ext::on_informational(request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                give.notify_one();
            }
        });
        async move { _ = tokio::time::timeout(CONTINUE_WAIT, given.notified()).await }.boxed()
    });
    if !request.headers().contains_key(header::CONTENT_LENGTH) {
        // Said outright, since the library would leave out the body of a GET.
        request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let progress = Arc::new(Mutex::new(Progress::AwaitingOriginSince(Instant::now())));
    request.extensions_mut().insert::<SharedProgress>(progress.clone());
    let bytes_left = limits.max_request_body.map_or(u64::MAX, |limit| limit.as_u64());
    let stall = Stall::new(limits.client_timeout);
    *request.body_mut() = body::stream(Upload { body, consent, stall, bytes_left, progress });
}

impl Upload {
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, OriginError>> {
        let poll = http_body::Body::poll_frame(Pin::new(&mut self.body), cx);
        let frame = ready!(self.stall.watch(cx, poll)).ok().and_then(|frame| frame.transpose().ok());
        let frame = frame.ok_or(OriginError::BrokenUpload)?;
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        self.bytes_left = self.bytes_left.checked_sub(length as u64).ok_or(OriginError::UploadTooLarge)?;
        Poll::Ready(Ok(frame))
    }
}

impl http_body::Body for Upload {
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
        let poll = self.poll_client(cx);
        *self.progress.lock() = match poll {
            Poll::Pending => Progress::AwaitingClient,
            Poll::Ready(Ok(_)) => Progress::AwaitingOriginSince(Instant::now()),
            Poll::Ready(Err(error)) => Progress::Failed(error),
        };
        poll.map(|frame| frame.map_err(|error| error.reason().name().into()).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
