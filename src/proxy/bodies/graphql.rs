//! Looks at what a GraphQL response says, where its status does not tell.

use std::time::Duration;

use http::Response;
use http_body::Body as _;

use super::buffer;
use super::parsing::CodedBody;
use crate::cache::Cache;
use crate::net::body::{self, Body};
use crate::rules::fields;
use crate::rules::graphql::Contents;

/// A response without data is small, and comes at once.
const TIMEOUT: Duration = Duration::from_millis(250);

/// `None` for a response that is large, slow or no JSON. The response stays whole.
pub async fn peek(cache: &'static Cache, response: &mut Response<Body>) -> Option<Contents> {
    let is_json = fields::media_type(response.headers()).ends_with(b"json");
    if !is_json || response.body().size_hint().lower() > body::SMALL as u64 {
        return None;
    }
    let bytes = buffer::tee_response(cache, response, TIMEOUT).await.ok()?;
    *response.body_mut() = body::full(bytes.clone());
    CodedBody::new(response.headers(), bytes, cache.max_body()).parse(|body| body.map(Contents::of)).await?
}
