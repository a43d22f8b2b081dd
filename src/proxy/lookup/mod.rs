//! The look-up stage: finds a read's entry, in memory and then in the shared store. It never asks the origin.

mod fleet;
mod plan;
mod read;

pub use self::fleet::search_or_claim;
pub use self::plan::{Action, Miss, Outage, Plan, Stored};
pub use self::read::{Read, Search, Wanted};
