//! A read that memory could not answer: it leads a fetch, waits for one, or is served stale.

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Proxy;
use super::answer::{Answer, Held, Via};
use super::fetch::Fetch;
use super::flight::{Landing, Lead, Role};
use super::lookup::{Lookup, Miss, Read, judge};
use crate::entry::Lifetime;
use crate::rules::directives::Directives;
use crate::rules::reason::Reason;
use crate::rules::storable;
use crate::time::{Millis, steady_time};

/// A waiter may land on the wrong variant, and then on an invalidated fetch. The third fits.
const MAX_FLIGHTS: usize = 3;

impl Proxy {
    pub(super) async fn miss(&'static self, read: Read<'_>, miss: Miss) -> Answer {
        if let Some(held) = miss.expired()
            && steady_time() < held.entry.content.lifetime.while_revalidating_until
        {
            if let Role::Leader(lead) = self.flights.join(read.flight_key(miss.address)) {
                self.spawn_lead(read, lead);
            }
            return Answer::entry(Reason::Revalidating, held.clone());
        }
        let asked = Directives::cache_control(&read.exchange.headers);
        if asked.only_if_cached {
            return match self.look_in_store(read, miss).await {
                Lookup::Fresh(held) => Answer { via: Via::Redis, ..Answer::entry(Reason::Fresh, held) },
                Lookup::Miss(_) => Answer::error(Reason::NotCached),
            };
        }
        if asked.no_store {
            return Box::pin(read.exchange.pass(None, Reason::RequestNoStore)).await;
        }

        let answer = self.fetch_or_wait(read, miss).await;
        let stale_until: fn(&Lifetime) -> Millis = match answer.reason {
            Reason::OriginUnreachable | Reason::OriginBroken => |lifetime| lifetime.when_unreachable_until,
            _ if storable::is_error(answer.status()) => |lifetime| lifetime.on_error_until,
            _ => return answer,
        };
        self.stale(read, stale_until).await.unwrap_or(answer)
    }

    async fn fetch_or_wait(&'static self, read: Read<'_>, miss: Miss) -> Answer {
        let arrived = read.exchange.arrived;
        let (mut variant, mut skips_queue) = (miss.address, false);
        for _ in 0..MAX_FLIGHTS {
            let flight = read.flight_key(variant);
            skips_queue = self.flights.is_skipped(&flight, arrived);
            if skips_queue || miss.reason == Reason::ClientAsked {
                break;
            }
            let ticket = match self.flights.join(flight) {
                Role::Waiter(ticket) => ticket,
                Role::Leader(lead) => {
                    return self.spawn_lead(read, lead).await.unwrap_or(Answer::error(Reason::OriginBroken));
                }
            };
            match ticket.landing().await {
                Some(Landing::Entry { held, as_of, reason, via }) => {
                    let selection = read.selection(&held.entry.content.variant.vary);
                    if selection != held.address().selection {
                        variant.selection = selection;
                    } else if self.suits_waiter(read, &held, as_of).await {
                        return Answer { via, ..Answer::entry(reason, held) };
                    }
                }
                Some(Landing::Failed(reason)) => return Answer::error(reason),
                Some(Landing::ServerError) => {
                    match self.stale(read, |lifetime| lifetime.on_error_until).await {
                        Some(stale) => return stale,
                        None => break,
                    }
                }
                Some(Landing::Unshareable) => break,
                None => {}
            }
        }
        Fetch { proxy: self, read, miss, lead: None, skips_queue }.run().await
    }

    /// A waiter that came after the fetch began may come after an invalidation too.
    async fn suits_waiter(&self, read: Read<'_>, held: &Held, as_of: Instant) -> bool {
        let arrived = read.exchange.arrived;
        arrived < as_of
            || (matches!(judge(read, held.clone()), Lookup::Fresh(_))
                && self.coherence.is_valid_for(&held.entry, arrived).await)
    }

    /// The fetch is a task of its own, so that it survives the client that started it.
    fn spawn_lead(&'static self, read: Read<'_>, lead: Lead) -> JoinHandle<Answer> {
        let (exchange, shelf) = (read.exchange.clone(), read.shelf);
        tokio::spawn(async move { self.lead(Read::new(&exchange, shelf), lead).await })
    }

    async fn lead(&'static self, read: Read<'_>, lead: Lead) -> Answer {
        let hit = |lead: Lead, held: Held, as_of, via| {
            lead.land(Landing::Entry { held: held.clone(), as_of, reason: Reason::Fresh, via });
            Answer { via, ..Answer::entry(Reason::Fresh, held) }
        };
        // The flight before this one may have landed since the request first looked.
        let arrived = read.exchange.arrived;
        let miss = match self.look_up(read, self.coherence.is_synced(arrived)) {
            Lookup::Fresh(held) => return hit(lead, held, arrived, Via::Plain),
            Lookup::Miss(miss) => miss,
        };
        let asked = Instant::now();
        match self.look_in_store(read, miss).await {
            Lookup::Fresh(held) => hit(lead, held, asked, Via::Redis),
            Lookup::Miss(miss) => {
                Fetch { proxy: self, read, miss, lead: Some(lead), skips_queue: false }.run().await
            }
        }
    }

    /// Asks the shared store for what memory lacks, or cannot vouch for.
    pub(super) async fn look_in_store(&self, read: Read<'_>, mut miss: Miss) -> Lookup {
        if miss.reason == Reason::StoreDown {
            return Lookup::Miss(miss);
        }
        if let Some(held) = miss.prior.take_if(|_| miss.reason == Reason::Unverified)
            && self.coherence.verify(&held.entry).await
        {
            match judge(read, held) {
                Lookup::Miss(expired) => miss = expired,
                fresh => return fresh,
            }
        }
        match self.cache.load(miss.address, |vary| read.selection(vary)).await {
            Some(entry) if read.may_use(&entry) => judge(read, Held { key: read.shelf.primary, entry }),
            // The store may have shown other variants.
            None if miss.reason == Reason::Cold => Lookup::Miss(self.absent(read, miss.address)),
            _ => Lookup::Miss(miss),
        }
    }

    /// An expired entry in place of an error. It is looked up anew, since it may have been invalidated.
    async fn stale(&self, read: Read<'_>, until: fn(&Lifetime) -> Millis) -> Option<Answer> {
        let synced = self.coherence.synced(Instant::now()).await;
        let Lookup::Miss(miss) = self.look_up(read, synced) else { return None };
        let held = miss.expired().filter(|held| steady_time() < until(&held.entry.content.lifetime))?;
        Some(Answer::entry(Reason::StaleOnError, held.clone()))
    }
}
