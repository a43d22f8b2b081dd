//! Fills in a route's `invalidates`. A template that gives no tag invalidates everything.

use std::sync::Arc;
use std::time::Duration;

use http::Response;

use crate::body::Body;
use crate::origin::OriginReply;
use crate::proxy::read::Read;
use crate::proxy::request::Exchange;
use crate::proxy::{Proxy, fill, json_body, off_hit_path};
use crate::rules::{fields, write};
use crate::tag::TagList;
use crate::template::{Document, Partition, RouteTemplate, Templates, Values};

/// Old entries are served until the body has been read, so a slow one is not waited for.
const BODY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Invalidates {
    exchange: Arc<Exchange>,
    partition: Option<Arc<Partition>>,
}

fn templates(exchange: &Exchange) -> Templates<'_> {
    exchange.config().routes.templates(exchange.uri.path(), |route| &route.invalidates)
}

impl Invalidates {
    /// Asks who calls before the write is sent, since the write may end the credential.
    pub async fn before_sending(proxy: &'static Proxy, exchange: &Arc<Exchange>) -> Self {
        let mut partition = None;
        if exchange.route().invalidates.iter().any(RouteTemplate::reads_identity) {
            let read = off_hit_path(Read::begin(proxy, exchange)).await.ok();
            partition = read.and_then(|read| Some(read.caller?.partition));
        }
        Self { exchange: exchange.clone(), partition }
    }

    /// If the tags are in the response's body, that is read, and put back as it was.
    pub async fn tags(&self, proxy: &'static Proxy, reply: &mut OriginReply) -> TagList {
        let templates = templates(&self.exchange);
        match reply {
            Ok(response) if write::is_refused(response.status()) => TagList::default(),
            Ok(response) if templates.iter().any(RouteTemplate::reads_body) => {
                off_hit_path(self.with_body(proxy, response)).await
            }
            _ => self.fill(&templates, None),
        }
    }

    async fn with_body(&self, proxy: &'static Proxy, response: &mut Response<Body>) -> TagList {
        let without_body = || self.fill(&templates(&self.exchange), None);
        if fields::is_event_stream(response.headers()) {
            return without_body();
        }
        let buffering = fill::tee_response(&proxy.cache, response, BODY_PATIENCE);
        let Ok(body) = buffering.await else { return without_body() };
        let this = self.clone();
        let fill = move |body: Option<&Document>| this.fill(&templates(&this.exchange), body);
        let outline = RouteTemplate::outline(templates(&self.exchange).iter());
        let tags =
            json_body::read_json(response.headers(), body, proxy.cache.max_body(), outline, fill).await;
        tags.unwrap_or_else(TagList::everything)
    }

    fn fill(&self, templates: &Templates<'_>, body: Option<&Document>) -> TagList {
        let identity = self.partition.as_ref().map(|partition| partition.text.as_str());
        let values = Values { query: self.exchange.uri.query(), body, identity, ..Values::default() };
        let mut tags = TagList::default();
        match templates.add_tags(values, &mut tags) {
            Ok(()) => tags,
            Err(template) => {
                tracing::debug!(
                    template = template.source,
                    "a write's template gave no tag, so everything is invalidated"
                );
                TagList::everything()
            }
        }
    }
}
