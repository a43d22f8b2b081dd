//! Tools that look at the cache through the proxy's own steps, and never answer a client.

mod audit;
mod explain;
mod explanation;

pub use self::audit::{Audit, Finding};
pub use self::explain::{UsualHost, explain};
pub use self::explanation::Explanation;
