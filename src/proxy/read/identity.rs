//! Asks the API who is calling, so that callers who see the same data share entries.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{Plan, Read, Wanted};
use crate::body::Body;
use crate::coherence::Stamp;
use crate::config::{Identity, PartitionSource};
use crate::entry::{Content, Entry};
use crate::key::Key;
use crate::proxy::answer::{Answer, Payload, Provenance};
use crate::proxy::parsing::CodedBody;
use crate::proxy::request::{Exchange, PrimaryKey};
use crate::proxy::{Proxy, fill, off_hit_path};
use crate::rules::fields;
use crate::rules::reason::{Cause, Reason};
use crate::tag::EVERYTHING;
use crate::template::{Document, Outline, Partition};
use crate::variant::Address;

/// How long a request waits for the identity endpoint. The look-up goes on, for later requests.
const PATIENCE: Duration = Duration::from_secs(1);

/// Who calls.
#[derive(Clone)]
pub struct Caller {
    pub partition: Arc<Partition>,
    /// The answer that says so, stored or not. What the caller fills is in the right partition only while that
    /// holds. Fails with why its tags are not known.
    answer: Result<Arc<Entry>, Cause>,
    key: Key,
}

impl Caller {
    /// The identity's answer, if nothing has ended it by now. The origin answered a fetch for the caller's partition
    /// as it was then, which a remembered answer may lag behind.
    pub async fn confirmed_answer(&self, proxy: &Proxy) -> Result<&Entry, Cause> {
        let answer = self.answer.as_ref().map_err(Cause::clone)?;
        confirm(proxy, answer).await?;
        Ok(answer)
    }

    /// The same question for a write. It asks only about the answer's own tags, since the caller's other writes end
    /// those of the credential.
    pub async fn is_in_same_partition(&self, proxy: &Proxy) -> bool {
        let Ok(answer) = &self.answer else { return false };
        let tags = answer.tags().own().chain([EVERYTHING]).collect();
        confirm(proxy, &Entry::new(Content::default(), &tags, answer.stamp())).await.is_ok()
    }

    /// Whether a response to the caller's own request names another partition.
    pub fn is_contradicted_by(&self, exchange: &Exchange, response: &HeaderMap) -> bool {
        let Some(Identity { partition: PartitionSource::Header(name), .. }) = &exchange.route().identity
        else {
            return false;
        };
        response.get_all(name).iter().any(|named| Key::of(named) != self.partition.digest)
    }

    /// Has the caller's next request ask the identity endpoint again.
    pub async fn forget(&self, proxy: &Proxy) {
        proxy.cache.remove(Address::of_url(self.key)).await;
    }
}

async fn confirm(proxy: &Proxy, answer: &Entry) -> Result<(), Reason> {
    proxy.invalidator.drain_outbox().await.map_err(|_| Reason::OutboxLagging)?;
    if proxy.coherence.is_valid_for(answer, Instant::now()).await {
        Ok(())
    } else {
        Err(Reason::IdentityChanged)
    }
}

/// Keeps requests from waiting for an identity endpoint that hangs. It holds the time of the next probe, from
/// a look-up that was late until one that is answered.
#[derive(Default)]
pub struct CircuitBreaker(Mutex<Option<Instant>>);

enum Permission {
    Wait,
    /// Ask without waiting for the answer.
    Probe,
    Skip,
}

impl CircuitBreaker {
    fn permission(&self, now: Instant) -> Permission {
        match &mut *self.0.lock() {
            None => Permission::Wait,
            Some(next_probe) if now < *next_probe => Permission::Skip,
            Some(next_probe) => {
                *next_probe = now + PATIENCE;
                Permission::Probe
            }
        }
    }

    fn open(&self, now: Instant) {
        self.0.lock().get_or_insert(now);
    }

    fn close(&self) {
        *self.0.lock() = None;
    }
}

/// Fails with why the request must go past the cache.
pub async fn caller(
    proxy: &'static Proxy,
    exchange: &Arc<Exchange>,
    identity: &Identity,
) -> Result<Caller, Reason> {
    let key = PrimaryKey::of_identity(exchange, identity);
    // An identity has no variants, so a warm one is found without making up its request.
    let lookup = Read { proxy, exchange: exchange.clone(), key, caller: None };
    if let (Plan::Serve(entry), _) = lookup.look_in_memory()
        && let Some(Some(partition)) = entry.derived().partition.get().cloned()
    {
        return Ok(Caller { partition, answer: Ok(entry), key: key.digest });
    }
    off_hit_path(find_out_in_time(lookup, identity)).await
}

