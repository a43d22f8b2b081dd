//! Row changes from Supabase, Hasura and Debezium, turned into tags by `[[tables]]`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::webhook::{Call, scalar_text};
use super::{BadCall, MAX_TAGS_PER_CALL, Source, malformed};
use crate::config::Table;
use crate::tag::TagList;
use crate::telemetry::catalogue::UNMAPPED_ROWS;

/// A body with any of these fields is a row change.
pub const MARKS: [&str; 5] = ["record", "old_record", "event", "op", "payload"];
/// What Debezium sends for a large value that did not change.
const UNAVAILABLE: &str = "\"__debezium_unavailable_value\"";
const MAX_UNMAPPED_NAMES: usize = 20;

type Row<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct Supabase<'a> {
    #[serde(rename = "type")]
    operation: String,
    schema: Option<String>,
    table: String,
    #[serde(borrow)]
    record: Option<Row<'a>>,
    old_record: Option<Row<'a>>,
}

#[derive(Deserialize)]
struct Hasura<'a> {
    table: TableName,
    #[serde(borrow)]
    event: HasuraEvent<'a>,
}

#[derive(Deserialize)]
struct HasuraEvent<'a> {
    op: String,
    #[serde(borrow)]
    data: HasuraRows<'a>,
}

#[derive(Deserialize)]
struct HasuraRows<'a> {
    #[serde(borrow)]
    old: Option<Row<'a>>,
    new: Option<Row<'a>>,
}

#[derive(Deserialize)]
struct Debezium<'a> {
    op: String,
    source: DebeziumSource,
    #[serde(borrow)]
    before: Option<Row<'a>>,
    after: Option<Row<'a>>,
}

#[derive(Deserialize)]
struct TableName {
    schema: Option<String>,
    name: String,
}

#[derive(Deserialize)]
struct DebeziumSource {
    schema: Option<String>,
    table: String,
}

struct Change<'a> {
    table: TableName,
    /// The rows that the operation involves, with only the values that are known.
    rows: Vec<Row<'a>>,
}

impl<'a> Change<'a> {
    /// `None` for a Debezium tombstone, which follows a delete and adds nothing to it.
    fn parse(mut json: &'a RawValue) -> Result<Option<Self>, BadCall> {
        let unknown = || {
            malformed(
                r#"this is not a row change from Supabase, Hasura or Debezium; tags go in {"tags": […]}"#,
            )
        };
        let fields_of =
            |json: &'a RawValue| serde_json::from_str::<Option<Row<'a>>>(json.get()).map_err(|_| unknown());
        let mut fields = fields_of(json)?;
        let schema = fields.as_ref().and_then(|fields| fields.get("schema").copied());
        if let Some(payload) = fields.as_ref().and_then(|fields| fields.get("payload")) {
            json = payload;
            fields = fields_of(json)?;
        }
        let Some(fields) = fields else { return Ok(None) };
        let broken =
            |sender| move |error| malformed(format_args!("a {sender} payload is malformed: {error}"));
        let (table, operation, old, new) = if fields.contains_key("event") {
            let Hasura { table, event } = serde_json::from_str(json.get()).map_err(broken("Hasura"))?;
            (table, event.op, event.data.old, event.data.new)
        } else if fields.contains_key("op") {
            let Debezium { op, source, mut before, mut after } =
                serde_json::from_str(json.get()).map_err(broken("Debezium"))?;
            // Where Debezium knows only the key of an old row, it pads the rest with empty values.
            before.iter_mut().for_each(|row| {
                row.retain(|_, value| !["null", "0", "\"\"", "false"].contains(&value.get()))
            });
            let encoded = schema.map(encoded_columns).unwrap_or_default();
            for row in before.iter_mut().chain(&mut after) {
                row.retain(|column, value| !encoded.contains(column) && value.get() != UNAVAILABLE);
            }
            (TableName { schema: source.schema, name: source.table }, op, before, after)
        } else if fields.contains_key("record") || fields.contains_key("old_record") {
            let change: Supabase<'_> = serde_json::from_str(json.get()).map_err(broken("Supabase"))?;
            (
                TableName { schema: change.schema, name: change.table },
                change.operation,
                change.old_record,
                change.record,
            )
        } else {
            return Err(unknown());
        };
        let rows = match operation.as_str() {
            "INSERT" | "MANUAL" | "c" | "r" => vec![new],
            "UPDATE" | "u" => vec![old, new],
            "DELETE" | "d" => vec![old],
            "TRUNCATE" | "t" => vec![None],
            other => {
                let known = "INSERT, UPDATE, DELETE, TRUNCATE, MANUAL, c, r, u, d or t";
                return Err(malformed(format_args!("the operation \"{other:.40}\" is not {known}")));
            }
        };
        Ok(Some(Self { table, rows: rows.into_iter().map(Option::unwrap_or_default).collect() }))
    }
}

