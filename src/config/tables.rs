//! `[[tables]]`: which tags a changed row names.

use super::{Invalid, Settings, TableSettings, validate};
use crate::template::Template;

#[derive(Clone, Debug)]
pub struct Table {
    pub schema: Option<String>,
    pub name: String,
    pub tags: Vec<Template>,
}

impl Table {
    pub(super) fn all(settings: &Settings) -> Result<Vec<Self>, Invalid> {
        let schema_fits = (1..=63).contains(&settings.postgres.schema.len());
        validate::require("postgres.schema", schema_fits, "must be 1 to 63 bytes long")?;
        settings.tables.iter().enumerate().map(Self::new).collect()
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
        validate::require(&key("tags"), !settings.tags.is_empty(), "cannot be empty")?;
        let tags = templates(&key("tags"), &settings.tags)?;
        Ok(Self { schema: schema.map(str::to_owned), name: name.to_owned(), tags })
    }

    /// A mapping without a schema, or a change without one, matches on the name alone.
    pub fn matches(&self, schema: Option<&str>, name: &str) -> bool {
        self.name == name && self.schema.as_deref().zip(schema).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

pub(super) fn templates(key: &str, sources: &[String]) -> Result<Vec<Template>, Invalid> {
    sources.iter().map(|source| Template::parse(source).map_err(|error| Invalid::new(key, error))).collect()
}
