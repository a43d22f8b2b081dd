//! A server error is not stored, but the requests that waited for it may have it.

use std::sync::Arc;
use std::time::Duration;

use http_body::Body as _;

use super::admit::divide_headers;
use super::fetch::Fetched;
use super::outcome::Filled;
use crate::cache::budget::UNCOUNTED;
use crate::model::{Content, Entry, Lifetime, TagList};
use crate::proxy::bodies::buffer;
use crate::proxy::lookup::Read;
use crate::rules::reason::{Cause, Reason};
use crate::rules::storable;

const BODY_TIMEOUT: Duration = Duration::from_millis(250);

/// A copy for the waiters, unless it is tied to its caller, or is large or slow. The response stays whole.
pub async fn share(read: &Read, fetched: &mut Fetched, cause: Cause) -> Option<Filled> {
    let Fetched { response, stamp, timing, sql, .. } = fetched;
    if matches!(sql.as_deref(), Some(Err(refusal)) if refusal.reason == Reason::SqlWrite) {
        return None;
    }
    let config = read.exchange.config();
    let is_shareable =
        response.status().is_server_error() && response.body().size_hint().lower() <= UNCOUNTED as u64;
    let vary = storable::error_vary(response.headers(), read.key.scope, &config.response_rules)
        .filter(|_| is_shareable)?;
    let buffering = buffer::tee_response(&read.storage.cache, response, BODY_TIMEOUT);
    let content = Content {
        status: response.status(),
        headers: divide_headers(config, response.headers()).0,
        body: buffering.await.ok()?,
        variant: Arc::new(read.exchange.chooser().variant(vary)),
        lifetime: Lifetime { born: timing.received, ..Lifetime::default() },
        ..Content::default()
    };
    Some(Filled {
        entry: Arc::new(Entry::new(content, &TagList::default(), stamp.clock)),
        as_of: stamp.taken,
        cause,
    })
}
