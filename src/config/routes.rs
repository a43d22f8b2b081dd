//! `[[routes]]`: which one a path takes, and the tags that its templates give.

use matchit::{InsertError, Router};
use percent_encoding::percent_decode_str;

use super::route::{NO_ROUTE, Route};
use super::{Invalid, RouteSettings, Settings, validate};
use crate::path::{self, CanonicalPath};
use crate::tag::TagList;
use crate::template::{RouteTemplate, Values};

const MAX_PARAMETERS: usize = 16;

#[derive(Debug)]
pub struct Routes {
    configured: Vec<Route>,
    fallback: Route,
    as_sent: Router<usize>,
    /// These match the spellings that invalidation uses.
    literal: Router<usize>,
    lenient: Router<usize>,
    has_templates: bool,
}

/// The templates that apply to one path, each with the values of that path's parameters.
#[derive(Default)]
pub struct Templates<'a>(Vec<Match<'a>>);

struct Match<'a> {
    templates: &'a [RouteTemplate],
    parameters: Vec<(String, String)>,
}

impl Routes {
    pub(super) fn new(settings: &Settings) -> Result<Self, Invalid> {
        let unmatched = RouteSettings { path: NO_ROUTE.into(), ..RouteSettings::default() };
        let mut routes = Self {
            configured: Vec::new(),
            fallback: Route::new(settings.routes.len(), &unmatched, settings)?,
            as_sent: Router::new(),
            literal: Router::new(),
            lenient: Router::new(),
            has_templates: settings
                .routes
                .iter()
                .any(|route| !route.tags.is_empty() || !route.invalidates.is_empty()),
        };
        for (index, route) in settings.routes.iter().enumerate() {
            let key = format!("routes.{index}.path");
            check_path(&key, &route.path)?;
            let pattern = without_trailing_slash(&route.path);
            routes.as_sent.insert(pattern, index).map_err(|error| match error {
                InsertError::Conflict { with } => Invalid::new(
                    key,
                    format_args!("matches the same paths as the route {with}; join the two"),
                ),
                error => Invalid::new(key, error),
            })?;
            routes.add_spellings(pattern, index);
            routes.configured.push(Route::new(index, route, settings)?);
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

    /// The templates for the path as sent and for its other spellings, so that a write to `/Books/01.json`
    /// names what was stored for `/books/1`. `of_route` picks the list.
    pub fn templates<'a>(
        &'a self,
        path: &str,
        of_route: impl Fn(&'a Route) -> &'a [RouteTemplate],
    ) -> Templates<'a> {
        let mut matches: Vec<Match<'a>> = Vec::new();
        let mut add = |router: &Router<usize>, spelling: &str, decode: fn(&str) -> String| {
            let Ok(found) = router.at(spelling) else { return };
            let templates = of_route(self.get(*found.value));
            let parameters: Vec<_> =
                found.params.iter().map(|(name, value)| (name.to_owned(), decode(value))).collect();
            let is_same = |known: &Match<'_>| {
                std::ptr::eq(known.templates, templates) && known.parameters == parameters
            };
            if !templates.is_empty() && !matches.iter().any(is_same) {
                matches.push(Match { templates, parameters });
            }
        };
        for path in [path].into_iter().chain(path::without_custom_method(path)).filter(|_| self.has_templates)
        {
            add(&self.as_sent, without_trailing_slash(path), |value| {
                percent_decode_str(value).decode_utf8_lossy().into()
            });
            add(&self.literal, CanonicalPath::literal(path).as_str(), str::to_owned);
            add(&self.lenient, CanonicalPath::lenient(path).as_str(), str::to_owned);
        }
        Templates(matches)
    }
}

impl<'a> Templates<'a> {
    /// Templates that use no parameters.
    pub fn of(templates: &'a [RouteTemplate]) -> Self {
        Self(vec![Match { templates, parameters: Vec::new() }])
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a RouteTemplate> {
        self.0.iter().flat_map(|found| found.templates)
    }

    /// Adds all the tags that they give. Fails with the first template that gives none.
    pub fn add_tags(&self, values: Values<'_>, tags: &mut TagList) -> Result<(), &'a RouteTemplate> {
        let mut unfilled = None;
        for Match { templates, parameters } in &self.0 {
            for template in *templates {
                if template.add_tags(Values { parameters, ..values }, tags).is_err() {
                    unfilled.get_or_insert(template);
                }
            }
        }
        unfilled.map_or(Ok(()), Err)
    }
}

fn check_path(key: &str, path: &str) -> Result<(), Invalid> {
    let is_path = path.starts_with('/') && !path.contains(['?', '#']);
    validate::require(key, is_path, "must be a path without a query, such as /books/{id}")?;
    validate::require(key, !path.contains("/:"), "writes a parameter as {name}, not :name")?;
    validate::require(key, !path.ends_with('*'), "writes a wildcard as {*rest}, not *")?;
    let has_few = path.matches('{').count() <= MAX_PARAMETERS;
    validate::require(key, has_few, format_args!("can have at most {MAX_PARAMETERS} parameters"))
}

fn without_trailing_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path)
}
