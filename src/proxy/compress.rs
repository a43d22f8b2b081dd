//! Compresses each body once for each coding, off the request path.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::answer::Held;
use super::{Proxy, codec};
use crate::rules::encoding::Coding;

/// Waiting work keeps its bodies in memory, even evicted ones, so the queue is measured in bytes.
const QUEUE_PLACES: usize = 2048;
const BYTES_PER_PLACE: usize = 16 << 10;

fn places(held: &Held) -> u32 {
    (held.entry.content.body.len() / BYTES_PER_PLACE + 1).min(QUEUE_PLACES) as u32
}

pub struct Compressor {
    queue: Semaphore,
    /// Half the cores, so that hits keep the others.
    workers: Semaphore,
}

impl Default for Compressor {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { queue: Semaphore::new(QUEUE_PLACES), workers: Semaphore::new(cores.div_ceil(2)) }
    }
}

impl Proxy {
    /// The body in `coding` if that is ready and smaller. Otherwise the work is started, for later requests.
    pub(super) fn compressed(&'static self, held: &Held, coding: Coding) -> Option<Bytes> {
        let form = &held.entry.forms()[coding as usize];
        if let Some(done) = form.body.get() {
            return done.clone();
        }
        let queued = self
            .compressor
            .queue
            .try_acquire_many(places(held))
            .ok()
            .filter(|_| !form.claimed.swap(true, Relaxed))?;
        let Held { key, entry } = held.clone();
        tokio::spawn(async move {
            let (_queued, _working) = (queued, self.compressor.workers.acquire().await);
            let _ = tokio::task::spawn_blocking(move || {
                let body = &entry.content.body;
                let smaller = codec::encode(body, coding).ok().filter(|encoded| encoded.len() < body.len());
                let _ = entry.forms()[coding as usize]
                    .body
                    .set(smaller.and_then(|bytes| self.cache.budget.admit(Bytes::copy_from_slice(&bytes))));
                self.cache.reweigh(key, &entry);
            })
            .await;
        });
        None
    }
}
