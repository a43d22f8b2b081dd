//! Keeps requests from waiting for an identity endpoint that hangs.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a request waits for the identity endpoint, and the pause between probes.
pub const TIMEOUT: Duration = Duration::from_secs(1);

/// While it is open, it holds the time of the next probe.
#[derive(Default)]
pub struct CircuitBreaker(Mutex<Option<Instant>>);

pub enum Permission {
    Wait,
    /// Ask without waiting for the answer.
    Probe,
    Skip,
}

impl CircuitBreaker {
    pub fn permission(&self, now: Instant) -> Permission {
        match &mut *self.0.lock() {
            None => Permission::Wait,
            Some(next_probe) if now < *next_probe => Permission::Skip,
            Some(next_probe) => {
                *next_probe = now + TIMEOUT;
                Permission::Probe
            }
        }
    }

    pub fn open(&self, now: Instant) {
        self.0.lock().get_or_insert(now);
    }

    pub fn close(&self) {
        *self.0.lock() = None;
    }
}
