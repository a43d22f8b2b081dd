//! The `value` of an entry in Redis: a format version, its head in postcard, and its body as it is.
//!
//! The structs here are the format. A change to one needs a new version.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use crate::model::{Content, Grace, Headers, Lifetime, Variant, Vary};

/// Earlier versions are not read: 1 was stored under rules that shared too much, and 2 was never released.
const FORMAT_VERSION: u8 = 3;
/// Room for a usual head.
const HEAD_BYTES: usize = 512;

#[derive(Deserialize, Serialize)]
struct Head<'a> {
    status: u16,
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a [u8])>,
    variant: StoredVariant<'a>,
    public: bool,
    compressible: bool,
    lifetime: StoredLifetime,
    asked_by: Option<u32>,
    body_length: u64,
}

#[derive(Deserialize, Serialize)]
struct StoredVariant<'a> {
    #[serde(borrow)]
    vary: Vec<&'a str>,
    is_strict: bool,
    selection: Option<[u8; 32]>,
    selectors: Vec<(&'a str, u32)>,
    is_personal: bool,
}

/// Three moments and three graces, in milliseconds.
#[derive(Deserialize, Serialize)]
struct StoredLifetime {
    born: u64,
    fresh_until: u64,
    keep_until: u64,
    while_revalidating: u64,
    on_error: u64,
    when_unreachable: u64,
    needs_full_fetch: bool,
}

pub fn encode(content: &Content) -> Option<Vec<u8>> {
    let head = Head {
        status: content.status.as_u16(),
        headers: content.headers.to_text(),
        variant: StoredVariant::new(&content.variant),
        public: content.public,
        compressible: content.compressible,
        lifetime: StoredLifetime::new(&content.lifetime),
        asked_by: content.asked_by,
        body_length: content.body.len() as u64,
    };
    let mut value = Vec::with_capacity(HEAD_BYTES + content.body.len());
    value.push(FORMAT_VERSION);
    postcard::to_extend(&head, &mut value).ok()?;
    value.extend_from_slice(&content.body);
    Some(value)
}

/// `None` for anything unreadable.
pub fn decode(value: &[u8]) -> Option<Content> {
    let (head, body): (Head<'_>, _) =
        postcard::take_from_bytes(value.strip_prefix(&[FORMAT_VERSION])?).ok()?;
    let mut headers = HeaderMap::new();
    for (name, value) in head.headers {
        headers.try_append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?).ok()?;
    }
    Some(Content {
        status: StatusCode::from_u16(head.status).ok()?,
        headers: Headers::pack(&headers, |_| true),
        body: (body.len() as u64 == head.body_length).then(|| Bytes::copy_from_slice(body))?,
        variant: head.variant.parse()?.shared(),
        public: head.public,
        compressible: head.compressible,
        lifetime: head.lifetime.parse(),
        asked_by: head.asked_by,
    })
}

impl<'a> StoredVariant<'a> {
    fn new(variant: &'a Variant) -> Self {
        Self {
            vary: variant.vary.names.iter().map(HeaderName::as_str).collect(),
            is_strict: variant.vary.is_strict,
            selection: variant.selection.map(Into::into),
            selectors: variant.selectors.iter().map(|(name, digest)| (name.as_str(), *digest)).collect(),
            is_personal: variant.is_personal,
        }
    }

    fn parse(self) -> Option<Variant> {
        let names = self.vary.into_iter().map(|name| name.parse().ok());
        let selectors = self.selectors.into_iter().map(|(name, digest)| Some((name.parse().ok()?, digest)));
        Some(Variant {
            vary: Vary::new(names.collect::<Option<_>>()?, self.is_strict),
            selection: self.selection.map(Into::into),
            selectors: selectors.collect::<Option<_>>()?,
            is_personal: self.is_personal,
        })
    }
}

impl StoredLifetime {
    fn new(lifetime: &Lifetime) -> Self {
        let Lifetime { born, fresh_until, keep_until, grace, needs_full_fetch } = *lifetime;
        let Grace { while_revalidating, on_error, when_unreachable } = grace;
        Self {
            born,
            fresh_until,
            keep_until,
            while_revalidating,
            on_error,
            when_unreachable,
            needs_full_fetch,
        }
    }

    fn parse(self) -> Lifetime {
        let Self {
            born,
            fresh_until,
            keep_until,
            while_revalidating,
            on_error,
            when_unreachable,
            needs_full_fetch,
        } = self;
        Lifetime {
            born,
            fresh_until,
            keep_until,
            needs_full_fetch,
            grace: Grace { while_revalidating, on_error, when_unreachable },
        }
    }
}
