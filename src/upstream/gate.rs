//! `upstream.max_in_flight`, shared so that no one endpoint can take every permit.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_QUEUED: usize = 10_000;
/// Endpoints are counted by their hashes, and two that share a slot share their permits.
const SLOTS: usize = 4096;
/// An endpoint may hold this many times the permits that it leaves free: 3/4 of them, if it is alone.
const ENDPOINT_TO_FREE: usize = 3;
/// The same for it and its siblings together, whose last segment may be an id without digits.
const SIBLINGS_TO_FREE: usize = 7;
/// Requests that nobody waits for may hold this many times the limit, apart from the others.
const ABANDONED_TO_LIMIT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    own: usize,
    siblings: usize,
}

/// A path's segments, with `*` for those that look like ids.
pub fn shape(path: &str) -> impl Iterator<Item = &str> {
    path.split('/')
        .map(|segment| if segment.bytes().any(|byte| byte.is_ascii_digit()) { "*" } else { segment })
}

struct GateState {
    limit: usize,
    /// Those that count against the limit, and those that do not.
    active: usize,
    abandoned: usize,
    /// For each slot, those of both kinds.
    held: Box<[usize]>,
    /// Each endpoint's queue, by ticket number.
    queues: BTreeMap<Endpoint, BTreeMap<u64, oneshot::Sender<()>>>,
    queued: usize,
    tickets: u64,
}

impl GateState {
    fn has_room_for(&self, endpoint: Endpoint) -> bool {
        let is_within = |slot: usize, times_free: usize| {
            self.held[slot] < times_free * self.limit.saturating_sub(self.active.max(self.held[slot]))
        };
        is_within(endpoint.own, ENDPOINT_TO_FREE) && is_within(endpoint.siblings, SIBLINGS_TO_FREE)
    }

    fn take(&mut self, endpoint: Endpoint) {
        self.active += 1;
        self.held[endpoint.own] += 1;
        self.held[endpoint.siblings] += 1;
    }

    fn dequeue(&mut self, endpoint: Endpoint, ticket: u64) -> Option<oneshot::Sender<()>> {
        let queue = self.queues.get_mut(&endpoint)?;
        let waiter = queue.remove(&ticket)?;
        if queue.is_empty() {
            self.queues.remove(&endpoint);
        }
        self.queued -= 1;
        Some(waiter)
    }

    /// Of the requests that there is room for, the one that came first goes first.
    fn admit_queued(&mut self) {
        while self.active < self.limit {
            let eligible = self.queues.iter().filter(|(endpoint, _)| self.has_room_for(**endpoint));
            let first =
                eligible.filter_map(|(endpoint, queue)| Some((*queue.keys().next()?, *endpoint))).min();
            let Some((ticket, endpoint)) = first else { return };
            self.take(endpoint);
            self.dequeue(endpoint, ticket).map(|waiter| waiter.send(()));
        }
    }
}

pub struct Gate {
    state: Mutex<GateState>,
    hasher: RandomState,
}

impl Gate {
    pub fn new(limit: usize) -> Self {
        let held = vec![0; SLOTS * 2].into();
        let state = GateState {
            limit,
            active: 0,
            abandoned: 0,
            held,
            queues: BTreeMap::new(),
            queued: 0,
            tickets: 0,
        };
        Self { state: Mutex::new(state), hasher: RandomState::default() }
    }

    pub fn limit(&self) -> usize {
        self.state.lock().limit
    }

    pub fn endpoint(&self, route: &str, path: &str, is_write: bool) -> Endpoint {
        let mut hasher = self.hasher.build_hasher();
        hasher.write_u8(is_write.into());
        hasher.write(route.as_bytes());
        let mut siblings = 0;
        // A route without a wildcard says which segments are ids.
        let is_one_endpoint = route.starts_with('/') && !route.contains("{*");
        for segment in shape(if is_one_endpoint { route } else { path }) {
            siblings = hasher.finish();
            hasher.write(segment.as_bytes());
        }
        Endpoint { own: hasher.finish() as usize % SLOTS, siblings: SLOTS + siblings as usize % SLOTS }
    }

