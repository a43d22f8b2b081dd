//! What the scenarios are built from. Every server is a child process on loopback that ends with its test.

pub mod client;
pub mod nginx;
pub mod origin;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod relay;
pub mod sentinel;

use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub use self::client::{Connection, Headers, Reply};
pub use self::origin::{Origin, respond};
pub use self::proxy::Proxy;
pub use self::redis::Redis;

/// Only a broken test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Polls until something that happens in the background has happened.
pub async fn eventually(what: &str, mut has_happened: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !has_happened().await {
        assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// One field of each item of a JSON list.
pub fn column(list: &serde_json::Value, field: &str) -> Vec<serde_json::Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A self-signed authority, and a certificate from it for loopback, as files.
pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn new() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        let authority = Self::authority();
        let key = KeyPair::generate().unwrap();
        let names =
            CertificateParams::new(Vec::from_iter(names.iter().map(|name| name.to_string()))).unwrap();
        Self::write(&authority.pem(), &names.signed_by(&key, &authority).unwrap().pem(), &key)
    }

    /// What `openssl req -x509` makes: the server's certificate is its own authority.
    pub fn self_signed() -> Self {
        let authority = Self::authority();
        Self::write(&authority.pem(), &authority.pem(), authority.key())
    }

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
    }

    fn write(authority: &str, certificate: &str, key: &KeyPair) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        for (name, pem) in [("ca", authority), ("cert", certificate), ("key", &key.serialize_pem())] {
            std::fs::write(files.path(name), pem).unwrap();
        }
        files
    }

    /// `name` is `ca`, `cert` or `key`.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }
}

/// Runs a scenario, which takes `Option<&Redis>`, once on each store.
#[macro_export]
macro_rules! on_both_stores {
    ($($scenario:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test] async fn $scenario() { super::$scenario(None).await })+
        }
        mod on_redis {
            $(#[tokio::test] async fn $scenario() { super::$scenario(Some(&$crate::support::Redis::start().await)).await })+
        }
    };
}
