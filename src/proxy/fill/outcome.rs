//! How a fill ended, which is also what its waiters learn.

use std::sync::Arc;

use http::StatusCode;
use tokio::time::Instant;

use crate::model::Entry;
use crate::proxy::bodies::buffer::Unbuffered;
use crate::rules::reason::Cause;
use crate::upstream::origin::OriginError;

#[derive(Clone)]
pub enum FillOutcome {
    Entry(Filled),
    /// The response cannot be stored, and the next is unlikely to differ.
    Uncacheable,
    /// It could have been stored, but too many large bodies are in memory.
    NoRoom,
    /// It says nothing about the resource, as the answer to one client's HEAD or conditions does.
    Inconclusive,
    /// The origin answered with this error. Those who had arrived before it was asked may have the copy.
    Refused(StatusCode, Option<Filled>),
    Failed(OriginError),
}

#[derive(Clone)]
pub struct Filled {
    pub entry: Arc<Entry>,
    /// When its validity was last certain: before it was fetched, or before it was looked up. It is right
    /// for the requests that arrived before this, and later ones must check it.
    pub as_of: Instant,
    pub cause: Cause,
}

impl From<Unbuffered> for FillOutcome {
    fn from(unbuffered: Unbuffered) -> Self {
        match unbuffered {
            Unbuffered::Failed(error) => Self::Failed(error),
            Unbuffered::TooLarge | Unbuffered::Stream => Self::Uncacheable,
            Unbuffered::NoRoom => Self::NoRoom,
        }
    }
}
