//! A fill: one job that fetches a response, admits it by its head, seals it with its body and stores it.
//!
//! It owns all that it needs, so it can outlive its client. It ends in one [`FillOutcome`].

mod admit;
mod buffer;
mod fetch;
mod tags;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Method, Response, StatusCode};
use http_body::Body as _;
use tokio::time::{Instant, timeout};

pub use self::admit::Admitted;
use self::buffer::Unbuffered;
pub use self::buffer::{sample, tee};
pub use self::fetch::{Fetched, fetch};
use super::answer::{Answer, Provenance};
use super::flight::Lead;
use super::off_hit_path;
use super::read::{Miss, Read, Wanted};
use super::request::Phrasing;
use crate::body::Body;
use crate::cache::{Claim, Insertion, MAX_SHARED_BODY, Seeker};
use crate::entry::Entry;
use crate::key::Key;
use crate::origin::OriginError;
use crate::rules::reason::{Cause, Reason};
use crate::rules::storable;

/// A body that is complete this soon is answered from its entry. A slower one streams as it comes.
const HOLD_BACK: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Asks for the whole response, for a client that waits for it.
    Normal,
    /// The same, for a client that has been served stale.
    Background,
    /// The last response could not be stored, so the client's own method and conditions are sent.
    HitForMiss,
}

/// How a fill ended, which is also what its waiters learn.
#[derive(Clone)]
pub enum FillOutcome {
    Entry(Filled),
    /// The response cannot be stored, and the next is unlikely to differ.
    Uncacheable,
    /// It could have been stored, but too many large bodies are in memory.
    NoRoom,
    /// It says nothing about the resource: a 429, or the answer to one client's HEAD or conditions.
    Inconclusive,
    /// The origin answered with an error that a stale entry may cover.
    ServerError,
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

/// When a fill's outcome is known, seen from the moment at which its client can be answered.
enum Ending {
    Now(FillOutcome),
    /// The client's body streams while the rest of it is buffered.
    Later(BoxFuture<'static, FillOutcome>),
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

    /// Returns the answer for its own client. `lead` is released with the outcome, which may come later.
    pub async fn run(self, lead: Option<Lead>, claim: Option<Claim>) -> Answer {
        let (answer, ending) = self.start(claim).await;
        let range_request = self.needs_range_from_origin(&answer).then(|| self.read.exchange.clone());
        match ending {
            Ending::Now(outcome) => self.conclude(outcome, lead).await,
            Ending::Later(outcome) => {
                _ = tokio::spawn(async move { self.conclude(outcome.await, lead).await })
            }
        }
        let Some(exchange) = range_request else { return answer };
        drop(answer.payload);
        Answer::forwarded(answer.cause, exchange.forward(Phrasing::AsSent(exchange.read_body())).await)
    }

    async fn start(&self, claim: Option<Claim>) -> (Answer, Ending) {
        let expired = match &self.wanted.miss {
            Miss::Expired(entry) => Some(entry.clone()),
            _ => None,
        };
        let fetched = match fetch(&self.read, self.mode, expired).await {
            Ok(fetched) => fetched,
            Err(error) => return (Answer::failure(error), Ending::Now(FillOutcome::Failed(error))),
        };
        let status = fetched.response.status();
        if self.is_only_for_its_client(status) {
            return (
                Answer::origin(Reason::Uncacheable, fetched.response),
                Ending::Now(FillOutcome::Inconclusive),
            );
        }
        match Admitted::by_head(&self.read, &fetched) {
            Ok(admitted) => off_hit_path(self.store(admitted, fetched, claim)).await,
            Err(cause) => (Answer::origin(cause, fetched.response), Ending::Now(outcome_of_refusal(status))),
        }
    }

    /// Whether the response answers the client's own method or conditions, and so is not the whole.
    fn is_only_for_its_client(&self, status: StatusCode) -> bool {
        let exchange = &self.read.exchange;
        self.mode == Mode::HitForMiss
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
    async fn store(&self, admitted: Admitted, fetched: Fetched, claim: Option<Claim>) -> (Answer, Ending) {
        let Read { proxy, exchange, .. } = &self.read;
        let cause = match fetched.confirmed {
            Some(_) => Reason::Revalidated.into(),
            None => self.read.cause_of(&self.wanted.miss),
        };
        let (draft, response) = admitted.prepare(&self.read, fetched);
        if self.mode == Mode::HitForMiss {
            proxy.flights.clear_hit_for_miss(&self.flight_key());
        }
        proxy.usual_host.note(exchange.host());

        let (head, origin_body) = response.into_parts();
        let claim = claim.filter(|_| origin_body.size_hint().lower() <= MAX_SHARED_BODY as u64);
        let time_limit = exchange.config().settings.upstream.response_timeout;
        let (mut buffering, client_body) = buffer::tee(&proxy.cache, origin_body, time_limit);
        let streamed = |cause: Cause| Answer::origin(cause, Response::<Body>::from_parts(head, client_body));
        let hold_back = if self.dropped_range() { time_limit } else { HOLD_BACK };
        let read = self.read.clone();
        match timeout(hold_back, &mut buffering).await {
            Ok(Ok(body)) => match insert(&read, draft, body, cause.clone(), claim).await {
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
                let answer = streamed(cause.clone());
                let outcome = async move {
                    match buffering.await {
                        Ok(body) => insert(&read, draft, body, cause, claim)
                            .await
                            .map_or(FillOutcome::Uncacheable, |(filled, _)| FillOutcome::Entry(filled)),
                        Err(unbuffered) => unbuffered.into(),
                    }
                };
                (answer, Ending::Later(outcome.boxed()))
            }
        }
    }

    fn flight_key(&self) -> Key {
        self.read.flight_key(self.wanted.address)
    }

    /// Acts on what the outcome says about the URL, and releases the waiters.
    async fn conclude(&self, outcome: FillOutcome, lead: Option<Lead>) {
        let proxy = self.read.proxy;
        if matches!(outcome, FillOutcome::Uncacheable) {
            proxy.flights.mark_hit_for_miss(self.flight_key(), Instant::now());
        }
        let is_definite = matches!(outcome, FillOutcome::Uncacheable | FillOutcome::NoRoom);
        let superseded = self.wanted.miss.prior().filter(|_| is_definite);
        if let Some(lead) = lead {
            lead.release(outcome);
        }
        if let Some(prior) = superseded {
            off_hit_path(proxy.cache.remove(prior.address(self.read.key.digest))).await;
        }
    }
}

async fn insert(
    read: &Read,
    draft: admit::Draft,
    body: Bytes,
    cause: Cause,
    claim: Option<Claim>,
) -> Result<(Filled, Provenance), Cause> {
    let as_of = draft.stamp.taken;
    let (entry, unshared) = draft.seal(read, body).await?;
    let is_stored = read.proxy.cache.insert(read.key.digest, &entry, claim).await == Insertion::Stored;
    let unshared = (!unshared.is_empty()).then(|| Box::new(unshared));
    Ok((Filled { entry, as_of, cause }, Provenance::OwnFill { is_stored, unshared }))
}

fn outcome_of_refusal(status: StatusCode) -> FillOutcome {
    if storable::is_definite(status) {
        FillOutcome::Uncacheable
    } else if storable::is_error(status) {
        FillOutcome::ServerError
    } else {
        FillOutcome::Inconclusive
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
