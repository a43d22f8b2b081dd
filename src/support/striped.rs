//! A value of which each thread has a copy, so that cores do not pass one cache line around.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

/// Further threads share.
const MAX_STRIPES: usize = 64;

static STRIPES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MAX_STRIPES));
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN: usize = THREADS.fetch_add(1, Relaxed) % *STRIPES;
}

pub struct Striped<T>(Box<[CachePadded<T>]>);

impl<T> Striped<T> {
    pub fn new(make: impl FnMut() -> T) -> Self {
        Self(std::iter::repeat_with(make).map(CachePadded::new).take(*STRIPES).collect())
    }

    pub fn own(&self) -> &T {
        &self.0[OWN.with(|own| *own)]
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|stripe| &**stripe)
    }
}
