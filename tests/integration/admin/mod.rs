//! The admin API, the command line, the logs and the docs.

mod access_log;
mod api;
mod cli;
mod cli_timeout;
mod docs;
mod history;
