//! Makes text safe to put in SQL.

pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

/// Quotes code with a dollar tag that does not occur in it.
pub fn code(body: &str) -> String {
    let mut tag = "$code$".to_owned();
    while body.contains(&tag) {
        tag.insert(1, '_');
    }
    format!("{tag}\n{body}\n{tag}")
}

/// Quotes `table` or `schema.table`.
pub fn relation(name: &str) -> String {
    name.splitn(2, '.').map(identifier).collect::<Vec<_>>().join(".")
}
