//! Keeps the reference pages in step with the code.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tagcache::config::{RouteSettings, Settings};
use tagcache::rules::known;
use tagcache::rules::reason::Reason;
use tagcache::telemetry::catalogue;

use crate::support::process::in_repository;

/// The table rows of a page whose first cell is code: that code, and the other cells.
fn rows(page: &str) -> BTreeMap<String, Vec<String>> {
    let text = std::fs::read_to_string(in_repository(page)).unwrap();
    let row = |line: &str| {
        let (name, rest) = line.strip_prefix("| `")?.split_once("` | ")?;
        Some((
            name.to_owned(),
            rest.trim_end_matches('|').split(" | ").map(|cell| cell.trim().to_owned()).collect(),
        ))
    };
    text.lines().filter_map(row).collect()
}

#[test]
fn the_settings_page_has_every_key_with_its_default() {
    let mut sections = json!(Settings::default());
    (sections["routes"], sections["tables"]) = (
        json!(RouteSettings::default()),
        json!({ "name": null, "tags": null, "columns": null, "ignore_columns": null, "lookups": null }),
    );
    let mut expected = BTreeMap::new();
    for (section, keys) in sections.as_object().unwrap() {
        for (key, default) in keys.as_object().unwrap() {
            let shown = match default {
                Value::Null => String::new(),
                Value::String(text) => text.replace(".0 ", ""),
                Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
                other => other.to_string(),
            };
            expected.insert(format!("{section}.{key}"), shown);
        }
    }
    let documented =
        rows("docs/settings.md").into_iter().map(|(key, cells)| (key, cells[0].replace('`', "")));
    assert_eq!(documented.collect::<BTreeMap<_, _>>(), expected);
}

#[test]
fn the_metrics_page_is_the_catalogue() {
    let row = |(kind, name, help): &(catalogue::MetricKind, &str, &str)| {
        (name.to_string(), vec![format!("{kind:?}").to_lowercase(), help.to_string()])
    };
    assert_eq!(rows("docs/metrics.md"), catalogue::ALL.iter().map(row).collect());
}

#[test]
fn the_troubleshooting_page_has_every_reason() {
    let row = |reason: &Reason| {
        let meaning = format!("{} {}", reason.explanation(), reason.fix().unwrap_or_default());
        (reason.name().to_owned(), vec![reason.outcome().name().to_owned(), meaning.trim().to_owned()])
    };
    let documented = rows("docs/troubleshooting.md")
        .into_iter()
        .map(|(name, cells)| (name, cells.iter().map(|cell| cell.replace('`', "")).collect()));
    assert_eq!(documented.collect::<BTreeMap<_, Vec<_>>>(), Reason::ALL.iter().map(row).collect());
}

/// All the code in the table rows of one section of a page.
fn code_in_table(page: &str, heading: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(in_repository(page)).unwrap();
    let section = text.lines().skip_while(|line| !line.ends_with(heading)).skip(1);
    let table = section.take_while(|line| !line.starts_with('#')).filter(|line| line.starts_with('|'));
    table.flat_map(|row| row.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

fn names_in(lists: &[known::List]) -> BTreeSet<String> {
    lists.iter().flat_map(|list| list.names()).map(str::to_owned).collect()
}

#[test]
fn the_manual_lists_the_built_in_headers_and_cookies() {
    assert_eq!(
        code_in_table("docs/http.md", "# Built-in harmless headers"),
        names_in(&[known::HARMLESS_HEADERS, known::ADDRESS_HEADERS, known::TRACING_HEADERS])
    );
    assert_eq!(
        code_in_table("docs/authentication.md", "# Ignored cookies"),
        names_in(&[known::IGNORED_COOKIES])
    );
}
