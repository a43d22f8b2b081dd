//! Reads a storable body at the origin's speed, copies it to the client that asked, and stores it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, LengthLimitError, Limited, StreamBody};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::Proxy;
use super::answer::{Answer, Held, Via};
use super::draft::Draft;
use super::flight::{Landing, Lead};
use crate::body::{self, Body, BoxError};
use crate::cache::budget::UNCOUNTED;
use crate::coherence::Stamp;
use crate::entry::Entry;
use crate::key::Key;
use crate::rules::reason::Reason;
use crate::stall::Stalled;
use crate::time::steady_time;
use crate::variant::Address;

/// Takes the pieces of a body. It holds no more than `cache.max_body` and one frame.
pub struct Relay(mpsc::UnboundedSender<Body>);

/// A body that is the pieces given to the relay, one after another.
pub fn relay() -> (Relay, Body) {
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let frames = stream::poll_fn(move |cx| pieces.poll_recv(cx)).flat_map(BodyStream::new);
    (Relay(sender), body::stream(StreamBody::new(frames)))
}

impl Relay {
    /// The client may have left, which does not stop the recording.
    fn send(&self, piece: Body) {
        let _ = self.0.send(piece);
    }

    fn send_frame(&self, frame: Result<Frame<Bytes>, BoxError>) {
        self.send(body::stream(StreamBody::new(stream::iter([frame]))));
    }
}

/// Reads a body that is only to be looked at, within the limits of one that is stored.
pub async fn sample(body: Body, max_body: usize, time_limit: Duration) -> Result<Bytes, Reason> {
    match timeout(time_limit, Limited::new(body, max_body).collect()).await {
        Ok(Ok(body)) if body.trailers().is_none() => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Reason::TooLarge),
        Ok(Err(_)) => Err(Reason::OriginBroken),
        Ok(Ok(_)) | Err(_) => Err(Reason::Stream),
    }
}

pub struct Recording {
    pub proxy: &'static Proxy,
    pub draft: Draft,
    pub fill: Stamp,
    pub confirmed: Option<Arc<Entry>>,
    /// Why the origin was asked.
    pub reason: Reason,
    pub lead: Option<Lead>,
    pub flight: Key,
    /// The entry that this response supersedes.
    pub replaces: Option<Address>,
    /// Waiters are released after this, even if the body goes on.
    pub time_limit: Duration,
}

impl Recording {
    /// Stores what was read and lands the flight, or fails with why nothing was stored.
    pub async fn finish(self, read: Result<Bytes, Reason>) -> Result<Answer, Reason> {
        let cache = &self.proxy.cache;
        let body = match read {
            Ok(body) => body,
            Err(reason @ (Reason::OriginBroken | Reason::OriginTimeout)) => {
                self.lead.into_iter().for_each(|lead| lead.land(Landing::Failed(reason)));
                return Err(reason);
            }
            Err(reason) => {
                self.lead.into_iter().for_each(|lead| lead.land(Landing::Unshareable));
                if let Some(key) = self.replaces {
                    cache.remove(key).await;
                }
                return Err(reason);
            }
        };
        let Self { draft: Draft { mut content, unshared, tags, primary }, fill, reason, .. } = self;
        content.body = body;
        let entry = cache.new_entry(fill, content, &tags, steady_time());
        if let Some(confirmed) = &self.confirmed {
            entry.adopt_forms(confirmed);
        }
        let stored = cache.insert(primary, &entry).await == crate::cache::Insertion::Stored;
        let held = Held { key: primary, entry };
        if let Some(lead) = self.lead {
            lead.land(Landing::Entry { held: held.clone(), as_of: fill.taken, reason, via: Via::Collapsed });
        }
        let unshared = (!unshared.is_empty()).then(|| Box::new(unshared));
        Ok(Answer {
            via: if stored { Via::Stored } else { Via::Plain },
            unshared,
            ..Answer::entry(reason, held)
        })
    }

    /// Fails with why the body cannot be stored. The relay then still gets the rest of it, or its error.
    pub async fn read(&self, mut body: Body, relay: Relay) -> Result<Bytes, Reason> {
        if let (Body::Whole(_), Some(confirmed)) = (&body, &self.confirmed) {
            relay.send(body);
            return Ok(confirmed.content.body.clone());
        }
        let (max_body, deadline) = (self.proxy.cache.max_body(), Instant::now() + self.time_limit);
        let expected = (body.size_hint().lower() as usize).min(max_body);
        let budget = &self.proxy.cache.budget;
        let (mut buffer, mut charge) = (Vec::with_capacity(expected), budget.charge());
        let (reason, is_lasting) = loop {
            let frame = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => {
                    let whole = Bytes::from(buffer.into_boxed_slice());
                    return Ok(if whole.len() > UNCOUNTED { charge.attach(whole) } else { whole });
                }
                Ok(Some(Err(error))) => {
                    let reason =
                        if error.is::<Stalled>() { Reason::OriginTimeout } else { Reason::OriginBroken };
                    relay.send_frame(Err(error));
                    return Err(reason);
                }
                Err(_) => break (Reason::Stream, true),
            };
            let Some(chunk) = frame.data_ref().cloned() else {
                relay.send_frame(Ok(frame));
                break (Reason::Stream, true);
            };
            buffer.extend_from_slice(&chunk);
            let is_counted = buffer.len() > UNCOUNTED;
            if is_counted {
                charge.raise_to(buffer.len());
            }
            relay.send(body::full(if is_counted { budget.charge().attach(chunk) } else { chunk }));
            if buffer.len() > max_body || (is_counted && budget.is_spent()) {
                break (Reason::TooLarge, buffer.len() > max_body);
            }
        };
        if is_lasting {
            self.proxy.flights.skip(self.flight, Instant::now());
        }
        // From here on the client's own speed sets the pace.
        relay.send(body);
        Err(reason)
    }
}
