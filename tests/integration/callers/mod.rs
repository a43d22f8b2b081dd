//! Credentials and identities: who may be given what.

mod credentials;
mod identity;
mod identity_doubts;
mod sharing;
