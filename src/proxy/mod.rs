//! The flow of a client's request. `docs/architecture.md` has the diagrams and the terms.
//!
//! | Stage | Does |
//! | --- | --- |
//! | [`request`] | reads the head, decides on the intent, makes the key, and builds the origin's request |
//! | [`read`] | answers from the cache, or gets a fill going or waits for one |
//! | [`fill`] | fetches a response and stores it |
//! | [`write`] | forwards a write and invalidates what it changed |
//! | [`pass`] | forwards what the cache has no part in |
//! | [`respond`] | turns an [`Answer`] into the client's response |
//! | [`insight`] | explains, compares and advises, with the same steps |

mod answer;
mod codec;
mod fill;
mod flight;
pub mod insight;
mod live;
mod parsing;
mod pass;
mod read;
mod request;
mod respond;
mod write;

use std::pin::Pin;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use tokio_util::task::TaskTracker;

use self::answer::Answer;
use self::flight::Flights;
use self::insight::{Audit, UsualRequest};
use self::live::LiveHandles;
pub use self::live::{Connect, Live, LiveHandle};
use self::request::{ByHead, Exchange, GraphQlRequests, Intent};
use self::respond::Compressor;
use self::write::Effect;
use crate::body::{self, Body};
use crate::cache::Cache;
use crate::coherence::Coherence;
use crate::config::{Config, ProxySettings};
use crate::invalidation::Invalidator;
use crate::server::{Client, Handler};

/// What the stages share.
pub struct Proxy {
    pub coherence: &'static Coherence,
    pub cache: Cache,
    pub invalidator: &'static Invalidator,
    audit: Audit,
    /// Writes outlive their clients, and shutdown waits for them.
    pub writes: TaskTracker,
    live: LiveHandles,
    connect: Connect,
    flights: Flights,
    graphql: GraphQlRequests,
    compressor: Compressor,
    pub usual_request: UsualRequest,
}

impl Proxy {
    pub fn new(
        config: Config,
        coherence: &'static Coherence,
        invalidator: &'static Invalidator,
        connect: Connect,
    ) -> anyhow::Result<Self> {
        coherence.adopt_rules(&config.tag_rules);
        Ok(Self {
            coherence,
            cache: Cache::new(&config.settings.cache, coherence)?,
            invalidator,
            audit: Audit::default(),
            writes: TaskTracker::new(),
            live: LiveHandles::new(Live::new(config, &connect)?),
            connect,
            flights: Flights::default(),
            graphql: GraphQlRequests::new(coherence),
            compressor: Compressor::default(),
            usual_request: UsualRequest::default(),
        })
    }

    pub fn live(&self) -> LiveHandle {
        self.live.get()
    }

    /// Requests in flight finish under the settings that they began with.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        let live = Live::new(config, &self.connect)?;
        self.coherence.adopt_rules(&live.config.tag_rules);
        self.live.set(live);
        Ok(())
    }

    pub fn serve(
        &'static self,
        request: Request<Body>,
        client: Client,
    ) -> impl Future<Output = Response<Body>> {
        let (head, body) = request.into_parts();
        let mut exchange = Arc::new(Exchange::new(self.live(), head, client));
        async move {
            let intent = match (Intent::by_head(&exchange, body), Arc::get_mut(&mut exchange)) {
                (ByHead::Known(intent), _) => intent,
                (ByHead::DependsOn(body), Some(exchange)) => {
                    off_hit_path(Intent::by_body(exchange, body, &self.graphql)).await
                }
                // Nothing else holds the exchange yet. If something did, a write would be the safe reading.
                (ByHead::DependsOn(body), None) => Intent::Write(body),
            };
            let is_write = matches!(intent, Intent::Write(_));
            let departure = respond::Departure::watch(&exchange);
            let mut answer = match intent {
                Intent::Read => read::answer(self, &exchange).await,
                Intent::Write(body) => off_hit_path(write::answer(self, &exchange, body)).await,
                Intent::Pass(body, cause) => off_hit_path(pass::answer(&exchange, body, cause)).await,
                Intent::Tunnel => off_hit_path(pass::tunnel(&exchange)).await,
                Intent::Refuse(reason) => Answer::refusal(reason),
            };
            if !is_write && let Some(log_out) = Effect::of_log_out(&exchange, &answer) {
                answer = off_hit_path(write::hold_until_invalidated(self, answer, log_out)).await;
            }
            departure.call_off();
            respond::response(self, exchange, answer)
        }
    }
}

impl Handler for Proxy {
    fn terms(&self) -> (ProxySettings, Option<Arc<rustls::ServerConfig>>) {
        let config = &self.live().config;
        (config.settings.proxy.clone(), config.tls.clone())
    }

    fn handle(
        &'static self,
        request: Request<Incoming>,
        client: Client,
    ) -> impl Future<Output = Response<Body>> + Send + 'static {
        self.serve(request.map(body::incoming), client)
    }
}

/// A future is as large as its largest branch, and is moved whole. Boxing the rarer branches keeps a hit's small.
fn off_hit_path<F: Future>(branch: F) -> Pin<Box<F>> {
    Box::pin(branch)
}
