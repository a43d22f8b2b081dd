//! This process as one of several: its lease, its queue, and its place in the shared log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::Pending;
use super::lease::Lease;
use super::queue::Queue;
use crate::store::{Invalidation, Member, Position, SharedStore};

pub struct Replica {
    pub store: Arc<dyn SharedStore>,
    pub window: Duration,
    /// The longest that a request waits for a sync.
    patience: Duration,
    pub lease: Lease,
    pub queue: Mutex<Queue>,
    pub progress: Mutex<Progress>,
    pub full: AtomicBool,
    /// Wakes the follower.
    pub work: Notify,
}

/// What the follower has learnt.
#[derive(Default)]
pub struct Progress {
    pub position: Position,
    /// When the last complete sync was sent.
    pub synced: Option<Instant>,
    pub members: Vec<Member>,
    pub largest_window: Duration,
}

#[derive(Default)]
pub struct ReplicaStatus {
    pub is_full: bool,
    pub pending_tags: usize,
    pub last_sync: Option<Instant>,
    pub members: Vec<Member>,
}

impl Replica {
    pub fn new(store: Arc<dyn SharedStore>, window: Duration, patience: Duration) -> Self {
        Self {
            store,
            window,
            patience,
            lease: Lease::new(window),
            queue: Mutex::default(),
            progress: Mutex::default(),
            full: false.into(),
            work: Notify::new(),
        }
    }

    pub fn position(&self) -> Position {
        self.progress.lock().position
    }

    pub fn status(&self) -> ReplicaStatus {
        let pending_tags = self.queue.lock().tags();
        let progress = self.progress.lock();
        ReplicaStatus {
            is_full: self.is_full(),
            pending_tags,
            last_sync: progress.synced,
            members: progress.members.clone(),
        }
    }

    pub fn is_up(&self) -> bool {
        !self.lease.is_revoked()
    }

    pub fn is_full(&self) -> bool {
        self.full.load(Ordering::Relaxed)
    }

    pub fn covers(&self, arrived: Instant) -> bool {
        self.lease.covers(arrived, &self.work)
    }

    pub async fn wait_for_sync(&self, arrived: Instant) -> bool {
        tokio::time::timeout(self.patience, self.lease.wait(arrived, &self.work)).await.unwrap_or(false)
    }

    /// Queues the invalidation when first polled; from then on it is applied even if this is dropped.
    pub async fn invalidate(&self, invalidation: &Invalidation) -> Result<(), Pending> {
        let (waiter, acknowledge_from) = oneshot::channel();
        self.queue.lock().push(invalidation, waiter);
        self.work.notify_one();
        let acknowledge_from = acknowledge_from.await.map_err(|_| Pending)?;
        if acknowledge_from > Instant::now() {
            tokio::time::sleep_until(acknowledge_from).await;
        }
        Ok(())
    }
}
