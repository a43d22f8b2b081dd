//! Fills in a route's `invalidates`.

use std::sync::Arc;
use std::time::Duration;

use http::Response;

use crate::model::TagList;
use crate::net::body::Body;
use crate::proxy::bodies::buffer;
use crate::proxy::bodies::parsing::CodedBody;
use crate::proxy::caller::Caller;
use crate::proxy::fill::Services;
use crate::proxy::identity;
use crate::proxy::request::Exchange;
use crate::proxy::storage::Storage;
use crate::rules::{fields, write};
use crate::support::off_hit_path;
use crate::template::{Document, Input, RouteTemplate, Templates, Values};
use crate::upstream::origin::OriginReply;

/// Old entries are served until the body has been read, so a slow one is not waited for.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Invalidates {
    exchange: Arc<Exchange>,
    caller: Input<Caller>,
}

fn templates(exchange: &Exchange) -> Templates<'_> {
    exchange.config().routes.templates(exchange.uri.path(), |route| &route.invalidates)
}

impl Invalidates {
    /// Asks who calls before the write is sent, since the write may end the credential.
    pub async fn before_sending(services: &'static Services, exchange: &Arc<Exchange>) -> Self {
        let mut caller = Input::Unknown;
        if exchange.routes().flat_map(|route| &route.invalidates).any(RouteTemplate::reads_identity) {
            caller = off_hit_path(caller_of(services, exchange)).await;
        }
        Self { exchange: exchange.clone(), caller }
    }

    /// If the tags are in the response's body, that is read, and put back as it was.
    pub async fn tags(mut self, storage: &'static Storage, reply: &mut OriginReply) -> TagList {
        if let Input::Known(caller) = &self.caller {
            let is_contradicted = matches!(&reply, Ok(response) if caller.is_contradicted_by(&self.exchange, response.headers()));
            if is_contradicted || !off_hit_path(caller.is_in_same_partition(storage)).await {
                self.caller = Input::Unknown;
            }
        }
        let templates = templates(&self.exchange);
        match reply {
            Ok(response) if write::is_refused(response.status()) => TagList::default(),
            // A redirect or an error may follow a write that was applied, and does not show what that changed.
            Ok(response)
                if response.status().is_success() && templates.iter().any(RouteTemplate::reads_body) =>
            {
                let tags = off_hit_path(self.with_body(storage, response)).await;
                tags.unwrap_or_else(|| self.expand(&templates, Input::Unknown))
            }
            _ => self.expand(&templates, Input::Unknown),
        }
    }

    /// `None` if the body cannot be had.
    async fn with_body(&self, storage: &'static Storage, response: &mut Response<Body>) -> Option<TagList> {
        if fields::is_event_stream(response.headers()) {
            return None;
        }
        let body = buffer::tee_response(&storage.cache, response, BODY_TIMEOUT).await.ok()?;
        let this = self.clone();
        let expand = move |body: Option<&[u8]>| {
            let templates = templates(&this.exchange);
            this.expand(
                &templates,
                Document::of_body(body, &RouteTemplate::outline(templates.iter())).as_ref(),
            )
        };
        CodedBody::new(response.headers(), body, storage.cache.max_body()).parse(expand).await
    }

    fn expand(&self, templates: &Templates<'_>, body: Input<&Document>) -> TagList {
        let identity = self.caller.as_ref().map(|caller| caller.partition.text.as_str());
        templates.tags_of_write(Values {
            query: self.exchange.uri.query(),
            body,
            identity,
            ..Values::default()
        })
    }
}

async fn caller_of(services: &'static Services, exchange: &Arc<Exchange>) -> Input<Caller> {
    if !exchange.has_credentials() {
        return Input::Absent;
    }
    if !exchange.other_routes().all(|other| other.has_identity_of(exchange.route())) {
        return Input::Unknown;
    }
    let caller = identity::caller(services, exchange).await.ok().flatten();
    caller.map_or(Input::Unknown, Input::Known)
}
