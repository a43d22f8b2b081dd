//! The headers of a stored response, in a fraction of the memory that a map takes.

use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};
use quick_cache::sync::Cache;

type Names = Arc<[HeaderName]>;

/// An API sends the same few lists of names on all its responses, so entries share them.
static NAME_LISTS: LazyLock<Cache<Names, Names>> = LazyLock::new(|| Cache::new(256));
/// A longer list is not shared, so that this cache stays small.
const MAX_SHARED_NAMES: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Headers {
    names: Names,
    /// For each name, the length of its value and the value. A copy, so that no network buffer is pinned.
    values: Bytes,
}

impl Headers {
    pub fn pack(headers: &HeaderMap, keep: impl Fn(&HeaderName) -> bool) -> Self {
        let kept: Vec<_> = headers.iter().filter(|(name, _)| keep(name)).collect();
        let mut values =
            Vec::with_capacity(kept.iter().map(|(_, value)| size_of::<u32>() + value.len()).sum());
        for (_, value) in &kept {
            values.put_u32_ne(value.len() as u32);
            values.put_slice(value.as_bytes());
        }
        let own: Names = kept.into_iter().map(|(name, _)| name.clone()).collect();
        let names = NAME_LISTS.get(&own).unwrap_or_else(|| {
            if own.len() <= MAX_SHARED_NAMES {
                NAME_LISTS.insert(own.clone(), own.clone());
            }
            own
        });
        Self { names, values: values.into() }
    }

    fn lines(&self) -> impl Iterator<Item = (&HeaderName, &[u8])> {
        let mut rest = &self.values[..];
        self.names.iter().map_while(move |name| {
            let length = rest.try_get_u32_ne().ok()? as usize;
            Some((name, rest.split_off(..length)?))
        })
    }

    /// The lines whose names are `wanted`.
    pub fn filter(
        &self,
        wanted: impl Fn(&HeaderName) -> bool,
    ) -> impl Iterator<Item = (&HeaderName, HeaderValue)> {
        let lines = self.lines().filter(move |(name, _)| wanted(name));
        lines.filter_map(|(name, value)| {
            Some((name, HeaderValue::from_maybe_shared(self.values.slice_ref(value)).ok()?))
        })
    }

    pub fn get(&self, wanted: &HeaderName) -> Option<HeaderValue> {
        self.filter(|name| name == wanted).next().map(|(_, value)| value)
    }

    pub fn to_map(&self) -> HeaderMap {
        self.filter(|_| true).map(|(name, value)| (name.clone(), value)).collect()
    }

    pub fn to_text(&self) -> Vec<(&str, &[u8])> {
        self.lines().map(|(name, value)| (name.as_str(), value)).collect()
    }

    /// The memory that it takes, in bytes. A list of names that few others share counts in full.
    pub fn weight(&self) -> usize {
        let names = self.names.iter().map(|name| size_of_val(name) + name.as_str().len()).sum::<usize>();
        self.values.len() + names / Arc::strong_count(&self.names).saturating_sub(2).max(1)
    }
}
