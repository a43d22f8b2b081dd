//! Remembers a verdict on each header name, which spares the lists' patterns.

use http::HeaderName;
use quick_cache::sync::Cache;

const MAX_NAMES: usize = 1024;
const LONGEST_NAME: usize = 128;

#[derive(Debug)]
pub struct Memo<T: Copy>(Cache<HeaderName, T>);

impl<T: Copy> Default for Memo<T> {
    fn default() -> Self {
        Self(Cache::new(MAX_NAMES))
    }
}

impl<T: Copy> Memo<T> {
    pub fn recall_or(&self, name: &HeaderName, decide: impl FnOnce() -> T) -> T {
        self.0.get(name).unwrap_or_else(|| {
            let verdict = decide();
            if name.as_str().len() <= LONGEST_NAME {
                self.0.insert(name.clone(), verdict);
            }
            verdict
        })
    }
}
