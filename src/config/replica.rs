//! `[replica]`: how this process appears to the others.

use std::net::{IpAddr, SocketAddr};

use http::uri::Authority;

use super::validate::require;
use super::{Invalid, ReplicaSettings};

const MAX_NAME_BYTES: usize = 100;

impl ReplicaSettings {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        let is_name =
            |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        require(
            "replica.name",
            self.name.iter().all(is_name),
            format_args!("must be one line of 1 to {MAX_NAME_BYTES} bytes"),
        )?;
        let is_address = |address: &String| {
            address.parse::<IpAddr>().is_ok()
                || address.parse::<Authority>().is_ok_and(|_| !address.contains('@'))
        };
        require("replica.address", self.address.iter().all(is_address), "must be a host, or host:port")
    }

    /// `admin` is where the admin listener is bound, which tells the replicas of one machine apart.
    pub fn name_at(&self, admin: SocketAddr) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| format!("{}:{}", gethostname::gethostname().display(), admin.port()))
    }

    pub fn address_at(&self, admin: SocketAddr) -> Option<String> {
        let address = self.address.as_ref()?;
        if let Ok(ip) = address.parse() {
            return Some(SocketAddr::new(ip, admin.port()).to_string());
        }
        let authority: Authority = address.parse().ok()?;
        Some(format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(admin.port())))
    }
}
