//! Items in this process, bounded by their weight and evicted in a scan-resistant order.

use std::sync::Arc;

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::Item;
use crate::entry::Entry;
use crate::key::Key;

/// The map's own share of an item, and what the allocator rounds up.
const OVERHEAD: usize = 256;
const TYPICAL_WEIGHT: u64 = 4096;
const MAX_SHARDS: u64 = 64;

/// The map needs a weight that does not change while it holds the item, so that is kept beside it.
#[derive(Clone)]
struct Slot {
    item: Item,
    weight: u64,
}

impl From<Item> for Slot {
    fn from(item: Item) -> Self {
        let own = match &item {
            Item::Entry(entry) => entry.weight(),
            Item::Variants(variants) => size_of_val(&*variants.names) + size_of_val(&*variants.stored),
        };
        // Allocators round a size up by an eighth at most, and by half of that on average.
        Self { item, weight: (own + own / 16 + OVERHEAD) as u64 }
    }
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Key, Slot> for ByWeight {
    fn weight(&self, _: &Key, slot: &Slot) -> u64 {
        slot.weight
    }
}

pub struct Memory(Cache<Key, Slot, ByWeight>);

impl Memory {
    pub fn new(capacity: u64, max_body: u64) -> anyhow::Result<Self> {
        // An item must fit one shard, with room for its compressed forms.
        let shards = 1 << (capacity / (max_body * 3).max(1)).clamp(1, MAX_SHARDS).ilog2();
        let options = OptionsBuilder::new()
            .shards(shards)
            .weight_capacity(capacity)
            .estimated_items_capacity((capacity / TYPICAL_WEIGHT) as usize)
            .hot_allocation(0.9)
            .build()?;
        Ok(Self(Cache::with_options(options, ByWeight, Default::default(), DefaultLifecycle::default())))
    }

    pub fn get(&self, key: &Key) -> Option<Item> {
        self.0.get(key).map(|slot| slot.item)
    }

    pub fn insert(&self, key: Key, item: Item) {
        self.0.insert(key, item.into());
    }

    pub fn remove(&self, key: &Key) {
        self.0.remove(key);
    }

    /// Counts the compressed forms that an entry has gained, if the key still holds it.
    pub fn reweigh(&self, key: Key, entry: &Arc<Entry>) {
        if let Some(Slot { item: Item::Entry(held), .. }) = self.0.peek(&key)
            && Arc::ptr_eq(&held, entry)
        {
            let _ = self.0.replace(key, Item::Entry(held).into(), true);
        }
    }

    pub fn entries(&self) -> usize {
        self.0.len()
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}
