//! What the listeners and the clients share: bodies, sockets and certificates.

pub mod body;
pub mod host;
pub mod stall;
pub mod tls;
pub mod transport;
