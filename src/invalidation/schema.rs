//! The schema by which SQL is analysed, which the change feed loads whenever it may be out of date.
//!
//! Every change of the schema or its triggers invalidates everything. So a schema holds for as long as an entry would that
//! was fetched with it, and an entry that an outdated one has tagged ends with the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::barrier::Barrier;
use crate::coherence::{Coherence, Validity};
use crate::model::{Clock, Content, Entry, TagList};
use crate::sql::{Analyser, Schema};

/// How long a response waits for a schema. One with a thousand tables loads in less.
const LOAD_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct CurrentSchema {
    loaded: watch::Sender<Option<(Arc<Analyser>, Entry)>>,
    is_wanted: AtomicBool,
}

impl CurrentSchema {
    pub(super) async fn analyser(&self, coherence: &Coherence, barrier: &Barrier) -> Option<Arc<Analyser>> {
        let if_valid = || {
            let loaded = self.loaded.borrow();
            let (analyser, marker) = loaded.as_ref()?;
            (coherence.check(marker) == Validity::Valid).then(|| analyser.clone())
        };
        if let Some(analyser) = if_valid() {
            return Some(analyser);
        }
        let mut loads = self.loaded.subscribe();
        // A load that is under way may have begun too early.
        let load_twice = async {
            for _ in (0..2).take_while(|_| barrier.is_open() && if_valid().is_none()) {
                self.is_wanted.store(true, Relaxed);
                barrier.wake();
                let _ = loads.changed().await;
            }
        };
        let _ = timeout(LOAD_TIMEOUT, load_twice).await;
        if_valid()
    }

    /// Whether a request waits for [`Self::publish`].
    pub fn take_wanted(&self) -> bool {
        self.is_wanted.swap(false, Relaxed)
    }

    /// `stamp` is from before the schema was read.
    pub fn publish(&self, schema: Option<Arc<Schema>>, stamp: Clock) {
        self.loaded.send_modify(|loaded| {
            let known = loaded.take().map(|(analyser, _)| analyser);
            *loaded = schema.map(|schema| {
                let analyser = known
                    .filter(|known| known.is_for(&schema))
                    .unwrap_or_else(|| Arc::new(Analyser::new(schema)));
                (analyser, Entry::new(Content::default(), &TagList::everything(), stamp))
            });
        });
    }
}
