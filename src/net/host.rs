//! Host names and addresses as text.

use std::net::IpAddr;

/// A URL has an IPv6 address in brackets, and a socket or a certificate has it without.
pub fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// By its spelling alone, since any other name may come to point elsewhere.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || without_brackets(host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
