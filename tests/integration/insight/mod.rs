//! Explain, shadow mode, findings and advice.

mod advice;
mod entries;
mod explain;
mod findings;
mod shadow;
mod tools;
