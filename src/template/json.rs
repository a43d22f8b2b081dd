//! JSON bodies as templates read them: parsed within bounds, and searched by JSONPath (RFC 9535).

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_json_path::JsonPath;

/// The most memory that a parsed body may take, by the two estimates below.
const MAX_PARSED_BYTES: usize = 64 << 20;
const BYTES_PER_OBJECT: usize = 640;
const BYTES_PER_VALUE: usize = 128;
/// The key under which serde_json hands over a number's exact text.
const EXACT_NUMBER: &str = "$serde_json::private::Number";

pub struct Document(Value);

impl Document {
    /// `None` if the body is not JSON, is nested over 128 deep, or has too many values.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let count = |wanted: u8| body.iter().filter(|byte| **byte == wanted).count();
        let could_be_too_large = body.len() * BYTES_PER_OBJECT > MAX_PARSED_BYTES;
        if could_be_too_large
            && count(b'{') * BYTES_PER_OBJECT + (count(b',') + count(b'[')) * BYTES_PER_VALUE
                > MAX_PARSED_BYTES
        {
            return None;
        }
        serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).ok()
    }

    pub fn root(&self) -> &Value {
        &self.0
    }
}

/// `Value` itself would parse the string under one special key as JSON again, which lifts the limit on nesting.
impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Plainly).map(Self)
    }
}

struct Plainly;

impl<'de> Visitor<'de> for Plainly {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(truth.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Document(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some((name, Document(value))) = object.next_entry::<String, _>()? {
            if name == EXACT_NUMBER
                && members.is_empty()
                && let Some(Ok(number)) = value.as_str().map(str::parse)
            {
                return Ok(Value::Number(number));
            }
            members.insert(name, value);
        }
        Ok(Value::Object(members))
    }
}

#[derive(Debug)]
pub struct Selector {
    path: JsonPath,
    /// The path up to each of its segments and then whole, shortest first.
    stems: Vec<Stem>,
}

#[derive(Debug)]
struct Stem {
    path: JsonPath,
    /// Whether what follows looks at the items of an array, and not for a member by its name.
    expects_array: bool,
}

impl Stem {
    fn new((path, rest): (&str, &str)) -> Option<Self> {
        let bracketed = rest.strip_prefix('[').map(str::trim_start);
        let expects_array = match bracketed {
            Some(selector) => !selector.starts_with(['\'', '"']),
            None => rest.is_empty() || rest.starts_with("..") || rest.starts_with(".*"),
        };
        Some(Self { path: JsonPath::parse(path).ok()?, expects_array })
    }
}

impl Selector {
    /// Fails with the position of the mistake, and what it is.
    pub fn parse(source: &str) -> Result<Self, (usize, String)> {
        let path = JsonPath::parse(source).map_err(|error| (error.position(), error.message().to_owned()))?;
        let ends = source.match_indices(['.', '[']).map(|(end, _)| end).chain([source.len()]);
        let stems = ends.filter_map(|end| Stem::new(source.split_at(end)));
        Ok(Self { path, stems: stems.collect() })
    }

    /// The strings, numbers and booleans that it selects.
    pub fn scalars<'a>(&self, document: &'a Document) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.path.query(&document.0).into_iter().filter(|value| is_scalar(value))
    }

    pub fn all_but_null<'a>(&self, document: &'a Document) -> Vec<&'a Value> {
        self.path.query(&document.0).into_iter().filter(|value| !value.is_null()).collect()
    }

    /// Whether the last that it finds on its way is arrays without items, where it expects arrays.
    pub fn ends_in_empty_arrays(&self, document: &Document) -> bool {
        let mut steps = self.stems.iter().rev().map(|stem| (stem, stem.path.query(&document.0)));
        steps.find(|(_, found)| !found.is_empty()).is_some_and(|(stem, found)| {
            stem.expects_array && found.iter().all(|value| value.as_array().is_some_and(Vec::is_empty))
        })
    }
}

pub fn is_scalar(value: &Value) -> bool {
    value.is_string() || value.is_number() || value.is_boolean()
}

/// A string's content, or the exact text of anything else.
pub fn text(scalar: &Value) -> String {
    scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned)
}
