//! The expiry of a JSON Web Token. It only ever shortens a lifetime, so no signature is checked.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::fields;
use crate::support::time::Millis;

/// Only this claim is parsed, so the rest cannot nest without limit.
#[derive(serde::Deserialize)]
struct Claims<'a> {
    #[serde(borrow)]
    exp: &'a serde_json::value::RawValue,
}

/// The `exp` of a text that ends in a JWT.
pub fn expiry(text: &[u8]) -> Option<Millis> {
    let mut segments = text.rsplit(|&byte| byte == b'.');
    let _signature = segments.next()?;
    let payload = segments.next()?;
    let _header = segments.next()?;
    let payload = URL_SAFE_NO_PAD.decode(fields::split_pair(payload, b'=').0).ok()?;
    let Claims { exp } = serde_json::from_slice(&payload).ok()?;
    let seconds: f64 = exp.get().trim_matches('"').parse().ok()?;
    Some((seconds * 1000.0) as Millis)
}
