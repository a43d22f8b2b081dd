//! From a response to an entry: it is admitted by its head, and sealed with its body.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Response, header};
use http_body::Body as _;

use super::fetch::Fetched;
use crate::body::Body;
use crate::coherence::Stamp;
use crate::entry::{Content, Entry};
use crate::headers::Headers;
use crate::path::Spellings;
use crate::proxy::codec;
use crate::proxy::read::Read;
use crate::rules::encoding::{self, Coding};
use crate::rules::reason::{Cause, Reason};
use crate::rules::storable::{self, Candidate, Scope, Terms};
use crate::rules::{freshness, tags};
use crate::tag::{self, MAX_TAG_BYTES, TagList};
use crate::time::steady_time;

/// The verdict that a response may be stored.
pub struct Admitted {
    terms: Terms,
    tags: TagList,
}

/// An entry that lacks only its body.
pub struct Draft {
    content: Content,
    tags: TagList,
    pub stamp: Stamp,
    confirmed: Option<Arc<Entry>>,
    /// The headers that only the client whose request was sent gets.
    unshared: HeaderMap,
}

impl Admitted {
    /// Fails with why the response cannot be stored.
    pub fn by_head(read: &Read, fetched: &Fetched) -> Result<Self, Cause> {
        let exchange = &read.exchange;
        let config = exchange.config();
        let mut tags = origin_tags(read, fetched)?;
        let is_tagged_by_origin = !tags.is_empty();
        let route_tags = config.routes.fill(exchange.uri.path(), |route| &route.tags);
        if route_tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES) {
            return Err(Reason::BadTags.into());
        }
        tags.extend(route_tags.iter());

        // Whether and how long access is remembered is for the identity endpoint alone to say.
        let is_identity = read.key.scope == Scope::Identity;
        let mut limits = exchange.route().limits;
        limits.route_ttl = limits.route_ttl.filter(|_| !is_identity);
        let candidate = Candidate {
            status: fetched.response.status(),
            headers: fetched.response.headers(),
            tagged: if is_identity { is_tagged_by_origin } else { !tags.is_empty() },
            scope: read.key.scope,
            credentials: &exchange.scan.credentials,
            query_secrets: &|| exchange.query_secrets(),
            timing: fetched.timing,
            compress: config.settings.cache.compress,
            rules: &config.response_rules,
            confirmed: fetched.confirmed.as_deref().map(|entry| &entry.content),
        };
        let terms = storable::terms(&candidate, &limits)?;
        if fetched.response.body().size_hint().lower() > read.proxy.cache.max_body() as u64 {
            return Err(Reason::TooLarge.into());
        }
        tags.add_location(&Spellings::of(exchange.uri.path()));
        terms.secrets.add_tags(&mut tags);
        Ok(Self { terms, tags })
    }

    /// Brings the response into the form in which it is stored, and drafts its entry.
    pub fn prepare(self, read: &Read, fetched: Fetched) -> (Draft, Response<Body>) {
        let Self { terms, tags } = self;
        let Fetched { mut response, confirmed, stamp, timing } = fetched;
        let config = read.exchange.config();
        let coding = Coding::of(response.headers()).filter(|_| terms.transformable);
        let compressible = terms.transformable
            && (coding.is_some()
                || confirmed.as_ref().is_some_and(|entry| entry.content.compressible)
                || encoding::is_worth_compressing(response.headers(), response.body().size_hint().exact()));
        if let Some(coding) = coding {
            codec::decode(&mut response, coding);
        }
        let status = response.status();
        let headers = response.headers_mut();
        if compressible || headers.contains_key(header::CONTENT_ENCODING) {
            encoding::vary_on_encoding(headers);
        }
        freshness::add_date(headers, timing);

        let unshared = config.response_rules.unshared(headers);
        let is_stored = |name: &HeaderName| {
            let is_hidden_tags = !config.settings.cache.keep_tag_headers && config.tag_headers.contains(name);
            name != header::AGE
                && name != header::CONTENT_LENGTH
                && !is_hidden_tags
                && !unshared.contains_key(name)
        };
        let vary = read.proxy.cache.common_vary(read.key.digest, terms.vary, timing.received);
        let content = Content {
            status,
            headers: Headers::pack(headers, is_stored),
            body: Bytes::new(),
            variant: read.exchange.chooser().variant(vary).shared(),
            public: terms.public,
            compressible,
            lifetime: terms.lifetime,
        };
        (Draft { content, tags, stamp, confirmed, unshared }, response)
    }
}

impl Draft {
    /// The entry, and the headers that it does not hold.
    pub fn seal(self, read: &Read, body: Bytes) -> (Arc<Entry>, HeaderMap) {
        let content = Content { body, ..self.content };
        let entry = read.proxy.cache.new_entry(self.stamp, content, &self.tags, steady_time());
        if let Some(confirmed) = &self.confirmed {
            entry.adopt_forms(confirmed);
        }
        (entry, self.unshared)
    }
}

/// The tags in the response's headers. An ETag can miss a change that a tag caught, so after a 304 the old ones stay.
fn origin_tags(read: &Read, fetched: &Fetched) -> Result<TagList, Reason> {
    let tag_headers = &read.exchange.config().tag_headers;
    let mut tags = tags::read(fetched.response.headers(), |name| tag_headers.contains(name))
        .map_err(|_| Reason::BadTags)?;
    if let Some(entry) = &fetched.confirmed {
        tags.extend(entry.tags().iter().filter(|tag| !tag::is_built_in(tag)));
        tags = tags.deduplicated();
    }
    if tags.len() > tags::MAX_TAGS_AFTER_UPDATES { Err(Reason::BadTags) } else { Ok(tags) }
}
