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

pub fn array(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    format!(
        "ARRAY[{}]::text[]",
        Vec::from_iter(items.into_iter().map(|item| literal(item.as_ref()))).join(", ")
    )
}
