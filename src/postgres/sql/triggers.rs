//! The trigger function of a group of mappings.
//!
//! How a column is read, and in which schema a lookup's table is, differ between tables. So the function is a text for
//! Postgres's `format`, whose arguments are each column's old and new value, and then each lookup's table.

use super::groups::Group;
use super::quoting::{identifier, literal};
use crate::config::{Lookup, Table, Watched};
use crate::model::TagList;
use crate::template::{Piece, Template};

/// A statement that names more than this invalidates every tag that its table could give.
pub const MAX_TAGS: usize = 50_000;
const MAX_BYTES: usize = 1 << 20;
/// Stands for a `%` that is not to be escaped. Postgres allows it in no name or text.
const PLACEHOLDER: char = '\0';

#[derive(Clone, Copy)]
enum Side {
    Old,
    New,
}

pub struct TriggerFunction<'a> {
    pub schema_name: &'a str,
    pub group: &'a Group<'a>,
}

impl TriggerFunction<'_> {
    /// The function's body, and an expression over two rows that fails if it cannot work on a table.
    pub fn texts(&self) -> Vec<String> {
        if self.group.mappings.is_empty() {
            return Vec::new();
        }
        let escape = |text: String| text.replace('%', "%%").replace(PLACEHOLDER, "%");
        vec![escape(self.body()), escape(self.tags_of_update())]
    }

    fn body(&self) -> String {
        let Group { mappings, lookups, .. } = self.group;
        let schema = identifier(self.schema_name);
        let mut any_tag = TagList::default();
        mappings
            .iter()
            .flat_map(|mapping| &mapping.tags)
            .for_each(|template| template.add_any_tag(&mut any_tag));
        let both_rows = self.tags(mappings, &[Side::Old, Side::New]);
        // With lookups it runs as the table's owner. On another's table, it would run that one's casts with those rights.
        let is_on_own_table =
            " AND (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = TG_RELID) = current_user";
        format!(
            include_str!("trigger.sql"),
            marks = Vec::from_iter(self.group.marks()).join("\n"),
            outbox_name = literal(&format!("{schema}.outbox")),
            schema = schema,
            is_safe = if lookups.is_empty() { "" } else { is_on_own_table },
            updated = self.tags_of_update(),
            inserted = self.tags(mappings, &[Side::New]),
            deleted = self.tags(mappings, &[Side::Old]),
            of_one_row = super::quoting::code(&format!(
                "SELECT {both_rows} FROM (SELECT $1 AS tagcache_old, $2 AS tagcache_new) changed"
            )),
            any_tag = literal(any_tag.as_lines()),
            max_tags = MAX_TAGS,
            max_bytes = MAX_BYTES,
        )
    }

    fn column(&self, name: &str, side: Side) -> String {
        let index = self.group.columns.iter().position(|column| column == name).unwrap_or_default();
        format!("{PLACEHOLDER}{}$s", 2 * index + side as usize + 1)
    }

    /// Takes a foreign key's lock, so that the row is not renamed before this change commits. A row that is missing,
    /// or is being renamed, fails the cast, and so all of the table's tags are invalidated.
    fn looked_up(&self, lookup: &Lookup, side: Side) -> String {
        let Lookup { by, table, key, column } = lookup;
        let index = self.group.lookups.iter().position(|known| *known == lookup).unwrap_or_default();
        let parent = format!("{PLACEHOLDER}{}$s", 2 * self.group.columns.len() + index + 1);
        let (by, key, column) = (self.column(by, side), identifier(key), identifier(column));
        let fail =
            format!("to_jsonb((count(*) || {})::int)", literal(&format!(" rows of {table} match a lookup")));
        format!(
            "(SELECT CASE WHEN count(*) = 1 THEN jsonb_agg(tagcache_value) WHEN {by} IS NOT NULL THEN {fail} END FROM (
                    SELECT tagcache_parent.{column} FROM {parent} tagcache_parent
                    WHERE tagcache_parent.{key} = {by} FOR KEY SHARE SKIP LOCKED
                ) tagcache_found (tagcache_value))"
        )
    }

    /// The tags that a template gives for a row, separated by spaces. Values are written as JSON writes them.
    fn tag(&self, mapping: &Table, template: &Template, side: Side) -> String {
        let json_of = |field: &str| match mapping.lookups.get(field) {
            Some(lookup) => self.looked_up(lookup, side),
            None => format!("to_jsonb({})", self.column(field, side)),
        };
        let (mut as_text, mut as_json) = (Vec::new(), Vec::new());
        for piece in template.pieces() {
            let (text, json) = match piece {
                Piece::Text(text) => (literal(text), format!("to_jsonb({}::text)", literal(text))),
                Piece::Field(field) => (format!("({} #>> '{{}}')", json_of(field)), json_of(field)),
            };
            as_text.push(text);
            as_json.push(json);
        }
        let of_any_values =
            format!("{}.tags_of(ARRAY[{}])", identifier(self.schema_name), as_json.join(", "));
        if template.fields().any(|field| mapping.lookups.contains_key(field)) {
            return of_any_values;
        }
        let is_array = Vec::from_iter(
            template.fields().map(|field| format!("jsonb_typeof({}) = 'array'", json_of(field))),
        );
        match is_array.join(" OR ") {
            none if none.is_empty() => as_text.join(" || "),
            has_array => {
                format!("CASE WHEN {has_array} THEN {of_any_values} ELSE {} END", as_text.join(" || "))
            }
        }
    }

    fn tags(&self, mappings: &[&Table], sides: &[Side]) -> String {
        let mut expressions = Vec::new();
        for mapping in mappings {
            for template in &mapping.tags {
                let sides = if template.fields().next().is_some() { sides } else { &sides[..1] };
                expressions.extend(sides.iter().map(|side| self.tag(mapping, template, *side)));
            }
        }
        format!("ARRAY[{}]", expressions.join(",\n                "))
    }

    /// Whether an UPDATE changed what a mapping watches. Rows are compared as stored, since not every type has `=`.
    fn has_changed(&self, watched: &Watched) -> String {
        let image = |(side, row): (Side, &str)| match watched {
            Watched::Only(columns) => {
                format!(
                    "ROW({})",
                    Vec::from_iter(columns.iter().map(|column| self.column(column, side))).join(", ")
                )
            }
            Watched::AllBut(ignored) if ignored.is_empty() => row.to_owned(),
            Watched::AllBut(ignored) => {
                // Both rows get the old values of the ignored columns, as text, which every type can be read from.
                let values = ignored.iter().map(|column| {
                    format!(
                        "jsonb_build_object({}, (tagcache_old).{}::text)",
                        literal(column),
                        identifier(column)
                    )
                });
                format!("jsonb_populate_record({row}, {})", Vec::from_iter(values).join(" || "))
            }
        };
        let [old, new] = [(Side::Old, "tagcache_old"), (Side::New, "tagcache_new")].map(image);
        format!("record_image_ne({old}, {new}) IS NOT FALSE")
    }

    fn tags_of_update(&self) -> String {
        let case = |mapping: &&Table| {
            let tags = self.tags(&[mapping], &[Side::Old, Side::New]);
            let mut has_changed = self.has_changed(&mapping.watched);
            // A virtual column is not in the row, and may follow from one that is ignored.
            if matches!(&mapping.watched, Watched::AllBut(ignored) if !ignored.is_empty()) {
                has_changed +=
                    &format!(" OR {}", self.has_changed(&Watched::Only(mapping.columns_in_tags())));
            }
            format!("CASE WHEN {has_changed} THEN {tags} END")
        };
        Vec::from_iter(self.group.mappings.iter().map(case)).join("\n                || ")
    }
}
