//! Recent invalidations as text, for people to read. Validity never depends on it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::MAX_TAG_BYTES;
use crate::store::LogRecord;

const MAX_RECORDS: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct History {
    records: VecDeque<Arc<LogRecord>>,
    bytes: usize,
}

fn size(record: &LogRecord) -> usize {
    record.invalidation.tags.as_lines().len()
}

impl History {
    pub fn push(&mut self, mut record: LogRecord) {
        if size(&record) > MAX_BYTES {
            record.invalidation.tags =
                record.invalidation.tags.iter().take(MAX_BYTES / MAX_TAG_BYTES / 2).collect();
        }
        self.bytes += size(&record);
        while self.records.len() >= MAX_RECORDS || self.bytes > MAX_BYTES {
            let Some(oldest) = self.records.pop_front() else { break };
            self.bytes -= size(&oldest);
        }
        self.records.push_back(Arc::new(record));
    }

    pub fn newest_first(&self) -> Vec<Arc<LogRecord>> {
        self.records.iter().rev().cloned().collect()
    }
}
