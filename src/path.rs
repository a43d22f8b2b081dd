//! The one spelling of a path that invalidation uses.

use std::fmt::Write;

use percent_encoding::percent_decode_str;

/// How many levels of a path can be invalidated exactly. Deeper ones take their siblings with them.
pub const MAX_DEPTH: usize = 16;

const FORMAT_SUFFIXES: [&str; 14] = [
    "json", "jsonld", "jsonapi", "jsonhal", "geojson", "xml", "html", "csv", "yaml", "yml", "txt", "api",
    "atom", "rss",
];

/// A path without percent-encoding, capitals, dot or empty segments, or a format suffix.
#[derive(Clone, Debug, PartialEq)]
pub struct CanonicalPath(String);

impl CanonicalPath {
    pub fn new(path: &str) -> Self {
        let decoded = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
        let mut canonical = String::with_capacity(decoded.len() + 1);
        for segment in decoded.split('/') {
            match segment {
                "" | "." => {}
                ".." => canonical.truncate(canonical.rfind('/').unwrap_or(0)),
                _ => {
                    canonical.push('/');
                    push_printable(&mut canonical, segment);
                }
            }
        }
        if let Some((stem, suffix)) = canonical.rsplit_once('.')
            && FORMAT_SUFFIXES.contains(&suffix)
        {
            canonical.truncate(stem.trim_end_matches('/').len());
        }
        if canonical.is_empty() {
            canonical.push('/');
        }
        Self(canonical)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0 == "/"
    }

    /// The paths above this one, shortest first and without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('/').skip(1).map(|(end, _)| &self.0[..end])
    }
}

/// Tag lists are stored one tag a line, so control characters are written as escapes.
fn push_printable(out: &mut String, segment: &str) {
    for character in segment.chars() {
        if character.is_control() {
            let _ = write!(out, "%{:02x}", u32::from(character));
        } else {
            out.push(character);
        }
    }
}
