//! The body of a request that may be a read: a QUERY, a SEARCH, or a POST on a route that says so.

use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::time::{Instant, timeout_at};

use super::exchange::{Exchange, QueryBody};
use crate::model::{Key, KeyBuilder};
use crate::net::body::{self, Body};
use crate::upstream::origin::OriginError;

pub enum Gathered {
    Whole(QueryBody),
    /// It is past the limit or has trailers. This is all of it, as a stream.
    Streaming(Body),
}

pub async fn gather(exchange: &Exchange, mut body: Body) -> Result<Gathered, OriginError> {
    let settings = &exchange.config().settings;
    let limit = settings
        .cache
        .max_query_body
        .min(settings.proxy.max_request_body.unwrap_or(settings.cache.max_query_body));
    if body.size_hint().lower() > limit.as_u64() {
        return Ok(Gathered::Streaming(body));
    }
    let deadline = Instant::now() + settings.proxy.client_timeout;
    let mut buffer = Vec::with_capacity(body.size_hint().lower() as usize);
    while !body.is_end_stream() {
        let frame = timeout_at(deadline, body.frame()).await.map_err(|_| OriginError::BrokenUpload)?;
        let Some(frame) = frame.transpose().map_err(|_| OriginError::BrokenUpload)? else { break };
        match frame.data_ref() {
            Some(chunk) if (buffer.len() + chunk.len()) as u64 <= limit.as_u64() => {
                buffer.extend_from_slice(chunk)
            }
            _ => {
                let read = stream::iter([Frame::data(buffer.into()), frame].map(Ok));
                return Ok(Gathered::Streaming(body::stream(StreamBody::new(
                    read.chain(BodyStream::new(body)),
                ))));
            }
        }
    }
    let digest = digest(&exchange.method, &exchange.headers, &buffer);
    Ok(Gathered::Whole(QueryBody { bytes: buffer.into(), digest }))
}

fn digest(method: &Method, headers: &HeaderMap, body: &[u8]) -> Key {
    let mut digest = KeyBuilder::default();
    digest.part(method.as_str()).part(body);
    for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING] {
        for line in headers.get_all(&name) {
            digest.part(&name).part(line);
        }
    }
    digest.finish()
}
