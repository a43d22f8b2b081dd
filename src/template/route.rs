//! A route's templates, such as `author:{$..author.id} | authors`, filled in from a request and its response.

use super::json::{Document, Outline};
use super::selector::{self, Selector};
use super::{Piece, Template, TemplateError};
use crate::key::{Key, KeyBuilder};
use crate::path::plain_id;
use crate::tag::TagList;

const OR: &str = " | ";
/// A template with several fields gives a tag for each combination of their values, up to this many.
const MAX_COMBINATIONS: usize = 10_000;
const MAX_FILLED_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct RouteTemplate {
    pub source: String,
    alternatives: Vec<Vec<Part>>,
}

#[derive(Debug)]
enum Part {
    Text(String),
    Parameter(String),
    Query(String),
    /// Gives no text, and only if the query has this parameter.
    HasQuery(String),
    Body(Selector),
    Identity,
}

/// What fields are filled in from.
#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    /// The path's parameters, decoded.
    pub parameters: &'a [(String, String)],
    pub query: Option<&'a str>,
    /// `None` also for a body that is not JSON.
    pub body: Option<&'a Document>,
    pub identity: Option<&'a str>,
}

/// Who shares entries, as an identity endpoint names it.
#[derive(Clone, Debug)]
pub struct Partition {
    /// Differs for any two lists of values, also where their joined text is the same.
    pub digest: Key,
    pub text: String,
}

/// A template gave no tag, or too many.
#[derive(Debug, PartialEq)]
pub struct Unfilled;

impl RouteTemplate {
    /// `parameters` are the names in the route's path.
    pub fn parse(source: &str, parameters: &[&str]) -> Result<Self, TemplateError> {
        let mut alternatives = Vec::new();
        let mut rest = Some(source);
        while let Some(text) = rest {
            let (template, after) =
                Template::parse_until(text, Some(OR)).map_err(|error| error.within(source))?;
            let parts = template.0.into_iter().map(|piece| Part::new(piece, parameters));
            alternatives.push(parts.collect::<Result<_, _>>()?);
            rest = after;
        }
        Ok(Self { source: source.to_owned(), alternatives })
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.alternatives.iter().flatten()
    }

    pub fn reads_body(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Body(_)))
    }

    /// The parts of a body that any of these may read.
    pub fn outline<'a>(templates: impl IntoIterator<Item = &'a Self>) -> Outline {
        let trail = |part: &Part| match part {
            Part::Body(selector) => Some(selector.trail.clone()),
            _ => None,
        };
        Outline(templates.into_iter().flat_map(Self::parts).filter_map(trail).collect())
    }

    pub fn reads_identity(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Identity))
    }

    pub fn reads_query(&self) -> bool {
        self.parts().any(|part| matches!(part, Part::Query(_) | Part::HasQuery(_)))
    }

    /// Adds the tags of the first alternative that gives any. Only an empty array excuses giving none.
    pub fn add_tags(&self, values: Values<'_>, tags: &mut TagList) -> Result<(), Unfilled> {
        let before = tags.len();
        for parts in &self.alternatives {
            combinations(parts, values)?.iter().for_each(|filled| tags.add_text(filled));
            if tags.len() > before {
                return Ok(());
            }
        }
        let is_excused = |parts: &Vec<Part>| {
            let mut empty = parts.iter().filter(|part| part.values(values).is_empty()).peekable();
            empty.peek().is_some() && empty.all(|part| part.ends_in_empty_arrays(values))
        };
        if self.alternatives.iter().any(is_excused) { Ok(()) } else { Err(Unfilled) }
    }

    /// The first alternative whose fields each have exactly one value in `answer`.
    ///
    /// Only a missing value leads on to the next one. Callers with several roles, or with one that is an
    /// object, would otherwise all join in the fallback.
    pub fn partition(&self, answer: &Document) -> Option<Partition> {
        for (place, parts) in self.alternatives.iter().enumerate() {
            let mut digest = KeyBuilder::default();
            let mut text = String::new();
            let mut is_complete = true;
            digest.part((place as u64).to_le_bytes());
            for part in parts {
                match part {
                    Part::Text(literal) => text.push_str(literal),
                    Part::Body(selector) => match selector.all_but_null(answer)[..] {
                        [] => is_complete = false,
                        [value] if value == "" => is_complete = false,
                        [value] if selector::is_scalar(value) => {
                            digest.part(value.to_string());
                            text.push_str(&selector::text(value));
                        }
                        _ => return None,
                    },
                    _ => return None,
                }
            }
            if is_complete {
                return Some(Partition { digest: digest.finish(), text });
            }
        }
        None
    }
}

