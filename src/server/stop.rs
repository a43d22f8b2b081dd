//! Tells a server's connections to end.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;

use tokio::sync::Notify;

/// Each connection polls it on every request. A cancellation token would take two locks for that.
#[derive(Default)]
pub struct Stop {
    is_raised: AtomicBool,
    raised: Notify,
}

impl Stop {
    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
        self.raised.notify_waiters();
    }

    /// It leaves its waker only once, so it must stay in one task.
    pub async fn wait(&self) {
        let mut raised = pin!(self.raised.notified());
        let mut has_left_waker = false;
        poll_fn(|cx| {
            if !std::mem::replace(&mut has_left_waker, true) {
                let _ = raised.as_mut().poll(cx);
            }
            if self.is_raised.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
