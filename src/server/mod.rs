//! Accepts connections and speaks HTTP/1.1, HTTP/2 and TLS, for the proxy and for the admin API.

mod connection;
mod framing;
mod handler;
mod stop;
mod stream;
mod watch;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::connection::ClientConnection;
pub use self::handler::{Client, Handler};
use self::stop::Stop;
use self::stream::ConnectionGuard;
use crate::support::allocator::Allowance;

const BACKLOG: u32 = 4096;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub struct Server<H: 'static> {
    pub handler: &'static H,
    pub max_connections: usize,
    pub open: metrics::Gauge,
    /// While set, each response ends its connection.
    pub draining: &'static AtomicBool,
}

impl<H: Handler> Server<H> {
    /// Serves until `stop`, and returns when the requests in flight have been answered.
    pub async fn run(self, listener: TcpListener, stop: CancellationToken) {
        let slots = Arc::new(Semaphore::new(self.max_connections));
        let connections = TaskTracker::new();
        let stop_connections = Arc::new(Stop::default());
        let accept = || async {
            let Ok(permit) = slots.clone().acquire_owned().await else { return };
            match listener.accept().await {
                Ok((socket, peer)) => {
                    self.open.increment(1);
                    let connection = ClientConnection {
                        handler: self.handler,
                        draining: self.draining,
                        stop: stop_connections.clone(),
                        ip: peer.ip().to_canonical(),
                        slot: ConnectionGuard {
                            _permit: permit,
                            _memory: Allowance::for_connection(),
                            open: self.open.clone(),
                        },
                    };
                    connections.spawn(connection.serve(socket));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        while stop.run_until_cancelled(accept()).await.is_some() {}
        // Connections that the kernel has already accepted would be reset by closing the listener.
        while accept().now_or_never().is_some() {}
        drop(listener);
        stop_connections.raise();
        connections.close();
        connections.wait().await;
    }
}
