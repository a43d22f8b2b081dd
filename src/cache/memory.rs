//! Entries in this process, bounded by their weight and evicted in a scan-resistant order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::budget::{Budget, Charge, UNCOUNTED};
use crate::entry::Entry;
use crate::key::Key;
use crate::variant::{Address, Variant, Vary};

/// The map's own share of an item, and what the allocator rounds up.
const OVERHEAD: usize = 256;
const TYPICAL_WEIGHT: u64 = 4096;
/// An item must fit one shard, with room for its compressed forms.
const BODIES_PER_SHARD: u64 = 3;
/// What a scan of new URLs cannot evict.
const HOT_SHARE: f64 = 0.9;
const MAX_SHARDS: u64 = 64;
const RESIZE_STEPS: u64 = 64;

#[derive(Clone)]
enum Item {
    Entry(Arc<Entry>),
    Variants(Arc<VariantList>),
}

/// The variants of a URL that has several, oldest first and without the personal ones.
struct VariantList {
    variants: Vec<Arc<Variant>>,
    /// How many such lists there are, since they are no entries.
    count: Arc<AtomicUsize>,
}

impl Drop for VariantList {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

/// The map needs a weight that does not change while it holds the item, so that is kept beside it.
#[derive(Clone)]
struct Slot {
    item: Item,
    weight: u64,
    /// For an entry with large bodies.
    _credit: Option<Arc<Charge>>,
}

impl From<Item> for Slot {
    fn from(item: Item) -> Self {
        let own = match &item {
            Item::Entry(entry) => entry.weight(),
            Item::Variants(list) => {
                list.variants.iter().map(|variant| size_of_val(variant) + variant.weight()).sum()
            }
        };
        // Allocators round a size up by an eighth at most, and by half of that on average.
        Self { item, weight: (own + own / 16 + OVERHEAD) as u64, _credit: None }
    }
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Key, Slot> for ByWeight {
    fn weight(&self, _: &Key, slot: &Slot) -> u64 {
        slot.weight
    }
}

pub struct Memory {
    items: Cache<Key, Slot, ByWeight>,
    lists: Arc<AtomicUsize>,
    max_variants: usize,
    capacity: u64,
    budget: Budget,
}

fn list_key(primary: Key) -> Key {
    primary.child("variants").finish()
}

impl Memory {
    pub fn new(capacity: u64, max_body: u64, max_variants: usize, budget: Budget) -> anyhow::Result<Self> {
        let shards = 1 << (capacity / (max_body * BODIES_PER_SHARD).max(1)).clamp(1, MAX_SHARDS).ilog2();
        let options = OptionsBuilder::new()
            .shards(shards)
            .weight_capacity(capacity)
            .estimated_items_capacity((capacity / TYPICAL_WEIGHT) as usize)
            .hot_allocation(HOT_SHARE)
            .build()?;
        let items = Cache::with_options(options, ByWeight, Default::default(), DefaultLifecycle::default());
        Ok(Self { items, lists: Arc::default(), max_variants, capacity, budget })
    }

    fn slot(&self, entry: &Arc<Entry>) -> Slot {
        let large: usize = entry.bodies().map(|body| body.len()).filter(|length| *length > UNCOUNTED).sum();
        Slot {
            _credit: (large > 0).then(|| Arc::new(self.budget.credit(large))),
            ..Item::Entry(entry.clone()).into()
        }
    }

    /// Evicting a body frees nothing while a client holds it, so its room is not used again until then.
    fn yield_to_clients(&self) {
        let available = self.capacity.saturating_sub(self.budget.overdraft() as u64);
        if available.abs_diff(self.items.capacity()) > self.capacity / RESIZE_STEPS {
            self.items.set_capacity(available);
        }
    }

    pub fn entry(&self, key: &Key) -> Option<Arc<Entry>> {
        match self.items.get(key)?.item {
            Item::Entry(entry) => Some(entry),
            Item::Variants(_) => None,
        }
    }

