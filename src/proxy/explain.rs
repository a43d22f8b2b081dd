//! Walks a request through the proxy's own steps, and reports why it is or is not cached.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, header};
use serde::{Deserialize, Serialize};

use super::draft::Draft;
use super::exchange::{Exchange, Intent};
use super::lookup::{Lookup, Read};
use super::{Proxy, record};
use crate::coherence::Validity;
use crate::entry::Entry;
use crate::key::Key;
use crate::rules::freshness::Timing;
use crate::rules::query;
use crate::rules::reason::Reason;
use crate::rules::storable::Scope;
use crate::server::Client;
use crate::tag::TagList;
use crate::time::steady_time;

#[derive(Default, Deserialize, Serialize)]
pub struct Explanation {
    pub url: String,
    pub route: Option<String>,
    pub key: Vec<KeyPart>,
    pub cached: bool,
    pub tier: Option<String>,
    pub age: Option<u64>,
    pub ttl: Option<i64>,
    pub reason: String,
    pub explanation: String,
    pub fix: Option<String>,
    /// The request headers that keep it from the stored variants.
    #[serde(default)]
    pub differs_in: Vec<String>,
    pub tags: Vec<TagReport>,
}

#[derive(Deserialize, Serialize)]
pub struct KeyPart {
    pub name: String,
    pub value: String,
}

#[derive(Deserialize, Serialize)]
pub struct TagReport {
    pub tag: String,
    pub last_invalidation: Option<LastInvalidation>,
}

#[derive(Deserialize, Serialize)]
pub struct LastInvalidation {
    #[serde(with = "humantime_serde")]
    pub time: SystemTime,
    pub source: String,
}

impl Explanation {
    fn add_key_part(&mut self, name: &str, value: impl Into<String>) {
        self.key.push(KeyPart { name: name.to_owned(), value: value.into() });
    }

    /// Only values that cannot be secrets are shown as they are.
    fn describe_key(&mut self, read: Read<'_>) {
        let exchange = read.exchange;
        let digest = |value: &HeaderValue| format!("digest {}", &Key::of(value).to_string()[..12]);
        self.add_key_part("upstream", exchange.upstream().url.authority.as_str());
        self.add_key_part("host", String::from_utf8_lossy(exchange.host()));
        self.add_key_part("url", self.url.clone());
        for (name, value) in &exchange.scan.keyed {
            let is_public = ["origin", "x-forwarded-host", "x-forwarded-proto", "x-forwarded-port"]
                .contains(&name.as_str());
            let shown =
                value.to_str().ok().filter(|_| is_public).map_or_else(|| digest(value), str::to_owned);
            self.add_key_part(name.as_str(), shown);
        }
        match read.shelf.scope {
            Scope::Credential => {
                exchange
                    .scan
                    .credentials
                    .headers()
                    .for_each(|(name, value)| self.add_key_part(name.as_str(), digest(value)));
            }
            Scope::Partition => self.add_key_part("partition", "as the identity endpoint names it"),
            Scope::Everyone | Scope::Identity => {}
        }
        self.add_key_part("digest", read.shelf.primary.to_string());
    }

    fn describe_entry(&mut self, entry: &Entry, tier: &str) -> (Reason, TagList) {
        let (now, lifetime) = (steady_time(), &entry.content.lifetime);
        (self.cached, self.tier) = (true, Some(tier.to_owned()));
        (self.age, self.ttl) =
            (Some(now.saturating_sub(lifetime.born) / 1000), Some(lifetime.seconds_left(now)));
        for (name, _) in &entry.content.variant.selectors {
            self.add_key_part("vary", name.as_str());
        }
        (Reason::Fresh, entry.tags().clone())
    }
}

