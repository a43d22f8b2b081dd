//! What a request is to be answered with, and why.

use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode};

use crate::model::{Entry, Key};
use crate::net::body::Body;
use crate::rules::reason::{Cause, Reason};
use crate::upstream::origin::{OriginError, OriginReply};

pub struct Answer {
    pub cause: Cause,
    pub payload: Payload,
    /// Whether it is the whole response, to which the client's conditions and range have yet to be applied.
    pub is_whole: bool,
    /// Whether a response of the origin's was fetched while one of its tags may have been settling.
    pub is_settling: bool,
    /// Whether its body reports a failure that its status does not.
    pub reports_failure: bool,
}

pub enum Payload {
    Entry {
        entry: Arc<Entry>,
        primary: Key,
        provenance: Provenance,
    },
    Origin(Box<Response<Body>>),
    Failure(OriginError),
    /// The proxy itself refuses the request.
    Refusal(Reason),
}

/// How an entry came to this request.
pub enum Provenance {
    Memory,
    SharedStore,
    /// This request's fill made it. `unshared` are the headers of the response that it does not hold.
    OwnFill {
        is_stored: bool,
        unshared: Option<Box<HeaderMap>>,
    },
    OthersFill,
}

impl Answer {
    pub fn new(cause: impl Into<Cause>, payload: Payload) -> Self {
        Self {
            cause: cause.into(),
            is_whole: matches!(payload, Payload::Entry { .. }),
            payload,
            is_settling: false,
            reports_failure: false,
        }
    }

    /// Whether it may show data from before an invalidation.
    pub fn may_be_old(&self) -> bool {
        match &self.payload {
            Payload::Entry { entry, .. } => entry.lifetime().needs_full_fetch,
            _ => self.is_settling,
        }
    }

    pub fn origin(cause: impl Into<Cause>, response: Response<Body>) -> Self {
        Self::new(cause, Payload::Origin(Box::new(response)))
    }

    pub fn failure(error: OriginError) -> Self {
        Self::new(error.reason(), Payload::Failure(error))
    }

    pub fn refusal(reason: Reason) -> Self {
        Self::new(reason, Payload::Refusal(reason))
    }

    /// The origin's response for this cause, or its failure.
    pub fn forwarded(cause: impl Into<Cause>, reply: OriginReply) -> Self {
        reply.map_or_else(Self::failure, |response| Self::origin(cause, response))
    }

    pub fn because(self, reason: Reason) -> Self {
        Self { cause: reason.into(), ..self }
    }

    pub fn origin_response(&self) -> Option<&Response<Body>> {
        match &self.payload {
            Payload::Origin(response) => Some(response),
            _ => None,
        }
    }

    pub fn status(&self) -> StatusCode {
        match &self.payload {
            Payload::Entry { entry, .. } => entry.content.status,
            Payload::Origin(response) => response.status(),
            Payload::Failure(error) => error.reason().error_status(),
            Payload::Refusal(reason) => reason.error_status(),
        }
    }
}
