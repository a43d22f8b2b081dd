//! Connections to clients and to origins, and origins that fail.

mod early_answers;
mod hung_endpoint;
mod origin_errors;
mod origin_protocols;
mod restarts;
mod servers;
mod transport;
