//! Lists the settings by which changes invalidate.

use std::cmp::Ordering;

use super::{Route, Routes, Table};
use crate::model::{ALL_TABLES, Key, KeyBuilder, TagList, TagRules};
use crate::rules::write::Reach;

pub(super) fn of(routes: &Routes, tables: &[Table], has_sql_tags: bool) -> TagRules {
    let mut rules = TagRules::default();
    if has_sql_tags {
        rules.add(Key::of("sql"), &TagList::from_iter([ALL_TABLES]));
    }
    for route in routes.iter() {
        for template in &route.invalidates {
            let mut rule = KeyBuilder::default();
            rule.part("route").part(&route.pattern).part(&template.source);
            if let Some(identity) = route.identity.as_ref().filter(|_| template.reads_identity()) {
                rule.part(identity.fingerprint);
            }
            // The same template covers other writes once another route takes some of its paths.
            let mut narrower = Vec::from_iter(routes.iter().filter(|other| takes_paths_from(other, route)));
            narrower.sort_by_key(|other| &other.pattern);
            narrower.iter().for_each(|other| _ = rule.part(&other.pattern));
            let mut tags = TagList::default();
            template.add_any_tag(&mut tags);
            rules.add(rule.finish(), &tags);
        }
        if route.write_reach != Reach::Relatives {
            rules.add(route.reach_rule(), &TagList::default());
        }
    }
    for table in tables {
        let mut rule = KeyBuilder::default();
        rule.part("table").part(table.full_name()).part(table.digest());
        let mut named = Vec::from_iter(tables.iter().filter(|_| table.is_wildcard()).map(Table::full_name));
        named.sort();
        named.dedup();
        named.iter().for_each(|name| _ = rule.part(name));
        let mut tags = TagList::default();
        table.tags.iter().for_each(|template| template.add_any_tag(&mut tags));
        rules.add(rule.finish(), &tags);
    }
    rules
}

impl Route {
    /// The rule by which its writes end less than they would by default.
    pub fn reach_rule(&self) -> Key {
        KeyBuilder::default().part("reach").part(&self.pattern).part([self.write_reach as u8]).finish()
    }
}

/// Whether some path may match both, and then goes to `narrow`. Text comes before a parameter, and that before
/// a wildcard.
fn takes_paths_from(narrow: &Route, wide: &Route) -> bool {
    let breadth = |segment: &str| u8::from(segment.contains('{')) + u8::from(segment.contains("{*"));
    let mut order = Ordering::Equal;
    let mut narrow_segments = narrow.pattern.trim_end_matches('/').split('/');
    for wide_segment in wide.pattern.trim_end_matches('/').split('/') {
        let segment = narrow_segments.next();
        let breadths = (segment.map_or(0, breadth), breadth(wide_segment));
        order = order.then(breadths.0.cmp(&breadths.1));
        match breadths {
            (2, _) | (_, 2) => return order.is_lt(),
            (0, _) if segment.is_none() => return false,
            (0, 0) if segment != Some(wide_segment) => return false,
            _ => {}
        }
    }
    order.is_lt() && narrow_segments.next().is_none_or(|rest| breadth(rest) == 2)
}
