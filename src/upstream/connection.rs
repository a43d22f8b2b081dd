//! One connection to an origin server: opening it, and what a failure on it proves.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::uri::Scheme;
use http::{Request, Response, Uri, Version, header};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::upload;
use super::wire::Wire;
use crate::config::{UpstreamSettings, UpstreamUrl};
use crate::net::body::{Body, BoxError};
use crate::net::host::without_brackets;
use crate::net::transport::Transport;
use crate::rules::fields::MAX_HEADER_LINES;

/// Fewer than any server allows, so that long streams cannot make other requests queue behind them.
const STREAMS_PER_CONNECTION: usize = 64;
const MAX_HEAD: usize = 1 << 20;
/// What a stream may hold in each direction while its other end stalls.
const STREAM_BUFFER: u32 = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// What a request can be sent over.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocols {
    Any,
    Http1,
}

pub enum Failure {
    /// The origin provably did not process the request.
    Unprocessed(hyper::Error),
    Broken(hyper::Error),
    /// A response arrived, and this side refused its head.
    Unreadable(hyper::Error),
}

enum RequestSender {
    Http1 {
        sender: http1::SendRequest<Body>,
        nothing_sent: Arc<AtomicBool>,
    },
    /// Its reference count is its number of streams, and one for the pool.
    Http2(Arc<Multiplexed>),
}

struct Multiplexed {
    sender: http2::SendRequest<Body>,
    scheme: Scheme,
    /// The origin takes no more streams on it, although it finishes those that it has.
    is_retired: AtomicBool,
}

pub struct OriginConnection {
    sender: RequestSender,
    pub server: SocketAddr,
    pub opened: Instant,
    pub used: Instant,
    pub is_reused: bool,
}

impl OriginConnection {
    pub fn is_closed(&self) -> bool {
        match &self.sender {
            RequestSender::Http1 { sender, .. } => sender.is_closed(),
            RequestSender::Http2(shared) => shared.sender.is_closed() || shared.is_retired.load(Relaxed),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.sender, RequestSender::Http2(_))
    }

    pub fn has_room(&self, protocols: Protocols) -> bool {
        match &self.sender {
            RequestSender::Http1 { sender, .. } => sender.is_ready(),
            RequestSender::Http2(shared) => {
                protocols == Protocols::Any && Arc::strong_count(shared) <= STREAMS_PER_CONNECTION
            }
        }
    }

    /// Another handle on the same connection, if it can carry several requests at once.
    pub fn share(&mut self, now: Instant) -> Option<Self> {
        let RequestSender::Http2(shared) = &self.sender else { return None };
        self.used = now;
        Some(Self { sender: RequestSender::Http2(shared.clone()), ..*self })
    }

    pub async fn send(
        &mut self,
        request: Request<Body>,
        is_write: bool,
    ) -> Result<Response<Incoming>, Failure> {
        let (error, is_unprocessed) = match &mut self.sender {
            RequestSender::Http1 { sender, nothing_sent } => {
                nothing_sent.store(is_write && self.is_reused, Relaxed);
                match sender.try_send_request(request).await {
                    Ok(response) => return Ok(response),
                    Err(error) => (error, nothing_sent.load(Relaxed)),
                }
            }
            RequestSender::Http2(shared) => {
                match shared.sender.clone().try_send_request(for_http2(request, &shared.scheme)).await {
                    Ok(response) => return Ok(response),
                    Err(error) => {
                        let is_refused = http2_cause(error.error()).is_some_and(is_refused_stream);
                        shared.is_retired.fetch_or(is_refused, Relaxed);
                        (error, is_refused)
                    }
                }
            }
        };
        let is_unprocessed = is_unprocessed || error.message().is_some();
        let error = error.into_error();
        Err(if is_unprocessed {
            Failure::Unprocessed(error)
        } else if error.is_parse() || http2_cause(&error).is_some_and(h2::Error::is_library) {
            Failure::Unreadable(error)
        } else {
            Failure::Broken(error)
        })
    }
}

fn for_http2(mut request: Request<Body>, scheme: &Scheme) -> Request<Body> {
    // hyper reports no interim responses on HTTP/2.
    upload::assume_consent(&request);
    let mut target = request.uri().clone().into_parts();
    target.scheme = Some(scheme.clone());
    target.authority =
        request.headers_mut().remove(header::HOST).and_then(|host| host.as_bytes().try_into().ok());
    *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
    *request.version_mut() = Version::HTTP_2;
    request
}

fn http2_cause(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref()
}

/// RFC 9113, section 8.7. A GOAWAY fails only the streams after the last one that it names.
fn is_refused_stream(error: &h2::Error) -> bool {
    let refusal = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(refusal)
}

pub struct Connector {
    /// The name that certificates must have, and the clients that offer any protocol and HTTP/1.1 alone.
    tls: Option<(ServerName<'static>, [TlsConnector; 2])>,
    http2: Option<bool>,
}

impl Connector {
    pub fn new(url: &UpstreamUrl, settings: &UpstreamSettings) -> anyhow::Result<Self> {
        let mut tls = None;
        if url.tls {
            let config = crate::net::tls::client(settings.ca_file.as_deref())?;
            let offering = |protocols: &[&[u8]]| {
                let mut config = config.clone();
                config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
                TlsConnector::from(Arc::new(config))
            };
            let name = ServerName::try_from(without_brackets(url.authority.host()).to_owned())?;
            tls = Some((name, [offering(&[b"h2", b"http/1.1"]), offering(&[b"http/1.1"])]));
        }
        Ok(Self { tls, http2: settings.http2 })
    }

    pub async fn connect(
        &self,
        server: SocketAddr,
        protocols: Protocols,
    ) -> Result<OriginConnection, BoxError> {
        let socket = TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
        let may_use_http2 = protocols == Protocols::Any && self.http2.unwrap_or(self.tls.is_some());
        let sender = match &self.tls {
            Some((name, [any, http1_only])) => {
                let stream =
                    if may_use_http2 { any } else { http1_only }.connect(name.clone(), socket).await?;
                match stream.get_ref().1.alpn_protocol() {
                    Some(b"h2") => speak_http2(stream, Scheme::HTTPS).await?,
                    _ => speak_http1(stream).await?,
                }
            }
            None if may_use_http2 => speak_http2(socket, Scheme::HTTP).await?,
            None => speak_http1(socket).await?,
        };
        let now = Instant::now();
        Ok(OriginConnection { sender, server, opened: now, used: now, is_reused: false })
    }
}

async fn speak_http1(stream: impl Transport) -> hyper::Result<RequestSender> {
    let nothing_sent = Arc::new(AtomicBool::new(false));
    let wire = TokioIo::new(Wire::new(stream, nothing_sent.clone()));
    let (sender, driver) =
        http1::Builder::new().max_headers(MAX_HEADER_LINES).max_buf_size(MAX_HEAD).handshake(wire).await?;
    tokio::spawn(driver.with_upgrades());
    Ok(RequestSender::Http1 { sender, nothing_sent })
}

async fn speak_http2(stream: impl Transport, scheme: Scheme) -> hyper::Result<RequestSender> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(STREAM_BUFFER as usize);
    // Every stream can fill its window, so that one slow client cannot hold up the others.
    builder.initial_stream_window_size(STREAM_BUFFER);
    builder.initial_connection_window_size(STREAM_BUFFER * (STREAMS_PER_CONNECTION as u32 + 1));
    let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(RequestSender::Http2(Arc::new(Multiplexed { sender, scheme, is_retired: false.into() })))
}
