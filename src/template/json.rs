//! JSON bodies as templates read them: parsed within bounds, and only where a JSONPath may look.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The most memory that a parsed body may take, by the two estimates below.
const MAX_PARSED_BYTES: usize = 64 << 20;
const BYTES_PER_OBJECT: usize = 640;
const BYTES_PER_VALUE: usize = 128;
/// The key under which serde_json hands over a number's exact text.
const EXACT_NUMBER: &str = "$serde_json::private::Number";

#[derive(Clone, Debug)]
pub enum Step {
    Member(String),
    /// Every item or member.
    Each,
}

/// The parts of a body that are wanted: all that lies along one of these trails from the root, or below its end.
pub struct Outline(pub Vec<Vec<Step>>);

impl Outline {
    pub fn whole() -> Self {
        Self(vec![Vec::new()])
    }
}

pub struct Document(Value);

impl Document {
    /// `None` if the body is not JSON, is nested over 128 deep, or has too many values.
    pub fn parse(body: &[u8], outline: &Outline) -> Option<Self> {
        let count = |wanted: u8| memchr::memchr_iter(wanted, body).count();
        let could_be_too_large = body.len() * BYTES_PER_OBJECT > MAX_PARSED_BYTES;
        if could_be_too_large
            && count(b'{') * BYTES_PER_OBJECT + (count(b',') + count(b'[')) * BYTES_PER_VALUE
                > MAX_PARSED_BYTES
        {
            return None;
        }
        let text = str::from_utf8(body).ok()?;
        let mut reader = serde_json::Deserializer::from_str(text.strip_prefix('\u{feff}').unwrap_or(text));
        let trails: Vec<_> = outline.0.iter().map(Vec::as_slice).collect();
        let root = Along(&trails).deserialize(&mut reader).ok()?;
        reader.end().ok().map(|()| Self(root))
    }

    pub fn root(&self) -> &Value {
        &self.0
    }
}

/// A member's name, which is copied only if it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads a value, given what is left of the trails that lead to it.
///
/// `Value` itself would parse the string under one special key as JSON again, which lifts the limit on nesting.
struct Along<'a>(&'a [&'a [Step]]);

impl<'a> Along<'a> {
    /// The trails that go on to the member with this name, or without one to an item.
    fn onward(&self, name: Option<&str>) -> Vec<&'a [Step]> {
        let follow = |trail: &&'a [Step]| match trail.split_first() {
            None => Some(*trail),
            Some((Step::Each, rest)) => Some(rest),
            Some((Step::Member(wanted), rest)) => (name == Some(wanted)).then_some(rest),
        };
        self.0.iter().filter_map(follow).collect()
    }
}

impl<'de> DeserializeSeed<'de> for Along<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Along<'_> {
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
        let onward = self.onward(None);
        while let Some(item) = list.next_element_seed(Along(&onward))? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(Name(name)) = object.next_key()? {
            let onward = self.onward(Some(&name));
            if onward.is_empty() && name != EXACT_NUMBER {
                object.next_value::<IgnoredAny>()?;
                continue;
            }
            let value = object.next_value_seed(Along(&onward))?;
            if name == EXACT_NUMBER
                && members.is_empty()
                && let Some(Ok(number)) = value.as_str().map(str::parse)
            {
                return Ok(Value::Number(number));
            }
            members.insert(name.into_owned(), value);
        }
        Ok(Value::Object(members))
    }
}