async fn find_out_in_time(lookup: Read, identity: &Identity) -> Result<Caller, Reason> {
    let breaker = &lookup.exchange.target().identity_breaker;
    let began = Instant::now();
    let permission = breaker.permission(began);
    if matches!(permission, Permission::Skip) {
        return Err(Reason::IdentityLate);
    }
    let question = lookup.exchange.identity_question(identity).ok_or(Reason::NoIdentity)?;
    let read = Read { exchange: Arc::new(question), ..lookup.clone() };
    let finding_out = tokio::spawn(async move {
        let caller = find_out(&read).await;
        if caller.is_ok() || began.elapsed() < PATIENCE {
            read.exchange.target().identity_breaker.close();
        }
        caller
    });
    if matches!(permission, Permission::Probe) {
        return Err(Reason::IdentityLate);
    }
    match timeout(PATIENCE, finding_out).await {
        Ok(finished) => finished.unwrap_or(Err(Reason::NoIdentity)),
        Err(_) => {
            breaker.open(Instant::now());
            Err(Reason::IdentityLate)
        }
    }
}

/// `read` is the request to the identity endpoint.
async fn find_out(read: &Read) -> Result<Caller, Reason> {
    let stamp = read.proxy.coherence.stamp();
    let answer = ask(read).await;
    let (partition, answer) = match (answer.status(), answer.payload) {
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => return Err(Reason::IdentityRefused),
        (status, Payload::Entry { entry, .. }) if status.is_success() => {
            (of_entry(read, &entry).await, Ok(entry))
        }
        (status, Payload::Origin(response)) if status.is_success() => {
            of_response(read, *response, stamp).await.ok_or(Reason::NoIdentity)?
        }
        _ => return Err(Reason::NoIdentity),
    };
    Ok(Caller { partition: partition.ok_or(Reason::NoIdentity)?, answer, key: read.key.digest })
}

/// The endpoint is read like any URL, through the cache. But access is never granted on an entry that stands in
/// for a failure.
async fn ask(read: &Read) -> Answer {
    match read.look_in_memory() {
        (Plan::Serve(entry), _) => read.serve(entry, Reason::Fresh, Provenance::Memory),
        (Plan::Miss(miss, _), address) => super::collapse::fill_or_wait(read, Wanted { address, miss }).await,
    }
}

async fn of_entry(read: &Read, entry: &Entry) -> Option<Arc<Partition>> {
    if let Some(known) = entry.derived().partition.get() {
        return known.clone();
    }
    let partition = named_in(read, &entry.content.headers.to_map(), entry.content.body.clone()).await;
    entry.derived().partition.get_or_init(|| partition).clone()
}

/// An answer that is not stored, or not yet, still has tags. `stamp` is from before it was asked for.
async fn of_response(
    read: &Read,
    response: Response<Body>,
    stamp: Stamp,
) -> Option<(Option<Arc<Partition>>, Result<Arc<Entry>, Cause>)> {
    let (head, body) = response.into_parts();
    let time_limit = read.exchange.config().settings.upstream.response_timeout;
    let body = fill::sample(&read.proxy.cache, body, time_limit).await.ok()?;
    let tags = fill::tags_of_unstored(read, &head, body.clone()).await;
    let answer = tags.map(|tags| Arc::new(Entry::new(Content::default(), &tags, stamp.clock)));
    Some((named_in(read, &head.headers, body).await, answer))
}

/// The partition that the endpoint's answer names.
async fn named_in(read: &Read, headers: &HeaderMap, body: Bytes) -> Option<Arc<Partition>> {
    let Read { proxy, exchange, .. } = read;
    if let PartitionSource::Header(name) = &exchange.route().identity.as_ref()?.partition {
        let value = fields::only_line(headers, name).filter(|value| !value.is_empty())?;
        let text = String::from_utf8_lossy(value.as_bytes()).into_owned();
        return Some(Arc::new(Partition { digest: Key::of(value), text }));
    }
    let exchange = exchange.clone();
    let read = move |body: Option<&[u8]>| match &exchange.route().identity.as_ref()?.partition {
        PartitionSource::Body(template) => {
            template.partition(&Document::of_body(body, &Outline::whole()).known()?).map(Arc::new)
        }
        PartitionSource::Header(_) => None,
    };
    CodedBody::new(headers, body, proxy.cache.max_body()).parse(read).await?
}
