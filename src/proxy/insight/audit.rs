//! Fetches a sample of hits again, to find changes that no invalidation announced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::entry::Entry;
use crate::invalidation::Source;
use crate::path::Spellings;
use crate::proxy::read::Read;
use crate::proxy::request::{Phrasing, Wording};
use crate::proxy::{codec, fill};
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

impl Audit {
    /// Newest first.
    pub fn findings(&self) -> Vec<Finding> {
        self.findings.lock().iter().cloned().collect()
    }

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
                let result = self.audit(&read, &entry).await;
                let route = read.exchange.route().pattern.clone();
                metrics::counter!(AUDITS, "route" => route, "result" => result).increment(1);
                drop(running);
            });
        }
    }

    async fn audit(&self, read: &Read, entry: &Entry) -> &'static str {
        let Read { proxy, exchange, .. } = read;
        let difference = match compare(read, entry).await {
            Comparison::Same => return "same",
            Comparison::Inconclusive => return "skipped",
            Comparison::Differs(difference) => difference,
        };
        // An entry that was fetched while settling may rightly be old, and is gone after the grace too.
        tokio::time::sleep(exchange.config().settings.invalidation.settle.max(MIN_GRACE)).await;
        if !entry.is_fresh(steady_time()) || !proxy.coherence.is_valid_for(entry, Instant::now()).await {
            return "skipped";
        }
        let route = exchange.route().pattern.clone();
        let url = query::redacted(&exchange.uri);
        tracing::warn!(
            route,
            url,
            difference,
            "a response changed without an invalidation; a tag or Vary is missing"
        );
        self.add(Finding { time: SystemTime::now(), route, url, difference });

        let mut tags = TagList::default();
        tags.add_path(&Spellings::of(exchange.uri.path()));
        let _ = proxy.invalidator.invalidate(Source::Audit, tags, None).await;
        "differs"
    }

    fn add(&self, finding: Finding) {
        let mut findings = self.findings.lock();
        findings.retain(|other| other.url != finding.url);
        findings.truncate(MAX_FINDINGS - 1);
        findings.push_front(finding);
    }
}

async fn compare(read: &Read, entry: &Entry) -> Comparison {
    let Ok(mut response) = read.exchange.forward(Phrasing::Reworded(Wording::Whole(None))).await else {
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
    let time_limit = read.exchange.config().settings.upstream.response_timeout;
    match fill::sample(&read.proxy.cache, response.into_body(), time_limit).await {
        Ok(body) if body == entry.content.body => Comparison::Same,
        Ok(_) => Comparison::Differs("body"),
        Err(_) => Comparison::Inconclusive,
    }
}