impl Proxy {
    /// If nothing fresh is stored, it asks the origin once and does not store the answer.
    pub async fn explain(&'static self, uri: Uri, mut headers: HeaderMap) -> Explanation {
        let live = self.live();
        let usual_host = self.usual_host.lock().clone();
        let listener = || live.config.settings.proxy.listen.to_string().parse().ok();
        if let Some(host) = usual_host.or_else(listener) {
            headers.entry(header::HOST).or_insert(host);
        }
        let client =
            Client { ip: Ipv4Addr::LOCALHOST.into(), tls: live.config.tls.is_some(), is_ambiguous: false };
        let (mut head, ()) = Request::new(()).into_parts();
        (head.uri, head.headers) = (uri, headers);
        let exchange = Exchange::new(live, head, client);

        let route =
            Some(exchange.route()).filter(|route| route.is_configured()).map(|route| route.pattern.clone());
        let mut report = Explanation { url: query::redacted(&exchange.uri), route, ..Explanation::default() };
        let (reason, tags) =
            self.trace(&exchange, &mut report).await.unwrap_or_else(|reason| (reason, TagList::default()));
        report.reason = reason.name().to_owned();
        report.explanation = reason.explanation().to_owned();
        if reason == Reason::Variant {
            report.explanation += &format!(" It differs in: {}.", report.differs_in.join(", "));
        }
        report.fix = reason.fix().map(str::to_owned);
        if reason == Reason::Credentials {
            let names: Vec<_> = exchange.scan.credentials.headers().map(|(name, _)| name.as_str()).collect();
            report.explanation += &format!(" The credential is in: {}.", names.join(", "));
        }
        report.tags = self.last_invalidations(&tags.deduplicated()).await;
        report
    }

    async fn trace(
        &'static self,
        exchange: &Exchange,
        report: &mut Explanation,
    ) -> Result<(Reason, TagList), Reason> {
        match exchange.intent(&crate::body::empty()) {
            Intent::Read => {}
            Intent::Write => return Err(Reason::Method),
            Intent::Pass(reason) | Intent::Refuse(reason) => return Err(reason),
        }
        let synced = self.coherence.synced(exchange.arrived).await;
        if self.coherence.is_bypassed() {
            return Err(Reason::Bypass);
        }
        let read =
            Read::new(exchange, self.identify(exchange, synced).await.map_err(|answer| answer.reason)?);
        report.describe_key(read);
        let miss = match self.look_up(read, synced) {
            Lookup::Fresh(held) => return Ok(report.describe_entry(&held.entry, "memory")),
            Lookup::Miss(miss) => match self.look_in_store(read, miss).await {
                Lookup::Fresh(held) => return Ok(report.describe_entry(&held.entry, "redis")),
                Lookup::Miss(miss) => miss,
            },
        };
        if let Some(entry) = self.stored_for_usual_clients(read).filter(|_| miss.reason == Reason::Variant) {
            return Ok(report.describe_entry(&entry, "memory"));
        }
        report.differs_in = miss.differs_in.iter().map(ToString::to_string).collect();
        let sent = steady_time();
        let mut response = exchange.upstream().send(exchange.fill_request(), None).await?;
        let draft = Draft::new(
            read,
            &mut response,
            None,
            Timing { sent, received: steady_time(), date: crate::time::wall_time() },
            self.cache.max_body(),
        )?;
        // A body of unknown length shows only by being read whether it fits.
        record::sample(response.into_body(), self.cache.max_body(), exchange.upstream().response_timeout())
            .await?;
        Ok((miss.reason, draft.tags))
    }

    /// Nearly every client negotiates, so a question that does not is taken to be about any of them.
    fn stored_for_usual_clients(&self, read: Read<'_>) -> Option<Arc<Entry>> {
        let is_left_open = |name: &HeaderName| {
            [header::ACCEPT, header::ACCEPT_LANGUAGE].contains(name)
                && !read.exchange.headers.contains_key(name)
        };
        let primary = read.shelf.primary;
        let (variant, differences) = read.nearest(self.cache.variants(primary))?;
        let (entry, validity) = self.cache.find(primary, |_| variant.selection).entry?;
        let is_usable = validity == Validity::Valid && entry.is_fresh(steady_time()) && read.may_use(&entry);
        (is_usable && differences.iter().all(is_left_open)).then_some(entry)
    }

    async fn last_invalidations(&self, tags: &TagList) -> Vec<TagReport> {
        let mut latest: HashMap<&str, Option<LastInvalidation>> =
            tags.iter().map(|tag| (tag, None)).collect();
        for record in self.coherence.history().await {
            for tag in record.invalidation.tags.iter() {
                if let Some(unseen @ None) = latest.get_mut(tag) {
                    *unseen = Some(LastInvalidation {
                        time: record.when(),
                        source: record.invalidation.source.clone(),
                    });
                }
            }
        }
        tags.iter()
            .map(|tag| TagReport { tag: tag.to_owned(), last_invalidation: latest.remove(tag).flatten() })
            .collect()
    }
}
