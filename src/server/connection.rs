//! One client connection: its handshake, its protocol, and its orderly end.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::stream::{ClientStream, RawHead};
use super::{Client, Handler, Slot};
use crate::body::Body;
use crate::config::ProxySettings;
use crate::stall::Stall;

/// At shutdown, a request that is already on the wire gets this long to arrive.
const LAST_CALL: Duration = Duration::from_millis(250);
const HTTP2_PING: Duration = Duration::from_secs(30);

pub struct Connection<H: 'static> {
    pub handler: &'static H,
    pub draining: &'static AtomicBool,
    pub stop: CancellationToken,
    pub ip: IpAddr,
    pub slot: Slot,
}

impl<H: Handler> Connection<H> {
    pub async fn serve(self, socket: TcpStream) {
        let (limits, tls) = self.handler.terms();
        let _ = socket.set_nodelay(true);
        let stop = self.stop.clone();
        match tls {
            Some(tls) => {
                let handshake = timeout(limits.client_timeout, TlsAcceptor::from(tls).accept(socket));
                if let Some(Ok(Ok(stream))) = unless_stopped(&stop, Box::pin(handshake)).await {
                    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                    Box::pin(self.speak(stream, &limits, true, is_http2)).await;
                }
            }
            None => {
                let mut start = [0; 4];
                let first_bytes = timeout(limits.idle_timeout, socket.peek(&mut start));
                if let Some(Ok(Ok(_))) = unless_stopped(&stop, first_bytes).await {
                    Box::pin(self.speak(socket, &limits, false, &start == b"PRI ")).await;
                }
            }
        }
    }

    async fn speak<S>(self, stream: S, limits: &ProxySettings, tls: bool, is_http2: bool)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let Self { handler, draining, stop, ip, slot } = self;
        let raw_head = Arc::new(RawHead::default());
        let stream = TokioIo::new(ClientStream {
            stream,
            stall: Stall::new(limits.client_timeout),
            raw_head: (!is_http2).then(|| raw_head.clone()),
            _slot: slot,
        });
        let max_head = limits.max_head.as_u64() as usize;
        let requests = Arc::new(AtomicU64::new(0));
        let client = Client { ip, tls, is_ambiguous: false };
        let service = service(handler, client, raw_head, requests.clone(), draining);

        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .timer(TokioTimer::new())
                .keep_alive_interval(HTTP2_PING)
                .max_header_list_size(max_head as u32);
            let mut connection = pin!(builder.serve_connection(stream, service));
            let idle = async {
                let mut before = None;
                while before.replace(requests.load(Relaxed)) != before {
                    sleep(limits.idle_timeout).await;
                }
            };
            // One that has carried no request may not have finished its preface, and is simply dropped.
            if run_until(connection.as_mut(), unless_stopped(&stop, idle)).await && requests.load(Relaxed) > 0
            {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        } else {
            let mut builder = http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(limits.idle_timeout)
                .max_header_size(max_head);
            builder.max_buf_size(max_head.max(256 << 10));
            let mut connection = pin!(builder.serve_connection(stream, service).with_upgrades());
            if run_until(connection.as_mut(), unless_stopped(&stop, std::future::pending::<()>())).await {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}

fn service<H: Handler>(
    handler: &'static H,
    client: Client,
    raw_head: Arc<RawHead>,
    requests: Arc<AtomicU64>,
    draining: &'static AtomicBool,
) -> impl Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send + 'static> + Send
{
    service_fn(move |request: Request<Incoming>| {
        requests.fetch_add(1, Relaxed);
        let mut codings = request.headers().get_all(header::TRANSFER_ENCODING).iter();
        let is_ambiguous = codings.next().is_some_and(|coding| {
            !coding.as_bytes().eq_ignore_ascii_case(b"chunked")
                || codings.next().is_some()
                || raw_head.had_content_length(request.method())
        });
        let can_close = request.version() != Version::HTTP_2;
        handler.handle(request, Client { is_ambiguous, ..client }).map(move |mut response| {
            if is_ambiguous || (can_close && draining.load(Relaxed)) {
                close_after(&mut response);
            }
            Ok(response)
        })
    })
}

/// Has the client take its next request elsewhere, which cannot race with closing the connection.
fn close_after(response: &mut Response<Body>) {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
}

/// Drives the connection, and returns true if `interruption` came before its end.
async fn run_until(connection: Pin<&mut impl Future>, interruption: impl Future) -> bool {
    tokio::select! {
        biased;
        _ = connection => false,
        _ = interruption => true,
    }
}

async fn unless_stopped<T>(stop: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    let stopped = async {
        stop.cancelled().await;
        sleep(LAST_CALL).await;
    };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = stopped => None,
    }
}
