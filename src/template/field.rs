//! The parts of a route's template, and the values that a request and its response give each.

use super::input::Input;
use super::json::Document;
use super::selector::{self, Selector};
use super::{Piece, TemplateError};
use crate::model::{path::is_id, path::plain_id};

/// What fields are filled in from.
#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    /// The path's parameters, decoded.
    pub parameters: &'a [(String, String)],
    pub query: Option<&'a str>,
    pub body: Input<&'a Document>,
    pub identity: Input<&'a str>,
}

/// How far a field's values can be trusted to be those that changes name, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    Certain,
    /// A path's parameter that is no plain word or number. It is most likely a name, such as `a.txt`.
    Unusual,
    /// It may stand for other values, as `in.(7,8)` and `me` do.
    Doubtful,
    Unknown,
}

#[derive(Debug)]
pub(super) enum Part {
    Text(String),
    Parameter {
        name: String,
        demands_id: bool,
    },
    /// Here and below, a name that ends in `*` stands for all that start with the rest.
    Query {
        name: String,
        demands_id: bool,
    },
    /// Gives no text, and only if the query has this parameter.
    HasQuery(String),
    Body(Selector),
    Identity,
}

impl Part {
    pub fn new(piece: Piece, parameters: &[&str]) -> Result<Self, TemplateError> {
        let field = match piece {
            Piece::Text(text) => return Ok(Self::Text(text)),
            Piece::Field(field) => field,
        };
        let (demands_id, source) = field.strip_prefix('#').map_or((false, &*field), |rest| (true, rest));
        let query_name = |name: Option<&str>| {
            name.filter(|name| !name.is_empty() && !name.trim_end_matches('*').contains('*'))
                .map(str::to_owned)
        };
        if parameters.contains(&source) {
            Ok(Self::Parameter { name: source.to_owned(), demands_id })
        } else if let Some(name) = query_name(source.strip_prefix("query.")) {
            Ok(Self::Query { name, demands_id })
        } else if let Some(name) = query_name(field.strip_prefix("?query.")) {
            Ok(Self::HasQuery(name))
        } else if field.starts_with('$') {
            let parsed = Selector::parse(&field).map(Self::Body);
            parsed.map_err(|(position, problem)| TemplateError::JsonPath { path: field, position, problem })
        } else if field == "identity" {
            Ok(Self::Identity)
        } else {
            Err(TemplateError::UnknownField(field))
        }
    }

    /// The text that it gives, if that does not depend on any value.
    pub fn literal_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::HasQuery(_) => Some(""),
            _ => None,
        }
    }

    /// Each of its values once. An empty list that is certain means that the value is absent.
    pub fn values(&self, values: Values<'_>) -> (Vec<String>, Certainty) {
        let (mut found, certainty) = match self {
            Self::Text(text) => (vec![text.clone()], Certainty::Certain),
            Self::Parameter { name, demands_id } => {
                // The path's other spellings are in lower case, and so are the names in them.
                let named = |wanted: &str| values.parameters.iter().find(|(name, _)| name == wanted);
                let value = named(name).or_else(|| named(&name.to_lowercase()));
                // The wildcard of `/books/{*rest}` has no value for `/books`.
                readings(
                    &[value.map(|(_, value)| value.clone()).unwrap_or_default()],
                    *demands_id,
                    Certainty::Unusual,
                )
            }
            Self::Query { name, demands_id } => {
                let (found, certainty) =
                    readings(&in_query(values.query, name), *demands_id, Certainty::Doubtful);
                (found, if has_variation(values.query, name) { Certainty::Doubtful } else { certainty })
            }
            Self::HasQuery(name) => (
                Vec::from_iter(in_query(values.query, name).first().map(|_| String::new())),
                Certainty::Certain,
            ),
            Self::Body(selector) => {
                of_input(values.body.map(|body| selector.scalars(body).map(selector::text).collect()))
            }
            Self::Identity => of_input(values.identity.map(|partition| vec![partition.to_owned()])),
        };
        found.sort_unstable();
        found.dedup();
        (found, certainty)
    }

    pub fn ends_in_empty_arrays(&self, values: Values<'_>) -> bool {
        matches!((self, values.body), (Self::Body(selector), Input::Known(body)) if selector.ends_in_empty_arrays(body))
    }
}

fn of_input(input: Input<Vec<String>>) -> (Vec<String>, Certainty) {
    match input {
        Input::Known(values) => (values, Certainty::Certain),
        Input::Absent => (Vec::new(), Certainty::Certain),
        Input::Unknown => (Vec::new(), Certainty::Unknown),
    }
}

fn in_query(query: Option<&str>, wanted: &str) -> Vec<String> {
    let is_wanted =
        |name: &str| wanted.strip_suffix('*').map_or(name == wanted, |start| name.starts_with(start));
    let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    pairs.filter(|(name, _)| is_wanted(name)).map(|(_, value)| value.into_owned()).collect()
}

/// Whether the query has a parameter that a framework may take for this one, such as `ID`, `id[]` or `id__in`.
fn has_variation(query: Option<&str>, wanted: &str) -> bool {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).any(|(name, _)| {
        let Some((start, rest)) = name.split_at_checked(wanted.len()) else { return false };
        let is_operator = rest.starts_with('[') || rest.starts_with("__");
        start.eq_ignore_ascii_case(wanted) && (is_operator || (rest.is_empty() && start != wanted))
    })
}

/// What a framework may take a URL's values for: `07` for `7`, and `7,8` for both. `otherwise` is how far they can
/// be trusted if one is not plain.
fn readings(given: &[String], demands_id: bool, otherwise: Certainty) -> (Vec<String>, Certainty) {
    let pieces = given.iter().flat_map(|value| value.split(',')).map(str::trim);
    // A blank in the query may mean no filter, or be skipped in favour of the values beside it.
    let filters = pieces.clone().filter(|piece| otherwise != Certainty::Doubtful || !piece.is_empty());
    let is_all_blank = !given.is_empty() && filters.clone().next().is_none();
    if is_all_blank || (demands_id && !filters.clone().all(is_id)) {
        return (Vec::new(), Certainty::Doubtful);
    }
    let certainty = if pieces.clone().all(is_plain) { Certainty::Certain } else { otherwise };
    let spellings =
        pieces.filter(|piece| !piece.is_empty()).flat_map(|piece| [piece.into(), plain_id(piece)]);
    let whole = given.iter().filter(|value| otherwise != Certainty::Doubtful || !value.is_empty());
    (spellings.map(String::from).chain(whole.cloned()).collect(), certainty)
}

/// Whether it is an id or a word, and so has no operator, range or pattern in it.
fn is_plain(value: &str) -> bool {
    let is_word = value.starts_with(char::is_alphanumeric)
        && value.contains(char::is_alphabetic)
        && value.chars().all(|each| each.is_alphanumeric() || each == '_' || each == '-');
    is_word || is_id(value)
}
