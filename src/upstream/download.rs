//! The body of an origin's response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::connection::OriginConnection;
use super::pool::Pool;
use crate::net::body::BoxError;
use crate::net::stall::Stall;
use crate::support::allocator::Allowance;

/// Fails when the origin stalls, and gives the connection back when it is dropped.
pub struct Download {
    pub body: Incoming,
    /// An event stream may be silent for as long as it likes.
    pub stall: Option<Stall>,
    pub connection: Option<OriginConnection>,
    pub pool: Arc<Pool>,
    pub _memory: Allowance,
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = Pin::new(&mut self.body).poll_frame(cx).map_err(BoxError::from);
        let Some(stall) = &mut self.stall else { return poll };
        Poll::Ready(ready!(stall.watch(cx, poll)).unwrap_or_else(|stalled| Some(Err(stalled.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        // A connection whose body was left unread closes itself, and the pool then drops it.
        if let Some(connection) = self.connection.take() {
            self.pool.put(connection);
        }
    }
}
