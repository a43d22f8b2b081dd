//! How `postgres.url` is connected to.

use std::net::IpAddr;

use tokio_postgres::config::{Config, Host, SslMode};

use super::PostgresSettings;

impl PostgresSettings {
    /// `None` without a URL that can be read. Wherever TLS is used, the certificate is verified.
    pub fn connection(&self) -> Option<Config> {
        let url = self.url.as_ref()?.expose();
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().ok()?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
            _ => true,
        };
        if config.get_ssl_mode() == SslMode::Prefer {
            if self.ca_file.is_some() {
                config.ssl_mode(SslMode::Require);
            } else if config.get_hosts().iter().all(is_local) {
                // A local server usually has a self-signed certificate, and no network to be protected from.
                config.ssl_mode(SslMode::Disable);
            }
        }
        Some(config)
    }
}
