//! The settings in force, with what is built from them. A reload replaces it whole.

use std::sync::Arc;

use anyhow::Context;
use http::HeaderValue;

use super::insight::{Observations, Tally};
use crate::config::{Config, Route, UpstreamSettings, UpstreamUrl};
use crate::origin::Origin;
use crate::telemetry::RouteMetrics;

/// Makes the client for an upstream.
pub type Connect =
    Box<dyn Fn(&UpstreamUrl, &UpstreamSettings) -> anyhow::Result<Arc<dyn Origin>> + Send + Sync>;

pub struct Live {
    pub config: Config,
    /// One for each route, in their order.
    targets: Vec<Target>,
    pub(super) observations: Observations,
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
}

impl Live {
    pub(super) fn new(config: Config, connect: &Connect) -> anyhow::Result<Self> {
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
                tally: Tally::new(&route.pattern),
            });
        }
        Ok(Self { config, targets, observations: Observations::default() })
    }

    pub(super) fn target(&self, route: &Route) -> &Target {
        &self.targets[route.index]
    }
}
