//! A model of the origin: slow, sometimes failing, and with each kind of lifetime.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use tagcache::upstream::origin::{Origin, OriginError, OriginReply, OriginRequest};

use super::Dice;
use crate::support::respond;

/// One item for each. The model's ETag never changes, so only a tag can keep a 304 from confirming old data.
const CONTROLS: [&str; 7] = [
    "max-age=3600",
    "max-age=3600",
    "max-age=3600",
    "public",
    "no-cache",
    "max-age=0, stale-while-revalidate=3600",
    "max-age=0, stale-if-error=3600",
];
pub const ITEMS: usize = CONTROLS.len();

/// The version of each item.
#[derive(Clone, Default)]
pub struct Database(Arc<[AtomicU64; ITEMS]>);

impl Database {
    pub fn get(&self, item: usize) -> u64 {
        self.0[item].load(SeqCst)
    }

    pub fn change(&self, item: usize) -> u64 {
        self.0[item].fetch_add(1, SeqCst) + 1
    }

    pub fn raise(&self, item: usize, version: u64) {
        self.0[item].fetch_max(version, SeqCst);
    }
}

pub struct Api {
    pub database: Database,
    pub dice: Dice,
}

impl Origin for Api {
    fn send<'a>(&'a self, request: OriginRequest<'a>) -> BoxFuture<'a, OriginReply> {
        let request = (request.head)();
        async move {
            let item: usize = request.uri().path().rsplit('/').next().unwrap().parse().unwrap();
            let is_write = request.method() == Method::PUT;
            self.dice.pause(2).await;
            let version = if is_write { self.database.change(item) } else { self.database.get(item) };
            // A slow read carries old data past a later write.
            self.dice.pause(if is_write { 2 } else { 30 }).await;
            let tag = format!("item:{item}");
            let headers =
                [("cache-tags", tag.as_str()), ("cache-control", CONTROLS[item]), ("etag", "\"same\"")];
            match self.dice.below(30) {
                0 if !is_write => Err(OriginError::Broken),
                1 if !is_write => Ok(respond(503, &[], "")),
                _ if request.headers().contains_key("if-none-match") => Ok(respond(304, &headers[1..], "")),
                _ => Ok(respond(200, &headers, version)),
            }
        }
        .boxed()
    }
}
