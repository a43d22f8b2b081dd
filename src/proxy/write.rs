//! A write: sent once, and answered only when its invalidation holds.

use http::{Method, Response};
use hyper::body::Incoming;
use tokio::sync::{Notify, oneshot};

use super::Proxy;
use super::answer::{Answer, Payload};
use super::exchange::Exchange;
use crate::body::Body;
use crate::invalidation::Source;
use crate::rules::reason::Reason;
use crate::rules::write::{self, OPEN_SETTLE, Write};
use crate::tag::TagList;
use crate::time::wall_time;

impl Proxy {
    /// The work is a task of its own, so that a client that leaves cannot cancel the invalidation.
    pub(super) async fn write(&'static self, exchange: &Exchange, body: Incoming) -> Answer {
        let (client, answer) = oneshot::channel();
        self.writes.spawn(self.carry_out(exchange.clone(), body, client));
        answer.await.unwrap_or(Answer::error(Reason::OriginBroken))
    }

    /// A response to a read can end a credential too, as a log-out by GET does.
    pub(super) async fn end_credentials(&self, exchange: &Exchange, answer: Answer) -> Answer {
        let Payload::Origin(response) = &answer.payload else { return answer };
        let mut tags = TagList::default();
        exchange.scan.credentials.ended_by(response.headers(), wall_time()).add_tags(&mut tags);
        match self.invalidator.invalidate(Source::Write, tags, None).await {
            Ok(()) => answer,
            Err(_) => Answer { reason: Reason::Pending, ..answer },
        }
    }

    async fn carry_out(&self, exchange: Exchange, body: Incoming, client: oneshot::Sender<Answer>) {
        let late = Notify::new();
        let mut reply =
            std::pin::pin!(exchange.upstream().send(exchange.request_with(Some(body)), Some(&late)));
        tokio::select! {
            biased;
            reply = &mut reply => drop(client.send(self.conclude(&exchange, reply).await)),
            () = late.notified() => {
                let _ = client.send(self.conclude(&exchange, Err(Reason::OriginTimeout)).await);
                // The origin may still apply it, and only its answer has the tags.
                self.conclude(&exchange, reply.await).await;
            }
        }
    }

    async fn conclude(&self, exchange: &Exchange, reply: Result<Response<Body>, Reason>) -> Answer {
        let (config, path) = (exchange.config(), exchange.uri.path());
        let method = exchange
            .scan
            .method_override
            .as_ref()
            .filter(|_| matches!(exchange.method, Method::GET | Method::HEAD | Method::POST));
        let method = method.unwrap_or(&exchange.method);
        match reply {
            Ok(_) | Err(Reason::OriginBroken | Reason::OriginUnreadable | Reason::OriginTimeout) => {}
            // An origin need not read a DELETE's body before it acts.
            Err(Reason::BrokenUpload | Reason::UploadTooLarge) if method == Method::DELETE => {}
            Err(never_fully_sent) => return Answer::error(never_fully_sent),
        }
        let write = Write {
            method,
            host: &String::from_utf8_lossy(exchange.host()),
            path,
            secrets: &exchange.scan.credentials.secrets().and(exchange.query_secrets()),
            route_tags: &config.routes.fill(path, |route| &route.invalidates),
            tag_headers: &config.tag_headers,
            upstream_host: exchange.upstream().url.authority.as_str(),
        };
        let head = reply.as_ref().ok().map(|response| (response.status(), response.headers()));
        let has_lost_tags = matches!(reply, Err(Reason::OriginUnreadable));
        let tags = if has_lost_tags { TagList::everything() } else { write.tags(head) };
        let reason = if tags.is_empty() { Reason::Refused } else { Reason::Acknowledged };
        let is_open = write::is_open(head.map(|(status, _)| status));
        let settle = is_open.then(|| OPEN_SETTLE.max(config.settings.invalidation.settle));
        let answer = reply.map_or_else(Answer::error, |response| Answer::origin(reason, response));
        match self.invalidator.invalidate(Source::Write, tags, settle).await {
            Ok(()) => answer,
            Err(_) => Answer { reason: Reason::Pending, ..answer },
        }
    }
}
