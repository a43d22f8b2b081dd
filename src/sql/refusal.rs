//! Why SQL keeps a response from being stored.

use crate::rules::reason::Reason;

/// `detail` may name tables and quote a statement, so clients never see it.
#[derive(Clone, Debug, PartialEq)]
pub struct SqlRefusal {
    pub reason: Reason,
    pub detail: String,
}

impl SqlRefusal {
    pub fn new(reason: Reason, detail: impl ToString) -> Self {
        Self { reason, detail: detail.to_string() }
    }

    pub(super) fn not_understood(detail: impl ToString) -> Self {
        Self::new(Reason::SqlNotUnderstood, detail)
    }
}
