//! The endpoints that change what is served. Each parses its own dialect and answers in it.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::error::ApiError;
use super::{AdminState, Shared};
use crate::coherence::Pending;
use crate::invalidation::{Source, purge, webhook};
use crate::store::Switch;
use crate::tag::{EVERYTHING, TagList};

/// A larger body is parsed on another thread, so that hits go on meanwhile.
const PARSE_IN_PLACE: usize = 64 << 10;

/// Parsing takes several times a body's size, so large ones take turns.
static LARGE_PARSES: Semaphore = Semaphore::const_new(1);

type Reply = Result<Json<Value>, ApiError>;
type PurgeReply = Result<(StatusCode, Json<Value>), ApiError>;
type Payload = Result<Bytes, BytesRejection>;

pub async fn webhook(State(state): Shared, body: Payload) -> Reply {
    let body = body?;
    let live = state.proxy.live();
    let is_small = body.len() <= PARSE_IN_PLACE;
    let parse = move || webhook::parse(&body, &live.config.tables);
    let call = if is_small {
        parse()?
    } else {
        let _turn = LARGE_PARSES.acquire().await;
        tokio::task::spawn_blocking(parse)
            .await
            .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))??
    };
    let count = call.tags.len();
    let everything = call.tags.iter().any(|tag| tag == EVERYTHING);
    state.proxy.invalidator.invalidate(call.source, call.tags, call.settle).await?;
    if call.unmapped.is_empty() {
        return Ok(Json(
            json!({ "store": state.proxy.coherence.store_name(), "tags": count, "everything": everything }),
        ));
    }
    let message = format!("[[tables]] has no mapping for {}", Vec::from_iter(call.unmapped).join(", "));
    Err(match count {
        0 => ApiError::bad_request(message),
        _ => {
            ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{message}; the other rows were applied"))
        }
    })
}

pub async fn bypass(State(state): Shared, body: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Call {
        enabled: bool,
    }
    let Call { enabled } = serde_json::from_slice(&body?).map_err(ApiError::bad_request)?;
    let unavailable =
        |error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("Redis cannot be used: {error}"));
    state
        .proxy
        .coherence
        .set_bypass(if enabled { Switch::On } else { Switch::Off })
        .await
        .map_err(unavailable)?;
    tracing::warn!(enabled, "the bypass switch was set");
    Ok(Json(json!({ "bypass": enabled })))
}

/// A purge that has been applied or queued. Its client has committed its write by now, and some turn any
/// error into one for their own user, so a queued one is a success too.
struct Purged {
    status: StatusCode,
    /// For the clients that expect one.
    id: String,
}

async fn apply(state: &AdminState, tags: TagList) -> Purged {
    let status = match state.proxy.invalidator.invalidate(Source::Purge, tags, None).await {
        Ok(()) => StatusCode::OK,
        Err(Pending) => StatusCode::ACCEPTED,
    };
    Purged { status, id: format!("{:032x}", fastrand::u128(..)) }
}

async fn apply_and_confirm(state: &AdminState, tags: TagList) -> PurgeReply {
    let Purged { status, id } = apply(state, tags).await;
    let word = if status == StatusCode::OK { "ok" } else { "queued" };
    Ok((status, Json(json!({ "status": word, "id": id }))))
}

/// Takes `PURGE` and its kin on any path, since the path may be what is purged.
pub async fn purge_methods(State(state): Shared, request: Request, next: Next) -> Result<Response, ApiError> {
    if !purge::is_purge(request.method()) {
        return Ok(next.run(request).await);
    }
    let tag_headers = &state.proxy.live().config.tag_headers;
    let tags = purge::by_method(request.method(), request.uri(), request.headers(), tag_headers)?;
    Ok(apply_and_confirm(state, tags).await.into_response())
}

pub async fn fastly_key(
    State(state): Shared,
    Path((_, key)): Path<(String, String)>,
    headers: HeaderMap,
) -> PurgeReply {
    apply_and_confirm(state, purge::fastly(Some(&key), &headers, b"")?).await
}

pub async fn fastly_keys(State(state): Shared, headers: HeaderMap, body: Payload) -> PurgeReply {
    let keys = purge::fastly(None, &headers, &body?)?;
    let Purged { status, id } = apply(state, keys.clone()).await;
    Ok((status, Json(keys.iter().map(|key| (key, id.as_str())).collect())))
}

pub async fn fastly_all(State(state): Shared) -> PurgeReply {
    apply_and_confirm(state, TagList::everything()).await
}

pub async fn fastly_url(State(state): Shared, uri: Uri) -> PurgeReply {
    apply_and_confirm(state, purge::fastly_url(uri.path().trim_start_matches("/purge/"))?).await
}

pub async fn cloudflare(State(state): Shared, body: Payload) -> Response {
    match body.map_err(ApiError::from).and_then(|body| Ok(purge::cloudflare(&body)?)) {
        Ok(tags) => {
            let Purged { status, id } = apply(state, tags).await;
            (status, Json(json!({ "success": true, "errors": [], "messages": [], "result": { "id": id } })))
                .into_response()
        }
        Err(error) => {
            let errors = [json!({ "code": 1000 + error.status.as_u16(), "message": error.message })];
            error.with_body(json!({ "success": false, "errors": errors, "messages": [], "result": null }))
        }
    }
}
