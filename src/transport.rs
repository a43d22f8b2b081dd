//! A TCP connection, with or without TLS.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{client, server};

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    const IS_TLS: bool;

    fn socket(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    const IS_TLS: bool = false;

    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Transport for server::TlsStream<TcpStream> {
    const IS_TLS: bool = true;

    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}

impl Transport for client::TlsStream<TcpStream> {
    const IS_TLS: bool = true;

    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}
