//! What a request is to be answered with, and why.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::body::Body;
use crate::entry::Entry;
use crate::key::Key;
use crate::rules::reason::Reason;
use crate::variant::Address;

/// An entry and the key of its URL.
#[derive(Clone)]
pub struct Held {
    pub key: Key,
    pub entry: Arc<Entry>,
}

impl Held {
    pub fn address(&self) -> Address {
        self.entry.address(self.key)
    }
}

pub enum Payload {
    Entry(Held),
    Origin(Box<Response<Body>>),
    /// The proxy's own error.
    Error(Reason),
}

/// How an entry came to this request.
#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Plain,
    Redis,
    /// This request fetched it, and it was stored.
    Stored,
    /// Another request fetched it.
    Collapsed,
}

pub struct Answer {
    pub reason: Reason,
    /// The headers that caused it, where the reason is about some.
    pub blamed: Vec<HeaderName>,
    pub via: Via,
    pub payload: Payload,
    /// The headers that came with an entry that this request fetched, and that it does not hold.
    pub unshared: Option<Box<HeaderMap>>,
}

impl Answer {
    pub fn entry(reason: Reason, held: Held) -> Self {
        Self { reason, blamed: Vec::new(), unshared: None, via: Via::Plain, payload: Payload::Entry(held) }
    }

    pub fn origin(reason: Reason, response: Response<Body>) -> Self {
        Self {
            reason,
            blamed: Vec::new(),
            unshared: None,
            via: Via::Plain,
            payload: Payload::Origin(Box::new(response)),
        }
    }

    pub fn error(reason: Reason) -> Self {
        Self { reason, blamed: Vec::new(), unshared: None, via: Via::Plain, payload: Payload::Error(reason) }
    }

    pub fn status(&self) -> StatusCode {
        match &self.payload {
            Payload::Entry(held) => held.entry.content.status,
            Payload::Origin(response) => response.status(),
            Payload::Error(reason) => reason.error_status(),
        }
    }

    /// The value of a header that the response has exactly once.
    pub fn only_header(&self, wanted: &HeaderName) -> Option<HeaderValue> {
        fn only(mut values: impl Iterator<Item = HeaderValue>) -> Option<HeaderValue> {
            values.next().filter(|_| values.next().is_none())
        }
        match &self.payload {
            Payload::Entry(held) => {
                only(held.entry.content.headers.filter(|name| name == wanted).map(|(_, value)| value))
            }
            Payload::Origin(response) => only(response.headers().get_all(wanted).iter().cloned()),
            Payload::Error(_) => None,
        }
    }
}