    /// A request's address, and the entry there. `select` gives the request's selection.
    pub fn find(
        &self,
        primary: Key,
        select: impl FnOnce(&Vary) -> Option<Key>,
    ) -> (Address, Option<Arc<Entry>>) {
        let Some(first) = self.entry(&primary) else { return (Address::of_url(primary), None) };
        let address = Address { primary, selection: select(&first.content.variant.vary) };
        if address.selection == first.content.variant.selection {
            return (address, Some(first));
        }
        (address, self.entry(&address.secondary()))
    }

    /// The known variants of a URL, oldest first. Of the personal ones, only the first.
    pub fn variants(&self, primary: Key) -> Vec<Arc<Variant>> {
        let Some(first) = self.entry(&primary) else { return Vec::new() };
        let first = &first.content.variant;
        let mut variants = match self.items.get(&list_key(primary)).map(|slot| slot.item) {
            Some(Item::Variants(list)) => list.variants.clone(),
            _ => Vec::new(),
        };
        variants.retain(|variant| variant.vary == first.vary);
        if !variants.contains(first) {
            variants.insert(0, first.clone());
        }
        variants
    }

    /// Stores an entry, and returns the address of the variant that had to make room for it.
    pub fn insert(&self, primary: Key, entry: &Arc<Entry>) -> Option<Address> {
        self.yield_to_clients();
        let variant = &entry.content.variant;
        let is_sibling = |first: &Arc<Entry>| {
            first.content.variant.vary == variant.vary && first.content.variant.selection != variant.selection
        };
        let first = variant.selection.and_then(|_| self.entry(&primary)).filter(is_sibling);
        let first = first.map(|first| first.address(primary));
        let displaced = first.and_then(|_| self.list(primary, variant));
        let secondary = entry.address(primary).secondary();
        if first.is_none() || first == displaced {
            // An older copy would come back into reach if this one were evicted.
            self.items.remove(&secondary);
            self.items.insert(primary, self.slot(entry));
        } else {
            displaced.inspect(|displaced| self.remove(*displaced));
            self.items.insert(secondary, self.slot(entry));
        }
        displaced
    }

    /// Adds a variant to its URL's list, and returns the one that drops off.
    fn list(&self, primary: Key, added: &Arc<Variant>) -> Option<Address> {
        if added.is_personal {
            return None;
        }
        let mut variants = self.variants(primary);
        variants.retain(|variant| !variant.is_personal && variant != added);
        variants.push(added.clone());
        let oldest = (variants.len() > self.max_variants).then(|| variants.remove(0));
        self.lists.fetch_add(1, Relaxed);
        let list = VariantList { variants, count: self.lists.clone() };
        self.items.insert(list_key(primary), Item::Variants(Arc::new(list)).into());
        oldest.map(|oldest| Address { primary, selection: oldest.selection })
    }

    /// The key under which an address has its entry, if it has one.
    fn key_of(&self, address: Address) -> Key {
        let is_first =
            self.entry(&address.primary).is_some_and(|first| first.address(address.primary) == address);
        if is_first { address.primary } else { address.secondary() }
    }

    pub fn remove(&self, address: Address) {
        self.items.remove(&self.key_of(address));
    }

    /// Counts the compressed forms that an entry has gained, if it is still here.
    pub fn reweigh(&self, primary: Key, entry: &Arc<Entry>) {
        let key = self.key_of(entry.address(primary));
        if self.entry(&key).is_some_and(|stored| Arc::ptr_eq(&stored, entry)) {
            let _ = self.items.replace(key, self.slot(entry), true);
        }
    }

    /// It holds one shard's lock at a time, and only briefly.
    pub fn iter(&self) -> impl Iterator<Item = Arc<Entry>> {
        self.items.iter().filter_map(|(_, slot)| match slot.item {
            Item::Entry(entry) => Some(entry),
            Item::Variants(_) => None,
        })
    }

    pub fn entries(&self) -> usize {
        self.items.len().saturating_sub(self.lists.load(Relaxed))
    }

    pub fn bytes(&self) -> u64 {
        self.items.weight()
    }
}
