//! The settings in force, with what is built from them. A reload replaces it whole.

use std::sync::Arc;

use anyhow::Context;

use crate::config::{Config, Route};
use crate::telemetry::RequestMetrics;
use crate::upstream::Upstream;

pub struct Live {
    pub config: Config,
    /// One for each route, in their order.
    targets: Vec<Target>,
}

pub struct Target {
    pub upstream: Arc<Upstream>,
    pub metrics: RequestMetrics,
}

impl Live {
    pub(super) fn new(config: Config) -> anyhow::Result<Self> {
        let mut targets: Vec<Target> = Vec::new();
        for route in config.routes.iter() {
            let url = route.upstream.as_ref().context("upstream.url is not set; pass --upstream URL")?;
            let upstream = match targets.iter().find(|target| target.upstream.url == *url) {
                Some(target) => target.upstream.clone(),
                None => Arc::new(Upstream::new(url, &config.settings.upstream)?),
            };
            targets.push(Target { upstream, metrics: RequestMetrics::new(&route.pattern) });
        }
        Ok(Self { config, targets })
    }

    pub(super) fn target(&self, route: &Route) -> &Target {
        &self.targets[route.index]
    }
}
