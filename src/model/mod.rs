//! What the cache is made of: entries, their keys and their tags. These are plain types without I/O.

pub mod entry;
pub mod headers;
pub mod key;
pub mod lifetime;
pub mod path;
pub mod tag;
pub mod tag_rules;
pub mod variant;
