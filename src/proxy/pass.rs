//! Requests that go to the origin as they are: uncached methods, uploads and WebSockets.

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::answer::Answer;
use super::exchange::Exchange;
use crate::body::Body;
use crate::rules::reason::Reason;
use crate::upstream::upload;

impl Exchange {
    pub fn request_with(&self, body: Option<Incoming>) -> Request<Body> {
        let mut request = self.origin_request();
        if let Some(body) = body {
            upload::attach(&mut request, body, &self.config().settings.proxy);
        }
        request
    }

    pub async fn pass(&self, body: Option<Incoming>, reason: Reason) -> Answer {
        let mut request = self.request_with(body);
        let on_upgrade = self.on_upgrade.clone().filter(|_| reason == Reason::Upgrade);
        if on_upgrade.is_some() {
            announce_websocket(request.headers_mut());
        }
        match self.upstream().send(request, None).await {
            Ok(mut response) => {
                if let Some(client) =
                    on_upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
                {
                    open_tunnel(client, &mut response);
                }
                Answer::origin(reason, response)
            }
            Err(reason) => Answer::error(reason),
        }
    }
}

fn announce_websocket(headers: &mut http::HeaderMap) {
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.append(header::CONNECTION, HeaderValue::from_static("upgrade"));
}

fn open_tunnel(client: OnUpgrade, response: &mut Response<Body>) {
    announce_websocket(response.headers_mut());
    let origin = hyper::upgrade::on(response);
    tokio::spawn(async move {
        if let Ok((client, origin)) = tokio::try_join!(client, origin) {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(origin)).await;
        }
    });
}
