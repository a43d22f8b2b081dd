//! Cache keys.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

/// A collision-resistant digest. It may be shown and stored where its parts may not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key([u8; 32]);

impl Key {
    pub fn of(part: impl AsRef<[u8]>) -> Self {
        KeyBuilder::default().part(part).finish()
    }

    /// Starts a key under this fingerprint. Half of it is plenty, since no client can choose it.
    pub fn start(&self) -> KeyBuilder {
        let mut builder = KeyBuilder::default();
        builder.part(&self.0[..16]);
        builder
    }

    /// Enough to tell a few values apart, and too little to stand for one.
    pub fn short(&self) -> u32 {
        let [a, b, c, d, ..] = self.0;
        u32::from_le_bytes([a, b, c, d])
    }

    /// Starts the key of something that belongs to this one. `kind` keeps the uses apart.
    pub fn child(&self, kind: &str) -> KeyBuilder {
        let mut builder = KeyBuilder::default();
        builder.part(self).part(kind);
        builder
    }
}

impl From<[u8; 32]> for Key {
    fn from(digest: [u8; 32]) -> Self {
        Self(digest)
    }
}

impl From<Key> for [u8; 32] {
    fn from(key: Key) -> Self {
        key.0
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0[..16]);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

/// Prefixes each part with its length, so that no two lists of parts share a digest.
#[derive(Default)]
pub struct KeyBuilder(SmallVec<u8, 256>);

impl KeyBuilder {
    pub fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        match u8::try_from(part.len()) {
            Ok(short) if short < u8::MAX => self.0.push(short),
            _ => {
                self.0.push(u8::MAX);
                self.0.extend_from_slice_copy(&(part.len() as u64).to_le_bytes());
            }
        }
        self.0.extend_from_slice_copy(part);
        self
    }

    pub fn finish(&self) -> Key {
        Key(blake3::hash(&self.0).into())
    }
}
