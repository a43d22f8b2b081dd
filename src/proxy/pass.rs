//! Requests that go to the origin as they are: uncached methods, uploads and WebSockets.

use http::StatusCode;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::answer::Answer;
use super::request::{Exchange, Rewrite, announce_websocket};
use crate::net::body::Body;
use crate::rules::reason::{Cause, Reason};
use crate::upstream::origin::Patience;

pub async fn answer(exchange: &Exchange, body: Body, cause: impl Into<Cause>) -> Answer {
    Answer::forwarded(cause, exchange.forward(body, Rewrite::None, Patience::GiveUp).await)
}

/// For a read, whose body, if it has one, is already in the exchange.
pub async fn read(exchange: &Exchange, cause: impl Into<Cause>) -> Answer {
    answer(exchange, exchange.read_body(), cause).await
}

pub async fn tunnel(exchange: &Exchange) -> Answer {
    let mut reply = exchange.forward_read(Rewrite::WebSocket).await;
    if let (Ok(response), Some(client)) = (&mut reply, exchange.on_upgrade.clone())
        && response.status() == StatusCode::SWITCHING_PROTOCOLS
    {
        announce_websocket(response.headers_mut());
        let origin = hyper::upgrade::on(response);
        tokio::spawn(async move {
            if let Ok((client, origin)) = tokio::try_join!(client, origin) {
                let mut client = TokioIo::new(client);
                // hyper may hand the connection over before the 101 has left.
                let _ = client.flush().await;
                let _ = tokio::io::copy_bidirectional(&mut client, &mut TokioIo::new(origin)).await;
            }
        });
    }
    Answer::forwarded(Reason::Upgrade, reply)
}
