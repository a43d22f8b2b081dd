//! Compares an entry with what the origin says now, and decides whether a difference is a wrong answer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode, header};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::findings::{Evidence, Finding};
use super::json_diff;
use crate::entry::Entry;
use crate::key::KeyBuilder;
use crate::proxy::json_body;
use crate::proxy::read::Read;
use crate::rules::pattern::Patterns;
use crate::rules::storable::Scope;
use crate::rules::{known, query, storable};
use crate::tag;
use crate::time::Millis;

/// The least time that the invalidation for a change gets to arrive.
const MIN_GRACE: Duration = Duration::from_secs(2);
const TAGS_SHOWN: usize = 20;

/// Differences that wait for that. Each keeps its entry and its request in memory.
static SUSPECTS: Semaphore = Semaphore::const_new(1024);

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Same,
    Differs,
    Skipped,
}

impl Verdict {
    pub const ALL: [Self; 3] = [Self::Same, Self::Differs, Self::Skipped];

    pub fn name(self) -> &'static str {
        match self {
            Self::Same => "same",
            Self::Differs => "differs",
            Self::Skipped => "skipped",
        }
    }
}

/// An entry, and the head of the origin's answer to a request that it would have served.
pub struct Comparer {
    entry: Arc<Entry>,
    /// In steady time.
    asked_at: Millis,
    status: StatusCode,
    changed_headers: Vec<String>,
    /// Only what says how the body is coded.
    coding: HeaderMap,
}

impl Comparer {
    /// `None` if the answer says nothing about the whole resource.
    pub fn new(entry: Arc<Entry>, asked_at: Millis, status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let stored = &entry.content.headers;
        let differs = |name: &&HeaderName| {
            !stored
                .filter(|stored| stored == *name)
                .map(|(_, value)| value)
                .eq(headers.get_all(*name).iter().cloned())
        };
        let changed_headers =
            headers.keys().filter(|name| holds_data(name)).filter(differs).map(ToString::to_string).collect();
        let coding =
            headers.get(header::CONTENT_ENCODING).filter(|_| stored.get(&header::CONTENT_ENCODING).is_none());
        let coding = coding.map(|coding| (header::CONTENT_ENCODING, coding.clone())).into_iter().collect();
        storable::is_definite(status).then_some(Self { entry, asked_at, status, changed_headers, coding })
    }

    /// Whether this body, as it is, settles the matter. That is the usual case, and takes no waiting.
    pub fn is_confirmed_by(&self, body: &Bytes) -> bool {
        let content = &self.entry.content;
        let is_same =
            self.status == content.status && self.changed_headers.is_empty() && *body == content.body;
        if is_same {
            self.entry.derived().confirmed_at.fetch_max(self.asked_at, Relaxed);
        }
        is_same
    }
}

/// Other headers may differ between two answers that a client would call the same.
fn holds_data(name: &HeaderName) -> bool {
    [header::LINK, header::LOCATION, header::CONTENT_TYPE, header::CONTENT_RANGE].contains(name)
        || name.as_str().split('-').any(|word| word == "total" || word == "count")
}

/// Records a finding, unless the difference turns out to have raced an invalidation.
pub async fn judge(read: &Read, comparer: Comparer, body: Bytes) -> Verdict {
    let Read { proxy, exchange, .. } = read;
    let Some(body) = json_body::decoded(&comparer.coding, body, proxy.cache.max_body()).await else {
        return Verdict::Skipped;
    };
    if comparer.is_confirmed_by(&body) {
        return Verdict::Same;
    }
    let Comparer { entry, asked_at, status, changed_headers, .. } = comparer;
    // What was fetched while a tag was settling may rightly be old, and is gone in a second.
    let Some(_suspect) = SUSPECTS.try_acquire().ok().filter(|_| !entry.content.lifetime.needs_full_fetch)
    else {
        return Verdict::Skipped;
    };
    let stored = entry.content.body.clone();
    let (difference, paths) = if status != entry.content.status {
        ("status", Vec::new())
    } else if body == stored {
        ("headers", changed_headers)
    } else {
        let size = body.len() + stored.len();
        (
            "body",
            json_body::in_turn(size, move || json_diff::paths(&stored, &body))
                .await
                .flatten()
                .unwrap_or_default(),
        )
    };
    tokio::time::sleep(exchange.config().settings.invalidation.settle.max(MIN_GRACE)).await;
    if !proxy.coherence.is_valid_for(&entry, Instant::now()).await {
        return Verdict::Skipped;
    }
    let evidence = if entry.derived().confirmed_at.load(Relaxed) > asked_at {
        Evidence::Alternates
    } else if entry.content.asked_by == asker(read) {
        Evidence::Changed
    } else {
        Evidence::AnotherCaller
    };
    let finding = Finding {
        route: exchange.route().pattern.clone(),
        difference: difference.into(),
        paths,
        count: 1,
        evidence,
        time: SystemTime::now(),
        url: query::redacted(&exchange.uri),
        tags: entry
            .tags()
            .iter()
            .filter(|tag| !tag::is_built_in(tag))
            .take(TAGS_SHOWN)
            .map(str::to_owned)
            .collect(),
    };
    if exchange.observations().findings.add(finding.clone()) {
        let Finding { route, url, paths, .. } = finding;
        tracing::warn!(
            route,
            url,
            difference,
            paths = paths.join(" "),
            "a response changed without an invalidation; a tag or Vary is missing"
        );
    }
    Verdict::Differs
}

/// A short digest of all that the origin could tell callers apart by. `None` where nothing is compared.
pub fn asker(read: &Read) -> Option<u32> {
    static TRACING: LazyLock<Patterns> = LazyLock::new(|| Patterns::of(&[known::TRACING_HEADERS]));
    let exchange = &read.exchange;
    if !exchange.route().shadow && exchange.config().settings.audit.sample == 0.0 {
        return None;
    }
    // The key already holds the one caller that such an entry is for.
    let headers = exchange.headers.iter().filter(|_| read.key.scope != Scope::Credential);
    let is_about_the_cache =
        |name: &HeaderName| name == header::CACHE_CONTROL || name.as_str().starts_with("if-");
    let mut digest = KeyBuilder::default();
    for (name, value) in headers.filter(|(name, _)| !TRACING.matches(name) && !is_about_the_cache(name)) {
        digest.part(name).part(value);
    }
    Some(digest.finish().short())
}
