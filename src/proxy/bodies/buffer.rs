//! Reads a storable body at the origin's speed, and copies it to the client that asked.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::Response;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, LengthLimitError, Limited, StreamBody};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use crate::cache::Cache;
use crate::cache::budget::UNCOUNTED;
use crate::net::body::{self, Body, BoxError};
use crate::net::stall::Stalled;
use crate::rules::reason::Reason;
use crate::upstream::origin::OriginError;

/// Why a body was not read to its end.
#[derive(Clone, Copy)]
pub enum Unbuffered {
    Failed(OriginError),
    TooLarge,
    /// Too many large bodies are in memory.
    NoRoom,
    /// It has trailers, or does not end in time.
    Stream,
}

impl Unbuffered {
    pub fn reason(self) -> Reason {
        match self {
            Self::Failed(error) => error.reason(),
            Self::TooLarge | Self::NoRoom => Reason::TooLarge,
            Self::Stream => Reason::Stream,
        }
    }
}

/// Reads a body that is only to be looked at, within the limits of one that is stored.
pub async fn sample(cache: &Cache, body: Body, time_limit: Duration) -> Result<Bytes, Unbuffered> {
    match timeout(time_limit, Limited::new(body, cache.max_body()).collect()).await {
        Ok(Ok(body)) if body.trailers().is_none() => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Unbuffered::TooLarge),
        Ok(Err(_)) => Err(Unbuffered::Failed(OriginError::Broken)),
        Ok(Ok(_)) | Err(_) => Err(Unbuffered::Stream),
    }
}

/// The work of buffering a response's body. The response keeps the client's copy, as in [`tee`].
pub fn tee_response(
    cache: &'static Cache,
    response: &mut Response<Body>,
    time_limit: Duration,
) -> BoxFuture<'static, Result<Bytes, Unbuffered>> {
    let (buffering, copy) =
        tee(cache, std::mem::replace(response.body_mut(), crate::net::body::empty()), time_limit);
    *response.body_mut() = copy;
    buffering
}

/// The work of buffering a body, and the client's copy, which flows as that work is polled.
/// If buffering stops, the copy still gets the rest of the body, or its error.
pub fn tee(
    cache: &'static Cache,
    body: Body,
    time_limit: Duration,
) -> (BoxFuture<'static, Result<Bytes, Unbuffered>>, Body) {
    if let Body::Whole(whole) = &body {
        return (std::future::ready(Ok(whole.clone())).boxed(), body);
    }
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let frames = stream::poll_fn(move |cx| pieces.poll_recv(cx)).flat_map(BodyStream::new);
    let buffering = buffer(cache, body, ClientCopy(sender), Instant::now() + time_limit);
    (buffering.boxed(), body::stream(StreamBody::new(frames)))
}

/// Takes the pieces of the client's body. It holds no more than `cache.max_body` and one frame.
struct ClientCopy(mpsc::UnboundedSender<Body>);

impl ClientCopy {
    /// The client may have left, which does not stop the buffering.
    fn send(&self, piece: Body) {
        let _ = self.0.send(piece);
    }

    fn send_frame(&self, frame: Result<Frame<Bytes>, BoxError>) {
        self.send(body::stream(StreamBody::new(stream::iter([frame]))));
    }
}

async fn buffer(
    cache: &Cache,
    mut body: Body,
    copy: ClientCopy,
    deadline: Instant,
) -> Result<Bytes, Unbuffered> {
    let budget = &cache.budget;
    let mut charge = budget.charge();
    let mut buffer = Vec::new();
    // Grows the buffer as a vector would, if that fits the budget.
    let mut make_room = |buffer: &mut Vec<u8>, needed: usize| {
        if needed > cache.max_body() {
            return Err(Unbuffered::TooLarge);
        }
        if needed > buffer.capacity() {
            let capacity = needed.max(buffer.capacity() * 2).min(cache.max_body());
            if capacity > UNCOUNTED {
                budget
                    .has_room_for(capacity - buffer.capacity())
                    .then(|| charge.set(capacity))
                    .ok_or(Unbuffered::NoRoom)?;
            }
            buffer.reserve_exact(capacity - buffer.len());
        }
        Ok(())
    };
    if let Err(unbuffered) = make_room(&mut buffer, body.size_hint().lower() as usize) {
        copy.send(body);
        return Err(unbuffered);
    }
    let unbuffered = loop {
        let frame = match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => {
                let whole = Bytes::from(buffer.into_boxed_slice());
                return Ok(if whole.len() > UNCOUNTED { charge.attach(whole) } else { whole });
            }
            Ok(Some(Err(error))) => {
                let failure = if error.is::<Stalled>() { OriginError::Timeout } else { OriginError::Broken };
                copy.send_frame(Err(error));
                return Err(Unbuffered::Failed(failure));
            }
            Err(_) => break Unbuffered::Stream,
        };
        let Some(chunk) = frame.data_ref().cloned() else {
            copy.send_frame(Ok(frame));
            break Unbuffered::Stream;
        };
        let needed = buffer.len() + chunk.len();
        let is_counted = needed > UNCOUNTED;
        copy.send(body::full(if is_counted { budget.charge().attach(chunk.clone()) } else { chunk.clone() }));
        if let Err(unbuffered) = make_room(&mut buffer, needed) {
            break unbuffered;
        }
        if is_counted && budget.overdraft() > 0 {
            break Unbuffered::NoRoom;
        }
        buffer.extend_from_slice(&chunk);
    };
    // From here on the client's own speed sets the pace.
    copy.send(body);
    Err(unbuffered)
}
