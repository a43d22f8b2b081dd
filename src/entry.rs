//! A stored response.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::StatusCode;

use crate::headers::Headers;
use crate::key::Key;
use crate::tag::{TagId, TagList};
use crate::template::Partition;
use crate::time::Millis;
use crate::variant::{Address, Variant};

/// A reading of the logical clock, which moves by one with each invalidation.
pub type Clock = u64;

/// The moments at which an entry's uses end, in [steady time](crate::time::steady_time).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lifetime {
    /// When the origin made the response, which is where its age counts from.
    pub born: Millis,
    pub fresh_until: Millis,
    pub while_revalidating_until: Millis,
    pub on_error_until: Millis,
    pub when_unreachable_until: Millis,
    /// After this it is not even revalidated.
    pub keep_until: Millis,
}

impl Lifetime {
    /// The seconds of freshness left, rounded up. Negative once it has expired.
    pub fn seconds_left(&self, now: Millis) -> i64 {
        match self.fresh_until.checked_sub(now) {
            Some(left) => left.div_ceil(1000) as i64,
            None => -((now - self.fresh_until).div_ceil(1000) as i64),
        }
    }

    /// Ends every use by `deadline`.
    pub fn cap(&mut self, deadline: Millis) {
        self.adjust(|end| end.min(deadline));
    }

    /// Reconciles the clock of the replica that stored it with this one's and with the store's, which keeps
    /// it for `kept_for` more. The earliest end holds. `None` if the store's clock was set back.
    pub fn fit_to(&mut self, kept_for: Millis, now: Millis) -> Option<()> {
        let ahead = self.keep_until.saturating_sub(now.saturating_add(kept_for));
        let whole_life = self.keep_until.saturating_sub(self.born);
        self.adjust(|end| end.saturating_sub(ahead));
        (kept_for <= whole_life).then_some(())
    }

    fn adjust(&mut self, change: impl Fn(Millis) -> Millis) {
        for end in [
            &mut self.fresh_until,
            &mut self.while_revalidating_until,
            &mut self.on_error_until,
            &mut self.when_unreachable_until,
            &mut self.keep_until,
        ] {
            *end = change(*end);
        }
    }
}

/// What the origin said, and for whom and how long it holds.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub status: StatusCode,
    pub headers: Headers,
    pub body: Bytes,
    pub variant: Arc<Variant>,
    /// Whether requests with credentials may be given it, whatever those are.
    pub public: bool,
    pub compressible: bool,
    pub lifetime: Lifetime,
}

/// One compressed form of a body.
#[derive(Debug, Default)]
pub struct Form {
    /// Set by the request that starts the work.
    pub claimed: AtomicBool,
    /// `None` if compressing gained nothing, or there was no room for the result.
    pub body: OnceLock<Option<Bytes>>,
}

/// What is worked out from a body when it is first needed.
#[derive(Debug, Default)]
pub struct Derived {
    pub forms: [Form; 3],
    /// For an identity endpoint's answer, the partition that it names.
    pub partition: OnceLock<Option<Arc<Partition>>>,
}

/// Immutable, but for its stamp, which only advances, and what is derived from its body.
#[derive(Debug)]
pub struct Entry {
    pub content: Content,
    tags: TagList,
    tag_ids: Box<[TagId]>,
    stamp: AtomicU64,
    derived: OnceLock<Arc<Derived>>,
}

impl Entry {
    /// `stamp` is the clock from before the content was asked for.
    pub fn new(content: Content, tags: &TagList, stamp: Clock) -> Self {
        let tags = tags.deduplicated();
        let mut tag_ids = Vec::with_capacity(tags.len());
        tag_ids.extend(tags.iter().map(TagId::of));
        Self { content, tags, tag_ids: tag_ids.into(), stamp: stamp.into(), derived: OnceLock::new() }
    }

    /// Its address among the entries of the URL with this key.
    pub fn address(&self, primary: Key) -> Address {
        Address { primary, selection: self.content.variant.selection }
    }

    pub fn tags(&self) -> &TagList {
        &self.tags
    }

    pub fn tag_ids(&self) -> &[TagId] {
        &self.tag_ids
    }

    /// The clock up to which none of its tags is known to have been invalidated.
    pub fn stamp(&self) -> Clock {
        self.stamp.load(Ordering::Relaxed)
    }

    pub fn advance_stamp(&self, to: Clock) {
        self.stamp.fetch_max(to, Ordering::Relaxed);
    }

    pub fn is_fresh(&self, now: Millis) -> bool {
        now < self.content.lifetime.fresh_until
    }

    pub fn derived(&self) -> &Arc<Derived> {
        self.derived.get_or_init(Arc::default)
    }

    /// Takes over the compressed forms of an entry with the same body.
    pub fn adopt_forms(&self, from: &Self) {
        // A partition may be in a header, which a 304 can change.
        if from.derived().partition.get().is_none() {
            self.derived.get_or_init(|| from.derived().clone());
        }
    }

    /// The memory that it takes, in bytes.
    pub fn weight(&self) -> usize {
        let compressed = |derived: &Derived| {
            let bodies = derived.forms.iter().filter_map(|form| form.body.get()?.as_ref());
            size_of_val(derived) + bodies.map(Bytes::len).sum::<usize>()
        };
        size_of::<Self>()
            + self.content.body.len()
            + self.content.headers.weight()
            + self.content.variant.weight()
            + self.tags.as_lines().len()
            + size_of_val(&*self.tag_ids)
            + self.derived.get().map_or(0, |derived| compressed(derived))
    }
}
