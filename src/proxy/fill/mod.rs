//! A fill: one job that fetches a response, admits it by its head, seals it with its body and stores it.
//!
//! It owns all that it needs, so it can outlive its client. Its waiters get one [`FillOutcome`].
//! A stream that may be endless releases them early, and is still stored if it ends.

mod admit;
mod buffer;
mod error;
mod fetch;
mod graphql;
mod tags;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Response, StatusCode};
use http_body::Body as _;
use tokio::time::{Instant, timeout};

pub use self::admit::Admitted;
use self::buffer::Unbuffered;
pub use self::buffer::{sample, tee_response};
pub use self::fetch::{Fetched, fetch};
pub use self::graphql::peek as peek_graphql;
pub use self::tags::of_unstored as tags_of_unstored;
use super::answer::{Answer, Provenance};
use super::flight::Lead;
use super::read::{Miss, Read, Wanted, refresh};
use super::{insight, off_hit_path, pass};
use crate::body::Body;
use crate::cache::{Claim, Insertion, MAX_SHARED_BODY, Seeker};
use crate::entry::Entry;
use crate::key::Key;
use crate::origin::OriginError;
use crate::rules::graphql::Contents;
use crate::rules::reason::{Cause, Reason};
use crate::rules::storable;

/// A body that is complete this soon is answered from its entry. A slower one streams as it comes.
pub const HOLD_BACK: Duration = Duration::from_millis(25);
/// A body of unknown length that takes longer may never end, so nobody waits for it unless the last one did.
const WAIT_FOR_STREAM: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Asks for the whole response, for a client that waits for it.
    Normal,
    /// The same, for a client that has been served stale.
    Background,
    /// The URL is not known to be cacheable, so the client's own method and conditions are sent.
    AsAsked,
    /// The last response could not be stored, so the request is sent untouched, with its ignored cookies too.
    HitForMiss,
    /// The origin gets exactly one request, untouched.
    Shadow,
}

impl Mode {
    fn is_as_asked(self) -> bool {
        matches!(self, Self::AsAsked | Self::HitForMiss | Self::Shadow)
    }
}

/// How a fill ended, which is also what its waiters learn.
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

/// Those who wait for a fill: on this replica, and on the others.
#[derive(Default)]
pub struct Waiters {
    pub here: Option<Lead>,
    pub elsewhere: Option<Claim>,
}

/// How far a fill is when its client can be answered.
enum Ending {
    Now(FillOutcome),
    /// The client's body streams while the rest of it is buffered.
    Later(Box<Unfinished>),
}

struct Unfinished {
    buffering: BoxFuture<'static, Result<Bytes, Unbuffered>>,
    draft: admit::Draft,
    cause: Cause,
    may_be_endless: bool,
}

pub struct Fill {
    read: Read,
    wanted: Wanted,
    mode: Mode,
}

impl Fill {
    pub fn new(read: Read, wanted: Wanted, mode: Mode) -> Self {
        Self { read, wanted, mode }
    }

    /// Returns the answer for its own client. The waiters are released with the outcome, which may come later.
    pub async fn run(self, mut waiters: Waiters) -> Answer {
        let (mut answer, ending) = self.start(&mut waiters).await;
        answer.is_whole = !self.mode.is_as_asked();
        let range_request = self.needs_range_from_origin(&answer).then(|| self.read.exchange.clone());
        match ending {
            Ending::Now(outcome) => self.conclude(outcome, waiters).await,
            Ending::Later(unfinished) => _ = tokio::spawn(self.finish(*unfinished, waiters)),
        }
        let Some(exchange) = range_request else { return answer };
        drop(answer.payload);
        pass::read(&exchange, answer.cause).await
    }

