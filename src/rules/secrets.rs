//! Which names of headers and query parameters leave no doubt that they hold a secret.

use std::sync::LazyLock;

use super::known;
use super::pattern::Patterns;

static SECRETS: LazyLock<Patterns> = LazyLock::new(|| Patterns::of(&[known::SECRET_NAMES]));
static PAGING: LazyLock<Patterns> = LazyLock::new(|| Patterns::of(&[known::PAGING_TOKENS]));

/// Here and below, `name` is in [`header_spelling`](super::roles::header_spelling).
pub fn is_secret(name: &str) -> bool {
    SECRETS.matches(name) || (name.contains("token") && !PAGING.matches(name))
}

pub fn is_paging_token(name: &str) -> bool {
    name.contains("token") && !is_secret(name)
}
