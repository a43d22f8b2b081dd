//! Decides what a write invalidates, from how far it got and what the origin said.

use std::time::Duration;

use http::Method;

use crate::config::Route;
use crate::model::{TagList, TagRules};
use crate::proxy::answer::Answer;
use crate::proxy::request::Exchange;
use crate::rules::credentials::Secrets;
use crate::rules::write::{self, OPEN_SETTLE, Reach, Write};
use crate::support::time::wall_time;
use crate::upstream::origin::{Delivery, OriginReply};

pub struct Effect {
    pub tags: TagList,
    /// `None` for the usual time.
    pub settle: Option<Duration>,
}

impl Effect {
    /// `None` if the origin cannot have acted on the request. `route_tags` are its `invalidates`, filled in.
    /// `differing_rules` are those that not every replica has.
    pub fn of(
        exchange: &Exchange,
        reply: &OriginReply,
        mut route_tags: TagList,
        differing_rules: Option<&TagRules>,
    ) -> Option<Self> {
        let config = exchange.config();
        let open_settle = Some(OPEN_SETTLE.max(config.settings.invalidation.settle));
        let method = widest_method(exchange);
        let head = match reply {
            Ok(response) => Some((response.status(), response.headers())),
            Err(error) => match error.delivery() {
                Delivery::NotSent => return None,
                // An origin need not read a DELETE's body before it acts.
                Delivery::HeadOnly if method != Method::DELETE => return None,
                Delivery::HeadOnly | Delivery::Unanswered => None,
                Delivery::AnswerLost => {
                    return Some(Self { tags: TagList::everything(), settle: open_settle });
                }
            },
        };
        let reach_of = |route: &Route| match differing_rules {
            Some(rules) if rules.has(route.reach_rule()) => Reach::Relatives,
            _ => route.write_reach,
        };
        let reach = exchange.routes().map(reach_of).max().unwrap_or(Reach::Relatives);
        if let Some(rules) = differing_rules {
            route_tags.append(&rules.tags());
        }
        let credentials = &exchange.scan.credentials;
        let secrets = match (reach, head) {
            (Reach::Relatives, Some((status, _))) if write::is_refused(status) => {
                credentials.of_refused_write(exchange.query_secrets())
            }
            (Reach::Relatives, _) => credentials.of_write().and(exchange.query_secrets()),
            (Reach::Exact | Reach::TagsOnly, _) => Secrets::default(),
        };
        let ended =
            head.map(|(_, headers)| credentials.ended_by(headers, &config.response_rules, wall_time()));
        let secrets = secrets.and(ended.unwrap_or_default());
        let write = Write {
            reach,
            method,
            host: &String::from_utf8_lossy(exchange.host()),
            path: exchange.uri.path(),
            secrets: &secrets,
            route_tags: &route_tags,
            tag_headers: &config.tag_headers,
            upstream_host: exchange.target().url.authority.as_str(),
        };
        let is_open = write::is_open(head.map(|(status, _)| status));
        Some(Self { tags: write.tags(head), settle: open_settle.filter(|_| is_open) })
    }

    /// The one write that any other request can turn out to be: its response ends a credential.
    /// Such a response is never stored.
    pub fn of_log_out(exchange: &Exchange, answer: &Answer) -> Option<Self> {
        let credentials = &exchange.scan.credentials;
        let response = answer.origin_response().filter(|_| !credentials.is_empty())?;
        let mut tags = TagList::default();
        credentials
            .ended_by(response.headers(), &exchange.config().response_rules, wall_time())
            .add_tags(&mut tags);
        (!tags.is_empty()).then_some(Self { tags, settle: None })
    }
}

/// The origin may or may not heed a method override, so the one that can change more counts.
fn widest_method(exchange: &Exchange) -> &Method {
    let wider = exchange
        .scan
        .method_override
        .as_ref()
        .filter(|other| write::breadth(other) > write::breadth(&exchange.method));
    wider.unwrap_or(&exchange.method)
}
