//! Fetches a sample of hits again, to find changes that no invalidation announced.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::compare::{Comparer, Verdict, judge};
use crate::entry::Entry;
use crate::invalidation::Source;
use crate::path::Spellings;
use crate::proxy::fill;
use crate::proxy::read::Read;
use crate::proxy::request::{Phrasing, Wording};
use crate::tag::TagList;
use crate::telemetry::catalogue::AUDITS;
use crate::time::steady_time;

const MAX_AT_ONCE: usize = 16;

pub struct Audit {
    running: Semaphore,
}

impl Default for Audit {
    fn default() -> Self {
        Self { running: Semaphore::new(MAX_AT_ONCE) }
    }
}

impl Audit {
    /// Audits the share of hits that the settings ask for.
    pub(in crate::proxy) fn consider(&'static self, read: &Read, entry: &Arc<Entry>) {
        let share = read.exchange.config().settings.audit.sample;
        if share > 0.0
            && fastrand::f64() < share
            && let Ok(running) = self.running.try_acquire()
        {
            let read = read.clone();
            let entry = entry.clone();
            tokio::spawn(async move {
                let verdict = audit(&read, entry).await.unwrap_or(Verdict::Skipped);
                if verdict == Verdict::Differs {
                    let mut tags = TagList::default();
                    tags.add_path(&Spellings::of(read.exchange.uri.path()));
                    let _ = read.proxy.invalidator.invalidate(Source::Audit, tags, None).await;
                }
                let route = read.exchange.route().pattern.clone();
                metrics::counter!(AUDITS, "route" => route, "result" => verdict.name()).increment(1);
                drop(running);
            });
        }
    }
}

async fn audit(read: &Read, entry: Arc<Entry>) -> Option<Verdict> {
    let asked_at = steady_time();
    let response = read.exchange.forward(Phrasing::Reworded(Wording::Whole(None))).await.ok()?;
    let comparer = Comparer::new(entry, asked_at, response.status(), response.headers())?;
    let time_limit = read.exchange.config().settings.upstream.response_timeout;
    let body = fill::sample(&read.proxy.cache, response.into_body(), time_limit).await.ok()?;
    Some(judge(read, comparer, body).await)
}
