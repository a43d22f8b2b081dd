//! Decides whether a GraphQL request only reads, from what has been seen before where that is possible.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::exchange::{Exchange, QueryBody};
use crate::coherence::Coherence;
use crate::model::{Key, KeyBuilder};
use crate::proxy::bodies::parsing;
use crate::rules::graphql::Analysis;
use crate::support::off_hit_path;

const ANALYSES_BYTES: u64 = 4 << 20;
const MAX_PERSISTED_QUERIES: usize = 32_768;
/// The shared store keeps those that were used last, and may lose them.
const SHARE_EVERY: Duration = Duration::from_secs(10);
/// Parsing GraphQL takes this many times as long as parsing as much JSON.
const COST_PER_BYTE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Operations {
    Queries,
    MayWrite,
    /// It names an operation by a hash that is not known to be a query's.
    UnknownHash,
}

pub struct GraphQlRequests {
    coherence: &'static Coherence,
    /// By the request's digest, so that a hit parses nothing.
    analyses: Cache<Key, Arc<Analysis>, BySize>,
    /// The persisted operations that are queries, and when the shared store was last told of each.
    persisted: Cache<Key, Instant>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<Analysis>> for BySize {
    fn weight(&self, _: &Key, analysis: &Arc<Analysis>) -> u64 {
        const OVERHEAD: usize = 192;
        (OVERHEAD + (analysis.defines.len() + analysis.needs.len()) * size_of::<Key>()) as u64
    }
}

impl GraphQlRequests {
    pub fn new(coherence: &'static Coherence) -> Self {
        Self {
            coherence,
            analyses: Cache::with_weighter(16_384, ANALYSES_BYTES, BySize),
            persisted: Cache::new(MAX_PERSISTED_QUERIES),
        }
    }

    /// `body` is `None` for a GET.
    pub async fn operations(&self, exchange: &Exchange, body: Option<&QueryBody>) -> Operations {
        let query = exchange.uri.query();
        let key = match (body, query) {
            (Some(body), None) => body.digest,
            _ => {
                let body = body.map_or(&[][..], |body| body.digest.as_ref());
                KeyBuilder::default().part(body).part(query.unwrap_or_default()).finish()
            }
        };
        let analysis = match self.analyses.get(&key) {
            Some(analysis) => analysis,
            None => off_hit_path(self.analyse(key, exchange, body)).await,
        };
        let is_current =
            |key| self.persisted.get(key).is_some_and(|shared| exchange.arrived < shared + SHARE_EVERY);
        if !analysis.only_reads {
            Operations::MayWrite
        } else if analysis.defines.iter().chain(&analysis.needs).all(is_current) {
            Operations::Queries
        } else {
            off_hit_path(self.ask_the_fleet(&analysis)).await
        }
    }

    async fn analyse(&self, key: Key, exchange: &Exchange, body: Option<&QueryBody>) -> Arc<Analysis> {
        let (uri, headers) = (exchange.uri.clone(), exchange.headers.clone());
        let body = body.map(|body| body.bytes.clone());
        let size = body.as_ref().map_or(0, |body| body.len()) + uri.query().map_or(0, str::len);
        let analyse = move || match body {
            Some(body) => Analysis::of_body(uri.query(), &headers, &body),
            None => Analysis::of_url(uri.query()),
        };
        let analysis = Arc::new(parsing::run(size * COST_PER_BYTE, analyse).await.unwrap_or_default());
        self.analyses.insert(key, analysis.clone());
        analysis
    }

    /// The client's next request may reach another replica, so this waits until the shared store has its queries.
    async fn ask_the_fleet(&self, Analysis { defines, needs, .. }: &Analysis) -> Operations {
        let (mut known, unknown): (Vec<_>, Vec<_>) =
            needs.iter().partition(|key| self.persisted.contains_key(*key));
        known.extend(defines);
        let note = |keys: &[Key]| keys.iter().for_each(|key| self.persisted.insert(*key, Instant::now()));
        note(&known);
        let is_known = match self.coherence.shared_tier() {
            Some(shared) => shared.store.share_persisted_queries(&known, &unknown).await.unwrap_or(false),
            None => false,
        };
        if !is_known && !unknown.is_empty() {
            return Operations::UnknownHash;
        }
        note(&unknown);
        Operations::Queries
    }
}
