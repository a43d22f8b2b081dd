//! The expiry of a JSON Web Token. It only ever shortens a lifetime, so no signature is checked.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::fields;
use crate::time::Millis;

/// The `exp` of a text that ends in a JWT.
pub fn expiry(text: &[u8]) -> Option<Millis> {
    let mut segments = text.rsplit(|&byte| byte == b'.');
    let _signature = segments.next()?;
    let payload = segments.next()?;
    let _header = segments.next()?;
    let payload = URL_SAFE_NO_PAD.decode(fields::split_pair(payload, b'=').0).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&payload).ok()?;
    let expiry = claims.get("exp")?;
    let seconds = expiry.as_f64().or_else(|| expiry.as_str()?.parse().ok())?;
    Some((seconds * 1000.0) as Millis)
}
