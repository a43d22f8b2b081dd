//! The time of day, and the time by which entries age. Neither plays a part in the promise.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Milliseconds, and as a point in time, those since 1970.
pub type Millis = u64;

pub fn millis(duration: Duration) -> Millis {
    duration.as_secs().saturating_mul(1000).saturating_add(duration.subsec_millis().into())
}

/// What dates in messages are compared with.
pub fn wall_time() -> Millis {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// The wall time, except that it goes on when the wall clock is set back. It does follow a step
/// forward, since the monotonic clock stands still while a machine is suspended.
pub fn steady_time() -> Millis {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    /// The latest that the wall clock has implied for `STARTED`.
    static STARTED_AT: AtomicU64 = AtomicU64::new(0);
    /// The wall clock is read only once in each millisecond of the other.
    static COMPARED_AT: AtomicU64 = AtomicU64::new(Millis::MAX);

    let running = millis(STARTED.elapsed());
    if COMPARED_AT.load(Acquire) != running {
        STARTED_AT.fetch_max(wall_time().saturating_sub(millis(STARTED.elapsed())), Relaxed);
        COMPARED_AT.store(running, Release);
    }
    STARTED_AT.load(Relaxed) + running
}
