//! Bounds the memory of large bodies, wherever they are: being buffered, stored, or evicted but still
//! on their way to a slow client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// A body up to this size takes no more than its connection's own buffers, and is not counted.
pub const UNCOUNTED: usize = 64 << 10;

/// Bodies that are not stored may add this fraction of `cache.memory`, and always one of the largest.
const IN_TRANSIT_SHARE: usize = 4;
/// The buffer, and what its client has not taken yet.
const COPIES_WHILE_BUFFERED: usize = 2;

pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

impl Budget {
    pub fn new(memory: u64, max_body: usize) -> Self {
        let memory = memory as usize;
        let in_transit = (memory / IN_TRANSIT_SHARE).max(COPIES_WHILE_BUFFERED * max_body);
        Self { used: Arc::default(), limit: memory + in_transit }
    }

    pub fn is_spent(&self) -> bool {
        self.used.load(Relaxed) > self.limit
    }

    pub fn charge(&self) -> Charge {
        Charge { used: self.used.clone(), bytes: 0 }
    }

    /// Counts a large body for as long as it lives. `None` if there is no room for one.
    pub fn admit(&self, body: Bytes) -> Option<Bytes> {
        if body.len() <= UNCOUNTED {
            return Some(body);
        }
        (!self.is_spent()).then(|| self.charge().attach(body))
    }
}

/// Is refunded when dropped.
pub struct Charge {
    used: Arc<AtomicUsize>,
    bytes: usize,
}

impl Charge {
    pub fn raise_to(&mut self, bytes: usize) {
        self.used.fetch_add(bytes - self.bytes, Relaxed);
        self.bytes = bytes;
    }

    /// Has the charge cover `bytes`, until the last reference to them is gone.
    pub fn attach(mut self, bytes: Bytes) -> Bytes {
        struct Charged(Bytes, #[expect(dead_code, reason = "held for its refund")] Charge);
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        self.raise_to(bytes.len());
        Bytes::from_owner(Charged(bytes, self))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}
