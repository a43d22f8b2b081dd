//! The process's memory: how much is resident, and having the allocator give back what is freed.

use std::cell::Cell;
use std::ffi::c_long;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mimalloc::sys;

/// For how many milliseconds freed memory is kept for reuse. A fast network frees hundreds of megabytes in the default.
const PURGE_DELAY: c_long = 10;
/// Large bodies can displace a whole cache of small entries within a second, and both are resident until then.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Collecting visits every page, so a very large cache is collected less often.
const PAUSE_PER_TIME_SPENT: u32 = 100;
/// The time spent includes any for which the thread was kept from running.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn configure() {
    mimalloc::option_set(sys::mi_option_purge_delay, PURGE_DELAY);
    mimalloc::option_set(sys::mi_option_arena_purge_mult, 1);
}

/// The allocator gives memory back only while it is called, and each thread must tidy its own. So a thread calls this
/// before it sleeps, and a busy one when it stores an entry.
pub fn tidy_now_and_then() {
    thread_local! {
        static DUE: Cell<Instant> = Cell::new(Instant::now());
    }
    let now = Instant::now();
    if now >= DUE.get() {
        mimalloc::collect(true);
        DUE.set(now + (now.elapsed() * PAUSE_PER_TIME_SPENT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// The bytes that all [`Allowance`]s add up to.
static ALLOWED: AtomicU64 = AtomicU64::new(0);

/// Memory that a connection or a transfer may take on top of the cache's, for as long as this lives.
pub struct Allowance(u64);

impl Allowance {
    pub fn for_connection() -> Self {
        Self::of(32 << 10)
    }

    pub fn for_transfer() -> Self {
        Self::of(224 << 10)
    }

    fn of(bytes: u64) -> Self {
        ALLOWED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        ALLOWED.fetch_sub(self.0, Relaxed);
    }
}

/// The process's own resident bytes, less the allowances. Only Linux tells, and elsewhere it is 0.
pub fn resident_beside_transfers() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    let kibibytes: u64 = field.and_then(|field| field.trim().parse().ok()).unwrap_or(0);
    (kibibytes << 10).saturating_sub(ALLOWED.load(Relaxed))
}
