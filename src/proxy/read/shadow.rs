//! Shadow mode: the origin answers every read, once. The cache stores as usual, and compares what it would have served.

use std::sync::Arc;

use http::Method;
use tokio::time::timeout;

use super::{Action, Plan, Read, Search};
use crate::body;
use crate::entry::Entry;
use crate::proxy::answer::Answer;
use crate::proxy::fill::{self, Fill, HOLD_BACK, Mode, Waiters};
use crate::proxy::insight::{Comparer, Verdict, judge};
use crate::proxy::request::Phrasing;
use crate::proxy::{off_hit_path, pass};
use crate::rules::fields;
use crate::rules::reason::Reason;
use crate::time::steady_time;

pub async fn answer(read: Read) -> Answer {
    let (usual, trial) = (read.clone(), read.on_trial());
    let mut would_be_stale = false;
    for read in [&usual, &trial] {
        match read.look_in_memory().0 {
            Plan::Serve(entry) => return forward_and_compare(read.clone(), entry).await,
            Plan::Miss(_, Action::Pass) => return pass::read(&read.exchange, Reason::RequestNoStore).await,
            Plan::Miss(_, action) => would_be_stale |= matches!(action, Action::ServeStale(_)),
        }
    }
    let (own, other) = if usual.exchange.has_ignored_cookies() { (trial, usual) } else { (usual, trial) };
    match tokio::join!(own.search(), other.search()) {
        (Search::Found(entry, _), _) | (_, Search::Found(entry, _)) => forward_and_compare(own, entry).await,
        (Search::Missed(wanted), _) => {
            if would_be_stale {
                own.exchange.target().tally.count_would_be_stale();
            }
            off_hit_path(Fill::new(own, wanted, Mode::Shadow).run(Waiters::default())).await
        }
    }
}

impl Read {
    /// The same read under a key that no live route uses. A response that the origin gave to ignored cookies may
    /// depend on them, so it is kept there, only to be compared.
    pub fn on_trial(mut self) -> Self {
        self.key.digest = self.key.digest.child("trial").finish();
        self
    }
}

async fn forward_and_compare(read: Read, entry: Arc<Entry>) -> Answer {
    let exchange = &read.exchange;
    let asked_at = steady_time();
    let mut reply = exchange.forward(Phrasing::AsSent(exchange.read_body())).await;
    let whole = reply
        .as_mut()
        .ok()
        .filter(|response| exchange.method != Method::HEAD && !fields::is_event_stream(response.headers()));
    let compared = whole.and_then(|response| {
        Some((Comparer::new(entry, asked_at, response.status(), response.headers())?, response))
    });
    let Some((comparer, response)) = compared else {
        exchange.target().tally.count_shadow(Verdict::Skipped);
        return Answer::forwarded(Reason::ShadowHit, reply);
    };
    let time_limit = exchange.config().settings.upstream.response_timeout;
    let mut buffering = fill::tee_response(&read.proxy.cache, response, time_limit);
    let buffered = timeout(HOLD_BACK, &mut buffering).await;
    match buffered {
        Ok(Ok(body)) if comparer.is_confirmed_by(&body) => {
            exchange.target().tally.count_shadow(Verdict::Same);
            *response.body_mut() = body::full(body);
        }
        _ => {
            tokio::spawn(async move {
                let buffered = if let Ok(buffered) = buffered { buffered } else { buffering.await };
                let verdict = if let Ok(body) = buffered {
                    judge(&read, comparer, body).await
                } else {
                    Verdict::Skipped
                };
                read.exchange.target().tally.count_shadow(verdict);
            });
        }
    }
    Answer::forwarded(Reason::ShadowHit, reply)
}
