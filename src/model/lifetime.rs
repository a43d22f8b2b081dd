//! For how long an entry may be used.

use crate::support::time::Millis;

/// Its moments are in [steady time](crate::support::time::steady_time).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lifetime {
    /// When the origin made the response, which is where its age counts from.
    pub born: Millis,
    pub fresh_until: Millis,
    /// After this it is neither served stale nor revalidated.
    pub keep_until: Millis,
    pub grace: Grace,
    /// A validator can miss the change that a purge was about.
    pub needs_full_fetch: bool,
}

/// For how long after its expiry an entry may be served, in each situation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grace {
    pub while_revalidating: Millis,
    pub on_error: Millis,
    pub when_unreachable: Millis,
}

impl Grace {
    pub fn longest(&self) -> Millis {
        self.while_revalidating.max(self.on_error).max(self.when_unreachable)
    }
}

impl Lifetime {
    /// In whole seconds.
    pub fn age(&self, now: Millis) -> u64 {
        now.saturating_sub(self.born) / 1000
    }

    /// The seconds of freshness left, rounded up. Negative once it has expired.
    pub fn seconds_left(&self, now: Millis) -> i64 {
        match self.fresh_until.checked_sub(now) {
            Some(left) => left.div_ceil(1000) as i64,
            None => -((now - self.fresh_until).div_ceil(1000) as i64),
        }
    }

    pub fn was_ever_fresh(&self) -> bool {
        self.fresh_until > self.born
    }

    /// Whether `now` is within one of its graces.
    pub fn allows(&self, grace: Millis, now: Millis) -> bool {
        now < self.fresh_until.saturating_add(grace).min(self.keep_until)
    }

    /// For what may be old data: it is neither served stale nor revalidated.
    pub fn cut_short(&mut self, deadline: Millis) {
        self.cap(deadline);
        self.needs_full_fetch = true;
    }

    /// Ends every use by `deadline`.
    pub fn cap(&mut self, deadline: Millis) {
        self.fresh_until = self.fresh_until.min(deadline);
        self.keep_until = self.keep_until.min(deadline);
    }

    /// What a soft purge leaves: only the graces that the origin or the route asked for.
    pub fn soft_purged(mut self, at: Millis) -> Self {
        self.fresh_until = self.fresh_until.min(at);
        self.needs_full_fetch = true;
        self.grace.when_unreachable = self.grace.on_error;
        self.cap(self.fresh_until.saturating_add(self.grace.longest()));
        self
    }

    /// Reconciles the clock of the replica that stored it with this one's and with the store's, which keeps
    /// it for `kept_for` more. The earliest end holds. `None` if the store's clock was set back.
    pub fn fit_to(&mut self, kept_for: Millis, now: Millis) -> Option<()> {
        let ahead = self.keep_until.saturating_sub(now.saturating_add(kept_for));
        let whole_life = self.keep_until.saturating_sub(self.born);
        self.fresh_until = self.fresh_until.saturating_sub(ahead);
        self.keep_until -= ahead;
        (kept_for <= whole_life).then_some(())
    }
}
