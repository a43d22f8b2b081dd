//! A change to a row, whoever sent it, and the tags that a mapping makes of it.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::config::{Table, Watched};
use crate::invalidation::json::scalar_text;
use crate::model::TagList;

/// As many as Postgres allows in an array.
const MAX_DIMENSIONS: usize = 6;

/// Only the columns whose values are known.
pub type Row<'a> = BTreeMap<String, &'a RawValue>;

pub struct Change<'a> {
    pub schema: Option<String>,
    pub table: String,
    pub operation: Operation<'a>,
}

pub enum Operation<'a> {
    /// A row came or went.
    InsertOrDelete(Row<'a>),
    /// `unknown` are the columns that may have changed although the two rows agree on them.
    Update {
        old: Row<'a>,
        new: Row<'a>,
        unknown: Vec<String>,
    },
    Truncate,
    /// The table's columns changed, and so may every response that shows it.
    Alter,
}

/// The change could concern any entry.
pub struct Inexact;

impl<'a> Operation<'a> {
    /// From the words that Supabase and Hasura use. `None` for any other word.
    pub fn named(word: &str, old: Option<Row<'a>>, new: Option<Row<'a>>) -> Option<Self> {
        let old = old.unwrap_or_default();
        let new = new.unwrap_or_default();
        match word {
            "INSERT" | "MANUAL" => Some(Self::InsertOrDelete(new)),
            "DELETE" => Some(Self::InsertOrDelete(old)),
            "UPDATE" => Some(Self::Update { old, new, unknown: Vec::new() }),
            "TRUNCATE" => Some(Self::Truncate),
            _ => None,
        }
    }

    pub fn add_tags(&self, mapping: &Table, tags: &mut TagList) -> Result<(), Inexact> {
        let no_row = Row::new();
        let rows = match self {
            Self::InsertOrDelete(row) => vec![row],
            Self::Update { old, new, unknown } if may_have_changed(&mapping.watched, old, new, unknown) => {
                vec![old, new]
            }
            Self::Update { .. } => vec![],
            Self::Truncate => vec![&no_row],
            Self::Alter => return Err(Inexact),
        };
        for template in &mapping.tags {
            for row in &rows {
                let filled = template.fill(|field| values(mapping, row, field)).ok_or(Inexact)?;
                filled.iter().for_each(|text| tags.add_text_and_its_lower_case(text));
            }
        }
        Ok(())
    }
}

/// A column that either row lacks counts as changed.
fn may_have_changed(watched: &Watched, old: &Row<'_>, new: &Row<'_>, unknown: &[String]) -> bool {
    let differs = |column: &String| {
        let values = old.get(column).zip(new.get(column));
        unknown.contains(column) || values.is_none_or(|(old, new)| old.get() != new.get())
    };
    match watched {
        Watched::Only(columns) => columns.iter().any(differs),
        Watched::AllBut(ignored) => {
            let mut columns =
                old.keys().chain(new.keys()).chain(unknown).filter(|column| !ignored.contains(column));
            old.is_empty() || columns.any(differs)
        }
    }
}

/// A NULL gives no value, and an array each of its items. `None` where they are not known.
fn values(mapping: &Table, row: &Row<'_>, field: &str) -> Option<Vec<String>> {
    // Only a trigger can look in another table.
    let raw = row.get(field).filter(|_| !mapping.lookups.contains_key(field))?;
    let mut values = Vec::new();
    add_values(raw, MAX_DIMENSIONS, &mut values)?;
    Some(values)
}

fn add_values(raw: &RawValue, dimensions: usize, values: &mut Vec<String>) -> Option<()> {
    match raw.get() {
        "null" => {}
        truth @ ("true" | "false") => values.push(truth.to_owned()),
        array if array.starts_with('[') => {
            for item in serde_json::from_str::<Vec<&RawValue>>(array).ok()? {
                add_values(item, dimensions.checked_sub(1)?, values)?;
            }
        }
        _ => values.push(scalar_text(raw)?),
    }
    Some(())
}