    async fn start(&self, waiters: &mut Waiters) -> (Answer, Ending) {
        let read = &self.read;
        let expired = match &self.wanted.miss {
            Miss::Expired(entry) => Some(entry.clone()),
            _ => None,
        };
        let mut fetched = match fetch(read, self.mode, expired).await {
            Ok(fetched) => fetched,
            Err(error) => return (Answer::failure(error), Ending::Now(FillOutcome::Failed(error))),
        };
        let status = fetched.response.status();
        let is_for_another = read.is_for_another_partition(fetched.response.headers());
        if let Some(caller) =
            read.caller.as_ref().filter(|_| is_for_another || status == StatusCode::UNAUTHORIZED)
        {
            off_hit_path(caller.forget(read.proxy)).await;
            // It says nothing about what the partition's other callers get.
            let reason = if is_for_another { Reason::IdentityChanged } else { Reason::Status };
            return (Answer::origin(reason, fetched.response), Ending::Now(FillOutcome::Inconclusive));
        }
        if self.is_only_for_its_client(status) {
            if self.mode == Mode::AsAsked && Admitted::is_promised_by(read, &mut fetched) {
                refresh(read, self.wanted.address);
            }
            return (
                Answer::origin(Reason::Uncacheable, fetched.response),
                Ending::Now(FillOutcome::Inconclusive),
            );
        }
        if read.exchange.is_graphql() {
            // Neither of these says that the stored entry is out of date.
            let ending = match off_hit_path(graphql::peek(&read.proxy.cache, &mut fetched.response)).await {
                Some(Contents::Failure) => {
                    Some((true, FillOutcome::Refused(StatusCode::INTERNAL_SERVER_ERROR, None)))
                }
                Some(Contents::UnknownHash) => Some((false, FillOutcome::Inconclusive)),
                _ => None,
            };
            if let Some((reports_failure, outcome)) = ending {
                let answer =
                    Answer { reports_failure, ..Answer::origin(Reason::GraphQlErrors, fetched.response) };
                return (answer, Ending::Now(outcome));
            }
        }
        let cause = match Admitted::by_head(read, &fetched) {
            // It may depend on cookies that select no entry, so only the next fetch is stored.
            Ok(_) if self.mode == Mode::HitForMiss && read.exchange.has_ignored_cookies() => {
                read.proxy.flights.clear_hit_for_miss(&self.flight_key());
                return (
                    Answer::origin(Reason::Uncacheable, fetched.response),
                    Ending::Now(FillOutcome::Inconclusive),
                );
            }
            Ok(admitted) => return off_hit_path(self.store(admitted, fetched, waiters)).await,
            Err(cause) => cause,
        };
        let outcome = if storable::is_definite(status) {
            FillOutcome::Uncacheable
        } else if waiters.here.is_some() {
            FillOutcome::Refused(status, off_hit_path(error::share(read, &mut fetched, cause.clone())).await)
        } else {
            FillOutcome::Inconclusive
        };
        (Answer::origin(cause, fetched.response), Ending::Now(outcome))
    }

    /// Whether the response answers the client's own method or conditions, and so is not the whole.
    fn is_only_for_its_client(&self, status: StatusCode) -> bool {
        let exchange = &self.read.exchange;
        self.mode.is_as_asked()
            && (exchange.method == Method::HEAD || (exchange.scan.conditional && status != StatusCode::OK))
    }

    /// Whether the origin was asked without the range that the client wants.
    fn dropped_range(&self) -> bool {
        self.mode == Mode::Normal && self.read.exchange.wants_range()
    }

    /// A range is cut only from an entry.
    fn needs_range_from_origin(&self, answer: &Answer) -> bool {
        self.dropped_range()
            && answer.origin_response().is_some_and(|response| response.status() == StatusCode::OK)
    }

