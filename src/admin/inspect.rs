//! The endpoints that only look: status, history, audit findings, explain and metrics.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, RawQuery, State};
use axum::response::IntoResponse;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::{Payload, Shared};
use crate::proxy::{self, Explanation};
use crate::store::{Force, LogRecord};
use crate::tag::EVERYTHING;
use crate::time::millis;

const TAGS_SHOWN: usize = 100;
const MAX_HEADERS: usize = 100;

pub async fn status(State(state): Shared) -> Json<Value> {
    let mut status = json!(state.proxy.cache.status());
    status["version"] = env!("CARGO_PKG_VERSION").into();
    status["audit_sample"] = state.proxy.live().config.settings.audit.sample.into();
    Json(status)
}

pub async fn metrics(State(state): Shared) -> impl IntoResponse {
    state.proxy.cache.status().set_gauges();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], state.metrics.render())
}

pub async fn audit(State(state): Shared) -> Json<Value> {
    Json(json!({ "findings": state.proxy.audit.findings() }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    tag: Option<String>,
    limit: Option<usize>,
}

pub async fn history(
    State(state): Shared,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Json<Value>, ApiError> {
    let Query(Search { tag, limit }) =
        search.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    let wanted = tag.as_deref().map(str::trim).filter(|tag| !tag.is_empty());
    let describe = |record: &LogRecord| {
        let tags = &record.invalidation.tags;
        // The tag that was searched for comes first, so that it is never among those cut off.
        let shown: Vec<_> = tags
            .iter()
            .filter(|tag| Some(*tag) == wanted)
            .take(1)
            .chain(tags.iter().filter(|tag| Some(*tag) != wanted))
            .take(TAGS_SHOWN)
            .collect();
        json!({
            "time": humantime::format_rfc3339_millis(record.when()).to_string(),
            "source": record.invalidation.source,
            "soft": record.invalidation.force == Force::Soft,
            "settle_ms": millis(record.invalidation.settle),
            "tag_count": tags.len(),
            "tags": shown,
        })
    };
    let records = state.proxy.coherence.history().await;
    let found = records.iter().filter(|record| {
        wanted.is_none_or(|wanted| {
            record.invalidation.tags.iter().any(|tag| tag == wanted || tag == EVERYTHING)
        })
    });
    let found: Vec<_> = found.take(limit.unwrap_or(100).min(1000)).map(|record| describe(record)).collect();
    Ok(Json(json!({ "invalidations": found })))
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    url: String,
    #[serde(default)]
    headers: Vec<String>,
}

pub async fn explain_query(state: Shared, RawQuery(query): RawQuery) -> Result<Json<Explanation>, ApiError> {
    let mut question = Question::default();
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*name {
            "url" => question.url = value.into_owned(),
            "header" => question.headers.push(value.into_owned()),
            _ => {
                return Err(ApiError::bad_request(
                    "the parameters are url and header; percent-encode their values",
                ));
            }
        }
    }
    explain(state, question).await
}

pub async fn explain_body(state: Shared, Payload(body): Payload) -> Result<Json<Explanation>, ApiError> {
    // The parser's message could quote a header, and so a credential.
    let malformed = |_| ApiError::bad_request(r#"the body must be {"url": "…", "headers": ["Name: value"]}"#);
    explain(state, serde_json::from_slice(&body).map_err(malformed)?).await
}

async fn explain(State(state): Shared, question: Question) -> Result<Json<Explanation>, ApiError> {
    let url = question.url.trim();
    let uri = url.parse::<Uri>().ok().filter(|uri| url.starts_with('/') || uri.scheme().is_some());
    let uri =
        uri.ok_or_else(|| ApiError::bad_request("url must be a path such as /books/1, or a full URL"))?;
    if question.headers.len() > MAX_HEADERS {
        return Err(ApiError::bad_request(format_args!("a request has at most {MAX_HEADERS} headers")));
    }
    let mut headers = HeaderMap::new();
    for (index, line) in question.headers.iter().enumerate() {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
        });
        let (name, value) = parsed
            .ok_or_else(|| ApiError::bad_request(format_args!("header {} must be Name: value", index + 1)))?;
        headers.append(name, value);
    }
    Ok(Json(proxy::explain(state.proxy, uri, headers).await))
}
