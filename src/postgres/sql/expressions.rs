//! A mapping's tags and its test for a change, as SQL expressions over rows.

use super::quoting::{identifier, literal, relation};
use crate::config::{Lookup, Table, Watched};
use crate::template::{Piece, Template};

/// Values are written as JSON writes them, like a row payload's.
fn text_of(row: &str, column: &str) -> String {
    format!("(to_jsonb({row}.{}) #>> '{{}}')", identifier(column))
}

/// Takes a foreign key's lock, so that the row is not renamed before this change commits. A row that is missing,
/// or is being renamed, fails the cast, and that invalidates everything.
fn looked_up(Lookup { by, table, key, column }: &Lookup, row: &str) -> String {
    let by = format!("{row}.{}", identifier(by));
    let found = format!(
        "SELECT {} FROM {} tagcache_parent WHERE tagcache_parent.{} = {by} FOR KEY SHARE SKIP LOCKED",
        text_of("tagcache_parent", column),
        relation(table),
        identifier(key),
    );
    let fail = format!("(count(*) || {})::int::text", literal(&format!(" rows of {table} match a lookup")));
    format!(
        "(SELECT CASE WHEN count(*) = 1 THEN min(tagcache_value) WHEN {by} IS NOT NULL THEN {fail} END
                    FROM ({found}) tagcache_found (tagcache_value))"
    )
}

pub fn tag(mapping: &Table, template: &Template, row: &str) -> String {
    let piece = |piece: &Piece| match piece {
        Piece::Text(text) => literal(text).trim_start().to_owned(),
        Piece::Field(field) => match mapping.lookups.get(field) {
            Some(lookup) => looked_up(lookup, row),
            None => text_of(row, field),
        },
    };
    template.pieces().iter().map(piece).collect::<Vec<_>>().join(" || ")
}

/// The array of the tags that some mappings give for some rows.
pub fn tags(mappings: &[&Table], rows: &[&str]) -> String {
    let mut expressions = Vec::new();
    for row in rows {
        for mapping in mappings {
            expressions.extend(mapping.tags.iter().map(|template| tag(mapping, template, row)));
        }
    }
    format!("ARRAY[{}]", expressions.join(", "))
}

/// Whether an UPDATE changed what a mapping watches. Rows are compared as stored, since not every type has `=`.
pub fn has_changed(watched: &Watched, old: &str, new: &str) -> String {
    let list = |columns: &[String], item: &dyn Fn(&String) -> String| {
        columns.iter().map(item).collect::<Vec<_>>().join(", ")
    };
    let [old_image, new_image] = [old, new].map(|row| match watched {
        Watched::Only(columns) => {
            format!("ROW({})", list(columns, &|column| format!("{row}.{}", identifier(column))))
        }
        Watched::AllBut(ignored) if ignored.is_empty() => row.to_owned(),
        Watched::AllBut(ignored) => {
            // Both rows get the old values of the ignored columns.
            let values = ignored.iter().map(|column| {
                format!("jsonb_build_object({}, {old}.{})", literal(column), identifier(column))
            });
            format!("jsonb_populate_record({row}, {})", values.collect::<Vec<_>>().join(" || "))
        }
    });
    format!("record_image_ne({old_image}, {new_image}) IS NOT FALSE")
}

/// The tags of one updated row, as an expression.
pub fn tags_of_update(mappings: &[&Table], old: &str, new: &str) -> String {
    let case = |mapping: &&Table| {
        format!(
            "CASE WHEN {} THEN {} END",
            has_changed(&mapping.watched, old, new),
            tags(&[mapping], &[old, new])
        )
    };
    mappings.iter().map(case).collect::<Vec<_>>().join("\n                || ")
}

/// Selects the `oid` of each table that a wildcard among `all` stands for, and whether it `can_be_watched`.
/// `named` selects the tables that mappings with tags name.
pub fn other_tables(schema_name: &str, wildcard: &Table, all: &[Table], named: &str) -> String {
    let is_in_schema = |table: &Table| {
        table.schema.as_deref().map_or("true".to_owned(), |schema| format!("n.nspname = {}", literal(schema)))
    };
    let left_out = all.iter().filter(|table| table.tags.is_empty());
    let left_out = left_out
        .map(|table| format!(" AND NOT (c.relname = {} AND {})", literal(&table.name), is_in_schema(table)));
    format!(
        "SELECT c.oid, pg_has_role((
                SELECT o.relowner FROM pg_class o JOIN pg_namespace s ON s.oid = o.relnamespace
                WHERE o.relname = 'outbox' AND s.nspname = {schema}
            ), c.relowner, 'USAGE') AS can_be_watched
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
                AND {is_in_schema}{left_out}
                AND NOT EXISTS (SELECT FROM ({named}) named (id) WHERE id = c.oid)
                AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
                AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
                AND NOT (c.relname = 'outbox'
                    AND EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = 'invalidate_all'))",
        schema = literal(schema_name),
        is_in_schema = is_in_schema(wildcard),
        left_out = String::from_iter(left_out),
    )
}
