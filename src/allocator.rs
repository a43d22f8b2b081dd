//! Has the allocator give freed memory back, so that the process stays near `cache.memory`.

use std::cell::Cell;
use std::ffi::c_long;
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
