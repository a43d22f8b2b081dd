//! A route's `identity`: the endpoint that says who calls, and where its answer names the partition.

use std::time::Duration;

use http::{HeaderName, Uri};

use super::{IdentitySettings, Invalid, RouteSettings, Settings, fingerprint, validate};
use crate::model::Key;
use crate::support::time::{Millis, millis};
use crate::template::RouteTemplate;

#[derive(Debug)]
pub struct Identity {
    pub uri: Uri,
    pub partition: PartitionSource,
    /// These two apply to the endpoint's answer.
    pub tags: Vec<RouteTemplate>,
    pub ttl: Option<Millis>,
    /// Routes share answers only where they agree on this.
    pub fingerprint: Key,
}

#[derive(Debug)]
pub enum PartitionSource {
    Header(HeaderName),
    Body(RouteTemplate),
}

impl Identity {
    /// `key` is that of the whole table, such as `routes.0.identity`.
    pub(super) fn new(
        key: &str,
        settings: &IdentitySettings,
        route: &RouteSettings,
        general: &Settings,
    ) -> Result<Self, Invalid> {
        let own = |name| format!("{key}.{name}");
        validate::require(key, route.credentials.is_none(), "cannot be set beside credentials")?;
        let uri = settings.path.parse().ok().filter(|_| settings.path.starts_with('/'));
        let template = |name, source: &str| {
            let blame = |problem: &dyn std::fmt::Display| {
                Invalid::new(own(name), format_args!("on {}, {problem}", route.path))
            };
            let template = RouteTemplate::parse(source, &[]).map_err(|error| blame(&error))?;
            if template.reads_identity() || template.reads_query() {
                return Err(blame(&format_args!(
                    "{source:?} can take values only from the answer, as in {{$.id}}"
                )));
            }
            Ok(template)
        };
        let partition = match (&settings.header, &settings.partition) {
            (Some(header), None) => PartitionSource::Header(validate::header_name(&own("header"), header)?),
            (None, Some(source)) => {
                let partition = template("partition", source)?;
                let problem = "needs a field such as {$.id}, or all callers would share one partition";
                validate::require(&own("partition"), partition.reads_body(), problem)?;
                PartitionSource::Body(partition)
            }
            _ => return Err(Invalid::new(key, "needs either header or partition")),
        };
        if let Some(ttl) = settings.ttl {
            validate::duration(&own("ttl"), ttl, Duration::ZERO, validate::YEAR)?;
        }
        Ok(Self {
            uri: uri.ok_or_else(|| Invalid::new(own("path"), "must be a path such as /whoami"))?,
            partition,
            tags: settings.tags.iter().map(|source| template("tags", source)).collect::<Result<_, _>>()?,
            ttl: settings.ttl.map(millis),
            fingerprint: fingerprint::of_identity(settings, route, general),
        })
    }

    /// Whether the settings, and not only the endpoint, say that its answer is to be remembered.
    pub fn is_remembered_by_settings(&self) -> bool {
        self.ttl.is_some() || !self.tags.is_empty()
    }
}
