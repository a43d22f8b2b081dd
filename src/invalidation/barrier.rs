//! Lets writes wait until the change feed has been applied. Those that wait at one time share one drain.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::coherence::Pending;

/// Longer than the second for which acknowledgements pause after Redis has lost data.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Barrier {
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    wanted: Notify,
    /// While false, nobody is kept waiting.
    is_passable: AtomicBool,
}

/// The writes that were waiting when a drain began. Dropping it fails them.
pub struct WaitingWrites(Vec<oneshot::Sender<()>>);

impl Barrier {
    /// Returns once every change that was committed before the call has been applied.
    pub async fn pass(&self) -> Result<(), Pending> {
        if !self.is_passable.load(Relaxed) {
            return Err(Pending);
        }
        let (waiter, drained) = oneshot::channel();
        self.waiting.lock().push(waiter);
        self.wanted.notify_one();
        let outcome = tokio::time::timeout(TIMEOUT, drained).await;
        outcome.inspect_err(|_| self.close()).map_err(|_| Pending)?.map_err(|_| Pending)
    }

    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub fn take_waiters(&self) -> WaitingWrites {
        WaitingWrites(std::mem::take(&mut self.waiting.lock()))
    }

    pub fn open(&self) {
        self.is_passable.store(true, Relaxed);
    }

    pub fn close(&self) {
        self.is_passable.store(false, Relaxed);
        self.take_waiters();
    }
}

impl WaitingWrites {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn release(&mut self) {
        self.0.drain(..).for_each(|waiter| _ = waiter.send(()));
    }
}
