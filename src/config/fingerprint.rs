//! The part of every key that comes from the settings.
//!
//! It covers what decides how a route's entries are stored and shared, so that correcting one of those
//! settings retires the entries. A setting that is not listed here plays no part, and nor does a listed one
//! that is unset, so a new one leaves existing keys as they are.

use super::{CredentialMode, IdentitySettings, RouteSettings, Settings};
use crate::model::{Key, KeyBuilder};
use crate::support::time::millis;

/// Raised when the built-in rules change so that serving existing entries could be wrong.
const KEY_FORMAT: &str = "2";
/// The same for the entries whose tags came from a template's fields.
const TEMPLATE_FORMAT: &str = "2";

#[derive(Default)]
struct Fingerprint(KeyBuilder);

impl Fingerprint {
    fn add(&mut self, name: &str, values: impl IntoIterator<Item: ToString>) {
        for value in values {
            self.0.part(name).part(value.to_string());
        }
    }

    fn add_switch(&mut self, name: &str, is_on: bool) {
        self.add(name, is_on.then_some("on"));
    }
}

pub(super) fn of(route: &RouteSettings, settings: &Settings) -> Key {
    let Settings { upstream, cache, credentials, .. } = settings;
    let mut print = Fingerprint::default();
    print.add("format", [KEY_FORMAT]);
    print.add("upstream", route.upstream.as_ref().or(upstream.url.as_ref()));
    print.add("keep_host", upstream.keep_host);

    print.add("version", [&cache.version]);
    print.add("key_headers", &cache.key_headers);
    print.add("ignore_headers", &cache.ignore_headers);
    print.add("tag_headers", &cache.tag_headers);
    print.add_switch("keep_tag_headers", cache.keep_tag_headers);

    print.add("credentials.headers", &credentials.headers);
    print.add("credentials.exempt_headers", &credentials.exempt_headers);
    print.add("credentials.cookies", &credentials.cookies);
    print.add("credentials.ignored_cookies", &credentials.ignored_cookies);

    print.add("path", [&route.path]);
    print.add("ttl", route.ttl.map(millis));
    print.add("tags", &route.tags);
    print.add("templates", route.tags.iter().any(|tag| tag.contains('{')).then_some(TEMPLATE_FORMAT));
    print.add_switch("partition", route.credentials == Some(CredentialMode::Partition));
    print.add("identity", route.identity.as_ref().map(|identity| of_identity(identity, route, settings)));
    print.add_switch("graphql", route.graphql);
    print.add("sql", of_sql(route, settings));
    print.add("override", route.overrides.iter().map(|obstacle| obstacle.name()));
    print.add("stale_while_revalidate", route.stale_while_revalidate.map(millis));
    print.add("stale_if_error", route.stale_if_error.map(millis));
    print.add(
        "status_ttl",
        route.status_ttl.iter().map(|(status, ttl)| format!("{status} {}", millis(ttl.0))),
    );
    print.add_switch("sort_query", route.sort_query);
    print.add("ignore_query", &route.ignore_query);
    print.0.finish()
}

/// `None` if the route has no tags from SQL. The rest of `[sql.tables]` takes effect through the triggers.
fn of_sql(route: &RouteSettings, settings: &Settings) -> Option<Key> {
    let mut print = Fingerprint::default();
    settings.sql.tables.iter().for_each(|(name, table)| print.add(name, &table.ignore_clock));
    (route.sql && settings.sql.is_on()).then(|| print.0.finish())
}

pub(super) fn of_identity(identity: &IdentitySettings, route: &RouteSettings, settings: &Settings) -> Key {
    let mut print = Fingerprint::default();
    print.add("sql", of_sql(route, settings));
    print.add("path", [&identity.path]);
    print.add("header", &identity.header);
    print.add("partition", &identity.partition);
    print.add("tags", &identity.tags);
    print.add("ttl", identity.ttl.map(millis));
    print.add("override", route.overrides.iter().map(|obstacle| obstacle.name()));
    print.0.finish()
}