/// The columns that a Debezium schema says are not in their usual text, such as decimals and dates.
fn encoded_columns(schema: &RawValue) -> BTreeSet<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Field {
        field: String,
        #[serde(rename = "type")]
        wire_type: String,
        /// The logical type.
        name: Option<String>,
        fields: Vec<Field>,
    }
    let envelope: Field = serde_json::from_str(schema.get()).unwrap_or_default();
    let rows = envelope.fields.into_iter().filter(|part| part.field == "before" || part.field == "after");
    let is_encoded = |column: &Field| {
        column.wire_type == "bytes" || (column.name.is_some() && column.wire_type != "string")
    };
    rows.flat_map(|row| row.fields).filter(is_encoded).map(|column| column.field).collect()
}

fn value(row: &Row<'_>, column: &str) -> Result<String, NoValue> {
    let raw = row.get(column).ok_or(NoValue::Unknown)?;
    match raw.get() {
        "null" => Err(NoValue::Null),
        truth @ ("true" | "false") => Ok(truth.to_owned()),
        _ => scalar_text(raw).ok_or(NoValue::Unknown),
    }
}

enum NoValue {
    /// The row refers to nothing, so the template names nothing.
    Null,
    /// The template could name any entry.
    Unknown,
}

pub fn parse(payloads: Vec<&RawValue>, tables: &[Table]) -> Result<Call, BadCall> {
    let mut tags = TagList::default();
    let mut unmapped = BTreeSet::new();
    let mut unmapped_rows = 0;
    let mut is_exact = true;
    for (index, payload) in payloads.into_iter().enumerate() {
        let change =
            Change::parse(payload).map_err(|cause| malformed(format_args!("item {index}: {cause}")))?;
        let Some(change) = change else { continue };
        let TableName { schema, name } = &change.table;
        let mut mappings = tables.iter().filter(|table| table.matches(schema.as_deref(), name)).peekable();
        if mappings.peek().is_none() {
            unmapped_rows += 1;
            if unmapped.len() < MAX_UNMAPPED_NAMES {
                unmapped.insert(
                    schema.as_ref().map_or_else(|| name.clone(), |schema| format!("{schema}.{name}")),
                );
            }
        }
        for template in mappings.flat_map(|table| &table.tags) {
            for row in &change.rows {
                match template.fill(|column| value(row, column)) {
                    Ok(filled) => tags.add_text(&filled),
                    Err(NoValue::Null) => {}
                    Err(NoValue::Unknown) => is_exact = false,
                }
            }
        }
    }
    metrics::counter!(UNMAPPED_ROWS).increment(unmapped_rows);
    // A sender cannot know how many tags its rows make, so too many invalidate more instead.
    let tags = Some(tags.deduplicated()).filter(|tags| is_exact && tags.len() <= MAX_TAGS_PER_CALL);
    Ok(Call {
        source: Source::RowChange,
        tags: tags.unwrap_or_else(TagList::everything),
        settle: None,
        unmapped,
    })
}
