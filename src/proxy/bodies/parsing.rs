//! Runs the work of parsing a body, so that it holds up no hits and takes bounded memory.

use bytes::Bytes;
use http::{HeaderMap, header};
use tokio::sync::Semaphore;

use super::codec;
use crate::rules::encoding::Coding;
use crate::support::allocator;

/// More JSON than this is parsed on another thread.
const PARSE_IN_PLACE: usize = 128 << 10;
/// How many times its size a compressed body is taken to have.
const USUAL_COMPRESSION: usize = 16;

/// Parsing takes many times a body's size, so large ones take turns.
static LARGE_PARSE: Semaphore = Semaphore::const_new(1);

/// A response's body, as the origin coded it.
pub struct CodedBody {
    bytes: Bytes,
    coding: BodyCoding,
    /// The most that it may decode to.
    limit: usize,
}

enum BodyCoding {
    Plain,
    Known(Coding),
    Unknown,
}

impl CodedBody {
    pub fn new(headers: &HeaderMap, bytes: Bytes, limit: usize) -> Self {
        let is_plain = headers.get(header::CONTENT_ENCODING).is_none_or(|coding| coding == "identity");
        let coding = if is_plain {
            BodyCoding::Plain
        } else {
            Coding::of(headers).map_or(BodyCoding::Unknown, BodyCoding::Known)
        };
        Self { bytes, coding, limit }
    }

    /// A guess, for [`run`].
    pub fn decoded_size(&self) -> usize {
        self.bytes.len() * if matches!(self.coding, BodyCoding::Plain) { 1 } else { USUAL_COMPRESSION }
    }

    /// `None` if it cannot be decoded within its limit.
    pub fn decode(self) -> Option<Bytes> {
        match self.coding {
            BodyCoding::Plain => Some(self.bytes),
            BodyCoding::Known(coding) => {
                codec::decode_whole(&self.bytes, coding, self.limit).map(Bytes::from)
            }
            BodyCoding::Unknown => None,
        }
    }

    /// Gives `parse` the decoded body, if there is one.
    pub async fn parse<T: Send + 'static>(
        self,
        parse: impl FnOnce(Option<&[u8]>) -> T + Send + 'static,
    ) -> Option<T> {
        run(self.decoded_size(), move || parse(self.decode().as_deref())).await
    }
}

/// `size` is the cost of the work, in bytes of JSON. `None` if the process is stopping.
pub async fn run<T: Send + 'static>(size: usize, parse: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if size <= PARSE_IN_PLACE {
        return Some(parse());
    }
    let turn = LARGE_PARSE.acquire().await;
    let parse_in_turn = move || {
        let parsed = parse();
        allocator::tidy_now_and_then();
        drop(turn);
        parsed
    };
    tokio::task::spawn_blocking(parse_in_turn).await.ok()
}
