//! Reading JSON whose numbers must keep their exact text.

use serde_json::value::RawValue;

/// A string's content or a number's exact digits.
pub fn scalar_text(value: &RawValue) -> Option<String> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str(value.get()).ok(),
        b'-' | b'0'..=b'9' => Some(value.get().to_owned()),
        _ => None,
    }
}
