//! Tag templates such as `book:{id}`, filled in from a row, or from a request and its response.

mod field;
mod input;
mod json;
mod matched;
mod route;
mod selector;

pub use self::field::Values;
pub use self::input::Input;
pub use self::json::{Document, MAX_PARSED_BYTES, Outline};
pub use self::matched::Templates;
pub use self::route::RouteTemplate;
use self::selector::Selector;
use crate::model::{TagList, tag};

/// A template with several fields gives a tag for each combination of their values, up to this many.
const MAX_COMBINATIONS: usize = 10_000;
const MAX_FILLED_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Field(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Piece>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("{0:?} has an unmatched or empty pair of braces")]
    Braces(String),
    #[error("{0:?} must be one tag, without commas or whitespace")]
    NotOneTag(String),
    #[error(
        "{{{0}}} is not a parameter of the path, query.NAME with * at most at its end, identity, or a JSONPath \
         that starts with $"
    )]
    UnknownField(String),
    #[error("the JSONPath {path} cannot be read at position {position}: {problem}")]
    JsonPath { path: String, position: usize, problem: String },
}

impl TemplateError {
    /// The same error, quoting the whole of which the failed text was an alternative.
    fn within(self, whole: &str) -> Self {
        match self {
            Self::Braces(_) => Self::Braces(whole.to_owned()),
            Self::NotOneTag(_) => Self::NotOneTag(whole.to_owned()),
            other => other,
        }
    }
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        Self::parse_until(source, None).map(|(template, _)| template)
    }

    /// Reads up to the first `separator` outside braces, and returns what follows that.
    fn parse_until<'a>(
        source: &'a str,
        separator: Option<&str>,
    ) -> Result<(Self, Option<&'a str>), TemplateError> {
        let braces = || TemplateError::Braces(source.to_owned());
        let not_one_tag = || TemplateError::NotOneTag(source.to_owned());
        let mut pieces = Vec::new();
        let mut rest = source;
        let after_separator = loop {
            let after_separator = separator.and_then(|separator| rest.strip_prefix(separator));
            if rest.is_empty() || after_separator.is_some() {
                break after_separator;
            }
            if let Some(opened) = rest.strip_prefix('{') {
                let (field, after) = split_field(opened).ok_or_else(braces)?;
                pieces.push(Piece::Field(field.to_owned()));
                rest = after;
            } else {
                let ends = [rest.find('{'), separator.and_then(|separator| rest.find(separator))];
                let (text, after) = rest.split_at(ends.into_iter().flatten().min().unwrap_or(rest.len()));
                if text.contains('}') {
                    return Err(braces());
                }
                if tag::split(text).next() != Some(text) {
                    return Err(not_one_tag());
                }
                pieces.push(Piece::Text(text.to_owned()));
                rest = after;
            }
        };
        if pieces.is_empty() { Err(not_one_tag()) } else { Ok((Self(pieces), after_separator)) }
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Field(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// Names every tag that it could give, whatever the values.
    pub fn add_any_tag(&self, tags: &mut TagList) {
        let texts =
            self.0.iter().map(|piece| if let Piece::Text(text) = piece { Some(&**text) } else { None });
        add_any_tag(&Vec::from_iter(texts), tags);
    }

    /// A text for each combination of the fields' values. `None` if `values_of` gives that, or past the limits.
    pub fn fill(&self, values_of: impl Fn(&str) -> Option<Vec<String>>) -> Option<Vec<String>> {
        let mut choices = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => choices.push(vec![text.clone()]),
                Piece::Field(name) => choices.push(values_of(name)?),
            }
        }
        combinations(&choices)
    }
}

/// `None` past the limits.
fn combinations(choices: &[Vec<String>]) -> Option<Vec<String>> {
    let count = choices.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if count == 0 {
        return Some(Vec::new());
    }
    let longest: usize = choices.iter().filter_map(|each| each.iter().map(String::len).max()).sum();
    if count > MAX_COMBINATIONS || count.saturating_mul(longest) > MAX_FILLED_BYTES {
        return None;
    }
    let mut filled = vec![String::new()];
    for each in choices {
        filled = filled
            .iter()
            .flat_map(|start| each.iter().map(move |value| [&**start, value].concat()))
            .collect();
    }
    Some(filled)
}

/// `texts` are a template's pieces, with `None` for each field.
fn add_any_tag(texts: &[Option<&str>], tags: &mut TagList) {
    let joined = |texts: &[Option<&str>]| String::from_iter(texts.iter().flatten().copied());
    match (texts.iter().position(Option::is_none), texts.iter().rposition(Option::is_none)) {
        (Some(first), Some(last)) => tags.add_wildcard(&joined(&texts[..first]), &joined(&texts[last..])),
        _ => tags.add_text(&joined(texts)),
    }
}

/// A field, and what follows its closing brace. A JSONPath may have braces of its own, inside its strings.
fn split_field(opened: &str) -> Option<(&str, &str)> {
    let mut splits = opened.match_indices('}').map(|(end, _)| (&opened[..end], &opened[end + 1..]));
    let first = splits.clone().next().filter(|(field, _)| !field.is_empty())?;
    if opened.starts_with('$') {
        return splits.find(|(path, _)| Selector::parse(path).is_ok()).or(Some(first));
    }
    Some(first).filter(|(field, _)| !field.contains('{'))
}
