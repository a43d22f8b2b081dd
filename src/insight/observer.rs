//! Passes what the proxy tells its observer on to the tools.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::observations::Observations;
use super::report::Report;
use super::usual::UsualRequest;
use super::{audit, compare, shadow};
use crate::model::{Entry, TagList};
use crate::proxy::lookup::{Miss, Read};
use crate::proxy::request::Exchange;
use crate::proxy::{Live, Observer};
use crate::upstream::origin::OriginReply;

#[derive(Default)]
pub struct Insight {
    pub usual_request: UsualRequest,
    observations: Mutex<Arc<Observations>>,
}

impl Insight {
    pub fn report(&self, live: &Live) -> Report {
        Report::of(live, &self.under(live))
    }

    /// The observations for these settings. Those of a request from before a reload are thrown away.
    fn under(&self, live: &Live) -> Arc<Observations> {
        let mut latest = self.observations.lock();
        if latest.generation < live.generation {
            *latest = Arc::new(Observations::new(live));
        }
        if latest.generation == live.generation { latest.clone() } else { Arc::new(Observations::new(live)) }
    }
}

impl Observer for Insight {
    fn on_hit(&'static self, read: &Read, entry: &Arc<Entry>) {
        let share = read.exchange.config().settings.audit.sample;
        if share > 0.0 && fastrand::f64() < share {
            audit::start(self.under(read.exchange.live()), read, entry);
        }
    }

    fn on_shadow_hit<'a>(&'static self, read: &'a Read, entry: Arc<Entry>) -> BoxFuture<'a, OriginReply> {
        Box::pin(shadow::forward_and_compare(self.under(read.exchange.live()), read, entry))
    }

    fn caller_digest(&self, read: &Read) -> Option<u32> {
        compare::caller_digest(read)
    }

    fn on_fill(&self, read: &Read, miss: &Miss, entry: &Entry) {
        self.usual_request.note(&read.exchange);
        self.under(read.exchange.live()).waste.note_fill(read, miss, entry);
    }

    fn on_write(&self, exchange: &Exchange, reply: &OriginReply, tags: &TagList) {
        self.under(exchange.live()).wide_writes.note(exchange, reply, tags);
    }
}
