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
    let entry = match read.look_in_memory().0 {
        Plan::Serve(entry) => entry,
        Plan::Miss(_, Action::Pass) => {
            return pass::read(&read.exchange, Reason::RequestNoStore).await;
        }
        Plan::Miss(_, action) => match off_hit_path(read.search()).await {
            Search::Found(entry, _) => entry,
            Search::Missed(wanted) => {
                if matches!(action, Action::ServeStale(_)) {
                    read.exchange.target().tally.count_would_be_stale();
                }
                return off_hit_path(Fill::new(read, wanted, Mode::Shadow).run(Waiters::default())).await;
            }
        },
    };
    forward_and_compare(read, entry).await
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
