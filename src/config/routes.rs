//! `[[routes]]`: which one a path takes, and the tags that its templates give.

use std::convert::Infallible;
use std::time::Duration;

use http::uri::Authority;
use http::{HeaderName, HeaderValue, Uri};
use matchit::{Params, Router};
use percent_encoding::percent_decode_str;

use super::tables::templates;
use super::{CredentialMode, Invalid, RouteSettings, Settings, fingerprint, validate};
use crate::key::Key;
use crate::path::{self, CanonicalPath};
use crate::rules::freshness::Limits;
use crate::rules::pattern::Patterns;
use crate::rules::query::Order;
use crate::tag::TagList;
use crate::template::Template;
use crate::time::millis;

/// The pattern shown for requests that match no route.
const NO_ROUTE: &str = "none";

#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamUrl {
    pub tls: bool,
    pub authority: Authority,
}

impl UpstreamUrl {
    pub fn new(text: &str) -> Option<Self> {
        text.trim().parse::<Uri>().ok().and_then(|uri| {
            let tls = ["http", "https"].iter().position(|scheme| uri.scheme_str() == Some(scheme))? == 1;
            let authority = uri.authority().filter(|authority| !authority.as_str().contains('@'))?.clone();
            let has_valid_port = authority.port_u16().is_some() || authority.as_str() == authority.host();
            (uri.path() == "/" && uri.query().is_none() && has_valid_port).then_some(Self { tls, authority })
        })
    }

    fn parse(key: &str, text: &str) -> Result<Self, Invalid> {
        let problem = "must be http://host[:port] or https://host[:port], without a path or a password";
        Self::new(text).ok_or_else(|| Invalid::new(key, problem))
    }
}

#[derive(Debug)]
pub struct Identity {
    pub uri: Uri,
    pub header: HeaderName,
}

#[derive(Debug)]
pub struct Route {
    /// Its place in [`Routes::iter`].
    pub index: usize,
    pub pattern: String,
    pub upstream: Option<UpstreamUrl>,
    pub cache: bool,
    pub limits: Limits,
    pub tags: Vec<Template>,
    pub invalidates: Vec<Template>,
    pub per_credential: bool,
    pub identity: Option<Identity>,
    pub query_order: Order,
    pub ignore_query: Patterns,
    pub post_is_read: bool,
    pub client_cache_control: Option<HeaderValue>,
    /// Starts the key of each of its entries.
    pub fingerprint: Key,
}

impl Route {
    fn new(index: usize, route: &RouteSettings, settings: &Settings) -> Result<Self, Invalid> {
        let key = |name| format!("routes.{index}.{name}");
        let Settings { cache, upstream, .. } = settings;
        let url = match (&route.upstream, &upstream.url) {
            (Some(own), _) => Some(UpstreamUrl::parse(&key("upstream"), own)?),
            (None, Some(general)) => Some(UpstreamUrl::parse("upstream.url", general)?),
            (None, None) => None,
        };
        if let Some(ttl) = route.ttl {
            validate::duration(&key("ttl"), ttl, Duration::ZERO, validate::YEAR)?;
        }
        validate::patterns(&key("ignore_query"), &route.ignore_query)?;
        let mut identity = None;
        if let Some(endpoint) = &route.identity {
            validate::require(
                &key("identity"),
                route.credentials.is_none(),
                "cannot be set beside credentials",
            )?;
            let uri = endpoint.path.parse().ok().filter(|_| endpoint.path.starts_with('/'));
            identity = Some(Identity {
                uri: uri
                    .ok_or_else(|| Invalid::new(key("identity.path"), "must be a path such as /whoami"))?,
                header: validate::header_name(&key("identity.header"), &endpoint.header)?,
            });
        }
        let client_cache_control =
            route.client_cache_control.as_deref().map(HeaderValue::from_str).transpose();
        Ok(Self {
            index,
            pattern: route.path.clone(),
            upstream: url,
            cache: route.cache,
            limits: Limits {
                route_ttl: route.ttl.map(millis),
                default_ttl: millis(cache.default_ttl),
                max_ttl: millis(cache.max_ttl),
                stale_if_unreachable: millis(cache.stale_if_unreachable),
            },
            tags: templates(&key("tags"), &route.tags)?,
            invalidates: templates(&key("invalidates"), &route.invalidates)?,
            per_credential: route.credentials == Some(CredentialMode::Partition),
            identity,
            query_order: if route.sort_query { Order::Sorted } else { Order::AsSent },
            ignore_query: Patterns::new(&route.ignore_query),
            post_is_read: route.post_is_read,
            client_cache_control: client_cache_control
                .map_err(|e| Invalid::new(key("client_cache_control"), e))?,
            fingerprint: fingerprint::of(route, settings),
        })
    }

    pub fn is_configured(&self) -> bool {
        self.pattern != NO_ROUTE
    }

