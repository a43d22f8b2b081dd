//! Lists of names in which a leading or trailing `*` stands for any text.

use foldhash::HashSet;

use super::known::List;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patterns {
    exact: HashSet<Vec<u8>>,
    wildcards: Vec<NamePattern>,
}

#[derive(Clone, Debug, PartialEq)]
enum NamePattern {
    Prefix(Vec<u8>),
    Suffix(Vec<u8>),
    Within(Vec<u8>),
}

impl Patterns {
    pub fn new(sources: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut patterns = Self::default();
        for source in sources {
            let source = source.as_ref();
            let text = source.trim_matches('*').as_bytes().to_vec();
            match (source.starts_with('*') && !text.is_empty(), source.ends_with('*')) {
                (false, false) => _ = patterns.exact.insert(text),
                (false, true) => patterns.wildcards.push(NamePattern::Prefix(text)),
                (true, false) => patterns.wildcards.push(NamePattern::Suffix(text)),
                (true, true) => patterns.wildcards.push(NamePattern::Within(text)),
            }
        }
        patterns
    }

    pub fn of(lists: &[List]) -> Self {
        Self::new(lists.iter().flat_map(|list| list.names()))
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wildcards.is_empty()
    }

    /// Whether the list spells the name out.
    pub fn names(&self, name: impl AsRef<[u8]>) -> bool {
        self.exact.contains(name.as_ref())
    }

    pub fn matches(&self, name: impl AsRef<[u8]>) -> bool {
        let name = name.as_ref();
        self.names(name)
            || self.wildcards.iter().any(|wildcard| match wildcard {
                NamePattern::Prefix(text) => name.starts_with(text),
                NamePattern::Suffix(text) => name.ends_with(text),
                NamePattern::Within(text) => memchr::memmem::find(name, text).is_some(),
            })
    }
}
