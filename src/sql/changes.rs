//! The tags that changed rows name, from what their triggers wrote to the outbox.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::tags::{self, Aspect, Slice};
use crate::model::{ALL_TABLES, TagList};

/// Past this, a batch names only its tables.
const MAX_TAGS: usize = 100_000;

/// What one statement did to one table.
#[derive(Deserialize)]
struct TableChange {
    table: String,
    #[serde(default)]
    unlisted: bool,
    /// Missing for a bulk change.
    rows: Option<Vec<ChangedRow>>,
}

/// The columns that an update changed, or `None` for a row that came or went; and its old and new value of each key.
#[derive(Deserialize)]
struct ChangedRow(Option<Vec<String>>, Vec<BTreeMap<String, Value>>);

#[derive(Default)]
pub struct RowChanges {
    pub slices: TagList,
    /// These end every entry with tags from SQL, and settle for longer.
    pub unlisted: TagList,
}

impl RowChanges {
    /// `text` has a JSON object for each statement.
    pub fn parse(text: &str) -> Self {
        let mut named = Self::default();
        let mut listed = BTreeSet::new();
        for change in serde_json::Deserializer::from_str(text).into_iter() {
            let Ok(TableChange { table, unlisted, rows }) = change else {
                named.unlisted.extend([ALL_TABLES]);
                break;
            };
            match rows {
                _ if unlisted => {
                    named.unlisted.extend([ALL_TABLES]);
                    tags::add_unlisted(&table, &mut named.unlisted);
                    continue;
                }
                Some(rows) => rows.iter().for_each(|row| row.add_tags(&table, &mut named.slices)),
                None => tags::add_table(&table, &mut named.slices),
            }
            listed.insert(table);
        }
        if named.slices.len() > MAX_TAGS {
            named.slices = TagList::default();
            listed.iter().for_each(|table| tags::add_table(table, &mut named.slices));
        }
        Self { slices: named.slices.deduplicated(), unlisted: named.unlisted.deduplicated() }
    }
}

impl ChangedRow {
    fn add_tags(&self, table: &str, tags: &mut TagList) {
        let (Self(columns, keys), whole) = (self, Slice::whole(table));
        let slices =
            keys.iter().filter_map(|key| whole.within(key.iter().map(|(name, value)| (&**name, value))));
        for slice in BTreeSet::from_iter(slices).iter().chain([&whole]) {
            if tags.len() > MAX_TAGS {
                return;
            }
            slice.add_tag(Aspect::Anything, tags);
            match columns {
                Some(columns) => {
                    columns.iter().for_each(|column| slice.add_tag(Aspect::Column(column), tags))
                }
                None => slice.add_tag(Aspect::Rows, tags),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_names_its_columns_in_the_old_slice_the_new_one_and_the_table() {
        let named = RowChanges::parse(
            r#"{"table": "books", "rows": [[["shelf"], [{"shelf": 1}, {"shelf": 2}, {"shelf": null}]]]}"#,
        );
        let slices = ["books where shelf = 1", "books where shelf = 2", "books"];
        let expected = slices.map(|slice| format!("table {slice}: anything\ntable {slice}: column shelf\n"));
        assert_eq!((named.slices.as_lines(), named.unlisted.len()), (&*expected.concat(), 0));
    }

    #[test]
    fn what_cannot_be_read_names_all_tables() {
        assert_eq!(
            RowChanges::parse(r#"{"table": "books"} {"table": 1"#).unlisted.as_lines(),
            "all tables\n"
        );
    }
}
