//! What a fill does, decided once from why it runs.

use std::time::Duration;

use crate::proxy::lookup::Read;
use crate::rules::storable::Scope;

/// A client waits this long for a whole body. A slower body streams to it as it comes.
pub const HOLD_BACK: Duration = Duration::from_millis(25);

/// Why a fill runs.
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    /// A request waits for it.
    Normal,
    /// Its client has been answered already.
    Background,
    /// The client sent a HEAD, a condition or a range, and the URL is not known to be cacheable.
    Partial,
    /// The last response could not be stored.
    HitForMiss,
    Shadow,
}

/// The request that the origin gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// For the whole response, whatever part the client wants.
    Whole,
    /// With the client's method and conditions. If the answer promises a storable whole, that is fetched next.
    AsAsked,
    /// Exactly the client's, with its ignored cookies too.
    Untouched,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub form: Form,
    /// False if the response may depend on cookies that select no entry.
    pub may_store: bool,
    /// Whether the client wants a range, which the origin is not asked for.
    pub cuts_range: bool,
    /// How long to wait for the whole body. Whoever needs an entry waits for as long as the origin may take.
    pub hold_back: Duration,
}

impl Policy {
    pub fn of(mode: Mode, read: &Read) -> Self {
        let exchange = &read.exchange;
        let (form, may_store, cuts_range) = match mode {
            Mode::Normal => (Form::Whole, true, exchange.wants_range()),
            Mode::Background => (Form::Whole, true, false),
            Mode::Partial => (Form::AsAsked, true, false),
            Mode::HitForMiss => (Form::Untouched, !exchange.has_ignored_cookies(), false),
            Mode::Shadow => (Form::Untouched, true, false),
        };
        let needs_entry = cuts_range || read.key.scope == Scope::Identity;
        let hold_back = if needs_entry { exchange.response_timeout() } else { HOLD_BACK };
        Self { form, may_store, cuts_range, hold_back }
    }
}
