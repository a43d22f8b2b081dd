//! A reverse-proxy cache for REST APIs. Once an invalidation is acknowledged, no replica serves
//! what it invalidated.
//!
//! A module uses only those below it.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`cli`], [`app`] | arguments; wiring, reload and shutdown |
//! | [`admin`] | the admin router |
//! | [`proxy`] | the flow of a client's request |
//! | [`server`] | the listeners |
//! | [`invalidation`] | the one entry point, and a parser for each source |
//! | [`cache`] | what is valid: the ledger of invalidations, and the sync that feeds it |
//! | [`store`], [`upstream`] | memory and Redis; the origin's client |
//! | [`config`], [`telemetry`], [`tls`], [`stall`] | settings; metrics and logs; certificates; a timer |
//! | [`rules`] | pure HTTP decisions, given the time |
//! | [`entry`], [`headers`], [`variant`], [`key`], [`tag`], [`path`], [`template`], [`body`], [`time`] | plain types |
//!
//! The library exists for the binary and its tests, and is not a stable interface.

pub mod admin;
pub mod app;
pub mod body;
pub mod cache;
pub mod cli;
pub mod coherence;
pub mod config;
pub mod entry;
pub mod headers;
pub mod invalidation;
pub mod key;
pub mod origin;
pub mod path;
pub mod proxy;
pub mod rules;
pub mod server;
pub mod stall;
pub mod store;
pub mod tag;
pub mod telemetry;
pub mod template;
pub mod time;
pub mod tls;
pub mod upstream;
pub mod variant;
