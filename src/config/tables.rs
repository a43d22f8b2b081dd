//! `[[tables]]`: which tags a changed row names.

use std::collections::BTreeMap;

use super::{Invalid, Lookup, Settings, TableSettings, validate};
use crate::model::{Key, KeyBuilder};
use crate::template::{Piece, Template};

/// The name that stands for every table that no other mapping names.
const OTHERS: &str = "*";

/// One mapping. A table may have several.
#[derive(Clone, Debug)]
pub struct Table {
    pub schema: Option<String>,
    pub name: String,
    pub tags: Vec<Template>,
    /// The fields of its tags that are no columns of its own.
    pub lookups: BTreeMap<String, Lookup>,
    pub watched: Watched,
}

/// The columns that an UPDATE must change to name a mapping's tags.
#[derive(Clone, Debug)]
pub enum Watched {
    Only(Vec<String>),
    AllBut(Vec<String>),
}

impl Table {
    pub(super) fn all(settings: &Settings) -> Result<Vec<Self>, Invalid> {
        let schema_fits = (1..=63).contains(&settings.postgres.schema.len());
        validate::require("postgres.schema", schema_fits, "must be 1 to 63 bytes long")?;
        let tables: Vec<_> = settings.tables.iter().enumerate().map(Self::new).collect::<Result<_, _>>()?;
        let has_wildcard = tables.iter().any(Self::is_wildcard);
        match tables.iter().position(|table| table.tags.is_empty() && (table.is_wildcard() || !has_wildcard))
        {
            Some(index) => Err(Invalid::new(
                format!("tables.{index}.tags"),
                "cannot be empty, except to keep a table out of name = \"*\"",
            )),
            None => Ok(tables),
        }
    }

    fn new((index, settings): (usize, &TableSettings)) -> Result<Self, Invalid> {
        let key = |name| format!("tables.{index}.{name}");
        let (schema, name) = match settings.name.split_once('.') {
            Some((schema, name)) => (Some(schema), name),
            None => (None, settings.name.as_str()),
        };
        validate::require(
            &key("name"),
            !name.is_empty() && schema != Some(""),
            "must be table or schema.table",
        )?;
        let tags = templates(&key("tags"), &settings.tags)?;
        let ignored = &settings.ignore_columns;
        let lookups = settings.lookups.clone();
        let is_used = |name: &&String| tags.iter().flat_map(Template::fields).any(|field| field == *name);
        if let Some(name) = lookups.keys().find(|name| !is_used(name)) {
            return Err(Invalid::new(key("lookups"), format_args!("no tag has the field {{{name}}}")));
        }
        let in_tags = || columns_in(&tags, &lookups);
        if let Some(column) = in_tags().find(|column| ignored.contains(column)) {
            return Err(Invalid::new(
                key("ignore_columns"),
                format_args!("cannot name {column}, which a tag is made of"),
            ));
        }
        let names_columns = in_tags().next().is_some() || settings.columns.is_some() || !ignored.is_empty();
        validate::require(
            &key("name"),
            name != OTHERS || !names_columns,
            "is *, so its tags can have no fields, and it takes neither columns nor ignore_columns",
        )?;
        validate::require(
            &key("name"),
            name == OTHERS || !name.contains('*'),
            "can have * only as the whole name",
        )?;
        let watched = match &settings.columns {
            // A row that moves from one tag to another has changed for both.
            Some(columns) => {
                let mut columns: Vec<_> = columns
                    .iter()
                    .filter(|column| !ignored.contains(column))
                    .cloned()
                    .chain(in_tags())
                    .collect();
                columns.sort();
                columns.dedup();
                Watched::Only(columns)
            }
            None => Watched::AllBut(ignored.clone()),
        };
        Ok(Self { schema: schema.map(str::to_owned), name: name.to_owned(), tags, lookups, watched })
    }

    pub fn columns_in_tags(&self) -> Vec<String> {
        columns_in(&self.tags, &self.lookups).collect()
    }

    pub fn full_name(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }

    /// Covers what its triggers do. Installed ones carry it, so it must stay the same between versions.
    pub fn digest(&self) -> Key {
        let mut digest = KeyBuilder::default();
        for template in &self.tags {
            for piece in template.pieces() {
                match piece {
                    Piece::Text(text) => digest.part("text").part(text),
                    Piece::Field(column) => digest.part("column").part(column),
                };
            }
            digest.part("end");
        }
        let (kind, columns) = match &self.watched {
            Watched::Only(columns) => ("only", columns),
            Watched::AllBut(columns) => ("all but", columns),
        };
        digest.part(kind);
        columns.iter().for_each(|column| _ = digest.part(column));
        for (name, Lookup { by, table, key, column }) in &self.lookups {
            digest.part("").part(name).part(by).part(table).part(key).part(column);
        }
        digest.finish()
    }

    pub fn is_wildcard(&self) -> bool {
        self.name == OTHERS
    }

    /// The mappings of one table. A mapping without a schema, or a change without one, matches on the name alone.
    pub fn matching<'a>(all: &'a [Self], schema: Option<&str>, name: &str) -> Vec<&'a Self> {
        let is_in_schema =
            |table: &&Self| table.schema.as_deref().zip(schema).is_none_or(|(ours, theirs)| ours == theirs);
        let named =
            |name: &str| Vec::from_iter(all.iter().filter(is_in_schema).filter(|table| table.name == name));
        Some(named(name)).filter(|mappings| !mappings.is_empty()).unwrap_or_else(|| named(OTHERS))
    }
}

fn columns_in(tags: &[Template], lookups: &BTreeMap<String, Lookup>) -> impl Iterator<Item = String> {
    let column = |field: &str| lookups.get(field).map_or(field, |lookup| &lookup.by).to_owned();
    tags.iter().flat_map(Template::fields).map(column)
}

fn templates(key: &str, sources: &[String]) -> Result<Vec<Template>, Invalid> {
    sources.iter().map(|source| Template::parse(source).map_err(|error| Invalid::new(key, error))).collect()
}
