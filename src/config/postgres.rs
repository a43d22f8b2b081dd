//! How `postgres.url` is connected to.

use std::path::PathBuf;

use anyhow::{Context, bail};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Config, Host, SslMode};

use super::PostgresSettings;
use crate::net::host::is_loopback;
use crate::net::tls::Check;

/// Providers add these for other clients, and they mean nothing here.
const FOREIGN_PARAMETERS: [&str; 5] = ["pgbouncer", "supa", "schema", "connection_limit", "pool_timeout"];

pub struct PostgresConnection {
    pub config: Config,
    pub ca_file: Option<PathBuf>,
    pub check: Check,
}

/// The parameters of a URL that the client library does not know.
#[derive(Default)]
struct TlsParameters {
    mode: Option<String>,
    root_certificate: Option<String>,
}

impl PostgresSettings {
    /// Wherever TLS is used, the certificate is verified. No error quotes the URL.
    pub fn connection(&self) -> anyhow::Result<PostgresConnection> {
        let (url, tls) = take_tls_parameters(self.url.as_ref().context("is not set")?.expose());
        let mut config: Config = url.parse().ok().context(
            "must be a URL such as postgres://user:password@host/database?sslmode=require, without parameters \
             that only other clients know",
        )?;
        let url_ca_file = tls.root_certificate.as_deref().filter(|file| *file != "system").map(PathBuf::from);
        let check = match tls.mode.as_deref() {
            // Any public authority would vouch for anyone's certificate, so only a private one can do without the name.
            Some("verify-ca") if url_ca_file.is_some() || self.ca_file.is_some() => Check::Issuer,
            // This is how libpq reads the two together.
            Some("require") if url_ca_file.is_some() => Check::Issuer,
            _ => Check::IssuerAndName,
        };
        let ca_file = self.ca_file.clone().or(url_ca_file);
        let mode = match tls.mode.as_deref() {
            Some("disable") => SslMode::Disable,
            Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            None | Some("allow" | "prefer") if ca_file.is_some() || tls.root_certificate.is_some() => {
                SslMode::Require
            }
            // A local server usually has a self-signed certificate, and no network to be protected from.
            None | Some("allow" | "prefer") if config.get_hosts().iter().all(is_local) => SslMode::Disable,
            None | Some("allow" | "prefer") => SslMode::Prefer,
            Some(_) => {
                bail!("has an sslmode other than disable, allow, prefer, require, verify-ca and verify-full")
            }
        };
        config.ssl_mode(mode);
        Ok(PostgresConnection { config, ca_file, check })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => is_loopback(name),
        _ => true,
    }
}

/// Reads both a URL and `host=… sslmode=…`, and returns the rest in the same form.
fn take_tls_parameters(url: &str) -> (String, TlsParameters) {
    let (start, parameters, separator) = match url.rsplit_once('?') {
        _ if !url.contains("://") => (None, url, " "),
        Some((start, query)) => (Some(start), query, "&"),
        None => return (url.to_owned(), TlsParameters::default()),
    };
    let mut tls = TlsParameters::default();
    let mut others = Vec::new();
    for parameter in parameters.split(separator) {
        let (name, value) = parameter.split_once('=').unwrap_or_default();
        let value = || Some(percent_decode_str(value.trim_matches('\'')).decode_utf8_lossy().into_owned());
        match name {
            "sslmode" => tls.mode = value(),
            "sslrootcert" => tls.root_certificate = value(),
            _ if FOREIGN_PARAMETERS.contains(&name) => {}
            _ => others.push(parameter),
        }
    }
    let others = others.join(separator);
    (start.map_or_else(|| others.clone(), |start| format!("{start}?{others}")), tls)
}
