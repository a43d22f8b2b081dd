//! `/history`: recent invalidations across the fleet.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiError;
use super::state::{Parameters, Shared};
use crate::model::{EVERYTHING, Spellings, TagList};
use crate::store::{Force, LogRecord};
use crate::support::time::millis;

const TAGS_SHOWN: usize = 100;
const USUAL_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HistoryFilter {
    /// Exactly this tag.
    tag: Option<String>,
    /// Part of a tag, or a path.
    search: Option<String>,
    limit: Option<usize>,
}

pub async fn history(
    State(state): Shared,
    parameters: Parameters<HistoryFilter>,
) -> Result<Json<Value>, ApiError> {
    let HistoryFilter { tag, search, limit } = parameters?.0;
    let [exact, part] =
        [&tag, &search].map(|text| text.as_deref().map(str::trim).filter(|text| !text.is_empty()));
    // These are the tags by which an invalidation would end that path's entries.
    let mut location = TagList::default();
    if let Some(path) = part.filter(|part| part.starts_with('/')) {
        location.add_location(&Spellings::of_typed(path));
    }
    let is_wanted = |tag: &str| {
        exact == Some(tag)
            || part.is_some_and(|part| tag.contains(part))
            || location.iter().any(|own| own == tag)
    };
    let records = state.proxy.storage.coherence.history().await;
    let mut found = records.iter().filter(|record| {
        exact.or(part).is_none()
            || record.invalidation.tags.iter().any(|tag| is_wanted(tag) || tag == EVERYTHING)
    });
    let shown = found.by_ref().take(limit.unwrap_or(USUAL_LIMIT).min(MAX_LIMIT));
    let shown: Vec<_> = shown.map(|record| describe(record, is_wanted)).collect();
    Ok(Json(json!({ "invalidations": shown, "more": found.next().is_some() })))
}

fn describe(record: &LogRecord, is_wanted: impl Fn(&str) -> bool) -> Value {
    let invalidation = &record.invalidation;
    // The tags that were searched for come first, so that they are not among those cut off.
    let (wanted, others): (Vec<_>, Vec<_>) = invalidation.tags.iter().partition(|tag| is_wanted(tag));
    json!({
        "time": humantime::format_rfc3339_millis(record.when()).to_string(),
        "source": invalidation.source,
        "soft": invalidation.force == Force::Soft,
        "settle_ms": millis(invalidation.settle),
        "tag_count": invalidation.tags.len(),
        "tags": Vec::from_iter(wanted.into_iter().chain(others).take(TAGS_SHOWN)),
    })
}
