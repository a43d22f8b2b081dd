//! Rechecks between a model of Postgres, whose changes are undone and drained late, and the model of the shared store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::json;
use tagcache::config::Settings;
use tagcache::invalidation::Source;
use tagcache::proxy::Proxy;
use tagcache::sql::{
    ReadFailure, Recheckable, ReportHeader, RowChanges, RowReader, RowsDigest, Schema, Urgency,
};
use tagcache::store::Force;
use tagcache::upstream::origin::{Origin, OriginReply, OriginRequest};
use tokio::time::Instant;

use super::{Dice, Findings, READERS_PER_REPLICA, REPLICAS, World, run_seeds, send};
use crate::sql::{report, statement};
use crate::support::respond;

const SHELVES: usize = 4;

#[derive(Default)]
struct Tables {
    /// Each value that a shelf has had. There are so few that a change is often undone.
    history: [Vec<u8>; SHELVES],
    /// For each shelf, the place in its history that has been acknowledged.
    acknowledged: [usize; SHELVES],
    /// The shelf of each change so far, and how many of those have been drained.
    outbox: Vec<usize>,
    drained: usize,
}

#[derive(Clone)]
struct Postgres {
    tables: Arc<Mutex<Tables>>,
    dice: Dice,
    /// False for a feed that lets those who wait for it go on at once.
    makes_waiters_wait: bool,
}

impl Postgres {
    async fn read(&self, shelf: usize, most_millis: usize) -> u8 {
        self.dice.pause(most_millis).await;
        let value = *self.tables.lock().history[shelf].last().unwrap();
        self.dice.pause(most_millis).await;
        value
    }

    /// Most changes name the shelf's tags, and leave the rows that are read as they are.
    async fn keep_writing(self, proxy: &'static Proxy) {
        loop {
            self.dice.pause(120).await;
            let shelf = self.dice.below(SHELVES);
            for _ in 0..=self.dice.below(2) {
                self.dice.pause(10).await;
                let mut tables = self.tables.lock();
                let value = tables.history[shelf].last().unwrap() ^ u8::from(self.dice.below(4) == 0);
                tables.history[shelf].push(value);
                tables.outbox.push(shelf);
            }
            let written = self.tables.lock().history[shelf].len() - 1;
            self.dice.pause(40).await;
            if self.drain(proxy).await {
                let acknowledged = &mut self.tables.lock().acknowledged[shelf];
                *acknowledged = written.max(*acknowledged);
            }
        }
    }

    async fn drain(&self, proxy: &Proxy) -> bool {
        let row =
            |shelf: &usize| json!({"table": "books", "rows": [[["value"], [{"shelf": shelf}]]]}).to_string();
        let (rows, end) = {
            let tables = self.tables.lock();
            (String::from_iter(tables.outbox[tables.drained..].iter().map(row)), tables.outbox.len())
        };
        let tags = RowChanges::parse(&rows).slices;
        let is_drained =
            proxy.storage.invalidator.invalidate(Force::Hard, Source::Outbox, tags, None).await.is_ok();
        let mut tables = self.tables.lock();
        tables.drained = tables.drained.max(if is_drained { end } else { 0 });
        is_drained
    }

    /// It drains only for those who wait, so every other change is drained late.
    async fn feed(self, proxy: &'static Proxy) {
        let (invalidator, schema) = (proxy.storage.invalidator, Arc::new(schema()));
        let barrier = invalidator.barrier.as_ref().unwrap();
        proxy.storage.coherence.feed.renew_until(Instant::now() + Duration::from_secs(3600));
        barrier.open();
        loop {
            barrier.woken().await;
            if invalidator.schema.take_wanted() {
                invalidator.schema.publish(Some(schema.clone()), proxy.storage.coherence.stamp().clock);
            }
            let mut waiters = barrier.take_waiters();
            self.dice.pause(5).await;
            if !self.makes_waiters_wait || self.drain(proxy).await {
                waiters.release();
            }
        }
    }

