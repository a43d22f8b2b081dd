//! The `value` of an item in Redis: a format version, then the item in postcard.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use crate::entry::{Clock, Content, Entry, Lifetime, Millis};
use crate::headers::Headers;
use crate::store::{Item, Variants};
use crate::tag::TagList;

const FORMAT_VERSION: u8 = 1;

/// An entry's body follows this, as it is.
#[derive(Deserialize, Serialize)]
enum Head<'a> {
    Entry {
        status: u16,
        #[serde(borrow)]
        headers: Vec<(&'a str, &'a [u8])>,
        vary: Vec<&'a str>,
        public: bool,
        compressible: bool,
        lifetime: Lifetime,
        body_length: usize,
    },
    Variants(Vec<&'a str>),
}

pub fn encode(item: &Item) -> Option<Vec<u8>> {
    fn names(names: &[HeaderName]) -> Vec<&str> {
        names.iter().map(HeaderName::as_str).collect()
    }
    let (head, body) = match item {
        Item::Variants(variants) => (Head::Variants(names(&variants.names)), &[][..]),
        Item::Entry(entry) => {
            let Content { status, headers, body, vary, public, compressible, lifetime } = &entry.content;
            let head = Head::Entry {
                status: status.as_u16(),
                headers: headers.to_text(),
                vary: names(vary),
                public: *public,
                compressible: *compressible,
                lifetime: *lifetime,
                body_length: body.len(),
            };
            (head, &body[..])
        }
    };
    let mut value = Vec::with_capacity(body.len() + 512);
    value.push(FORMAT_VERSION);
    value = postcard::to_extend(&head, value).ok()?;
    value.extend_from_slice(body);
    Some(value)
}

/// `None` for anything unreadable. `expires` is when Redis drops the item, by this replica's wall clock.
pub fn decode(value: &[u8], tags: &TagList, stamp: Clock, expires: Millis) -> Option<Item> {
    let names = |names: Vec<&str>| names.into_iter().map(|name| name.parse().ok()).collect::<Option<_>>();
    match postcard::take_from_bytes(value.strip_prefix(&[FORMAT_VERSION])?).ok()? {
        (Head::Variants(vary), _) => {
            Some(Item::Variants(Arc::new(Variants { names: names(vary)?, stored: Box::default() })))
        }
        (Head::Entry { status, headers, vary, public, compressible, mut lifetime, body_length }, body) => {
            let mut map = HeaderMap::new();
            for (name, value) in headers {
                map.try_append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value).ok()?)
                    .ok()?;
            }
            lifetime.shorten(lifetime.keep_until.saturating_sub(expires));
            let content = Content {
                status: StatusCode::from_u16(status).ok()?,
                headers: Headers::pack(&map, |_| true),
                body: (body.len() == body_length).then(|| Bytes::copy_from_slice(body))?,
                vary: names(vary)?,
                public,
                compressible,
                lifetime,
            };
            Some(Item::Entry(Arc::new(Entry::new(content, tags, stamp))))
        }
    }
}
