//! Reading a response's body: buffering, decoding and parsing it within bounds. Every stage uses these.

pub mod buffer;
pub mod codec;
pub mod graphql;
pub mod parsing;
