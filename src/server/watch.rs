//! Finds HTTP/2 streams whose client has stopped reading. Flow control hides those from the socket.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::net::body::{self, Body, BoxError, SMALL};

const PART: usize = 32 << 10;

/// When a body last gave a part that has not been followed by a request for more.
type Handed = Mutex<Option<Instant>>;

#[derive(Default)]
pub struct Downloads(Mutex<Vec<Weak<Handed>>>);

impl Downloads {
    pub fn watch(&self, body: Body) -> Body {
        if body.size_hint().exact().is_some_and(|length| length <= SMALL as u64) {
            return body;
        }
        let handed = Arc::new(Mutex::new(Some(Instant::now())));
        let mut watched = self.0.lock();
        watched.retain(|download| download.strong_count() > 0);
        watched.push(Arc::downgrade(&handed));
        body::stream(WatchedBody { body, handed })
    }

    pub fn are_over(&self) -> bool {
        self.0.lock().iter().all(|download| download.strong_count() == 0)
    }

    /// Returns once a client has left a download untouched for `limit`.
    pub async fn stalled(&self, limit: Duration) {
        let is_stalled = |handed: Arc<Handed>| handed.lock().is_some_and(|at| at.elapsed() >= limit);
        while !self.0.lock().iter().filter_map(Weak::upgrade).any(is_stalled) {
            sleep(limit / 4).await;
        }
    }
}

struct WatchedBody {
    body: Body,
    handed: Arc<Handed>,
}

impl http_body::Body for WatchedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let poll = match &mut self.body {
            // Copied part by part, so that what the connection buffers does not keep the whole in memory.
            Body::Whole(rest) if !rest.is_empty() => {
                let part = Bytes::copy_from_slice(&rest.split_to(PART.min(rest.len())));
                Poll::Ready(Some(Ok(Frame::data(part))))
            }
            body => Pin::new(body).poll_frame(cx),
        };
        *self.handed.lock() = poll.is_ready().then(Instant::now);
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