    fn check_fields(&self) -> Result<(), Invalid> {
        for (name, templates) in [("tags", &self.tags), ("invalidates", &self.invalidates)] {
            let in_path =
                |field| ["{", "{*"].iter().any(|open| self.pattern.contains(&format!("{open}{field}}}")));
            if let Some(field) = templates.iter().flat_map(Template::fields).find(|field| !in_path(*field)) {
                let problem = format_args!("{{{field}}} is not a parameter of {}", self.pattern);
                return Err(Invalid::new(format!("routes.{}.{name}", self.index), problem));
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Routes {
    configured: Vec<Route>,
    fallback: Route,
    as_sent: Router<usize>,
    /// These match the spellings that invalidation uses.
    literal: Router<usize>,
    lenient: Router<usize>,
}

impl Routes {
    pub(super) fn new(settings: &Settings) -> Result<Self, Invalid> {
        let unmatched = RouteSettings { path: NO_ROUTE.into(), ..RouteSettings::default() };
        let fallback = Route::new(settings.routes.len(), &unmatched, settings)?;
        let mut routes = Self {
            configured: Vec::new(),
            fallback,
            as_sent: Router::new(),
            literal: Router::new(),
            lenient: Router::new(),
        };
        for (index, route) in settings.routes.iter().enumerate() {
            let key = format!("routes.{index}.path");
            let is_path = route.path.starts_with('/') && !route.path.contains(['?', '#']);
            validate::require(&key, is_path, "must be a path without a query, such as /books/{id}")?;
            validate::require(&key, !route.path.contains("/:"), "writes a parameter as {name}, not :name")?;
            validate::require(&key, !route.path.ends_with('*'), "writes a wildcard as {*rest}, not *")?;
            let parameters = route.path.matches('{').count();
            validate::require(&key, parameters <= 16, "can have at most 16 parameters")?;
            let pattern = without_trailing_slash(&route.path);
            routes.as_sent.insert(pattern, index).map_err(|error| Invalid::new(key, error))?;
            routes.add_spellings(pattern, index);
            let route = Route::new(index, route, settings)?;
            route.check_fields()?;
            routes.configured.push(route);
        }
        // `/books/{*rest}` also takes `/books`, unless that has a route of its own.
        for (index, route) in settings.routes.iter().enumerate() {
            if let Some((base, _)) = route.path.rsplit_once("/{*") {
                let _ = routes.as_sent.insert(if base.is_empty() { "/" } else { base }, index);
                routes.add_spellings(base, index);
            }
        }
        Ok(routes)
    }

    fn add_spellings(&mut self, pattern: &str, index: usize) {
        // Of two routes that differ only in spelling, each still matches as sent.
        let _ = self.literal.insert(CanonicalPath::literal(pattern).as_str(), index);
        let _ = self.lenient.insert(CanonicalPath::lenient(pattern).as_str(), index);
    }

    /// Every route, ending with the one for paths that match none.
    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.configured.iter().chain([&self.fallback])
    }

    pub fn get(&self, index: usize) -> &Route {
        self.configured.get(index).unwrap_or(&self.fallback)
    }

    pub fn find(&self, path: &str) -> &Route {
        self.as_sent.at(without_trailing_slash(path)).map_or(&self.fallback, |found| self.get(*found.value))
    }

    /// Fills in templates for the path as sent and for its other spellings, so that a write to
    /// `/Books/01.json` names what was stored for `/books/1`.
    pub fn fill(&self, path: &str, templates: impl Fn(&Route) -> &[Template]) -> TagList {
        let mut tags = TagList::default();
        if self.configured.is_empty() {
            return tags;
        }
        let mut add = |route: usize, params: &Params<'_, '_>, encoded: bool| {
            let value_of = |field: &str| {
                let value =
                    params.get(field).or_else(|| params.get(field.to_lowercase())).unwrap_or_default();
                let decoded =
                    if encoded { percent_decode_str(value).decode_utf8_lossy() } else { value.into() };
                Ok::<_, Infallible>(decoded.into_owned())
            };
            for template in templates(self.get(route)) {
                let Ok(filled) = template.fill(value_of);
                tags.add_text(&filled);
            }
        };
        for path in [path].into_iter().chain(path::without_custom_method(path)) {
            if let Ok(found) = self.as_sent.at(without_trailing_slash(path)) {
                add(*found.value, &found.params, true);
            }
            let spellings = [
                (&self.literal, CanonicalPath::literal(path)),
                (&self.lenient, CanonicalPath::lenient(path)),
            ];
            for (router, spelling) in &spellings {
                if let Ok(found) = router.at(spelling.as_str()) {
                    add(*found.value, &found.params, false);
                }
            }
        }
        tags.deduplicated()
    }
}

fn without_trailing_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path)
}
