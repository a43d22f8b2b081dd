//! Shrinks the cache while the process is larger than `cache.memory` allows.
//!
//! Weights cannot foresee that. Evicting small entries frees no page that one of them still uses, so as larger bodies
//! take their place, both are resident.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::support::allocator;

/// What the process may take beside its entries: this fraction of the capacity, and a base. The rest of the documented
/// formula is left for bodies in transit and for parsing.
const SLACK_DIVISOR: u64 = 12;
const BASE: u64 = 24 << 20;
const PAUSE: Duration = Duration::from_millis(10);
/// It shrinks by this fraction at a time, since freed memory takes a while to show.
const STEPS: u64 = 32;
const SMALLEST_DIVISOR: u64 = 4;

pub struct Ceiling {
    capacity: u64,
    /// The latest answer, and when the next is due.
    room: Mutex<(u64, Instant)>,
}

impl Ceiling {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, room: Mutex::new((capacity, Instant::now())) }
    }

    /// How much the entries may weigh. `usage` gives their weight now, and the bytes of the bodies in transit.
    pub fn room(&self, usage: impl FnOnce() -> (u64, u64)) -> u64 {
        let (room, due) = &mut *self.room.lock();
        let now = Instant::now();
        if now >= *due {
            let (weight, in_transit) = usage();
            *room = self.room_at(weight, allocator::resident_beside_transfers().saturating_sub(in_transit));
            *due = now + PAUSE;
        }
        *room
    }

    fn room_at(&self, weight: u64, resident: u64) -> u64 {
        let ceiling = self.capacity + self.capacity / SLACK_DIVISOR + BASE;
        let fitting = (weight + ceiling).saturating_sub(resident);
        fitting
            .max(weight.saturating_sub(self.capacity / STEPS))
            .clamp(self.capacity / SMALLEST_DIVISOR, self.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_follows_what_is_resident_in_steps_and_within_bounds() {
        let room =
            |weight: u64, resident: u64| Ceiling::new(192 << 20).room_at(weight << 20, resident << 20) >> 20;
        assert_eq!(room(192, 232), 192);
        assert_eq!(room(192, 233), 191);
        assert_eq!(room(192, 400), 186);
        assert_eq!(room(100, 222), 110);
        assert_eq!(room(48, 400), 48);
        assert_eq!(room(0, 0), 192);
    }
}
