//! What to do with a read, given what the cache holds and the time. It does no I/O.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use crate::coherence::Validity;
use crate::model::{Clock, Entry};
use crate::rules::directives::Directives;
use crate::rules::freshness;
use crate::rules::reason::Reason;
use crate::support::time::Millis;

/// What the cache holds for a request.
pub enum Stored {
    Nothing,
    /// By the invalidation with this clock.
    Invalidated(Arc<Entry>, Clock),
    /// The replica has missed or forgotten invalidations since it was last checked.
    Unverified(Arc<Entry>),
    Valid(Arc<Entry>),
    /// The replica is not in step with the others, so nothing counts.
    Unusable,
    /// Changes in the database may not be reaching the cache. This entry has not been invalidated.
    Unvouched(Option<Arc<Entry>>),
}

impl Stored {
    pub fn judged(found: Option<(Arc<Entry>, Validity)>) -> Self {
        match found {
            None => Self::Nothing,
            Some((entry, Validity::Invalidated(by))) => Self::Invalidated(entry, by),
            Some((entry, Validity::Unknown)) => Self::Unverified(entry),
            Some((entry, Validity::Valid)) => Self::Valid(entry),
        }
    }
}

pub enum Plan {
    Serve(Arc<Entry>),
    Miss(Miss, Action),
}

/// Why no entry can be served as fresh.
#[derive(Clone)]
pub enum Miss {
    Absent,
    Invalidated(Arc<Entry>, Clock),
    Unverified(Arc<Entry>),
    /// The entry is valid, and may be revalidated or, where its lifetime allows, served stale.
    Expired(Arc<Entry>),
    /// The entry has expired past any use.
    Lapsed(Arc<Entry>),
    /// The client asked for a newer response than this.
    TooOldForClient(Arc<Entry>),
    StoreDown,
    /// The entry, if there is one, can only cover a failure of the origin.
    OutboxLagging(Option<Arc<Entry>>),
}

pub enum Action {
    Fill,
    /// Serve this expired entry, and fill in the background.
    ServeStale(Arc<Entry>),
    /// The request says `only-if-cached`.
    AskStoreOnly,
    /// The request says `no-store`.
    Pass,
}

/// What a request asks of the cache.
pub struct Demands<'a> {
    pub headers: &'a HeaderMap,
    /// Whether it may ask for a newer response.
    pub is_heeded: bool,
}

pub fn plan(stored: Stored, demands: &Demands<'_>, now: Millis) -> Plan {
    let miss = match stored {
        Stored::Valid(entry) => {
            let lifetime = entry.lifetime();
            if demands.is_heeded && !freshness::satisfies(&lifetime, demands.headers, now) {
                Miss::TooOldForClient(entry)
            } else if now < lifetime.fresh_until {
                return Plan::Serve(entry);
            } else if now < lifetime.keep_until {
                Miss::Expired(entry)
            } else {
                Miss::Lapsed(entry)
            }
        }
        Stored::Nothing => Miss::Absent,
        Stored::Invalidated(entry, by) => Miss::Invalidated(entry, by),
        Stored::Unverified(entry) => Miss::Unverified(entry),
        Stored::Unusable => Miss::StoreDown,
        Stored::Unvouched(entry) => Miss::OutboxLagging(entry),
    };
    let asked = Directives::cache_control(demands.headers);
    let action = match &miss {
        Miss::Expired(entry)
            if entry.lifetime().allows(entry.content.lifetime.grace.while_revalidating, now) =>
        {
            Action::ServeStale(entry.clone())
        }
        _ if asked.only_if_cached => Action::AskStoreOnly,
        _ if asked.no_store => Action::Pass,
        _ => Action::Fill,
    };
    Plan::Miss(miss, action)
}

/// How the origin failed, as far as stale entries care.
#[derive(Clone, Copy)]
pub enum Outage {
    Unreachable,
    Error,
}

impl Outage {
    /// RFC 5861's errors, and a 429. A gateway's show that the origin behind it cannot be reached.
    pub fn of(status: StatusCode) -> Option<Self> {
        match status.as_u16() {
            502..=504 => Some(Self::Unreachable),
            429 | 500 => Some(Self::Error),
            _ => None,
        }
    }
}

impl Miss {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Absent => Reason::Cold,
            Self::Invalidated(..) => Reason::Invalidated,
            Self::Unverified(_) => Reason::Unverified,
            Self::Expired(entry) | Self::Lapsed(entry) if entry.is_soft_purged() => Reason::SoftPurged,
            Self::Expired(_) | Self::Lapsed(_) => Reason::Expired,
            Self::TooOldForClient(_) => Reason::ClientAsked,
            Self::StoreDown => Reason::StoreDown,
            Self::OutboxLagging(_) => Reason::OutboxLagging,
        }
    }

    /// The entry that is still in the cache, and that the origin's next response supersedes.
    pub fn prior(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Unverified(entry) | Self::Expired(entry) | Self::TooOldForClient(entry) => Some(entry),
            Self::OutboxLagging(entry) => entry.as_ref(),
            Self::Absent | Self::Invalidated(..) | Self::Lapsed(_) | Self::StoreDown => None,
        }
    }

    /// What the origin answered last time, as far as that is known.
    pub fn last_entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Invalidated(entry, _) | Self::Lapsed(entry) => Some(entry),
            _ => self.prior(),
        }
    }

    /// Whether the last response could be reused without asking the origin.
    pub fn is_known_cacheable(&self) -> bool {
        self.last_entry().is_some_and(|entry| entry.content.lifetime.was_ever_fresh())
    }

    /// The entry that may be served in place of the origin's failure.
    pub fn cover(self, outage: Outage, now: Millis) -> Option<Arc<Entry>> {
        let (Self::Expired(entry) | Self::OutboxLagging(Some(entry))) = self else { return None };
        let lifetime = entry.lifetime();
        let grace = match outage {
            Outage::Unreachable => lifetime.grace.when_unreachable,
            Outage::Error => lifetime.grace.on_error,
        };
        lifetime.allows(grace, now).then_some(entry)
    }
}
