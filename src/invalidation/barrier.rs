//! Lets writes wait until the change feed has been applied. Those that wait at one time share one drain.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::coherence::Pending;

/// Longer than the second for which acknowledgements pause after Redis has lost data.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Barrier {
    waiting: Mutex<WaitingWrites>,
    woken: Notify,
    has_write_begun: AtomicBool,
    /// While false, nobody is kept waiting.
    is_passable: AtomicBool,
}

/// The writes that were waiting when a drain began. Dropping it fails them.
#[derive(Default)]
pub struct WaitingWrites {
    waiters: Vec<oneshot::Sender<()>>,
    latest_write: Option<Instant>,
}

impl Barrier {
    /// Lets the feed look at its database before the write changes it.
    pub fn note_write_begun(&self) {
        self.has_write_begun.store(true, Relaxed);
        self.wake();
    }

    /// Returns once every change that was committed before the call has been applied. With the time at which a write
    /// began, the feed also makes sure that it reads the database to which that write went.
    pub async fn pass(&self, write_began: Option<Instant>) -> Result<(), Pending> {
        if !self.is_open() {
            return Err(Pending);
        }
        let (waiter, drained) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.waiters.push(waiter);
            waiting.latest_write = waiting.latest_write.max(write_began);
        }
        self.wake();
        let outcome = tokio::time::timeout(TIMEOUT, drained).await;
        outcome.inspect_err(|_| self.close()).map_err(|_| Pending)?.map_err(|_| Pending)
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub async fn woken(&self) {
        self.woken.notified().await;
    }

    pub fn take_write_begun(&self) -> bool {
        self.has_write_begun.swap(false, Relaxed)
    }

    pub fn take_waiters(&self) -> WaitingWrites {
        std::mem::take(&mut self.waiting.lock())
    }

    pub fn is_open(&self) -> bool {
        self.is_passable.load(Relaxed)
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
    /// When the last of their writes began.
    pub fn latest_write(&self) -> Option<Instant> {
        self.latest_write
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn release(&mut self) {
        self.waiters.drain(..).for_each(|waiter| _ = waiter.send(()));
    }
}
