//! The addresses behind one upstream: which there are, which work, and which gets the next request.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A server that takes connections is left out after this many requests in a row have failed.
const FAILURES_TO_LEAVE_OUT: u32 = 3;
/// It is tried again after this, doubled for each further failure up to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

pub struct OriginServer {
    pub address: SocketAddr,
    in_flight: AtomicUsize,
    answers: AtomicUsize,
    failures: AtomicU32,
    /// How many answers in a row have been server errors, whoever is to blame.
    errors: AtomicU32,
    is_left_out: AtomicBool,
    next_try: Mutex<Instant>,
}

impl OriginServer {
    fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            in_flight: 0.into(),
            answers: 0.into(),
            failures: 0.into(),
            errors: 0.into(),
            is_left_out: false.into(),
            next_try: Mutex::new(Instant::now()),
        })
    }

    pub fn is_left_out(&self) -> bool {
        self.is_left_out.load(Relaxed)
    }

    pub fn is_due_for_a_try(&self) -> bool {
        self.is_left_out() && *self.next_try.lock() <= Instant::now()
    }

    pub fn answers(&self) -> usize {
        self.answers.load(Relaxed)
    }

    pub fn answered(&self, status: StatusCode) {
        self.answers.fetch_add(1, Relaxed);
        if status.is_server_error() {
            self.errors.fetch_add(1, Relaxed);
            return;
        }
        self.errors.store(0, Relaxed);
        if self.failures.load(Relaxed) > 0 {
            self.failures.store(0, Relaxed);
            self.take_back();
        }
    }

    pub fn failed(&self) {
        let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
        if let Some(further) = failures.checked_sub(FAILURES_TO_LEAVE_OUT) {
            self.leave_out(FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(further)).min(LONGEST_PAUSE));
        }
    }

    /// If the server has answered others meanwhile, the endpoint is to blame.
    pub fn timed_out(&self, answers_when_sent: usize) {
        if self.answers() == answers_when_sent {
            self.failed();
        }
    }

    pub fn refused(&self) {
        self.failures.fetch_max(1, Relaxed);
        self.leave_out(FIRST_PAUSE);
    }

    fn leave_out(&self, pause: Duration) {
        *self.next_try.lock() = Instant::now() + pause;
        if !self.is_left_out.swap(true, Relaxed) {
            tracing::warn!(server = %self.address, "an origin server is left out");
        }
    }

    pub fn take_back(&self) {
        if self.is_left_out.swap(false, Relaxed) {
            tracing::info!(server = %self.address, "an origin server is back");
        }
    }
}

/// A server, which has one more request in flight while this lives.
pub struct Chosen(pub Arc<OriginServer>);

impl Drop for Chosen {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

pub struct Servers {
    /// Each `host:port`, with the addresses that it last had.
    names: Vec<(String, Mutex<Vec<SocketAddr>>)>,
    list: ArcSwap<Vec<Arc<OriginServer>>>,
    /// Those of the settings before a reload, until the names are resolved.
    inherited: Mutex<Vec<Arc<OriginServer>>>,
    /// When the last look-up began. Held meanwhile.
    resolved: tokio::sync::Mutex<Option<Instant>>,
    turn: AtomicUsize,
}

impl Servers {
    pub fn new(names: Vec<String>, earlier: Option<&Self>) -> Self {
        let last_addresses = |name: &String| {
            let known = earlier?.names.iter().find(|(known, _)| known == name)?;
            Some(known.1.lock().clone())
        };
        Self {
            names: names
                .into_iter()
                .map(|name| (name.clone(), Mutex::new(last_addresses(&name).unwrap_or_default())))
                .collect(),
            list: ArcSwap::default(),
            inherited: Mutex::new(earlier.map(Self::known).unwrap_or_default()),
            resolved: None.into(),
            turn: 0.into(),
        }
    }

    fn known(&self) -> Vec<Arc<OriginServer>> {
        [&self.list.load()[..], &self.inherited.lock()].concat()
    }

    pub fn all(&self) -> Arc<Vec<Arc<OriginServer>>> {
        self.list.load_full()
    }

    /// Each name with its addresses.
    pub fn by_name(&self) -> impl Iterator<Item = (&str, Vec<SocketAddr>)> {
        self.names.iter().map(|(name, addresses)| (name.as_str(), addresses.lock().clone()))
    }

    /// Whether some other server is worth asking. Where all fail, that would only double their load.
    pub fn has_working_one_beside(&self, failing: SocketAddr) -> bool {
        let works = |server: &Arc<OriginServer>| {
            !server.is_left_out() && server.errors.load(Relaxed) < FAILURES_TO_LEAVE_OUT
        };
        self.list.load().iter().any(|server| server.address != failing && works(server))
    }

    /// Looks the names up, unless a look-up began within `max_age` before this call, or after it. One that fails
    /// keeps the addresses that it had.
    pub async fn resolve(&self, max_age: Duration) -> io::Result<()> {
        let called = Instant::now();
        let mut resolved = self.resolved.lock().await;
        if resolved.is_some_and(|at| at + max_age > called) {
            return Ok(());
        }
        let began = Instant::now();
        let look_up = async |(name, addresses): &(String, Mutex<Vec<SocketAddr>>)| {
            let found = tokio::net::lookup_host(name)
                .await
                .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
            *addresses.lock() = found.collect();
            Ok(())
        };
        let outcome = join_all(self.names.iter().map(look_up)).await.into_iter().collect();
        let mut addresses: Vec<_> = self.by_name().flat_map(|(_, addresses)| addresses).collect();
        addresses.sort_unstable();
        addresses.dedup();
        let known = self.known();
        let server = |address| known.iter().find(|server| server.address == address).cloned();
        let list = addresses
            .into_iter()
            .map(|address| server(address).unwrap_or_else(|| OriginServer::new(address)));
        self.list.store(Arc::new(list.collect()));
        self.inherited.lock().clear();
        *resolved = Some(began);
        outcome
    }

    /// The server with the fewest requests in flight. One that is left out is chosen only if no other is left.
    pub fn choose(&self, except: &[SocketAddr]) -> Option<Chosen> {
        let list = self.list.load();
        // Equals take turns.
        let first = if list.len() > 1 { self.turn.fetch_add(1, Relaxed) % list.len() } else { 0 };
        let candidates =
            list[first..].iter().chain(&list[..first]).filter(|server| !except.contains(&server.address));
        let server =
            candidates.min_by_key(|server| (server.is_left_out(), server.in_flight.load(Relaxed)))?;
        server.in_flight.fetch_add(1, Relaxed);
        Some(Chosen(server.clone()))
    }
}
