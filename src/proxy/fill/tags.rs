//! The tags of a fill: from the response's headers, and from the route's templates. `admit.rs` adds the rest.

use bytes::Bytes;
use http::{HeaderMap, StatusCode, response};

use crate::config::Identity;
use crate::model::{Entry, Spellings, TagList};
use crate::proxy::bodies::parsing::CodedBody;
use crate::proxy::lookup::Read;
use crate::rules::graphql::Contents;
use crate::rules::reason::{Cause, Reason};
use crate::rules::storable::Scope;
use crate::rules::{fields, tags};
use crate::template::{Document, Input, RouteTemplate, Templates, Values};

/// An ETag can miss a change that a tag caught, so after a 304 the old tags stay.
pub fn of_head(read: &Read, headers: &HeaderMap, confirmed: Option<&Entry>) -> Result<TagList, Reason> {
    let tag_headers = &read.exchange.config().tag_headers;
    let mut tags = tags::read(headers, |name| tag_headers.contains(name)).map_err(|_| Reason::BadTags)?;
    if let Some(entry) = confirmed {
        tags.extend(entry.tags().of_data());
        tags = tags.deduplicated();
    }
    if tags.len() > tags::MAX_TAGS_AFTER_UPDATES { Err(Reason::BadTags) } else { Ok(tags) }
}

/// What the settings say about a read's tags.
pub struct Tagging<'a> {
    read: &'a Read,
    /// Each of these must give a tag.
    required: Templates<'a>,
    /// An identity's answer also gets what the endpoint's own route can give it.
    optional: Templates<'a>,
}

impl<'a> Tagging<'a> {
    pub fn of(read: &'a Read) -> Self {
        let of_path = read.exchange.config().routes.templates(read.exchange.uri.path(), |route| &route.tags);
        match identity(read) {
            Some(identity) => Self { read, required: Templates::of(&identity.tags), optional: of_path },
            None => Self { read, required: of_path, optional: Templates::default() },
        }
    }

    pub fn has_templates(&self) -> bool {
        self.required.iter().next().is_some()
    }

    pub fn needs_body(&self) -> bool {
        self.read.exchange.is_graphql() || self.templates().any(RouteTemplate::reads_body)
    }

    fn templates(&self) -> impl Iterator<Item = &RouteTemplate> {
        self.required.iter().chain(self.optional.iter())
    }

    /// `is_page` says that a body which is not JSON has no values.
    fn tags_with_body(&self, body: Option<&[u8]>, is_page: bool) -> Result<TagList, Cause> {
        if self.read.exchange.is_graphql() && body.map(Contents::of) != Some(Contents::Data) {
            return Err(Reason::GraphQlErrors.into());
        }
        let body = body.filter(|_| self.templates().any(RouteTemplate::reads_body));
        match Document::of_body(body, &RouteTemplate::outline(self.templates())) {
            Input::Unknown if is_page => self.tags(Input::Absent),
            document => self.tags(document.as_ref()),
        }
    }

    /// Fails with why the response cannot be stored.
    pub fn tags(&self, body: Input<&Document>) -> Result<TagList, Cause> {
        let exchange = &self.read.exchange;
        let identity = match &self.read.caller {
            Some(caller) => Input::Known(caller.partition.text.as_str()),
            None if self.read.key.scope == Scope::Identity || !exchange.has_credentials() => Input::Absent,
            None => Input::Unknown,
        };
        let values = Values { query: exchange.uri.query(), body, identity, ..Values::default() };
        let mut tags = TagList::default();
        // A value that is missing is excused there, but one that could not be read is not.
        if let Err(template) = self.optional.add_tags_of_read(values, &mut tags)
            && template.reads_body()
            && matches!(body, Input::Unknown)
        {
            return Err(Cause::blaming(Reason::NoTag, [&template.source]));
        }
        self.required
            .add_tags_of_read(values, &mut tags)
            .map_err(|template| Cause::blaming(Reason::NoTag, [&template.source]))?;
        let tags = tags.deduplicated();
        if tags::are_within_limits(&tags) { Ok(tags) } else { Err(Reason::BadTags.into()) }
    }
}

/// For a read whose [`Tagging::needs_body`]. `headers` say how the body is coded.
pub async fn of_body(
    read: &Read,
    status: StatusCode,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<TagList, Cause> {
    // An error page or a redirect shows no data, whatever else it says.
    let is_page = !status.is_success() && !fields::media_type(headers).ends_with(b"json");
    let owned = read.clone();
    let tags = move |body: Option<&[u8]>| Tagging::of(&owned).tags_with_body(body, is_page);
    CodedBody::new(headers, body, read.storage.cache.max_body())
        .parse(tags)
        .await
        .unwrap_or(Err(Reason::BadTags.into()))
}

/// The tags that a response would have had as an entry.
pub async fn of_unstored(read: &Read, head: &response::Parts, body: Bytes) -> Result<TagList, Cause> {
    let mut tags = of_head(read, &head.headers, None)?;
    tags.append(&of_body(read, head.status, &head.headers, body).await?);
    tags.add_location(&Spellings::of(read.exchange.uri.path()));
    read.exchange.scan.credentials.of_entry().and(read.exchange.query_secrets()).add_entry_tags(&mut tags);
    Ok(tags)
}

/// The endpoint that this read asks, if it is the proxy's own question about a caller.
pub fn identity(read: &Read) -> Option<&Identity> {
    read.exchange.route().identity.as_ref().filter(|_| read.key.scope == Scope::Identity)
}
