//! Variants: the responses that one URL has for different request headers.

use std::sync::{Arc, LazyLock};

use http::HeaderName;
use quick_cache::sync::Cache;

use super::headers::sharers;
use super::key::Key;

/// Most clients of an API send the same few headers, so entries share their description.
static SHARED: LazyLock<Cache<Key, Arc<Variant>>> = LazyLock::new(|| Cache::new(256));

/// Which request headers select among a URL's variants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vary {
    /// Sorted, as the origin's `Vary` names them.
    pub names: Box<[HeaderName]>,
    /// Whether every header that is not known to be harmless selects too.
    pub is_strict: bool,
}

impl Vary {
    pub fn new(mut names: Vec<HeaderName>, is_strict: bool) -> Self {
        names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        Self { names: names.into(), is_strict }
    }

    pub fn has(&self, name: &HeaderName) -> bool {
        self.names.binary_search_by_key(&name.as_str(), HeaderName::as_str).is_ok()
    }

    /// Selects by all that either selects by.
    pub fn joined(self, other: &Self) -> Self {
        Self::new([self.names, other.names.clone()].concat(), self.is_strict || other.is_strict)
    }
}

/// The requests that an entry is for.
#[derive(Debug, Default, PartialEq)]
pub struct Variant {
    pub vary: Vary,
    /// The digest of `vary` and of the headers that it selects by. `None` if it selects by none.
    pub selection: Option<Key>,
    /// A short digest of each of those headers. It explains misses and never decides a hit.
    pub selectors: Box<[(HeaderName, u32)]>,
    /// Whether a credential is among them. `cache.max_variants` does not limit such variants.
    pub is_personal: bool,
}

impl Variant {
    pub fn shared(self) -> Arc<Self> {
        static ONLY: LazyLock<Arc<Variant>> = LazyLock::new(Arc::default);
        match self.selection {
            None => ONLY.clone(),
            Some(_) if self.is_personal => Arc::new(self),
            Some(selection) => SHARED.get(&selection).unwrap_or_else(|| {
                let variant = Arc::new(self);
                SHARED.insert(selection, variant.clone());
                variant
            }),
        }
    }

    /// The headers in which the requests for two variants differ.
    pub fn differences(&self, other: &Self) -> Vec<HeaderName> {
        let is_in_both = |selector| self.selectors.contains(selector) && other.selectors.contains(selector);
        let mut names = Vec::new();
        for selector @ (name, _) in self.selectors.iter().chain(&other.selectors) {
            if !is_in_both(selector) && !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    /// The memory that it takes, in bytes.
    pub fn size(&self) -> usize {
        let names = self.selectors.iter().map(|(name, _)| name.as_str().len()).sum::<usize>();
        size_of::<Self>() + size_of_val(&*self.vary.names) + size_of_val(&*self.selectors) + names
    }

    /// An entry's share of that.
    pub fn weight(self: &Arc<Self>) -> usize {
        self.size() / sharers(self)
    }
}

/// Where an entry is kept. The first variant of a URL stands under the primary key, where it also tells
/// other requests which headers select. Any further one stands under its secondary key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    /// The key of the URL.
    pub primary: Key,
    /// As in [`Variant::selection`], and `None` while it is not known which headers select.
    pub selection: Option<Key>,
}

impl Address {
    pub fn of_url(primary: Key) -> Self {
        Self { primary, selection: None }
    }

    pub fn secondary(&self) -> Key {
        self.selection
            .map_or(self.primary, |selection| self.primary.child("variant").part(selection).finish())
    }
}
