//! What the cache is made of: entries, their keys and their tags. These are plain types without I/O.

pub mod entry;
pub mod headers;
pub mod key;
pub mod lifetime;
pub mod path;
pub mod tag;
pub mod tag_rules;
pub mod variant;

pub use self::entry::{Clock, Content, Entry, Partition};
pub use self::headers::Headers;
pub use self::key::{Key, KeyBuilder};
pub use self::lifetime::{Grace, Lifetime};
pub use self::path::{CanonicalPath, Spelling, Spellings};
pub use self::tag::{ALL_TABLES, EVERYTHING, FleetTagId, MAX_TAG_BYTES, TagId, TagList, Wildcard};
pub use self::tag_rules::TagRules;
pub use self::variant::{Address, Variant, Vary};
