//! The statements on the outbox table. No position is kept, so the order in which writers commit does not matter.

use super::session::Session;
use super::sql::quoting::identifier;
use crate::model::TagList;

pub const BATCH_ROWS: u64 = 100_000;
/// A batch past either of these collapses into one invalidation of everything.
const EXACT_ROWS: u64 = 10_000;
const EXACT_BYTES: u64 = 4 << 20;

/// Whose tags a batch has.
#[derive(Clone, Copy)]
pub enum RowScope {
    /// Those of the rows that it takes.
    Free,
    /// Also those of the rows that another replica has taken, and may not have applied yet.
    Committed,
}

/// Rows that are deleted in an open transaction, which is to commit only once their invalidation holds.
pub struct TakenRows {
    pub taken: u64,
    pub tags: TagList,
}

#[derive(Default)]
pub struct Backlog {
    pub rows: f64,
    pub age_seconds: f64,
}

pub struct OutboxTable {
    name: String,
}

impl OutboxTable {
    pub fn in_schema(schema: &str) -> Self {
        Self { name: format!("{}.outbox", identifier(schema)) }
    }

    /// The one cheap statement that an idle poller runs.
    pub async fn has_rows(&self, session: &Session) -> anyhow::Result<bool> {
        Ok(!session.rows(&format!("SELECT FROM {} LIMIT 1", self.name)).await?.is_empty())
    }

    pub async fn take(&self, session: &Session, reach: RowScope) -> anyhow::Result<TakenRows> {
        let outbox = &self.name;
        // Within one statement, the table still shows the rows that the statement deletes.
        let source = match reach {
            RowScope::Free => "taken",
            RowScope::Committed => outbox,
        };
        // The timeout frees the rows of a replica that hangs. A commit that is lost only repeats work.
        let take = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = '5s';
             SET LOCAL synchronous_commit = off;
             WITH taken AS (
                 DELETE FROM {outbox}
                 WHERE ctid = ANY (ARRAY(SELECT ctid FROM {outbox} LIMIT {BATCH_ROWS} FOR UPDATE SKIP LOCKED))
                 RETURNING tags
             ), due AS (SELECT tags FROM {source} LIMIT {EXACT_ROWS} + 1)
             SELECT (SELECT count(*) FROM taken) AS taken, count(*) AS due,
                 CASE WHEN count(*) <= {EXACT_ROWS} AND count(tags) = count(*) AND sum(octet_length(tags)) <= {EXACT_BYTES}
                 THEN (SELECT string_agg(tags, ' ') FROM due) END AS tags
             FROM due"
        );
        let row = session.row(&take).await?;
        let mut tags = TagList::default();
        match row.text("tags") {
            Some(text) => tags.add_text_and_its_lower_case(text),
            None if row.number("due") > 0.0 => tags = TagList::everything(),
            None => {}
        }
        Ok(TakenRows { taken: row.number("taken") as u64, tags: tags.deduplicated() })
    }

    pub async fn backlog(&self, session: &Session) -> anyhow::Result<Backlog> {
        let age = "extract(epoch FROM clock_timestamp() - min(created_at))";
        let row = session.row(&format!("SELECT count(*) AS rows, {age} AS age FROM {}", self.name)).await?;
        Ok(Backlog { rows: row.number("rows"), age_seconds: row.number("age") })
    }

    /// Every poll scans the dead rows, and autovacuum comes only once a minute. Only the table's owner may do
    /// this, and a failure costs nothing but speed.
    pub async fn vacuum(&self, session: &Session) {
        let _ = session
            .rows(&format!("VACUUM (SKIP_LOCKED, TRUNCATE false, INDEX_CLEANUP true) {}", self.name))
            .await;
    }
}
