//! Opening a connection to Redis as the settings describe it, and telling its errors apart.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisError, RedisResult, ServerErrorKind, TlsCertificates, Value,
};

use super::script::Script;
use crate::config::{RedisSettings, Secret};
use crate::net::host::without_brackets;
use crate::store::StoreError;

pub type RedisAddress = (String, u16);

#[derive(Clone)]
pub enum RedisConnection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl RedisConnection {
    /// Connects to `url`, or with its credentials to `address`. The caller sets the time limit.
    pub async fn open(
        settings: &RedisSettings,
        url: &Secret,
        address: Option<&RedisAddress>,
    ) -> Result<Self, StoreError> {
        let unreadable = |error: anyhow::Error| StoreError::Misconfigured(format!("{error:#}"));
        let mut info = url.expose().into_connection_info()?;
        // Read for each connection, so that a rotated password needs no restart.
        if let Some(file) = settings.password_file.as_ref().filter(|_| Some(url) == settings.url.as_ref()) {
            let password = Secret::read_lines(file).map_err(unreadable)?.swap_remove(0);
            let login = info.redis_settings().clone().set_password(password.expose());
            info = info.set_redis_settings(login);
        }
        if let Some(address) = address {
            info = moved_to(info, address.clone());
        }
        if let ConnectionAddr::TcpTls { host, port, tls_params, .. } = info.addr().clone() {
            info = info.set_addr(ConnectionAddr::TcpTls {
                host,
                port,
                tls_params,
                insecure: !settings.verify_certificate,
            });
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let uses_tls = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        let ca = settings.ca_file.as_ref().filter(|_| uses_tls).map(std::fs::read).transpose();
        let ca =
            ca.map_err(|error| unreadable(anyhow::Error::from(error).context("cannot read redis.ca_file")))?;
        let certificates = ca.map(|ca| TlsCertificates { client_tls: None, root_cert: Some(ca) });

        if settings.cluster {
            let others = settings.cluster_nodes.iter().filter_map(|node| split_address(node));
            let nodes: Vec<_> =
                others.map(|node| moved_to(info.clone(), node)).chain([info.clone()]).collect();
            let mut builder = ClusterClient::builder(nodes)
                .tcp_settings(tcp)
                .connection_timeout(settings.timeout / 2)
                .retries(2)
                .min_retry_wait(5)
                .max_retry_wait(20);
            if let Some(certificates) = certificates {
                builder = builder.certs(certificates);
            }
            return Ok(Self::Cluster(builder.build()?.get_async_connection().await?));
        }
        let info = info.set_tcp_settings(tcp);
        let client = match certificates {
            Some(certificates) => Client::build_with_tls(info, certificates)?,
            None => Client::open(info)?,
        };
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(Self::Single(client.get_multiplexed_async_connection_with_config(&config).await?))
    }

    pub async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Single(connection) => connection.req_packed_command(command).await,
            Self::Cluster(connection) => connection.req_packed_command(command).await,
        }?
        .extract_error()
    }

    pub async fn run(&mut self, script: &Script, call: &Cmd) -> RedisResult<Value> {
        match self.send(call).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.send(&script.with_source(call)).await
            }
            reply => reply,
        }
    }
}

fn moved_to(info: ConnectionInfo, (host, port): RedisAddress) -> ConnectionInfo {
    let address = match info.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    info.set_addr(address)
}

fn split_address(node: &str) -> Option<RedisAddress> {
    let (host, port) = node.trim().rsplit_once(':')?;
    Some((without_brackets(host).to_owned(), port.parse().ok()?))
}

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::Unavailable(format!("no answer within {}", humantime::format_duration(limit)));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        // Errors inside a script or a Cluster's handshake keep their cause only as text.
        const LASTING: [(&str, &str); 11] = [
            ("NOAUTH", "Redis needs a password"),
            ("WRONGPASS", "Redis refused the password"),
            ("uthentication", "Redis refused the password"),
            ("NOPERM", "the Redis user lacks a permission"),
            ("The user executing the script", "the Redis user lacks a permission"),
            ("ACL failure", "the Redis user lacks a permission"),
            ("read only", "redis.url points to a read-only replica"),
            ("cluster support disabled", "this is not a Cluster, so unset redis.cluster"),
            ("unknown command", "this server lacks a command that tagcache needs"),
            (
                "certificate",
                "the certificate of Redis is not trusted; see redis.ca_file and redis.verify_certificate",
            ),
            ("DB index", "redis.url names a database that does not exist"),
        ];
        let message = error.to_string();
        let cause = match error.kind() {
            ErrorKind::Server(ServerErrorKind::Moved) => {
                Some("this is a Cluster, so set redis.cluster = true")
            }
            ErrorKind::Server(ServerErrorKind::CrossSlot) => {
                Some("this server is sharded, so give redis.prefix a hash tag, such as \"{tagcache}\"")
            }
            ErrorKind::Server(ServerErrorKind::NoPerm) => Some("the Redis user lacks a permission"),
            ErrorKind::InvalidClientConfig => Some("the Redis settings cannot be used"),
            _ => LASTING.iter().find(|(sign, _)| message.contains(sign)).map(|(_, cause)| *cause),
        };
        match cause {
            Some(cause) => Self::Misconfigured(format!("{cause} ({message})")),
            None => Self::Unavailable(message),
        }
    }
}