    /// A permit, which may have to wait in the queue. `None` if that is full.
    pub fn enter(&self, endpoint: Endpoint) -> Option<Permit<'_>> {
        let mut state = self.state.lock();
        let mut standing = Standing::Active;
        if state.has_room_for(endpoint) {
            state.take(endpoint);
        } else if state.queued < MAX_QUEUED {
            let (waiter, admission) = oneshot::channel();
            state.queued += 1;
            state.tickets += 1;
            let ticket = state.tickets;
            state.queues.entry(endpoint).or_default().insert(ticket, waiter);
            standing = Standing::Queued(ticket, admission);
        } else {
            return None;
        }
        Some(Permit { gate: self, endpoint, standing })
    }
}

enum Standing {
    Queued(u64, oneshot::Receiver<()>),
    Active,
    Abandoned,
}

/// It is given up when dropped.
pub struct Permit<'a> {
    gate: &'a Gate,
    endpoint: Endpoint,
    standing: Standing,
}

impl Permit<'_> {
    pub fn is_queued(&self) -> bool {
        matches!(self.standing, Standing::Queued(..))
    }

    /// Safe to cancel and call again.
    pub async fn admitted(&mut self) {
        if let Standing::Queued(_, admission) = &mut self.standing {
            let _ = admission.await;
            self.standing = Standing::Active;
        }
    }

    /// For a request that nobody waits for. It then holds up only its own endpoint.
    pub fn abandon(&mut self) {
        let mut state = self.gate.state.lock();
        if matches!(self.standing, Standing::Active) && state.abandoned < state.limit * ABANDONED_TO_LIMIT {
            self.standing = Standing::Abandoned;
            state.active -= 1;
            state.abandoned += 1;
            state.admit_queued();
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        match self.standing {
            Standing::Queued(ticket, _) if state.dequeue(self.endpoint, ticket).is_some() => return,
            Standing::Queued(..) | Standing::Active => state.active -= 1,
            Standing::Abandoned => state.abandoned -= 1,
        }
        state.held[self.endpoint.own] -= 1;
        state.held[self.endpoint.siblings] -= 1;
        state.admit_queued();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn flood(gate: &Gate, endpoint: impl Fn(usize) -> Endpoint) -> Vec<Permit<'_>> {
        (0..200).filter_map(|n| gate.enter(endpoint(n))).collect()
    }

    fn admitted(permits: &mut [Permit<'_>]) -> usize {
        permits.iter_mut().filter_map(|permit| permit.admitted().now_or_never()).count()
    }

    fn slots(own: usize, siblings: usize) -> Endpoint {
        Endpoint { own, siblings: SLOTS + siblings }
    }

    #[test]
    fn each_hung_endpoint_leaves_room_for_the_next() {
        let gate = Gate::new(64);
        let mut floods = [0, 1, 2].map(|n| flood(&gate, |_| slots(n, n)));
        assert_eq!(floods.each_mut().map(|permits| admitted(permits)), [48, 12, 3]);
        assert!(!gate.enter(slots(3, 3)).unwrap().is_queued());

        let [first, mut second, _third] = floods;
        drop(first);
        assert!(admitted(&mut second) > 20);
        drop((second, _third));
        let state = gate.state.lock();
        assert_eq!((state.active, state.queued, state.held.iter().sum::<usize>()), (0, 0, 0));
    }

    #[test]
    fn siblings_together_leave_room_and_abandoned_requests_hold_up_only_their_own() {
        let gate = Gate::new(64);
        let mut siblings = flood(&gate, |n| slots(n, 0));
        assert_eq!(admitted(&mut siblings), 56);
        siblings.iter_mut().for_each(Permit::abandon);
        assert_eq!(admitted(&mut siblings), 56);
        assert_eq!(admitted(&mut flood(&gate, |_| slots(1000, 1))), 48);
    }

    #[test]
    fn ids_do_not_tell_endpoints_apart() {
        let gate = Gate::new(1);
        let of = |route, path| gate.endpoint(route, path, false);
        assert_eq!(of("none", "/jobs/1/log"), of("none", "/jobs/a7f/log"));
        assert_eq!(of("none", "/jobs/first").siblings, of("none", "/jobs/second").siblings);
        assert_eq!(
            of("/users/{name}/export", "/users/ann/export"),
            of("/users/{name}/export", "/users/bo/export")
        );
    }
}
