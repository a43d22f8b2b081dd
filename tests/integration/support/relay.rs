//! A TCP relay that can be cut, slowed and deafened, to part one replica from Redis or Postgres.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    pub port: u16,
    target: Arc<Mutex<u16>>,
    is_cut: watch::Sender<bool>,
    /// How long each read is held back, in both directions.
    delay: Arc<Mutex<Duration>>,
    /// For each connection so far, whether it swallows what it is sent.
    is_deaf: Arc<Mutex<Vec<bool>>>,
}

impl Relay {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (is_cut, state) = watch::channel(false);
        let port = listener.local_addr().unwrap().port();
        let target = Arc::new(Mutex::new(target));
        let relay =
            Self { port, target: target.clone(), is_cut, delay: Arc::default(), is_deaf: Arc::default() };
        let (delay, is_deaf) = (relay.delay.clone(), relay.is_deaf.clone());
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut state, delay, is_deaf) = (state.clone(), delay.clone(), is_deaf.clone());
                let (number, target) = (is_deaf.lock().len(), *target.lock());
                is_deaf.lock().push(false);
                tokio::spawn(async move {
                    let Ok(mut far) = TcpStream::connect(("127.0.0.1", target)).await else { return };
                    let _ = (near.set_nodelay(true), far.set_nodelay(true));
                    let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
                    let hindrance = || (*delay.lock(), is_deaf.lock()[number]);
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_cut| *is_cut) => {}
                        () = pump(near_in, far_out, &hindrance) => {}
                        () = pump(far_in, near_out, &hindrance) => {}
                    }
                });
            }
        });
        relay
    }

    pub fn setting(&self) -> String {
        format!("redis.url = 'redis://127.0.0.1:{}'\n", self.port)
    }

    /// Sends new connections elsewhere, and leaves the open ones, as a change in DNS does.
    pub fn move_to(&self, target: u16) {
        *self.target.lock() = target;
    }

    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn slow_down(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }

    /// Drops a connection's traffic without closing it, as a firewall does with an idle one.
    pub fn deafen(&self, connection: usize) {
        self.is_deaf.lock()[connection] = true;
    }

    pub fn mend(&self) {
        self.is_cut.send_replace(false);
    }
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, hindrance: impl Fn() -> (Duration, bool)) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let (delay, is_deaf) = hindrance();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if !is_deaf && to.write_all(&buffer[..length]).await.is_err() {
            return;
        }
    }
}
