//! Bad and large input, and what one client can cost the others.

mod nuisances;
mod open_files;
mod parser_time;
mod parsers;
