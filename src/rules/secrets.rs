//! Which names and values leave no doubt that they are a secret's.

use std::sync::LazyLock;

use super::known;
use super::pattern::Patterns;

static SECRETS: LazyLock<Patterns> = LazyLock::new(|| Patterns::of(&[known::SECRET_NAMES]));
static PAGING: LazyLock<Patterns> = LazyLock::new(|| Patterns::of(&[known::PAGING_TOKENS]));

/// Here and below, `name` is in [`header_spelling`](super::roles::header_spelling).
pub fn is_secret(name: &str) -> bool {
    SECRETS.matches(name) || (name.contains("token") && !PAGING.matches(name))
}

/// Whether a value was made to be hard to guess, unlike `Europe/Amsterdam` or `gitea-auto`.
pub fn looks_like_token(value: &[u8]) -> bool {
    const SHORTEST: usize = 16;
    const FEWEST_DIGITS_AND_CAPITALS: usize = 4;
    let marked = value.iter().filter(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    let mut words = value.split(|byte| !byte.is_ascii_alphanumeric());
    value.len() >= SHORTEST
        && (marked.count() >= FEWEST_DIGITS_AND_CAPITALS || words.any(|word| word.len() >= SHORTEST))
}

pub fn is_paging_token(name: &str) -> bool {
    name.contains("token") && !is_secret(name)
}
