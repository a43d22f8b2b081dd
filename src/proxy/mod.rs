//! The flow of a client's request. Each step has a file of its own.

mod answer;
mod audit;
mod codec;
mod compress;
mod deliver;
mod draft;
mod exchange;
mod explain;
mod fetch;
mod flight;
mod identity;
mod live;
mod lookup;
mod miss;
mod pass;
mod record;
mod write;

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use self::answer::{Answer, Payload};
use self::audit::Audit;
pub use self::audit::Finding;
use self::compress::Compressor;
use self::exchange::{Exchange, Intent};
pub use self::explain::Explanation;
use self::flight::Flights;
pub use self::live::Live;
use self::lookup::{Lookup, Read};
use crate::body::Body;
use crate::cache::Cache;
use crate::coherence::Coherence;
use crate::config::{Config, ProxySettings};
use crate::invalidation::Invalidator;
use crate::rules::reason::Reason;
use crate::server::{Client, Handler};

pub struct Proxy {
    pub coherence: &'static Coherence,
    pub cache: Cache,
    pub invalidator: &'static Invalidator,
    live: ArcSwap<Live>,
    flights: Flights,
    compressor: Compressor,
    audit: Audit,
    /// Writes outlive their clients, and shutdown waits for them.
    pub writes: TaskTracker,
    /// The `Host` of the latest fill, which explain assumes for a bare path.
    usual_host: Mutex<Option<HeaderValue>>,
}

impl Handler for Proxy {
    fn terms(&self) -> (ProxySettings, Option<Arc<rustls::ServerConfig>>) {
        let config = &self.live.load().config;
        (config.settings.proxy.clone(), config.tls.clone())
    }

    async fn handle(&'static self, request: Request<Incoming>, client: Client) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut exchange = Exchange::new(self.live(), head, client);
        let intent = exchange.intent(&body);
        let may_log_out = !matches!(intent, Intent::Write) && !exchange.scan.credentials.is_empty();
        let mut answer = match intent {
            Intent::Read => self.read(&exchange).await,
            Intent::Write => Box::pin(self.write(&exchange, body)).await,
            Intent::Pass(reason) => Box::pin(exchange.pass(Some(body), reason)).await,
            Intent::Refuse(reason) => Answer::error(reason),
        };
        if may_log_out && matches!(answer.payload, Payload::Origin(_)) {
            answer = Box::pin(self.end_credentials(&exchange, answer)).await;
        }
        self.deliver(&mut exchange, answer)
    }
}

impl Proxy {
    pub fn new(
        config: Config,
        coherence: &'static Coherence,
        invalidator: &'static Invalidator,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            cache: Cache::new(&config.settings.cache, coherence)?,
            coherence,
            invalidator,
            flights: Flights::default(),

            compressor: Compressor::default(),
            audit: Audit::default(),
            writes: TaskTracker::new(),
            usual_host: Mutex::default(),
            live: ArcSwap::from_pointee(Live::new(config)?),
        })
    }

    pub fn live(&self) -> Arc<Live> {
        self.live.load_full()
    }

    /// Requests in flight finish under the settings that they began with.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        self.live.store(Arc::new(Live::new(config)?));
        Ok(())
    }

    async fn read(&'static self, exchange: &Exchange) -> Answer {
        let synced = self.coherence.synced(exchange.arrived).await;
        if self.coherence.is_bypassed() {
            return Box::pin(exchange.pass(None, Reason::Bypass)).await;
        }
        let read = match self.identify(exchange, synced).await {
            Ok(shelf) => Read::new(exchange, shelf),
            Err(answer) => return *answer,
        };
        match self.look_up(read, synced) {
            Lookup::Fresh(held) => {
                self.sample_for_audit(exchange, &held.entry);
                Answer::entry(Reason::Fresh, held)
            }
            Lookup::Miss(miss) => Box::pin(self.miss(read, miss)).await,
        }
    }
}
