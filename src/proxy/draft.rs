//! From the head of an origin's response to the entry that it will become.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderName, HeaderValue, Request, Response, header};
use http_body::Body as _;

use super::codec;
use super::exchange::Exchange;
use super::lookup::Read;
use crate::body::Body;
use crate::entry::{Content, Entry};
use crate::headers::Headers;
use crate::key::Key;
use crate::path::Spellings;
use crate::rules::encoding::{self, Coding};
use crate::rules::freshness::Timing;
use crate::rules::reason::Reason;
use crate::rules::storable::{self, Candidate, Scope};
use crate::rules::{conditional, tags};
use crate::tag::{self, MAX_TAG_BYTES, TagList};

/// An entry that lacks only its body.
pub struct Draft {
    pub content: Content,
    /// The headers that only the client whose request was sent gets.
    pub unshared: http::HeaderMap,
    pub tags: TagList,
    pub primary: Key,
}

impl Exchange {
    /// The request for a response that may be stored. It keeps the client's method and conditions.
    pub fn storable_request(&self) -> Request<Body> {
        let mut request = self.origin_request();
        let headers = request.headers_mut();
        encoding::restrict_to_decodable(headers);
        // What the origin cannot see, it cannot make the response depend on.
        match self.scan.credentials.headers().find(|(name, _)| name == header::COOKIE) {
            Some((_, counted)) => headers.insert(header::COOKIE, counted.clone()),
            None => headers.remove(header::COOKIE),
        };
        request
    }

    /// The request for the whole response, whatever part of it the client wants.
    pub fn fill_request(&self) -> Request<Body> {
        let mut request = self.storable_request();
        *request.method_mut() = http::Method::GET;
        if self.scan.conditional {
            conditional::remove_conditions(request.headers_mut());
        }
        request
    }
}

impl Draft {
    /// Decides whether a response can be stored, and if so decodes it. `confirmed` is the entry that a
    /// 304 has turned into this response.
    pub fn new(
        read: Read<'_>,
        response: &mut Response<Body>,
        confirmed: Option<&Entry>,
        timing: Timing,
        max_body: usize,
    ) -> Result<Self, Reason> {
        let (exchange, scope) = (read.exchange, read.shelf.scope);
        let (config, credentials, path) =
            (exchange.config(), &exchange.scan.credentials, exchange.uri.path());
        let mut limits = exchange.route().limits;
        let mut tags = tags::read(response.headers(), |name| config.tag_headers.contains(name))
            .map_err(|_| Reason::BadTags)?;
        // An ETag can miss a change that a tag caught, so the old tags stay.
        tags.extend(
            confirmed.into_iter().flat_map(|entry| entry.tags().iter()).filter(|tag| !tag::is_built_in(tag)),
        );
        let mut tagged = !tags.is_empty();
        let route_tags = config.routes.fill(path, |route| &route.tags);
        tags.extend(route_tags.iter());
        match scope {
            // Whether and how long access is remembered is for the endpoint alone to say.
            Scope::Identity => limits.route_ttl = None,
            _ => tagged = !tags.is_empty(),
        }
        if confirmed.is_some() {
            tags = tags.deduplicated();
        }
        if tags.len() > tags::MAX_TAGS + route_tags.len() || tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES)
        {
            return Err(Reason::BadTags);
        }

        let (status, headers, compress) =
            (response.status(), response.headers(), config.settings.cache.compress);
        let rules = &config.response_rules;
        let candidate = Candidate {
            status,
            headers,
            tagged,
            scope,
            credentials,
            query_secrets: &exchange.query_secrets(),
            timing,
            compress,
            rules,
            confirmed: confirmed.map(|entry| &entry.content),
        };
        let terms = storable::terms(&candidate, &limits)?;
        let length = response.body().size_hint();
        if length.lower() > max_body as u64 {
            return Err(Reason::TooLarge);
        }
        tags.add_location(&Spellings::of(path));
        terms.secrets.add_tags(&mut tags);

        let coding = Coding::of(response.headers()).filter(|_| terms.transformable);
        let compressible = coding.is_some()
            || confirmed.is_some_and(|entry| entry.content.compressible && terms.transformable)
            || (terms.transformable && encoding::is_worth_compressing(response.headers(), length.exact()));
        if let Some(coding) = coding {
            codec::decode(response, coding);
        }
        let headers = response.headers_mut();
        if compressible || headers.contains_key(header::CONTENT_ENCODING) {
            encoding::vary_on_encoding(headers);
        }
        add_date(headers, timing);
        let keeps_tags = config.settings.cache.keep_tag_headers;
        let is_stored = |name: &HeaderName| {
            name != header::AGE
                && name != header::CONTENT_LENGTH
                && (keeps_tags || !config.tag_headers.contains(name))
        };
        let unshared = rules.take_unshared(headers);
        let content = Content {
            status,
            headers: Headers::pack(headers, is_stored),
            body: bytes::Bytes::new(),
            variant: read.chooser().variant(terms.vary).shared(),
            public: terms.public,
            compressible,
            lifetime: terms.lifetime,
        };
        headers.extend(unshared.clone());
        Ok(Self { content, unshared, tags, primary: read.shelf.primary })
    }
}

/// RFC 9110, section 6.6.1: a response without a date is given the time of its arrival.
pub fn add_date(headers: &mut http::HeaderMap, timing: Timing) {
    if let header::Entry::Vacant(missing) = headers.entry(header::DATE)
        && let Ok(date) =
            HeaderValue::try_from(httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(timing.date)))
    {
        missing.insert(date);
    }
}
