//! Small helpers that know nothing about caching.

pub mod allocator;
pub mod duration;
pub mod striped;
pub mod time;

use std::pin::Pin;

/// A future is as large as its largest branch, and is moved whole. Boxing the rarer branches keeps a hit's small.
pub fn off_hit_path<F: Future>(branch: F) -> Pin<Box<F>> {
    Box::pin(branch)
}

/// For the parts that live as long as the process, so that they are shared without counting references.
pub fn forever<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}
