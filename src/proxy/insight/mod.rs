//! Tools that watch the cache through the proxy's own steps. Of these, only the audit changes it:
//! it invalidates a path that it finds wrong.

mod advice;
mod audit;
mod compare;
mod entries;
mod explain;
mod explanation;
mod findings;
mod fix;
mod json_diff;
mod report;
mod tally;
mod usual;
mod waste;
mod wide_writes;

pub use self::advice::Advice;
pub(super) use self::audit::Audit;
pub(super) use self::compare::{Comparer, Verdict, asker, judge};
pub use self::entries::{EntryFilter, EntryList, list_entries};
pub use self::explain::explain;
pub use self::explanation::Explanation;
pub use self::report::Report;
pub use self::tally::Tally;
pub use self::usual::{UsualHeaders, UsualRequest};
pub(super) use self::waste::note_fill;
pub(super) use self::wide_writes::note_write;

/// Of one entry's tags, in a listing or a finding.
const TAGS_SHOWN: usize = 20;

/// What has been seen under one set of settings. A reload starts afresh, so that a fix shows.
#[derive(Default)]
pub struct Observations {
    findings: findings::Findings,
    waste: waste::Waste,
    wide_writes: wide_writes::WideWrites,
}
