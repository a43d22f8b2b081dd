//! Standard Webhooks signatures, the one way in which Debezium can prove that it holds the token.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;

use crate::config::Secret;
use crate::time::{Millis, millis};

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

    /// The key is the token's own bytes.
    pub fn is_by(&self, token: &Secret, body: &[u8]) -> bool {
        let mut signer =
            hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, token.expose().as_bytes()));
        signer.update(self.prefix.as_bytes());
        signer.update(body);
        // Digests compare in constant time.
        let expected = blake3::hash(signer.sign().as_ref());
        self.signatures.iter().any(|signature| blake3::hash(signature) == expected)
    }
}
