//! Lists of names in which a leading or trailing `*` stands for any text.

#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug)]
enum Pattern {
    Exact(Vec<u8>),
    Prefix(Vec<u8>),
    Suffix(Vec<u8>),
    Within(Vec<u8>),
}

impl Patterns {
    pub fn new(sources: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let parse = |source: &str| {
            let text = source.trim_matches('*').as_bytes().to_vec();
            match (source.starts_with('*') && !text.is_empty(), source.ends_with('*')) {
                (false, false) => Pattern::Exact(text),
                (false, true) => Pattern::Prefix(text),
                (true, false) => Pattern::Suffix(text),
                (true, true) => Pattern::Within(text),
            }
        };
        Self(sources.into_iter().map(|source| parse(source.as_ref())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| match pattern {
            Pattern::Exact(text) => name == text,
            Pattern::Prefix(text) => name.starts_with(text),
            Pattern::Suffix(text) => name.ends_with(text),
            Pattern::Within(text) => name.windows(text.len()).any(|window| window == text),
        })
    }
}
