//! Scenarios against the real binary, real Redis, real Postgres and a real browser.

mod admin;
mod cli;
mod contract;
mod credentials;
mod docs;
mod faults;
mod formats;
mod http_rules;
mod identity;
mod insight;
mod invalidation;
mod outbox;
mod outside_clients;
mod parsers;
mod redis_setups;
mod replicas;
mod response_headers;
mod selecting;
mod senders;
mod sharing;
mod simulation;
mod storing;
mod support;
mod transport;
mod upgrade;
mod wall_clock;
