//! The mappings that one table's triggers serve together.

use std::collections::{BTreeMap, BTreeSet};

use super::targets::TriggerTarget;
use crate::config::{Lookup, Table, Watched};

/// The mappings of one name in one schema, or in any.
pub struct Group<'a> {
    named_by: &'a Table,
    /// Those with tags. A mapping without a schema is also in the group of each schema.
    pub mappings: Vec<&'a Table>,
    /// The columns whose values the triggers read.
    pub columns: Vec<String>,
    pub lookups: Vec<&'a Lookup>,
}

impl<'a> Group<'a> {
    pub fn all(tables: &'a [Table]) -> Vec<Self> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        tables.iter().for_each(|table| by_name.entry((&table.name, &table.schema)).or_default().push(table));
        let group = |((name, schema), own): (&(&'a String, &Option<String>), &Vec<&'a Table>)| {
            let general = by_name.get(&(*name, &None)).filter(|_| schema.is_some()).into_iter().flatten();
            Self::new(
                own[0],
                own.iter().chain(general).copied().filter(|table| !table.tags.is_empty()).collect(),
            )
        };
        by_name.iter().map(group).collect()
    }

    fn new(named_by: &'a Table, mappings: Vec<&'a Table>) -> Self {
        let columns = mappings.iter().flat_map(|mapping| match &mapping.watched {
            Watched::Only(columns) => columns.clone(),
            Watched::AllBut(_) => mapping.columns_in_tags(),
        });
        let columns = BTreeSet::from_iter(columns).into_iter().collect();
        let lookups = mappings.iter().flat_map(|mapping| mapping.lookups.values()).collect();
        Self { named_by, mappings, columns, lookups }
    }

    /// The comments by which a function says which mappings it serves.
    pub fn marks(&self) -> impl Iterator<Item = String> {
        self.mappings.iter().map(|mapping| format!("-- Mapping {:.16}", mapping.digest().to_string()))
    }

    pub fn target(&self, texts: Vec<String>) -> TriggerTarget<'a> {
        let ignored = self.mappings.iter().flat_map(|mapping| match &mapping.watched {
            Watched::Only(_) => &[][..],
            Watched::AllBut(ignored) => ignored,
        });
        TriggerTarget {
            schema: self.named_by.schema.as_deref(),
            name: &self.named_by.name,
            marks: self.marks().collect(),
            columns: self.columns.clone(),
            ignored: ignored.cloned().collect(),
            also_needed: Vec::new(),
            lookups: self.lookups.clone(),
            texts,
        }
    }
}