    /// Buffers the body and stores the entry. The client is held back briefly, so that it can be answered from that.
    async fn store(&self, admitted: Admitted, fetched: Fetched, waiters: &mut Waiters) -> (Answer, Ending) {
        let Read { proxy, exchange, .. } = &self.read;
        let cause = match fetched.confirmed {
            Some(_) => Reason::Revalidated.into(),
            None => self.read.cause_of(&self.wanted.miss),
        };
        let (draft, response) = admitted.prepare(&self.read, fetched);
        proxy.usual_request.note(exchange);

        let (head, origin_body) = response.into_parts();
        let length = origin_body.size_hint();
        waiters.elsewhere.take_if(|_| length.lower() > MAX_SHARED_BODY as u64);
        let time_limit = exchange.config().settings.upstream.response_timeout;
        let (mut buffering, client_body) = buffer::tee(&proxy.cache, origin_body, time_limit);
        let streamed = |cause: Cause| Answer::origin(cause, Response::<Body>::from_parts(head, client_body));
        let hold_back = if self.dropped_range() { time_limit } else { HOLD_BACK };
        let read = &self.read;
        match timeout(hold_back, &mut buffering).await {
            Ok(Ok(body)) => match self.insert(draft, body, cause.clone(), waiters.elsewhere.take()).await {
                Ok((filled, provenance)) => (
                    read.serve(filled.entry.clone(), cause, provenance),
                    Ending::Now(FillOutcome::Entry(filled)),
                ),
                Err(refusal) => (streamed(refusal), Ending::Now(FillOutcome::Uncacheable)),
            },
            Ok(Err(Unbuffered::Failed(error))) => {
                (Answer::failure(error), Ending::Now(FillOutcome::Failed(error)))
            }
            Ok(Err(unbuffered)) => (streamed(unbuffered.reason().into()), Ending::Now(unbuffered.into())),
            Err(_still_arriving) => {
                let may_be_endless = length.exact().is_none() && !self.wanted.miss.is_known_cacheable();
                (
                    Answer { is_settling: draft.may_be_settling(read), ..streamed(cause.clone()) },
                    Ending::Later(Box::new(Unfinished { buffering, draft, cause, may_be_endless })),
                )
            }
        }
    }

    async fn finish(self, unfinished: Unfinished, mut waiters: Waiters) {
        let Unfinished { mut buffering, draft, cause, may_be_endless } = unfinished;
        let buffered = match timeout(WAIT_FOR_STREAM, &mut buffering).await {
            Ok(buffered) => buffered,
            Err(_still_arriving) => {
                if may_be_endless {
                    self.conclude(FillOutcome::Uncacheable, std::mem::take(&mut waiters)).await;
                }
                buffering.await
            }
        };
        let outcome = match buffered {
            Ok(body) => self
                .insert(draft, body, cause, waiters.elsewhere.take())
                .await
                .map_or(FillOutcome::Uncacheable, |(filled, _)| FillOutcome::Entry(filled)),
            Err(unbuffered) => unbuffered.into(),
        };
        self.conclude(outcome, waiters).await;
    }

    async fn insert(
        &self,
        draft: admit::Draft,
        body: Bytes,
        cause: Cause,
        claim: Option<Claim>,
    ) -> Result<(Filled, Provenance), Cause> {
        let read = &self.read;
        let as_of = draft.stamp.taken;
        let (entry, unshared) = draft.seal(read, body).await?;
        insight::note_fill(read, &self.wanted.miss, &entry);
        let is_stored = read.proxy.cache.insert(read.key.digest, &entry, claim).await == Insertion::Stored;
        let unshared = (!unshared.is_empty()).then(|| Box::new(unshared));
        Ok((Filled { entry, as_of, cause }, Provenance::OwnFill { is_stored, unshared }))
    }

    fn flight_key(&self) -> Key {
        self.read.flight_key(self.wanted.address)
    }

    /// Acts on what the outcome says about the URL, and releases the waiters.
    async fn conclude(&self, outcome: FillOutcome, waiters: Waiters) {
        let proxy = self.read.proxy;
        match outcome {
            FillOutcome::Uncacheable => proxy.flights.mark_hit_for_miss(self.flight_key(), Instant::now()),
            FillOutcome::Entry(_) => proxy.flights.clear_hit_for_miss(&self.flight_key()),
            _ => {}
        }
        let is_definite = matches!(outcome, FillOutcome::Uncacheable | FillOutcome::NoRoom);
        let superseded = self.wanted.miss.prior().filter(|_| is_definite);
        if let Some(lead) = waiters.here {
            lead.release(outcome);
        }
        if let Some(prior) = superseded {
            off_hit_path(proxy.cache.remove(prior.address(self.read.key.digest))).await;
        }
    }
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
