//! A statement's text as tokens. Its *shape* is those tokens without the values of its literals.

use serde_json::{Map, Value};
use sqlparser::ast::{Ident, ObjectName, Statement};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::refusal::SqlRefusal;
use crate::model::{Key, KeyBuilder};

const MAX_TEXT_BYTES: usize = 128 << 10;
/// A chain of operators makes a tree as deep as it is long, and that tree is freed by recursion.
const MAX_OPERATORS: usize = 2000;
const MAX_NESTING: usize = 64;
const MAX_SHOWN: usize = 2000;
/// Postgres cuts names to this.
const MAX_NAME_BYTES: usize = 63;

pub(super) struct Lexed {
    tokens: Vec<TokenWithSpan>,
    pub size: usize,
}

impl Lexed {
    pub fn new(text: &str) -> Result<Self, SqlRefusal> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(SqlRefusal::not_understood(format_args!(
                "a statement has over {MAX_TEXT_BYTES} bytes"
            )));
        }
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location();
        let tokens =
            tokens.map_err(|_| SqlRefusal::not_understood("a statement cannot be split into words"))?;
        Ok(Self { tokens, size: text.len() })
    }

    fn significant(&self) -> impl Iterator<Item = &TokenWithSpan> {
        self.tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)))
    }

    pub fn shape_key(&self) -> Key {
        let mut key = KeyBuilder::default();
        for TokenWithSpan { token, .. } in self.significant() {
            match token {
                Token::Word(word) => {
                    key.part(if word.quote_style.is_some() { "quoted" } else { "word" }).part(&word.value)
                }
                Token::Number(..) => key.part("number"),
                _ if string_in(token).is_some_and(|text| !names_the_clock(text)) => key.part("string"),
                _ => key.part(token.to_string()),
            };
        }
        key.finish()
    }

    pub fn literals(&self) -> Vec<Value> {
        self.significant().filter_map(|token| value_of(&token.token)).collect()
    }

    /// Where each literal begins, with its value.
    pub fn located_literals(&self) -> Vec<(Location, Value)> {
        self.significant().filter_map(|token| Some((token.span.start, value_of(&token.token)?))).collect()
    }

    /// The statement without its values and comments, either of which may hold a secret.
    pub fn redacted(&self) -> String {
        let mut shown = String::new();
        for TokenWithSpan { token, .. } in &self.tokens {
            match token {
                _ if shown.len() > MAX_SHOWN => return shown + "…",
                Token::Whitespace(_) if shown.is_empty() || shown.ends_with(' ') => {}
                Token::Whitespace(_) => shown.push(' '),
                _ if value_of(token).is_some() => shown.push('?'),
                _ => shown += &token.to_string(),
            }
        }
        shown
    }

    pub fn parse(self) -> Result<Vec<Statement>, SqlRefusal> {
        if self.significant().filter(|token| may_deepen(&token.token)).count() > MAX_OPERATORS {
            return Err(SqlRefusal::not_understood(format_args!("it has over {MAX_OPERATORS} operators")));
        }
        let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(MAX_NESTING);
        // The parser's own message may quote a value.
        parser
            .with_tokens_with_locations(self.tokens)
            .parse_statements()
            .map_err(|_| SqlRefusal::not_understood("it cannot be parsed"))
    }
}

fn may_deepen(token: &Token) -> bool {
    match token {
        Token::Word(word) => !matches!(word.keyword, Keyword::NoKeyword | Keyword::AS),
        Token::Comma | Token::Period | Token::LParen | Token::RParen | Token::Placeholder(_) => false,
        _ => value_of(token).is_none(),
    }
}

fn string_in(token: &Token) -> Option<&str> {
    match token {
        Token::DollarQuotedString(quoted) => Some(&quoted.value),
        Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text)
        | Token::HexStringLiteral(text)
        | Token::SingleQuotedByteStringLiteral(text)
        | Token::DoubleQuotedByteStringLiteral(text) => Some(text),
        _ => None,
    }
}

/// As in a report, an object stands for a value that is in doubt.
fn value_of(token: &Token) -> Option<Value> {
    let in_doubt = Value::Object(Map::new());
    // A backslash depends on a setting, and a driver that fills in parameters itself also does so within strings.
    let is_plain = |text: &str| {
        !text.contains('\\') && !text.split('$').skip(1).any(|rest| rest.starts_with(char::is_numeric))
    };
    match token {
        Token::Number(digits, _) => Some(digits.parse::<u64>().map_or(in_doubt, Value::from)),
        Token::SingleQuotedString(text) if is_plain(text) => Some(text.as_str().into()),
        _ => string_in(token).map(|_| in_doubt),
    }
}

/// Whether Postgres reads this as a time that moves.
pub(super) fn names_the_clock(text: &str) -> bool {
    let is_word = |word: &str| {
        ["now", "today", "tomorrow", "yesterday"].iter().any(|own| word.eq_ignore_ascii_case(own))
    };
    text.split_whitespace().next().is_some_and(is_word)
}

/// A name as Postgres keeps it.
pub(super) fn name_of(identifier: &Ident) -> String {
    let name = &identifier.value[..identifier.value.floor_char_boundary(MAX_NAME_BYTES)];
    if identifier.quote_style.is_some() { name.to_owned() } else { name.to_ascii_lowercase() }
}

/// The schema, if it is given, and the name.
pub(super) fn split_name(name: &ObjectName) -> (Option<String>, String) {
    let mut parts = name.0.iter().rev().map(|part| part.as_ident().map(name_of).unwrap_or_default());
    let name = parts.next().unwrap_or_default();
    (parts.next(), name)
}
