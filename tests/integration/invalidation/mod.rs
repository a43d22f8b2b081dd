//! Writes, webhooks, purges and templates.

mod senders;
mod settling;
mod soft_purge;
mod templates;
mod unknown_values;
mod webhook_mistakes;
mod writes;