fn combinations(parts: &[Part], values: Values<'_>) -> Result<Vec<String>, Unfilled> {
    let choices: Vec<_> = parts.iter().map(|part| part.values(values)).collect();
    let count = choices.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if count == 0 {
        return Ok(Vec::new());
    }
    let longest: usize = choices.iter().filter_map(|each| each.iter().map(String::len).max()).sum();
    if count > MAX_COMBINATIONS || count.saturating_mul(longest) > MAX_FILLED_BYTES {
        return Err(Unfilled);
    }
    let mut filled = vec![String::new()];
    for each in &choices {
        filled = filled
            .iter()
            .flat_map(|start| each.iter().map(move |value| [&**start, value].concat()))
            .collect();
    }
    Ok(filled)
}

/// What a framework may take a parameter's values for: `07` for `7`, `7,8` for both, and a blank for no filter.
fn readings(given: &[String]) -> Vec<String> {
    let pieces = given.iter().flat_map(|value| value.split(',')).map(str::trim);
    if pieces.clone().any(str::is_empty) {
        return Vec::new();
    }
    let spellings = pieces.flat_map(|piece| [piece.to_owned(), plain_id(piece).into_owned()]);
    spellings.chain(given.iter().cloned()).collect()
}

impl Part {
    fn new(piece: Piece, parameters: &[&str]) -> Result<Self, TemplateError> {
        let field = match piece {
            Piece::Text(text) => return Ok(Self::Text(text)),
            Piece::Field(field) => field,
        };
        let query_name =
            |prefix| field.strip_prefix(prefix).filter(|name| !name.is_empty()).map(str::to_owned);
        if parameters.contains(&field.as_str()) {
            Ok(Self::Parameter(field))
        } else if field.starts_with('$') {
            let parsed = Selector::parse(&field).map(Self::Body);
            parsed.map_err(|(position, problem)| TemplateError::JsonPath { path: field, position, problem })
        } else if field == "identity" {
            Ok(Self::Identity)
        } else {
            let part =
                query_name("query.").map(Self::Query).or_else(|| query_name("?query.").map(Self::HasQuery));
            part.ok_or(TemplateError::UnknownField(field))
        }
    }

    /// Each once.
    fn values(&self, values: Values<'_>) -> Vec<String> {
        let in_query = |wanted: &str| {
            let pairs = form_urlencoded::parse(values.query.unwrap_or_default().as_bytes());
            pairs.filter(|(name, _)| name == wanted).map(|(_, value)| value.into_owned()).collect::<Vec<_>>()
        };
        let mut found: Vec<String> = match self {
            Self::Text(text) => vec![text.clone()],
            // The path's other spellings are in lower case, and so are the names in them.
            Self::Parameter(wanted) => {
                let exact = values.parameters.iter().find(|(name, _)| name == wanted);
                let found = exact
                    .or_else(|| values.parameters.iter().find(|(name, _)| *name == wanted.to_lowercase()));
                vec![found.map(|(_, value)| value.clone()).unwrap_or_default()]
            }
            Self::Query(name) => readings(&in_query(name)),
            Self::HasQuery(name) => in_query(name).first().map(|_| String::new()).into_iter().collect(),
            Self::Body(selector) => {
                values.body.into_iter().flat_map(|body| selector.scalars(body)).map(selector::text).collect()
            }
            Self::Identity => values.identity.map(str::to_owned).into_iter().collect(),
        };
        found.sort_unstable();
        found.dedup();
        found
    }

    fn ends_in_empty_arrays(&self, values: Values<'_>) -> bool {
        matches!((self, values.body), (Self::Body(selector), Some(body)) if selector.ends_in_empty_arrays(body))
    }
}
