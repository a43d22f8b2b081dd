//! The real binary, as a child process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Output};

use tokio::task::JoinHandle;

use super::client::Headers;
use super::process::Process;
use super::{Connection, Origin, Redis, Reply, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tagcache");
/// Every replica is addressed by this name, as behind a load balancer.
pub const HOST: &str = "api.test";
/// Lets a scenario see an entry's full lifetime straight after an invalidation.
pub const NO_SETTLE: &str = "invalidation.settle = '0s'\n";

pub struct Proxy {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub process: Process,
    folder: tempfile::TempDir,
}

impl Proxy {
    pub async fn start(origin: &Origin, settings: &str) -> Self {
        Self::on(None, origin, settings).await
    }

    pub async fn on(redis: Option<&Redis>, origin: &Origin, settings: &str) -> Self {
        let redis = redis.map(Redis::setting).unwrap_or_default();
        Self::before(&origin.url(), &(redis + settings)).await
    }

    pub async fn before(upstream: &str, settings: &str) -> Self {
        Self::launch(&["serve", "--upstream", upstream], settings).await.unwrap_or_else(|log| panic!("{log}"))
    }

    /// Fails with the log if it refuses to start.
    pub async fn launch(arguments: &[&str], settings: &str) -> Result<Self, String> {
        Self::launch_from(Command::new(BINARY), arguments, settings).await
    }

    /// `command` is the binary, with any variables of the scenario's own.
    pub async fn launch_from(
        mut command: Command,
        arguments: &[&str],
        settings: &str,
    ) -> Result<Self, String> {
        let folder = tempfile::tempdir().unwrap();
        let (settings_file, log_file) = (folder.path().join("tagcache.toml"), folder.path().join("log"));
        fs::write(&settings_file, settings).unwrap();
        command.args(arguments).arg("--config").arg(&settings_file);
        command.env("TAGCACHE_ADMIN__LISTEN", "127.0.0.1:0").env("TAGCACHE_LOG__FORMAT", "json");
        if !settings.contains("proxy.listen") {
            command.env("TAGCACHE_PROXY__LISTEN", "127.0.0.1:0");
        }
        if !settings.contains("ignore_headers") {
            // These script the obedient origin, and must not select entries.
            command.env("TAGCACHE_CACHE__IGNORE_HEADERS", "reply-*");
        }
        let log = File::create(&log_file).unwrap();
        let mut process = Process::spawn(command.stdout(log.try_clone().unwrap()).stderr(log));
        let mut listening = None;
        eventually("tagcache listens or exits", async || {
            let log = fs::read_to_string(&log_file).unwrap();
            let mut lines =
                log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
            listening = lines.find(|line| line["message"] == "listening");
            listening.is_some() || process.0.try_wait().unwrap().is_some()
        })
        .await;
        let listening = listening.ok_or_else(|| fs::read_to_string(&log_file).unwrap())?;
        let address = |name: &str| listening[name].as_str().unwrap().parse().unwrap();
        Ok(Self { address: address("proxy"), admin: address("admin"), process, folder })
    }

    pub fn settings_file(&self) -> PathBuf {
        self.folder.path().join("tagcache.toml")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn connect(&self) -> Connection {
        Connection::open(self.address, HOST).await.unwrap()
    }

    pub async fn send(&self, method: &str, url: &str, headers: Headers<'_>) -> Reply {
        self.send_body(method, url, headers, "").await
    }

    pub async fn send_body(&self, method: &str, url: &str, headers: Headers<'_>, body: &str) -> Reply {
        self.connect().await.send(method, url, headers, body.as_bytes()).await.unwrap()
    }

    pub async fn get(&self, url: &str) -> Reply {
        self.send("GET", url, &[]).await
    }

    pub async fn get_with(&self, url: &str, headers: Headers<'_>) -> Reply {
        self.send("GET", url, headers).await
    }

    /// Sends a request whose reply is awaited later.
    pub fn spawn(&self, method: &'static str, url: &str, headers: Headers<'_>) -> JoinHandle<Reply> {
        let (address, url) = (self.address, url.to_owned());
        let headers: Vec<_> =
            headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        tokio::spawn(async move {
            let headers: Vec<_> =
                headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            Connection::open(address, HOST).await.unwrap().send(method, &url, &headers, b"").await.unwrap()
        })
    }

    /// Waits until this many spawned requests, and no others, are in the proxy.
    pub async fn wait_for_clients(&self, count: usize) {
        eventually("the clients are connected", async || {
            self.metric("tagcache_connections").await == count as f64
        })
        .await;
        self.ask_admin("GET", "/healthz", &[], "").await;
    }

    /// Requests each URL until it is a hit.
    pub async fn warm(&self, urls: &[&str], headers: Headers<'_>) {
        for url in urls {
            self.get_with(url, headers).await;
            let again = self.get_with(url, headers).await;
            assert!(again.is_hit(), "{url} was not stored: {again:?}");
        }
    }

    /// Those of the URLs that are hits.
    pub async fn hits_among<'a>(&self, urls: &[&'a str], headers: Headers<'_>) -> Vec<&'a str> {
        let mut hits = Vec::new();
        for url in urls {
            hits.extend(self.get_with(url, headers).await.is_hit().then_some(*url));
        }
        hits
    }

    pub async fn ask_admin(
        &self,
        method: &str,
        url: &str,
        headers: Headers<'_>,
        body: impl AsRef<[u8]>,
    ) -> Reply {
        let mut connection = Connection::open(self.admin, "localhost").await.unwrap();
        connection.send(method, url, headers, body.as_ref()).await.unwrap()
    }

    pub async fn admin_json(&self, url: &str) -> serde_json::Value {
        self.ask_admin("GET", url, &[], "").await.json()
    }

    pub async fn webhook(&self, body: impl AsRef<[u8]>) -> Reply {
        self.ask_admin("POST", "/invalidate", &[], body).await
    }

    /// Calls the webhook, which must acknowledge.
    pub async fn invalidate(&self, body: &str) {
        let reply = self.webhook(body).await;
        assert_eq!(reply.status, 200, "{reply:?}");
    }

    pub async fn invalidate_tag(&self, tag: &str) {
        self.invalidate(&serde_json::json!({ "tags": [tag] }).to_string()).await;
    }

    /// The sum of the series that start with `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let metrics = self.ask_admin("GET", "/metrics", &[], "").await;
        let lines = metrics.text().lines().filter(|line| line.starts_with(series));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn wait_until_store_is(&self, up: bool) {
        eventually("the store changes state", async || {
            self.metric("tagcache_store_up").await == f64::from(up)
        })
        .await;
    }

    /// Replaces the settings, and waits until they apply.
    pub async fn reload(&self, settings: &str) {
        let reloads = async || self.metric("tagcache_reloads_total").await;
        let before = reloads().await;
        fs::write(self.settings_file(), settings).unwrap();
        self.process.signal("HUP");
        eventually("the settings are reloaded", async || reloads().await > before).await;
        assert_eq!(self.metric("tagcache_reloads_total{result=\"refused\"}").await, 0.0, "{}", self.log());
    }

    /// What a command that talks to this replica prints. It must succeed.
    pub async fn cli(&self, arguments: &[&str]) -> String {
        let output = command(&[arguments, &["--admin", &self.admin.to_string()]].concat(), &[]).await;
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    pub async fn stop(&mut self) {
        self.process.signal("TERM");
        assert!(self.process.exited().await.success(), "{}", self.log());
    }
}

/// Runs a command of the binary to its end.
pub async fn command(arguments: &[&str], variables: Headers<'_>) -> Output {
    tokio::process::Command::new(BINARY)
        .args(arguments)
        .envs(variables.iter().copied())
        .output()
        .await
        .unwrap()
}
