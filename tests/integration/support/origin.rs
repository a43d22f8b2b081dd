//! A scripted origin that records its requests and can hold its responses back.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tagcache::net::body::{self, Body};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::client::Headers;
use super::eventually;

/// Enough for any scenario; load tests only count the rest.
const MAX_RECORDED: usize = 2000;

#[derive(Clone, Debug)]
pub struct Seen {
    /// Counts the origin's requests from 1.
    pub number: usize,
    pub method: String,
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn is_read(&self) -> bool {
        self.method == "GET"
    }

    /// The response that it asks for in `reply-status`, `reply-body` and, for headers, other `reply-*`.
    pub fn obey(&self) -> Response<Body> {
        let status = self.header("reply-status").map_or(200, |status| status.parse().unwrap());
        let mut response =
            respond(status, &[], self.header("reply-body").unwrap_or(&self.number.to_string()));
        for (name, value) in &self.headers {
            if let Some(name) =
                name.as_str().strip_prefix("reply-").filter(|name| !["status", "body"].contains(name))
            {
                response.headers_mut().append(name.parse::<http::HeaderName>().unwrap(), value.clone());
            }
        }
        response
    }
}

pub fn respond(status: u16, headers: Headers<'_>, body: impl ToString) -> Response<Body> {
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(*name, value.as_bytes());
    }
    response.body(body::full(body.to_string())).unwrap()
}

/// A body whose second part comes after a pause.
pub fn slow(start: impl Into<Bytes>, pause: Duration, rest: impl Into<Bytes>) -> Body {
    let [start, rest] = [start.into(), rest.into()].map(|part| Ok::<_, Infallible>(Frame::data(part)));
    let late = stream::once(tokio::time::sleep(pause).map(|()| rest));
    body::stream(StreamBody::new(stream::iter([start]).chain(late)))
}

type Script = Box<dyn Fn(&Seen) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

struct State {
    script: Script,
    seen: Mutex<(usize, Vec<Seen>)>,
    /// The requests up to this number are answered.
    released: watch::Sender<usize>,
}

pub struct Origin {
    pub address: SocketAddr,
    state: Arc<State>,
}

impl Origin {
    /// A response with a `Duration` among its extensions is sent that much later.
    pub async fn new(script: impl Fn(&Seen) -> Response<Body> + Send + Sync + 'static) -> Self {
        Self::asynchronous(move |seen| std::future::ready(script(seen))).await
    }

    pub async fn asynchronous<F>(script: impl Fn(&Seen) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::on_port(0, script).await
    }

    pub async fn on_port<F>(port: u16, script: impl Fn(&Seen) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::at(([127, 0, 0, 1], port).into(), script).await
    }

    pub async fn at<F>(address: SocketAddr, script: impl Fn(&Seen) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let listener = tagcache::server::bind(address).unwrap();
        let state = Arc::new(State {
            script: Box::new(move |seen| script(seen).boxed()),
            seen: Mutex::default(),
            released: watch::Sender::new(usize::MAX),
        });
        let origin = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let state = state.clone();
                let service = service_fn(move |request| answer(state.clone(), request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        origin
    }

    /// Answers everything with these headers and the request's number.
    pub async fn with(headers: Headers<'static>) -> Self {
        Self::new(move |seen| respond(200, headers, seen.number)).await
    }

    /// Answers `/name` with the tag `name` and the request's number.
    pub async fn tagged_by_url() -> Self {
        Self::new(|seen| respond(200, &[("cache-tags", &seen.url[1..])], seen.number)).await
    }

    /// Answers as each request asks; see [`Seen::obey`].
    pub async fn obedient() -> Self {
        Self::new(Seen::obey).await
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn count(&self) -> usize {
        self.state.seen.lock().0
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().1.clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }

    /// From now on, responses are made but not sent.
    pub fn hold(&self) {
        self.release_up_to(self.count());
    }

    pub fn release_up_to(&self, number: usize) {
        self.state.released.send_replace(number);
    }

    pub fn release(&self) {
        self.release_up_to(usize::MAX);
    }

    pub async fn wait_for(&self, count: usize) {
        eventually(&format!("the origin has {count} requests"), async || self.count() >= count).await;
    }
}

async fn answer(state: Arc<State>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let Ok(body) = body.collect().await else { return Ok(respond(400, &[], "")) };
    let mut seen = Seen {
        number: 0,
        method: head.method.to_string(),
        url: head.uri.to_string(),
        headers: head.headers,
        body: body.to_bytes(),
    };
    let response = {
        let (count, recorded) = &mut *state.seen.lock();
        *count += 1;
        seen.number = *count;
        recorded.extend((*count <= MAX_RECORDED).then(|| seen.clone()));
        (state.script)(&seen)
    }
    .await;
    let _ = state.released.subscribe().wait_for(|released| *released >= seen.number).await;
    if let Some(delay) = response.extensions().get::<Duration>() {
        tokio::time::sleep(*delay).await;
    }
    Ok(response)
}

/// An origin that answers its bodiless requests with these bytes in turn. It hangs up after a reply
/// that ends in `<close>`. Returns its URL and the request lines that it has read.
pub async fn raw_origin(replies: &[&str]) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, requests) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let mut replies = replies.iter().map(|reply| reply.to_string()).collect::<Vec<_>>().into_iter();
    let seen = requests.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut lines = BufReader::new(socket).lines();
            while let Ok(Some(request_line)) = lines.next_line().await {
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                seen.lock().push(request_line);
                let reply = replies.next().unwrap_or("<close>".into());
                lines.get_mut().write_all(reply.trim_end_matches("<close>").as_bytes()).await.unwrap();
                if reply.ends_with("<close>") {
                    break;
                }
            }
        }
    });
    (url, requests)
}
