//! Reading tags from a response's headers.

use http::{HeaderMap, HeaderName};
use sfv::{BareItem, List, ListEntry};

use crate::model::{MAX_TAG_BYTES, TagList};

pub const MAX_TAGS: usize = 10_000;
/// A revalidated entry keeps its old tags, those of its route among them, beside the new ones.
pub const MAX_TAGS_AFTER_UPDATES: usize = 2 * MAX_TAGS;
const MAX_TOTAL_BYTES: usize = 256 * 1024;

pub const GROUP_INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

/// The tags are past a limit or are not UTF-8. A list is never cut short, so none of it can be used.
#[derive(Debug, PartialEq)]
pub struct UnusableTags;

/// Reads every line of the headers that `holds_tags`.
pub fn read(headers: &HeaderMap, holds_tags: impl Fn(&HeaderName) -> bool) -> Result<TagList, UnusableTags> {
    let mut tags = TagList::default();
    for (name, line) in headers.iter().filter(|(name, _)| holds_tags(name)) {
        let line = str::from_utf8(line.as_bytes()).map_err(|_| UnusableTags)?;
        if name == "cache-groups" || name == GROUP_INVALIDATION {
            add_groups(&mut tags, line)?;
        } else {
            tags.add_text(line);
        }
    }
    if are_within_limits(&tags) { Ok(tags) } else { Err(UnusableTags) }
}

pub fn are_within_limits(tags: &TagList) -> bool {
    tags.len() <= MAX_TAGS
        && tags.as_lines().len() - tags.len() <= MAX_TOTAL_BYTES
        && tags.iter().all(|tag| tag.len() <= MAX_TAG_BYTES)
}

/// RFC 9875: a structured list of strings.
fn add_groups(tags: &mut TagList, line: &str) -> Result<(), UnusableTags> {
    for member in sfv::Parser::new(line).parse::<List>().map_err(|_| UnusableTags)? {
        let ListEntry::Item(item) = member else { return Err(UnusableTags) };
        match &item.bare_item {
            BareItem::String(group) => tags.add_text(group.as_str()),
            BareItem::Token(group) => tags.add_text(group.as_str()),
            _ => return Err(UnusableTags),
        }
    }
    Ok(())
}
