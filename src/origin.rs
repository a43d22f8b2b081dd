//! The origin, as the proxy sees it: one call, and every way in which it can fail.

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio::sync::Notify;

use crate::body::Body;
use crate::rules::reason::Reason;

pub type OriginReply = Result<Response<Body>, OriginError>;

pub trait Origin: Send + Sync {
    /// Sends a request at most once, unless it is a read. The response has no hop-by-hop headers.
    fn send<'a>(&'a self, request: Request<Body>, patience: Patience<'a>) -> BoxFuture<'a, OriginReply>;
}

/// What happens when `upstream.response_timeout` has passed.
#[derive(Clone, Copy)]
pub enum Patience<'a> {
    GiveUp,
    /// This is notified, and the wait goes on for `upstream.late_write_timeout`.
    NotifyAndWait(&'a Notify),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OriginError {
    /// Too many requests are waiting for the origin.
    Overloaded,
    Unreachable,
    /// The client's body was malformed, stalled or ended early.
    BrokenUpload,
    UploadTooLarge,
    /// The origin hung up, or sent a broken body.
    Broken,
    Timeout,
    /// The origin answered with a head that cannot be used.
    Unreadable,
}

/// How far a failed request got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    NotSent,
    /// The origin got the head, and never the whole body.
    HeadOnly,
    /// The origin may have acted on it, or may do so yet.
    Unanswered,
    /// The origin answered, and what it said is lost.
    AnswerLost,
}

impl OriginError {
    pub fn delivery(self) -> Delivery {
        match self {
            Self::Overloaded | Self::Unreachable => Delivery::NotSent,
            Self::BrokenUpload | Self::UploadTooLarge => Delivery::HeadOnly,
            Self::Broken | Self::Timeout => Delivery::Unanswered,
            Self::Unreadable => Delivery::AnswerLost,
        }
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::Overloaded => Reason::Overloaded,
            Self::Unreachable => Reason::OriginUnreachable,
            Self::BrokenUpload => Reason::BrokenUpload,
            Self::UploadTooLarge => Reason::UploadTooLarge,
            Self::Broken => Reason::OriginBroken,
            Self::Timeout => Reason::OriginTimeout,
            Self::Unreadable => Reason::OriginUnreadable,
        }
    }
}
