//! Scenarios against the real binary, real Redis, real Postgres and a real browser.

mod admin;
mod caching;
mod callers;
mod fleet;
mod insight;
mod invalidation;
mod limits;
mod origins;
mod outbox;
mod simulation;
mod sql;
mod support;
