//! A real Redis. `REDIS_SERVER` names another build to test.

use std::process::{Command, Stdio};

use futures_util::future::join_all;
use redis::{FromRedisValue, RedisResult};

use super::eventually;
use super::process::{Process, free_port};

pub struct Redis {
    pub port: u16,
    pub process: Process,
    arguments: Vec<String>,
    folder: tempfile::TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::with("", &[]).await
    }

    /// Starts with these lines in its configuration file, and these arguments.
    pub async fn with(configuration: &str, arguments: &[&str]) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let base = format!("port {port}\nbind 127.0.0.1\ndir {}\n", folder.path().display());
        let persistence =
            if arguments.contains(&"--sentinel") { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        std::fs::write(folder.path().join("redis.conf"), base + persistence + configuration).unwrap();
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string()).collect();
        let redis = Self { port, process: Self::spawn(&folder, &arguments), arguments, folder };
        redis.wait_until_up().await;
        redis
    }

    fn spawn(folder: &tempfile::TempDir, arguments: &[String]) -> Process {
        let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        Process::spawn(command.arg(folder.path().join("redis.conf")).args(arguments).stdout(Stdio::null()))
    }

    async fn wait_until_up(&self) {
        let is_up =
            |reply: RedisResult<String>| reply.err().is_none_or(|error| error.code() == Some("NOAUTH"));
        eventually("Redis answers", async || is_up(self.try_call(&["PING"]).await)).await;
    }

    /// Kills it if it runs, and starts it again from its last snapshot, if there is one.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Self::spawn(&self.folder, &self.arguments);
        self.wait_until_up().await;
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The line of settings that has a proxy use it.
    pub fn setting(&self) -> String {
        format!("redis.url = '{}'\n", self.url())
    }

    async fn try_call<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(Some(super::TIMEOUT));
        let mut connection =
            redis::Client::open(self.url())?.get_multiplexed_async_connection_with_config(&patient).await?;
        redis::cmd(command[0]).arg(&command[1..]).query_async(&mut connection).await
    }

    pub async fn call<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_call(command).await.unwrap_or_else(|error| panic!("{command:?}: {error}"))
    }

    /// Runs a command whose words are separated by spaces, and ignores its reply.
    pub async fn run(&self, command: &str) {
        self.call::<redis::Value>(&command.split(' ').collect::<Vec<_>>()).await;
    }

    pub async fn entry_keys(&self) -> Vec<String> {
        self.wait_for_fills().await;
        self.call(&["KEYS", "*:e:*"]).await
    }

    /// A replica writes an entry after it has answered, and that ends its claim.
    pub async fn wait_for_fills(&self) {
        let is_done = async || {
            let claims: Vec<String> = self.call(&["KEYS", "*:f:*"]).await;
            let holders =
                join_all(claims.iter().map(async |claim| self.call::<Option<String>>(&["GET", claim]).await));
            holders.await.iter().flatten().all(|holder| holder == "given-up")
        };
        eventually("the fills are written", is_done).await;
    }

    /// Everything that it stores, as uncompressed bytes.
    pub async fn dump(&self) -> Vec<u8> {
        self.wait_for_fills().await;
        self.run("CONFIG SET rdbcompression no").await;
        self.run("SAVE").await;
        std::fs::read(self.folder.path().join("dump.rdb")).unwrap()
    }

    pub async fn wait_for_info(&self, command: &str, line: &str) {
        let words: Vec<_> = command.split(' ').collect();
        eventually(line, async || {
            self.try_call::<String>(&words).await.is_ok_and(|info| info.contains(line))
        })
        .await;
    }
}
