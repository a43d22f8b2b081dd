//! Nobody waits behind a response that cannot be shared.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tagcache::net::body;

use crate::support::{Origin, Proxy, respond};

#[tokio::test]
async fn each_client_of_an_endless_stream_gets_its_own() {
    let origin = Origin::new(|seen| {
        let line = Frame::data(Bytes::from(format!("{}\n", seen.number)));
        let endless = stream::iter([Ok::<_, Infallible>(line)]).chain(stream::pending());
        respond(200, &[("content-type", "application/x-ndjson"), ("cache-tags", "feed")], "")
            .map(|_| body::stream(StreamBody::new(endless)))
    })
    .await;
    let proxy = Proxy::start(&origin, "upstream.response_timeout = '1h'").await;
    let mut open = Vec::new();
    for line in ["1\n", "2\n", "3\n"] {
        let mut client = proxy.connect().await;
        let mut body = client.start("GET", "/feed", &[], body::empty()).await.unwrap().into_body();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), line);
        open.push((client, body));
    }
}

#[tokio::test]
async fn requests_for_an_uncacheable_url_go_side_by_side() {
    let origin = Origin::with(&[("cache-control", "no-store")]).await;
    let proxy = Proxy::start(&origin, "").await;
    assert_eq!(proxy.get("/report").await.reason(), "no-store");
    origin.hold();
    let clients = [(); 4].map(|()| proxy.spawn("GET", "/report", &[]));
    origin.wait_for(5).await;
    origin.release();
    for client in clients {
        assert_eq!(client.await.unwrap().reason(), "no-store");
    }
}
