//! Keeps the two connections to Redis, and knows when the server behind them may have changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use redis::{Cmd, FromRedisValue, RedisResult, Value};

use super::connect::{Address, Connection, within};
use super::script::{PROBE, Script};
use super::sentinel::Sentinels;
use crate::config::{RedisSettings, Secret};
use crate::store::StoreError;
use crate::telemetry::catalogue::STORE_ERRORS;

/// Without `INFO` a new connection costs an epoch, so a silent server gets this many calls to recover.
const PATIENCE_WITHOUT_INFO: u32 = 10;

struct Connections {
    /// For syncs and invalidations, which a large value must not hold up.
    control: Connection,
    data: Connection,
    address: Option<Address>,
    has_info: bool,
    /// Set until a script has started the epoch that a reconnection without `INFO` calls for.
    owes_epoch: AtomicBool,
    timeouts: AtomicU32,
}

impl Connections {
    /// Tells the scripts how to spot a new server.
    fn detection(&self) -> &'static str {
        match (self.has_info, self.owes_epoch.load(Relaxed)) {
            (true, _) => "info",
            (false, true) => "reconnected",
            (false, false) => "none",
        }
    }
}

pub struct Link {
    settings: RedisSettings,
    url: Secret,
    probe: Cmd,
    sentinels: Option<Arc<Sentinels>>,
    current: ArcSwapOption<Connections>,
    /// Held while connecting. True once there has been a connection.
    has_connected: tokio::sync::Mutex<bool>,
}

impl Link {
    pub async fn new(settings: &RedisSettings, url: &Secret, probe: Cmd) -> Self {
        let mut sentinels = None;
        if !settings.sentinels.is_empty() {
            let name = url::Url::parse(url.expose()).ok().and_then(|url| url.host_str().map(str::to_owned));
            sentinels = Some(Sentinels::watch(settings, name.unwrap_or_default()).await);
        }
        let (settings, url) = (settings.clone(), url.clone());
        Self { settings, url, probe, sentinels, current: None.into(), has_connected: false.into() }
    }

    /// Connects, and so finds out what this server cannot do.
    pub async fn check(&self) -> Result<(), StoreError> {
        within(self.settings.timeout * 3, self.connect()).await.map(drop)
    }

    async fn connect(&self) -> Result<Arc<Connections>, StoreError> {
        let address = self.sentinels.as_ref().map(|sentinels| sentinels.primary()).transpose()?;
        let usable = || self.current.load_full().filter(|connections| connections.address == address);
        if let Some(connections) = usable() {
            return Ok(connections);
        }
        let mut has_connected = self.has_connected.lock().await;
        if let Some(connections) = usable() {
            return Ok(connections);
        }
        self.current.store(None);
        let open = || Connection::open(&self.settings, &self.url, address.as_ref());
        let (mut control, data) = tokio::try_join!(open(), open())?;
        let has_info: bool = parse(control.run(&PROBE, &self.probe).await?)?;
        if !has_info && !*has_connected {
            tracing::warn!(
                "Redis refuses INFO in scripts, so each new connection empties the cache and redis.budget \
                 has no effect; allow it with +info"
            );
        }
        let owes_epoch = std::mem::replace(&mut *has_connected, true).into();
        let connections =
            Arc::new(Connections { control, data, address, has_info, owes_epoch, timeouts: 0.into() });
        self.current.store(Some(connections.clone()));
        Ok(connections)
    }

    fn discard(&self, connections: &Arc<Connections>) {
        self.current.compare_and_swap(connections, None);
    }

    /// Runs a script that can start an epoch, connecting first if need be. `call` is given the detection.
    pub async fn control<T: FromRedisValue>(
        &self,
        script: &Script,
        call: impl Fn(&'static str) -> Cmd,
    ) -> Result<T, StoreError> {
        let mut waiting_on = None;
        let attempts = async {
            let mut may_retry = true;
            loop {
                let connections = waiting_on.insert(self.connect().await?).clone();
                match connections.control.clone().run(script, &call(connections.detection())).await {
                    Ok(reply) => {
                        connections.owes_epoch.store(false, Relaxed);
                        connections.timeouts.store(0, Relaxed);
                        waiting_on = None;
                        return parse(reply);
                    }
                    Err(error) => {
                        // Any error may mean that another server has taken over.
                        self.discard(&connections);
                        if !(error.is_connection_dropped() && std::mem::take(&mut may_retry)) {
                            return Err(error.into());
                        }
                    }
                }
            }
        };
        let reply = within(self.settings.timeout, attempts).await;
        // A Cluster connection hides a change of server behind a timeout.
        if let Some(silent) = waiting_on
            && (silent.has_info
                || self.settings.cluster
                || silent.timeouts.fetch_add(1, Relaxed) >= PATIENCE_WITHOUT_INFO)
        {
            self.discard(&silent);
        }
        reply.inspect_err(|_| count_error(script.name))
    }

    /// Runs a script that reads or writes entries. It fails at once without a connection.
    pub async fn data<T: FromRedisValue>(
        &self,
        script: &Script,
        call: impl FnOnce(&'static str) -> Cmd,
    ) -> Result<T, StoreError> {
        let run = |mut connection: Connection, detection| async move {
            connection.run(script, &call(detection)).await
        };
        self.on_data_connection(script.name, run).await
    }

    pub async fn command(&self, operation: &'static str, command: &Cmd) -> Result<(), StoreError> {
        self.on_data_connection(operation, |mut connection, _| async move { connection.send(command).await })
            .await
    }

    async fn on_data_connection<T: FromRedisValue, F: Future<Output = RedisResult<Value>>>(
        &self,
        operation: &'static str,
        run: impl FnOnce(Connection, &'static str) -> F,
    ) -> Result<T, StoreError> {
        let call = async {
            let connections =
                self.current.load_full().ok_or(StoreError::Unavailable("not connected".into()))?;
            let reply = run(connections.data.clone(), connections.detection()).await;
            if reply.as_ref().is_err_and(redis::RedisError::is_connection_dropped) {
                self.discard(&connections);
            }
            parse(reply?)
        };
        within(self.settings.timeout, call).await.inspect_err(|error| {
            tracing::debug!(operation, %error, "a Redis call failed");
            count_error(operation);
        })
    }
}

fn count_error(operation: &'static str) {
    metrics::counter!(STORE_ERRORS, "operation" => operation).increment(1);
}

fn parse<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    // The library's message would quote the reply, which may hold a response.
    T::from_redis_value(reply).map_err(|_| StoreError::Unavailable("Redis sent an unexpected reply".into()))
}
