//! An HTTP client that adds nothing of its own.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tagcache::net::body::{self, Body, BoxError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::TIMEOUT;

pub type Headers<'a> = &'a [(&'a str, &'a str)];

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The `detail` of `Cache-Status`, or `hit` for a fresh hit.
    pub fn reason(&self) -> &str {
        let status = self.headers.get_all("cache-status").iter().next_back().unwrap().to_str().unwrap();
        status.split_once("detail=").map_or_else(|| status.split("; ").nth(1).unwrap(), |(_, detail)| detail)
    }

    pub fn is_hit(&self) -> bool {
        self.reason() == "hit"
    }

    pub fn ttl(&self) -> i64 {
        let after =
            self.header("cache-status").unwrap().split_once("ttl=").unwrap_or_else(|| panic!("{self:?}")).1;
        after.split(';').next().unwrap().parse().unwrap()
    }
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub struct Connection {
    sender: Sender,
    host: &'static str,
}

impl Connection {
    /// Requests name `host` unless they have a `Host` of their own.
    pub async fn open(address: SocketAddr, host: &'static str) -> Result<Self, BoxError> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, driver) =
            http1::Builder::new().max_buf_size(1 << 20).handshake(TokioIo::new(socket)).await?;
        tokio::spawn(driver);
        Ok(Self { sender: Sender::Http1(sender), host })
    }

    pub async fn open_http2(address: SocketAddr, host: &'static str) -> Result<Self, BoxError> {
        Ok(Self { sender: Sender::Http2(http2_sender(address).await?), host })
    }

    /// Returns as soon as the response's head has arrived.
    pub async fn start(
        &mut self,
        method: &str,
        url: &str,
        headers: Headers<'_>,
        body: Body,
    ) -> Result<Response<Incoming>, BoxError> {
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in headers {
            request = request.header(*name, value.as_bytes());
        }
        let mut request = request.body(body)?;
        match &mut self.sender {
            Sender::Http1(sender) => {
                request.headers_mut().entry("host").or_insert(HeaderValue::from_static(self.host));
                sender.ready().await?;
                Ok(tokio::time::timeout(TIMEOUT, sender.send_request(request)).await??)
            }
            Sender::Http2(sender) => {
                *request.uri_mut() = format!("http://{}{url}", self.host).parse()?;
                Ok(tokio::time::timeout(TIMEOUT, sender.send_request(request)).await??)
            }
        }
    }

    pub async fn send(
        &mut self,
        method: &str,
        url: &str,
        headers: Headers<'_>,
        body: &[u8],
    ) -> Result<Reply, BoxError> {
        let (head, body) = self.start(method, url, headers, body::full(body.to_vec())).await?.into_parts();
        let body = tokio::time::timeout(TIMEOUT, body.collect()).await??.to_bytes();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }
}

/// A cleartext HTTP/2 connection, on which requests may overlap.
pub async fn http2_sender(address: SocketAddr) -> Result<http2::SendRequest<Body>, BoxError> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
    tokio::spawn(driver);
    Ok(sender)
}

/// Sends bytes as they are, and returns all that comes back until the server closes.
pub async fn raw(address: SocketAddr, request: &str) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    // A server that refuses a request may reset the connection after its answer.
    let _ =
        tokio::time::timeout(TIMEOUT, socket.read_to_end(&mut reply)).await.expect("the server never closed");
    String::from_utf8_lossy(&reply).into_owned()
}
