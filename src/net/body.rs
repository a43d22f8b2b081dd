//! The one body type that the proxy sends, to clients and to the origin.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Whole bodies are kept apart from streams, so that a hit boxes nothing and a range is a slice.
pub enum Body {
    Whole(Bytes),
    Stream(UnsyncBoxBody<Bytes, BoxError>),
}

pub fn empty() -> Body {
    Body::Whole(Bytes::new())
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Body::Whole(bytes.into())
}

/// A body this small is handed to a connection whole, and may then outlive any watch on it.
pub const SMALL: usize = 64 << 10;

/// A small part is copied, so that it does not keep the whole in memory.
pub fn part_of(whole: &Bytes, part: Range<usize>) -> Body {
    Body::Whole(if part.len() <= SMALL { Bytes::copy_from_slice(&whole[part]) } else { whole.slice(part) })
}

/// A request without a body is told apart here, so that a read boxes nothing.
pub fn incoming(body: hyper::body::Incoming) -> Body {
    if http_body::Body::is_end_stream(&body) { empty() } else { stream(body) }
}

pub fn stream<B>(body: B) -> Body
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Body::Stream(body.map_err(Into::into).boxed_unsync())
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(stream) => Pin::new(stream).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.size_hint(),
        }
    }
}
