//! Standard Webhooks signatures, by which Debezium and other replicas prove that they hold the token.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;

use crate::config::Secret;
use crate::support::time::{Millis, millis};

/// A signature is refused if its time is further than this from ours.
const TOLERANCE: Duration = Duration::from_secs(300);

/// The headers of a signed call.
pub struct Signed {
    /// What is signed ahead of the body.
    prefix: String,
    signatures: Vec<Vec<u8>>,
}

impl Signed {
    /// `None` unless they are all there, and recent.
    pub fn read(headers: &HeaderMap, now: Millis) -> Option<Self> {
        let text = |name| headers.get(name)?.to_str().ok();
        let timestamp = text("webhook-timestamp")?;
        let sent = millis(Duration::from_secs(timestamp.parse().ok()?));
        let listed = text("webhook-signature")?.split(' ');
        let signatures =
            listed.filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok()).collect();
        let prefix = format!("{}.{timestamp}.", text("webhook-id")?);
        (sent.abs_diff(now) <= millis(TOLERANCE)).then_some(Self { prefix, signatures })
    }

    pub fn is_by(&self, token: &Secret, body: &[u8]) -> bool {
        // Digests compare in constant time.
        let expected = blake3::hash(signature(token, &self.prefix, body).as_ref());
        self.signatures.iter().any(|signature| blake3::hash(signature) == expected)
    }
}

/// The key is the token's own bytes.
fn signature(token: &Secret, prefix: &str, body: &[u8]) -> hmac::Tag {
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, token.expose().as_bytes()));
    signer.update(prefix.as_bytes());
    signer.update(body);
    signer.sign()
}

/// The headers that sign a body with each token, so that a receiver needs to know only one.
pub fn sign(tokens: &[Secret], body: &[u8], now: Millis) -> [(&'static str, String); 3] {
    let id = fastrand::u64(..).to_string();
    let timestamp = (now / 1000).to_string();
    let prefix = format!("{id}.{timestamp}.");
    let signatures =
        tokens.iter().map(|token| format!("v1,{}", STANDARD.encode(signature(token, &prefix, body))));
    let signatures = signatures.collect::<Vec<_>>().join(" ");
    [("webhook-id", id), ("webhook-timestamp", timestamp), ("webhook-signature", signatures)]
}
