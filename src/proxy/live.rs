//! The settings in force, with what is built from them. A reload replaces it whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use http::HeaderValue;

use super::circuit_breaker::CircuitBreaker;
use super::tally::Tally;
use crate::config::{Config, Route, UpstreamSettings, UpstreamUrl};
use crate::support::striped::Striped;
use crate::telemetry::RouteMetrics;
use crate::upstream::origin::Origin;

/// Makes the client for an upstream.
pub type Connect =
    Box<dyn Fn(&UpstreamUrl, &UpstreamSettings) -> anyhow::Result<Arc<dyn Origin>> + Send + Sync>;

pub struct Live {
    pub config: Config,
    /// One for each route, in their order.
    targets: Vec<Target>,
    /// Starts at 1, and goes up with each reload.
    pub generation: u64,
}

/// One `Arc` of the settings for each thread, so that requests do not contend on one reference count.
pub type LiveHandle = Arc<CachePadded<Arc<Live>>>;

pub struct LiveHandles(Striped<ArcSwap<CachePadded<Arc<Live>>>>);

impl LiveHandles {
    pub fn new(live: Live) -> Self {
        let live = Arc::new(live);
        Self(Striped::new(|| ArcSwap::from_pointee(live.clone().into())))
    }

    pub fn get(&self) -> LiveHandle {
        self.0.own().load_full()
    }

    pub fn set(&self, live: Live) {
        let live = Arc::new(live);
        self.0.all().for_each(|handle| handle.store(Arc::new(live.clone().into())));
    }
}

/// Where a route's requests go, and where they are counted.
pub struct Target {
    pub origin: Arc<dyn Origin>,
    pub url: UpstreamUrl,
    /// The upstream's own name.
    pub host: HeaderValue,
    /// Whether the origin gets the client's `Host` instead.
    pub keeps_host: bool,
    pub metrics: RouteMetrics,
    pub tally: Tally,
    pub identity_breaker: CircuitBreaker,
}

impl Live {
    pub(super) fn new(config: Config, connect: &Connect, generation: u64) -> anyhow::Result<Self> {
        let settings = &config.settings.upstream;
        let mut targets: Vec<Target> = Vec::new();
        for route in config.routes.iter() {
            let url = route.upstream.clone().context("upstream.url is not set; pass --upstream URL")?;
            let origin = match targets.iter().find(|target| target.url == url) {
                Some(target) => target.origin.clone(),
                None => connect(&url, settings)?,
            };
            targets.push(Target {
                origin,
                host: url.authority.as_str().parse()?,
                keeps_host: settings.keep_host.unwrap_or(!url.tls),
                url,
                metrics: RouteMetrics::new(&route.pattern),
                tally: Tally::default(),
                identity_breaker: CircuitBreaker::default(),
            });
        }
        Ok(Self { config, targets, generation })
    }

    /// Brings the metrics up to date with what each thread has counted.
    pub fn publish_metrics(&self) {
        self.targets.iter().for_each(|target| target.metrics.publish());
    }

    /// Each server of any upstream, and whether it gets requests.
    pub fn servers(&self) -> BTreeMap<SocketAddr, bool> {
        self.targets.iter().flat_map(|target| target.origin.servers()).collect()
    }

    pub fn target(&self, route: &Route) -> &Target {
        &self.targets[route.index]
    }
}