    async fn keep_reading(self, proxy: &'static Proxy, findings: Arc<Mutex<Findings>>) {
        loop {
            self.dice.pause(30).await;
            let (page, floors) = (self.dice.below(SHELVES), self.tables.lock().acknowledged);
            let reply = send(proxy, "GET", &format!("/{page}")).await;
            let mut findings = findings.lock();
            *findings.reads.entry(reply.reason().to_owned()).or_default() += 1;
            for (shelf, digit) in shelves_of(page).into_iter().zip(&reply.body) {
                if !self.tables.lock().history[shelf][floors[shelf]..].contains(&(digit - b'0')) {
                    findings.stale.push(format!("shelf {shelf} is stale in {reply:?}"));
                }
            }
        }
    }
}

/// Each statement is shared by two pages.
fn shelves_of(page: usize) -> [usize; 2] {
    [page, (page + 1) % SHELVES]
}

fn schema() -> Schema {
    let column = |name| json!({"name": name, "kind": "integer", "is_time": false, "is_contextual": false});
    let names = ["id", "shelf", "value"];
    let watch = json!({"table": "books", "is_listed": true, "keys": [["shelf"]], "ignore_columns": [], "columns": names});
    let books = json!({
        "id": 1, "schema": "public", "name": "books", "kind": "r", "parents": [], "watch": watch,
        "columns": names.map(column), "unique": [], "policies": [],
    });
    let catalog = json!({"database": "shop", "relations": [books], "functions": [], "operators": []});
    Schema::parse(&catalog.to_string(), "shop", "").unwrap()
}

impl Origin for Postgres {
    fn send<'a>(&'a self, request: OriginRequest<'a>) -> BoxFuture<'a, OriginReply> {
        let shelves = shelves_of((request.head)().uri().path()[1..].parse().unwrap());
        async move {
            let body = format!("{}{}", self.read(shelves[0], 4).await, self.read(shelves[1], 4).await);
            let report = report(
                &shelves.map(|shelf| statement("SELECT value FROM books WHERE shelf = $1", json!([shelf]))),
            );
            let mut response = respond(200, &[("tagcache-report", &report)], body);
            let report = ReportHeader::take(response.headers_mut()).unwrap();
            response.extensions_mut().insert(report);
            Ok(response)
        }
        .boxed()
    }
}

impl RowReader for Postgres {
    fn digest<'a>(
        &'a self,
        statement: &'a Recheckable,
        _: Urgency,
    ) -> BoxFuture<'a, Result<RowsDigest, ReadFailure>> {
        async move {
            let most_millis = if self.dice.below(30) == 0 { 100 } else { 6 };
            let value = self.read(statement.params[0].as_u64().unwrap() as usize, most_millis).await;
            if self.dice.below(30) == 0 {
                Err(ReadFailure::Unavailable)
            } else {
                Ok(RowsDigest { count: 1, digest: [value; 32] })
            }
        }
        .boxed()
    }
}

async fn simulate(world: World, makes_waiters_wait: bool) {
    let tables = Tables { history: std::array::from_fn(|_| vec![0]), ..Tables::default() };
    let postgres =
        Postgres { tables: Arc::new(Mutex::new(tables)), dice: world.dice.clone(), makes_waiters_wait };
    let mut settings = Settings::default();
    (settings.postgres.url, settings.sql.secret) =
        (Some("postgres://model/shop".into()), Some("secret".into()));
    for replica in 0..REPLICAS {
        let proxy = world.start_replica(replica, settings.clone(), Arc::new(postgres.clone())).await;
        proxy.rechecks().read_rows_with(Box::new(postgres.clone()));
        tokio::spawn(postgres.clone().feed(proxy));
        tokio::spawn(postgres.clone().keep_writing(proxy));
        for _ in 0..READERS_PER_REPLICA {
            tokio::spawn(postgres.clone().keep_reading(proxy, world.findings.clone()));
        }
    }
    world.disturb_the_store().await;
}

#[test]
fn no_rechecked_read_is_stale() {
    let Findings { reads, stale, .. } = run_seeds(|world| simulate(world, true));
    assert_eq!(stale.first(), None);
    println!("{reads:?}");
    for way in ["hit", "rechecked", "invalidated"] {
        assert!(reads.get(way) > Some(&1000), "too few reads were {way}: {reads:?}");
    }
}

#[test]
fn some_are_stale_without_the_wait_for_the_outbox() {
    assert!(!run_seeds(|world| simulate(world, false)).stale.is_empty());
}
