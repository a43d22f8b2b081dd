//! The one write that a read can turn out to be: its response ends a credential.

use crate::coherence::Pending;
use crate::proxy::answer::Answer;
use crate::proxy::request::Exchange;
use crate::proxy::{Proxy, off_hit_path};
use crate::rules::reason::Reason;
use crate::tag::TagList;
use crate::time::wall_time;

/// Holds an answer back until the entries of any credential that it ends are gone.
pub async fn after_log_out(proxy: &Proxy, exchange: &Exchange, answer: Answer) -> Answer {
    let credentials = &exchange.scan.credentials;
    // Such a response is never stored, so only one from the origin can be it.
    let Some(response) = answer.origin_response().filter(|_| !credentials.is_empty()) else { return answer };
    let mut tags = TagList::default();
    credentials
        .ended_by(response.headers(), &exchange.config().response_rules, wall_time())
        .add_tags(&mut tags);
    if tags.is_empty() {
        return answer;
    }
    match off_hit_path(proxy.invalidator.after_write(tags, None)).await {
        Ok(()) => answer,
        Err(Pending) => answer.because(Reason::Pending),
    }
}
