//! The parts below the proxy that every stage uses.

use crate::cache::Cache;
use crate::coherence::Coherence;
use crate::invalidation::Invalidator;

pub struct Storage {
    pub cache: Cache,
    pub coherence: &'static Coherence,
    pub invalidator: &'static Invalidator,
}
