//! A change to a row, whoever sent it, and the tags that a mapping makes of it.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::config::{Table, Watched};
use crate::invalidation::json::scalar_text;
use crate::model::TagList;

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

enum NoValue {
    /// The row refers to nothing, so the template names nothing.
    Null,
    Unknown,
}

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
                match template.fill(|field| value(mapping, row, field)) {
                    Ok(filled) => tags.add_text_and_its_lower_case(&filled),
                    Err(NoValue::Null) => {}
                    Err(NoValue::Unknown) => return Err(Inexact),
                }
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

fn value(mapping: &Table, row: &Row<'_>, field: &str) -> Result<String, NoValue> {
    // Only a trigger can look in another table.
    let raw = row.get(field).filter(|_| !mapping.lookups.contains_key(field)).ok_or(NoValue::Unknown)?;
    match raw.get() {
        "null" => Err(NoValue::Null),
        truth @ ("true" | "false") => Ok(truth.to_owned()),
        _ => scalar_text(raw).ok_or(NoValue::Unknown),
    }
}
