//! A reverse-proxy cache for REST APIs. Once an invalidation is acknowledged, no replica serves
//! what it invalidated.
//!
//! `docs/architecture.md` lists the modules, each of which uses only those below it.
//!
//! The library exists for the binary and its tests, and is not a stable interface.

pub mod admin;
pub mod allocator;
pub mod app;
pub mod body;
pub mod cache;
pub mod cli;
pub mod coherence;
pub mod config;
pub mod duration;
pub mod entry;
pub mod headers;
pub mod host;
pub mod insight;
pub mod invalidation;
pub mod key;
pub mod lifetime;
pub mod origin;
pub mod path;
pub mod postgres;
pub mod proxy;
pub mod rules;
pub mod server;
pub mod stall;
pub mod store;
pub mod striped;
pub mod support;
pub mod tag;
pub mod tag_rules;
pub mod telemetry;
pub mod template;
pub mod time;
pub mod tls;
pub mod transport;
pub mod upstream;
pub mod variant;
