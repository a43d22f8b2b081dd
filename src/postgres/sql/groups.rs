//! The mappings that one table's triggers serve together, and the SQL that finds those tables.

use std::collections::{BTreeMap, BTreeSet};

use super::quoting::{array, literal};
use crate::config::{Lookup, Table, Watched};

/// Estimates for these queries are poor, and a nested loop would take the square of the tables.
pub const PLANNER_SETTINGS: &str = "SET LOCAL enable_nestloop = off; SET LOCAL jit = off;";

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

    fn ignored_columns(&self) -> impl Iterator<Item = &String> {
        self.mappings.iter().flat_map(|mapping| match &mapping.watched {
            Watched::Only(_) => &[][..],
            Watched::AllBut(ignored) => ignored,
        })
    }
}

/// The start of a query, whose common table expressions list what is to be watched. `body` gives an array for each group.
pub fn targets(schema_name: &str, groups: &[Group<'_>], body: impl Fn(&Group<'_>) -> Vec<String>) -> String {
    let nullable = |text: Option<&str>| text.map_or("NULL".to_owned(), literal);
    let mut group_rows = Vec::new();
    let mut lookup_rows = Vec::new();
    for (place, group) in groups.iter().enumerate() {
        let Table { schema, name, .. } = group.named_by;
        let lists =
            [array(group.marks()), array(&group.columns), array(group.ignored_columns()), array(body(group))];
        group_rows.push(format!(
            "({place}, {}, {}, {})",
            nullable(schema.as_deref()),
            literal(name),
            lists.join(", ")
        ));
        for (number, Lookup { table, column, .. }) in group.lookups.iter().enumerate() {
            let (schema, name) =
                table.split_once('.').map_or((None, &**table), |(schema, name)| (Some(schema), name));
            lookup_rows.push(format!(
                "({place}, {number}, {}, {}, {})",
                nullable(schema),
                literal(name),
                literal(column)
            ));
        }
    }
    // A first row gives the columns their types, also where there is no other.
    let values = |typed: &str, rows: Vec<String>| {
        let rows = String::from_iter(rows.iter().map(|row| format!(",\n        {row}")));
        format!("SELECT * FROM (VALUES ({typed}){rows}) given WHERE column1 IS NOT NULL")
    };
    format!(
        include_str!("targets.sql"),
        schema = literal(schema_name),
        groups = values(
            "NULL::int, NULL::name, NULL::name, NULL::text[], NULL::text[], NULL::text[], NULL::text[]",
            group_rows
        ),
        lookups = values("NULL::int, NULL::int, NULL::name, NULL::name, NULL::name", lookup_rows),
    )
}
