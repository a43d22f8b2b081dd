//! Reads a response's body for the templates that take values from it.

use bytes::Bytes;
use http::{HeaderMap, Response, header};
use http_body_util::{BodyExt, Limited};
use tokio::sync::Semaphore;

use super::codec;
use crate::body;
use crate::rules::encoding::Coding;
use crate::template::{Document, Input, Outline};

/// A larger body is parsed on another thread, so that hits go on meanwhile.
const PARSE_IN_PLACE: usize = 256 << 10;

/// Parsing takes many times a body's size, so large ones take turns.
static LARGE_PARSES: Semaphore = Semaphore::const_new(2);

/// Gives `read` the body as JSON. An empty one is absent, and one that is not JSON or is too large is unknown.
/// `headers` say how it is coded, and `max_body` limits what it may decode to.
pub async fn read_json<T: Send + 'static>(
    headers: &HeaderMap,
    body: Bytes,
    max_body: usize,
    outline: Outline,
    read: impl FnOnce(Input<&Document>) -> T + Send + 'static,
) -> Option<T> {
    match decoded(headers, body, max_body).await {
        None => Some(read(Input::Unknown)),
        Some(body) if body.trim_ascii().is_empty() => Some(read(Input::Absent)),
        Some(body) => {
            let parse =
                move |body: &[u8]| Document::parse(body, &outline).map_or(Input::Unknown, Input::Known);
            in_turn(body.len(), move || read(parse(&body).as_ref())).await
        }
    }
}

/// Runs `parse`, which reads this many bytes.
pub async fn in_turn<T: Send + 'static>(
    size: usize,
    parse: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if size <= PARSE_IN_PLACE {
        return Some(parse());
    }
    let turn = LARGE_PARSES.acquire().await;
    let parse_in_turn = move || {
        let _turn = turn;
        parse()
    };
    tokio::task::spawn_blocking(parse_in_turn).await.ok()
}

pub async fn decoded(headers: &HeaderMap, body: Bytes, max_body: usize) -> Option<Bytes> {
    if headers.get(header::CONTENT_ENCODING).is_none_or(|coding| coding == "identity") {
        return Some(body);
    }
    let mut response = Response::new(body::full(body));
    codec::decode(&mut response, Coding::of(headers)?);
    Some(Limited::new(response.into_body(), max_body).collect().await.ok()?.to_bytes())
}
