//! An origin that refuses a large upload before its end is heard, by the proxy and by the client.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::nginx::Nginx;
use crate::support::{Certificates, Origin, Proxy, TIMEOUT};

/// More than the kernel's buffers take.
const UPLOAD: usize = 8 << 20;

/// Closes on unread bytes, which resets the connection.
async fn abrupt_origin() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let refusal = "HTTP/1.1 413 Too Large\r\nconnection: close\r\ncontent-length: 7\r\n\r\ntoo big";
            if socket.read_exact(&mut [0; 4096]).await.is_ok() {
                socket.write_all(refusal.as_bytes()).await.unwrap();
            }
        }
    });
    url
}

/// Reads nothing until all is sent, as many libraries do.
async fn upload_then_read(proxy: &Proxy, is_chunked: bool) -> String {
    let (framing, end) = match is_chunked {
        true => (format!("Transfer-Encoding: chunked\r\n\r\n{UPLOAD:x}\r\n"), "\r\n0\r\n\r\n"),
        false => (format!("Content-Length: {UPLOAD}\r\n\r\n"), ""),
    };
    let head = format!("PUT /upload HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{framing}");
    let mut socket = TcpStream::connect(proxy.address).await.unwrap();
    let mut reply = String::new();
    let exchange = async {
        socket.write_all(&[head.as_bytes(), &vec![b'x'; UPLOAD], end.as_bytes()].concat()).await?;
        socket.read_to_string(&mut reply).await
    };
    tokio::time::timeout(TIMEOUT, exchange).await.unwrap().unwrap();
    reply
}

#[tokio::test]
async fn a_413_and_a_reset_reach_a_client_that_reads_only_after_sending() {
    let proxy = Proxy::before(&abrupt_origin().await, "").await;
    for round in 0..60 {
        let reply = upload_then_read(&proxy, round % 2 == 0).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.ends_with("too big"), "round {round}: {reply}");
    }
}

#[tokio::test]
async fn a_413_and_a_reset_reach_a_client_that_reads_while_sending() {
    let proxy = Proxy::before(&abrupt_origin().await, "").await;
    let upload = "x".repeat(UPLOAD);
    for round in 0..60 {
        let reply = proxy.send_body("POST", "/upload", &[], &upload).await;
        assert_eq!((reply.status, reply.text()), (413, "too big"), "round {round}");
    }
}

#[tokio::test]
async fn the_413_of_nginx_arrives_over_tls_in_both_protocols() {
    let origin = Origin::with(&[]).await;
    let files = Certificates::new();
    let nginx = Nginx::secure(&origin, &files, "client_max_body_size 1k;").await;
    for http2 in [false, true] {
        let settings = format!("upstream = {{ ca_file = '{}', http2 = {http2} }}", files.path("ca"));
        let proxy = Proxy::before(&format!("https://{}", nginx.address()), &settings).await;
        for round in 0..16 {
            let reply = upload_then_read(&proxy, round % 2 == 0).await;
            assert!(
                reply.starts_with("HTTP/1.1 413") && reply.ends_with("</html>\r\n"),
                "http2 = {http2}, round {round}: {reply}"
            );
        }
    }
    assert_eq!(origin.count(), 0);
}
