//! Which server a session has reached, and what that server has been doing.

use std::time::Duration;

use tokio::time::Instant;

use super::session::ResultRow;
use super::sql::quoting::{identifier, literal};

/// After a standby has left, it may be promoted and take over the address within this time.
const FAILOVER_TIME: Duration = Duration::from_secs(60);
/// A server on which no transaction has ended for this long is idle.
const IDLE_TIME: Duration = Duration::from_secs(2);

/// One run of one primary, with one outbox.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PrimaryServer {
    /// Differs after a restart, a crash, a failover or a restore, each of which may have changed rows unseen.
    pub run: String,
    /// A promotion raises it. It is 0 where the server does not tell.
    pub timeline: u32,
}

/// The expression for [`PrimaryServer::run`]. A crash resets the statistics, also where the postmaster lives on.
pub fn run_expression(schema_name: &str) -> String {
    format!(
        "concat_ws('/', extract(epoch FROM pg_postmaster_start_time()), extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
            current_setting('transaction_read_only'), pg_relation_filenode(to_regclass({})))",
        literal(&format!("{}.outbox", identifier(schema_name)))
    )
}

/// Tells from the server's snapshots whether the API still writes to it. An old primary that was left running
/// looks healthy in every other way.
#[derive(Default)]
pub struct ServerActivity {
    /// The last snapshot, and when it was asked for.
    last: Option<(String, Instant)>,
    /// A transaction has ended on the server after this.
    written_since: Option<Instant>,
    standbys: f64,
    standby_left: Option<Instant>,
}

impl ServerActivity {
    /// The columns that [`Self::note_row`] reads.
    pub const COLUMNS: &str =
        "pg_current_snapshot() AS snapshot, (SELECT count(*) FROM pg_stat_get_wal_senders()) AS standbys";

    pub fn note_row(&mut self, row: &ResultRow, asked: Instant) {
        self.note(row.text("snapshot").unwrap_or_default(), row.number("standbys"), asked);
    }

    fn note(&mut self, snapshot: &str, standbys: f64, asked: Instant) {
        if let Some((_, earlier)) =
            self.last.replace((snapshot.to_owned(), asked)).filter(|(last, _)| last != snapshot)
        {
            self.written_since = Some(earlier);
        }
        if standbys < std::mem::replace(&mut self.standbys, standbys) {
            self.standby_left = Some(asked);
        }
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        self.written_since.is_none_or(|written| now > written + IDLE_TIME)
    }

    pub fn may_be_failing_over(&self, now: Instant) -> bool {
        self.standby_left.is_some_and(|left| now < left + FAILOVER_TIME)
    }

    /// Whether a write that began then can be taken to have come to this server.
    pub fn explains_write(&self, began: Instant) -> bool {
        self.written_since >= Some(began) && !self.may_be_failing_over(began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_after_a_write_began_explains_it_and_none_after_a_standby_has_left() {
        let (mut activity, start) = (ServerActivity::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        activity.note("5:5:", 1.0, at(0));
        activity.note("6:6:", 1.0, at(2));
        activity.note("6:6:", 1.0, at(3));
        assert_eq!([0, 1].map(|began| activity.explains_write(at(began))), [true, false]);
        activity.note("7:7:", 0.0, at(4));
        activity.note("8:8:", 0.0, at(70));
        activity.note("9:9:", 0.0, at(71));
        assert_eq!([1, 63, 64].map(|began| activity.explains_write(at(began))), [false, false, true]);
    }
}
