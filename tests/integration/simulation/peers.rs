//! A model of the calls between replicas, which are delayed and lost.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tagcache::coherence::{Coherence, PeerClient};
use tagcache::store::{Invalidation, Member};

use super::Dice;

pub struct Peers {
    pub replicas: Mutex<Vec<&'static Coherence>>,
    dice: Dice,
    accepted: AtomicU32,
}

impl Peers {
    pub fn new(dice: Dice) -> Self {
        Self { replicas: Mutex::default(), dice, accepted: 0.into() }
    }

    pub fn accepted(&self) -> u32 {
        self.accepted.load(SeqCst)
    }
}

impl PeerClient for Peers {
    fn hand_over<'a>(
        &'a self,
        peer: &'a Member,
        invalidation: &'a Invalidation,
    ) -> BoxFuture<'a, anyhow::Result<Duration>> {
        let peer = self.replicas.lock()[peer.id.parse::<usize>().unwrap()];
        async move {
            self.dice.pause(1).await;
            ensure!(self.dice.below(10) != 0, "the call is lost");
            let wait = tokio::time::timeout(Duration::from_millis(600), peer.take_over(invalidation)).await?;
            ensure!(self.dice.below(10) != 0, "the answer is lost");
            self.accepted.fetch_add(wait.is_ok().into(), SeqCst);
            wait.map_err(|_| anyhow!("refused"))
        }
        .boxed()
    }
}
