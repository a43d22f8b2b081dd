//! The cache's state, for the admin API and the gauges.

use metrics::gauge;
use serde::Serialize;

use super::Cache;
use crate::store::Member;
use crate::support::time::{Millis, millis};
use crate::telemetry::catalogue;

#[derive(Debug, Serialize)]
pub struct Status {
    pub store: &'static str,
    pub up: bool,
    pub full: bool,
    pub bypass: bool,
    pub pending: usize,
    pub sync_age_ms: Option<Millis>,
    pub window_ms: f64,
    pub round_trip_ms: f64,
    pub settle_spill_ms: Millis,
    pub entries: usize,
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub replicas: Vec<Member>,
}

impl Cache {
    pub fn status(&self) -> Status {
        let mut replica = self.coherence.replica_status();
        // While the store is down, nobody has been heard of since the registry was last read.
        let unheard = replica
            .progress
            .members_read
            .filter(|_| !self.coherence.is_up())
            .map_or(0, |at| millis(at.elapsed()));
        replica.progress.members.iter_mut().for_each(|member| member.silent_ms += unheard);
        Status {
            store: self.coherence.store_name(),
            up: self.coherence.is_up(),
            full: replica.is_full,
            bypass: self.coherence.is_bypassed(),
            pending: replica.pending_tags,
            sync_age_ms: replica.progress.synced.map(|at| millis(at.elapsed())),
            window_ms: replica.progress.window.as_micros() as f64 / 1000.0,
            round_trip_ms: replica.progress.round_trip.as_micros() as f64 / 1000.0,
            settle_spill_ms: millis(self.coherence.spill_left()),
            entries: self.memory.entries(),
            memory_bytes: self.memory.bytes(),
            memory_limit_bytes: self.memory_limit,
            replicas: replica.progress.members,
        }
    }
}

impl Status {
    pub fn set_gauges(&self) {
        gauge!(catalogue::STORE_UP).set(u8::from(self.up));
        gauge!(catalogue::STORE_FULL).set(u8::from(self.full));
        gauge!(catalogue::BYPASS).set(u8::from(self.bypass));
        gauge!(catalogue::PENDING).set(self.pending as f64);
        gauge!(catalogue::SYNC_AGE).set(self.sync_age_ms.unwrap_or(0) as f64 / 1000.0);
        gauge!(catalogue::WINDOW).set(self.window_ms / 1000.0);
        gauge!(catalogue::ROUND_TRIP).set(self.round_trip_ms / 1000.0);
        gauge!(catalogue::SPILL).set(self.settle_spill_ms as f64 / 1000.0);
        gauge!(catalogue::ENTRIES).set(self.entries as f64);
        gauge!(catalogue::MEMORY).set(self.memory_bytes as f64);
        gauge!(catalogue::MEMORY_LIMIT).set(self.memory_limit_bytes as f64);
        gauge!(catalogue::REPLICAS).set(self.replicas.len().max(1) as f64);
    }
}
