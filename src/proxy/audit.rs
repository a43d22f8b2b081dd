//! Fetches a sample of hits again, to find changes that no invalidation announced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::exchange::Exchange;
use super::{Proxy, codec, record};
use crate::entry::Entry;
use crate::invalidation::Source;
use crate::path::Spellings;
use crate::rules::encoding::Coding;
use crate::rules::{query, storable};
use crate::tag::TagList;
use crate::telemetry::catalogue::AUDITS;
use crate::time::steady_time;

const MAX_AT_ONCE: usize = 16;
const MAX_FINDINGS: usize = 100;
/// The least time that the invalidation for a change gets to arrive.
const MIN_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize)]
pub struct Finding {
    #[serde(with = "humantime_serde")]
    time: SystemTime,
    route: String,
    url: String,
    difference: &'static str,
}

pub struct Audit {
    running: Semaphore,
    findings: Mutex<VecDeque<Finding>>,
}

impl Default for Audit {
    fn default() -> Self {
        Self { running: Semaphore::new(MAX_AT_ONCE), findings: Mutex::default() }
    }
}

enum Comparison {
    Same,
    Differs(&'static str),
    Inconclusive,
}

impl Proxy {
    /// Newest first.
    pub fn audit_findings(&self) -> Vec<Finding> {
        self.audit.findings.lock().iter().cloned().collect()
    }

    pub(super) fn sample_for_audit(&'static self, exchange: &Exchange, entry: &Arc<Entry>) {
        let sample = exchange.config().settings.audit.sample;
        if sample > 0.0
            && fastrand::f64() < sample
            && let Ok(running) = self.audit.running.try_acquire()
        {
            let (exchange, entry) = (exchange.clone(), entry.clone());
            tokio::spawn(async move {
                let result = self.audit(&exchange, &entry).await;
                metrics::counter!(AUDITS, "route" => exchange.route().pattern.clone(), "result" => result)
                    .increment(1);
                drop(running);
            });
        }
    }

    async fn audit(&self, exchange: &Exchange, entry: &Entry) -> &'static str {
        let difference = match self.compare(exchange, entry).await {
            Comparison::Same => return "same",
            Comparison::Inconclusive => return "skipped",
            Comparison::Differs(difference) => difference,
        };
        // An entry that was fetched while settling may rightly be old, and is gone after the grace too.
        tokio::time::sleep(exchange.config().settings.invalidation.settle.max(MIN_GRACE)).await;
        if !entry.is_fresh(steady_time()) || !self.coherence.is_valid_for(entry, Instant::now()).await {
            return "skipped";
        }
        let (route, url) = (exchange.route().pattern.clone(), query::redacted(&exchange.uri));
        tracing::warn!(
            route,
            url,
            difference,
            "a response changed without an invalidation; a tag or Vary is missing"
        );
        {
            let mut findings = self.audit.findings.lock();
            findings.retain(|finding| finding.url != url);
            findings.truncate(MAX_FINDINGS - 1);
            findings.push_front(Finding { time: SystemTime::now(), route, url, difference });
        }
        let mut tags = TagList::default();
        tags.add_path(&Spellings::of(exchange.uri.path()));
        let _ = self.invalidator.invalidate(Source::Audit, tags, None).await;
        "differs"
    }

    async fn compare(&self, exchange: &Exchange, entry: &Entry) -> Comparison {
        let Ok(mut response) = exchange.upstream().send(exchange.fill_request(), None).await else {
            return Comparison::Inconclusive;
        };
        if !storable::is_definite(response.status()) {
            return Comparison::Inconclusive;
        }
        if response.status() != entry.content.status {
            return Comparison::Differs("status");
        }
        let is_stored_decoded = entry.content.headers.get(&http::header::CONTENT_ENCODING).is_none();
        if let Some(coding) = Coding::of(response.headers()).filter(|_| is_stored_decoded) {
            codec::decode(&mut response, coding);
        }
        match record::sample(
            response.into_body(),
            self.cache.max_body(),
            exchange.upstream().response_timeout(),
        )
        .await
        {
            Ok(body) if body == entry.content.body => Comparison::Same,
            Ok(_) => Comparison::Differs("body"),
            Err(_) => Comparison::Inconclusive,
        }
    }
}
