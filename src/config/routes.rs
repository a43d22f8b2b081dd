//! `[[routes]]`: which one a path takes, and which others its spellings select.

use matchit::{InsertError, Router};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::route::{NO_ROUTE, Route};
use super::{Invalid, RouteSettings, Settings, validate};
use crate::model::{CanonicalPath, Spelling, path};
use crate::template::{RouteTemplate, Templates};

const MAX_PARAMETERS: usize = 16;

/// Places in [`Routes::iter`].
pub type RouteIndexes = SmallVec<usize, 2>;

#[derive(Debug)]
pub struct Routes {
    configured: Vec<Route>,
    fallback: Route,
    as_sent: Router<usize>,
    spelled: [SpelledRouter; Spelling::ALL.len()],
    /// Whether a path that is in its canonical spelling can select only its own route.
    has_plain_patterns: bool,
    has_templates: bool,
}

/// Matches one canonical spelling of paths. Routes whose patterns have the same spelling match together.
#[derive(Debug)]
struct SpelledRouter {
    spelling: Spelling,
    router: Router<RouteIndexes>,
}

impl SpelledRouter {
    fn new(patterns: &[(&str, usize)], spelling: Spelling) -> Self {
        let mut groups: Vec<(CanonicalPath, RouteIndexes)> = Vec::new();
        for (pattern, index) in patterns {
            let spelled = spelling.of(pattern);
            match groups.iter_mut().find(|(known, _)| shape(known.as_str()).eq(shape(spelled.as_str()))) {
                Some((_, indexes)) => indexes.push(*index),
                None => groups.push((spelled, [*index][..].into())),
            }
        }
        let mut router = Router::new();
        for (spelled, indexes) in groups {
            // A pattern that is invalid once it is respelled still matches as sent.
            let _ = router.insert(spelled.as_str(), indexes);
        }
        Self { spelling, router }
    }
}

/// The text of a pattern around its parameters, and whether each of those is a wildcard.
fn shape(pattern: &str) -> impl Iterator<Item = (bool, &str)> {
    pattern
        .split('{')
        .map(|piece| (piece.starts_with('*'), piece.split_once('}').map_or(piece, |(_, text)| text)))
}

impl Routes {
    pub(super) fn new(settings: &Settings) -> Result<Self, Invalid> {
        let mut configured = Vec::new();
        let mut as_sent = Router::new();
        let mut patterns = Vec::new();
        for (index, route) in settings.routes.iter().enumerate() {
            let key = format!("routes.{index}.path");
            check_path(&key, &route.path)?;
            let pattern = without_trailing_slash(&route.path);
            as_sent.insert(pattern, index).map_err(|error| match error {
                InsertError::Conflict { with } => Invalid::new(
                    key,
                    format_args!("matches the same paths as the route {with}; join the two"),
                ),
                error => Invalid::new(key, error),
            })?;
            patterns.push((pattern, index));
            configured.push(Route::new(index, route, settings)?);
        }
        // `/books/{*rest}` also takes `/books`, unless that has a route of its own.
        for (index, route) in settings.routes.iter().enumerate() {
            if let Some((base, _)) = route.path.rsplit_once("/{*") {
                let base = if base.is_empty() { "/" } else { base };
                patterns.extend(as_sent.insert(base, index).ok().map(|()| (base, index)));
            }
        }
        let is_plain = |pattern: &str| {
            shape(pattern).all(|(_, text)| path::is_plain(text)) && !pattern.split('/').any(path::is_id)
        };
        let unmatched = RouteSettings { path: NO_ROUTE.into(), ..RouteSettings::default() };
        Ok(Self {
            fallback: Route::new(configured.len(), &unmatched, settings)?,
            as_sent,
            spelled: Spelling::ALL.map(|spelling| SpelledRouter::new(&patterns, spelling)),
            has_plain_patterns: patterns.iter().all(|(pattern, _)| is_plain(pattern)),
            has_templates: configured.iter().any(|route| route.tags.len() + route.invalidates.len() > 0),
            configured,
        })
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

    /// The routes other than `own` that cover what the origin may take this path for, as it takes
    /// `/x/../Me` for `/me`.
    pub fn of_other_spellings(&self, path: &str, own: &Route) -> RouteIndexes {
        let mut others = RouteIndexes::new();
        if self.configured.is_empty() || (self.has_plain_patterns && path::is_plain(path)) {
            return others;
        }
        // A parameter says that its segment is one value, whatever colons or brackets that has.
        let takes_any_depth = !own.is_configured() || own.pattern.contains("{*");
        for SpelledRouter { spelling, router } in &self.spelled {
            if *spelling == Spelling::Lenient && !takes_any_depth {
                continue;
            }
            let spelled = spelling.of(path);
            let fallback = [self.fallback.index];
            let selected = router.at(spelled.as_str()).map_or(&fallback[..], |found| found.value);
            let stem = spelled.without_extension().filter(|_| takes_any_depth || own.pattern.ends_with('}'));
            let by_stem = stem.and_then(|stem| router.at(stem).ok()).map(|found| &found.value[..]);
            others.extend(
                [selected]
                    .into_iter()
                    .chain(by_stem)
                    .filter(|group| !group.contains(&own.index))
                    .flatten()
                    .copied(),
            );
        }
        // Servers resolve dot segments at different stages of decoding, so such a path may lead anywhere.
        if path::leads_upwards(path) {
            others.extend(self.iter().map(|route| route.index).filter(|index| *index != own.index));
        }
        others
    }

    /// The templates for the path as sent and for its other spellings, so that a write to `/Books/01.json`
    /// names what was stored for `/books/1`. `of_route` picks the list.
    pub fn templates<'a>(
        &'a self,
        path: &str,
        of_route: impl Fn(&'a Route) -> &'a [RouteTemplate],
    ) -> Templates<'a> {
        let mut templates = Templates::default();
        let mut add = |index: usize, parameters: matchit::Params<'_, '_>, decode: fn(&str) -> String| {
            let parameters = parameters.iter().map(|(name, value)| (name.to_owned(), decode(value)));
            templates.add(of_route(self.get(index)), parameters.collect());
        };
        for path in [path].into_iter().chain(path::without_custom_method(path)).filter(|_| self.has_templates)
        {
            if let Ok(found) = self.as_sent.at(without_trailing_slash(path)) {
                add(*found.value, found.params, |value| percent_decode_str(value).decode_utf8_lossy().into());
            }
            // Of a plain path, only the ids have another spelling.
            let is_plain = self.has_plain_patterns && path::is_plain(path);
            for SpelledRouter { spelling, router } in &self.spelled {
                if is_plain && *spelling != Spelling::Lenient {
                    continue;
                }
                let spelled = spelling.of(path);
                for spelled in [spelled.as_str()].into_iter().chain(spelled.without_extension()) {
                    if let Ok(found) = router.at(spelled) {
                        add(found.value[0], found.params, |value| value.replace("%2f", "/"));
                    }
                }
            }
        }
        templates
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
