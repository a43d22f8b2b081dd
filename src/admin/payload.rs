//! The body of an admin call. Handling one takes several times its size, so large ones take turns.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use http::StatusCode;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::error::ApiError;

pub const MAX_BODY: usize = 16 << 20;
/// A full batch of invalidations from a peer is below this.
const SMALL_BODY: usize = 128 << 10;
/// For a small body, and again for the rest of a large one.
const TIMEOUT: Duration = Duration::from_secs(30);

static TURN: Semaphore = Semaphore::const_new(1);
/// A signature can be checked only against the whole body. Those who have proved nothing yet hold up nobody else.
static STRANGERS_TURN: Semaphore = Semaphore::const_new(1);

/// Its turn lasts for as long as any clone of these bytes.
#[derive(Clone)]
pub struct RequestBody(pub Bytes);

struct InTurn {
    bytes: Vec<u8>,
    _turn: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for InTurn {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl RequestBody {
    pub fn is_large(&self) -> bool {
        self.0.len() > SMALL_BODY
    }

    pub async fn of_stranger(request: &mut Request) -> Result<Self, ApiError> {
        Self::read(request, &STRANGERS_TURN).await
    }

    async fn read(request: &mut Request, turns: &'static Semaphore) -> Result<Self, ApiError> {
        let body = request.body_mut();
        let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
        let mut bytes = Vec::new();
        let mut turn = None;
        if !timeout(TIMEOUT, read_up_to(SMALL_BODY, body, &mut bytes)).await.map_err(late)?? {
            turn = turns.acquire().await.ok();
            bytes.reserve_exact((body.size_hint().lower() as usize).min(MAX_BODY));
            if !timeout(TIMEOUT, read_up_to(MAX_BODY, body, &mut bytes)).await.map_err(late)?? {
                return Err(too_large());
            }
        }
        Ok(Self(Bytes::from_owner(InTurn { bytes, _turn: turn })))
    }
}

/// Returns whether that is all of it.
async fn read_up_to(
    limit: usize,
    body: &mut axum::body::Body,
    bytes: &mut Vec<u8>,
) -> Result<bool, ApiError> {
    while bytes.len() <= limit {
        let Some(frame) = body.frame().await.transpose().map_err(ApiError::bad_request)? else {
            return Ok(true);
        };
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
    }
    Ok(false)
}

impl<S: Sync> FromRequest<S> for RequestBody {
    type Rejection = ApiError;

    async fn from_request(mut request: Request, _: &S) -> Result<Self, ApiError> {
        match request.extensions_mut().remove() {
            Some(read_for_its_signature) => Ok(read_for_its_signature),
            None => Self::read(&mut request, &TURN).await,
        }
    }
}

pub fn too_large() -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format_args!("one call takes at most {} MiB", MAX_BODY >> 20),
    )
}
