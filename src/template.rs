//! Tag templates such as `book:{id}`, filled in from a path or a row.

use crate::tag;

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
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        let braces = || TemplateError::Braces(source.to_owned());
        let mut pieces = Vec::new();
        let mut rest = source;
        while !rest.is_empty() {
            if let Some(opened) = rest.strip_prefix('{') {
                let (field, after) = opened.split_once('}').ok_or_else(braces)?;
                if field.is_empty() || field.contains('{') {
                    return Err(braces());
                }
                pieces.push(Piece::Field(field.to_owned()));
                rest = after;
            } else {
                let (text, after) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
                if text.contains('}') {
                    return Err(braces());
                }
                if tag::split(text).next() != Some(text) {
                    return Err(TemplateError::NotOneTag(source.to_owned()));
                }
                pieces.push(Piece::Text(text.to_owned()));
                rest = after;
            }
        }
        if pieces.is_empty() { Err(TemplateError::NotOneTag(String::new())) } else { Ok(Self(pieces)) }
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

    /// Fills in the fields, or passes on the first error of `value_of`.
    pub fn fill<V: AsRef<str>, E>(&self, value_of: impl Fn(&str) -> Result<V, E>) -> Result<String, E> {
        let mut filled = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => filled.push_str(text),
                Piece::Field(name) => filled.push_str(value_of(name)?.as_ref()),
            }
        }
        Ok(filled)
    }
}
