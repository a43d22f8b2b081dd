//! Lets replicas share one fetch: a flight's leader claims it, or waits for the entry of the replica that has.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::read::{Read, Search};
use crate::cache::{Claim, ClaimStatus, Claiming};
use crate::telemetry::catalogue::CLAIM_WAITS;

/// Under steady invalidation no fetch may ever be stored, so a replica waits for this many and then fetches.
const MAX_HOLDERS: usize = 2;
/// A waiter looks again after this share of the time that it has waited, within these limits.
const PAUSE_SHARE: f64 = 0.25;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// With a miss comes the claim to fetch, if this replica has won it.
pub async fn search_or_claim(read: &Read) -> (Search, Option<Claim>) {
    let began = Instant::now();
    let mut holders = Vec::new();
    let mut outcome = read.search_claiming(Claiming::Yes(None)).await;
    loop {
        let (wanted, holder) = match outcome {
            (Search::Missed(wanted), ClaimStatus::HeldElsewhere(holder)) => (wanted, holder),
            (missed @ Search::Missed(_), ClaimStatus::Held(claim)) => return (missed, Some(claim)),
            (search, claim) => {
                claim.release();
                return (search, None);
            }
        };
        if !holders.contains(&holder) {
            if holders.len() == MAX_HOLDERS {
                return (Search::Missed(wanted), None);
            }
            read.exchange.trace("claim", "waits for another replica");
            holders.push(holder);
            metrics::counter!(CLAIM_WAITS).increment(1);
        }
        sleep(began.elapsed().mul_f64(PAUSE_SHARE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        outcome = read.load(wanted, Claiming::Yes(Some(holder))).await;
    }
}
