//! The error of validating settings.

/// A setting that cannot be used, by its key.
#[derive(Debug)]
pub struct Invalid {
    pub key: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(key: impl Into<String>, problem: impl std::fmt::Display) -> Self {
        Self { key: key.into(), problem: format!("{problem:#}") }
    }
}
