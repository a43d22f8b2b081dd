//! Lengths of time as people write them, such as `1h 30m`. It also serves as a field's `#[serde(with)]`.

use std::fmt;
use std::time::Duration;

use humantime::DurationError;
pub use humantime_serde::serialize;
use serde::{Deserialize, Deserializer, Serialize, de};

/// humantime panics on a total of exactly 2^64 seconds, which this many years do not reach.
const MAX_SUM_OF_NUMBERS: u64 = 500_000_000_000;

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let unspaced = text.replace(char::is_whitespace, "");
    let numbers =
        unspaced.split(|each: char| !each.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    if numbers.fold(0, u64::saturating_add) > MAX_SUM_OF_NUMBERS {
        return Err(DurationError::NumberOverflow);
    }
    humantime::parse_duration(text)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Written(#[serde(with = "self")] pub Duration);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Written;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Written, E> {
                parse(text).map(Written).map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }
        deserializer.deserialize_str(Text)
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Written::deserialize(deserializer).map(|written| written.0)
}

pub mod optional {
    pub use super::serialize;
    use super::{Deserialize, Deserializer, Duration, Written};

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Written>::deserialize(deserializer)?.map(|written| written.0))
    }
}
