//! The headers of a stored response, in a fraction of the memory that a map takes.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut, Bytes};
use foldhash::HashSet;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

type Names = Arc<[HeaderName]>;

/// An API sends the same few lists of names on all its responses, so entries share them.
static NAME_LISTS: LazyLock<Cache<Names, Names>> = LazyLock::new(|| Cache::new(256));
/// A longer list is not shared, so that this cache stays small.
const MAX_SHARED_NAMES: usize = 64;
const MAX_UNCOUNTED_NAMES: usize = 1024;
const MAX_UNCOUNTED_LENGTH: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Headers {
    names: Names,
    /// For each name, the length of its value and the value. A copy, so that no network buffer is pinned.
    values: Box<[u8]>,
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
            if own.len() > MAX_SHARED_NAMES {
                return own;
            }
            let shared: Names = own.iter().map(uncounted).collect();
            NAME_LISTS.insert(shared.clone(), shared.clone());
            shared
        });
        Self { names, values: values.into() }
    }

    fn lines(&self) -> impl Iterator<Item = (&HeaderName, &[u8])> {
        self.places().map(|(name, place)| (name, &self.values[place]))
    }

    fn places(&self) -> impl Iterator<Item = (&HeaderName, Range<usize>)> {
        let mut end = 0;
        self.names.iter().map_while(move |name| {
            let length = self.values.get(end..)?.try_get_u32_ne().ok()? as usize;
            let start = end + size_of::<u32>();
            end = start + length;
            Some((name, start..end))
        })
    }

    /// The lines whose names are `wanted`.
    pub fn filter(
        &self,
        wanted: impl Fn(&HeaderName) -> bool,
    ) -> impl Iterator<Item = (&HeaderName, HeaderValue)> {
        // Each value counts as a reference to this copy, and not to what the hits of other cores use.
        let values = Bytes::copy_from_slice(&self.values);
        let places = self.places().filter(move |(name, _)| wanted(name));
        places.filter_map(move |(name, place)| {
            Some((name, HeaderValue::from_maybe_shared(values.slice(place)).ok()?))
        })
    }

    pub fn get(&self, wanted: &HeaderName) -> Option<HeaderValue> {
        self.lines().find(|(name, _)| *name == wanted).and_then(|(_, value)| value.try_into().ok())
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
        self.values.len() + names / sharers(&self.names)
    }
}

/// The same name without a reference count, to which the hits of all cores would write. It is never freed.
fn uncounted(name: &HeaderName) -> HeaderName {
    static KNOWN: LazyLock<Mutex<HashSet<HeaderName>>> = LazyLock::new(Mutex::default);
    let mut known = KNOWN.lock();
    let text = name.as_str();
    let is_plain = text.len() <= MAX_UNCOUNTED_LENGTH
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
    if is_plain && known.len() < MAX_UNCOUNTED_NAMES && !known.contains(name) {
        known.insert(HeaderName::from_static(text.to_owned().leak()));
    }
    known.get(name).unwrap_or(name).clone()
}

/// How many entries hold something that a small cache hands out, at least. The cache has up to two references itself.
pub fn sharers<T: ?Sized>(shared: &Arc<T>) -> usize {
    Arc::strong_count(shared).saturating_sub(2).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_and_those_past_the_limit_stay_what_they_are() {
        let odd = ["x-!#$%&'*+.^`|~".to_owned(), "x".repeat(MAX_UNCOUNTED_LENGTH + 1), "etag".to_owned()];
        for text in odd.into_iter().chain((0..2 * MAX_UNCOUNTED_NAMES).map(|number| format!("x-{number}"))) {
            let name: HeaderName = text.parse().unwrap();
            assert_eq!(uncounted(&name), name);
        }
    }
}
