//! The commands that talk to a running proxy's admin API.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::{Request, header};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::body;
use crate::config::{ProxySettings, Secret, Settings, UpstreamSettings, UpstreamUrl};
use crate::origin::{Origin, OriginRequest, Patience};
use crate::proxy::Explanation;
use crate::telemetry::RouteMetrics;
use crate::upstream::Upstream;

pub struct AdminClient {
    admin: Upstream,
    url: UpstreamUrl,
    token: Option<Secret>,
    timeout: Duration,
}

impl AdminClient {
    pub fn new(address: Option<String>, timeout: Duration, settings: &Settings) -> anyhow::Result<Self> {
        let listen = settings.admin.listen;
        let local = if listen.ip().is_unspecified() {
            SocketAddr::from((Ipv4Addr::LOCALHOST, listen.port()))
        } else {
            listen
        };
        let address = address.unwrap_or_else(|| local.to_string());
        let url = if address.contains("://") { address } else { format!("http://{address}") };
        let url = UpstreamUrl::new(&url).context("--admin must be host:port, or a URL without a path")?;
        let token = match (&settings.admin.token, &settings.admin.token_file) {
            (None, Some(file)) => Secret::read_lines(file)?.into_iter().next(),
            (token, _) => token.clone(),
        };
        let patient = UpstreamSettings { response_timeout: timeout * 2, ..UpstreamSettings::default() };
        Ok(Self { admin: Upstream::new(&url, &patient)?, url, token, timeout })
    }

    async fn post(&self, path: &str, payload: Value) -> anyhow::Result<Value> {
        let mut head = Request::post(path).header(header::HOST, self.url.authority.as_str());
        if let Some(token) = &self.token {
            head = head.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let head = head.body(())?;
        let exchange = async {
            let request = OriginRequest {
                head: Box::new(move || head.clone()),
                body: body::full(payload.to_string()),
                patience: Patience::GiveUp,
                route: &RouteMetrics::new(path),
                limits: &ProxySettings::default(),
                client_left: &false.into(),
            };
            let (head, body) = self.admin.send(request).await.ok()?.into_parts();
            Some((head.status, body.collect().await.ok()?.to_bytes()))
        };
        let address = &self.url.authority;
        let limit = humantime::format_duration(self.timeout);
        let (status, body) = tokio::time::timeout(self.timeout, exchange)
            .await
            .map_err(|_| anyhow!("the admin API at {address} did not answer within {limit}, and may still act on this; see --timeout"))?
            .with_context(|| format!("the admin API at {address} does not answer; is tagcache running there?"))?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status == http::StatusCode::UNAUTHORIZED {
            bail!("{status}: set the admin token in TAGCACHE_ADMIN__TOKEN, or pass --config");
        }
        if !status.is_success() {
            bail!("{status}: {}", reply["error"].as_str().unwrap_or("is this the admin listener?"));
        }
        Ok(reply)
    }

    pub async fn invalidate(&self, call: Value) -> anyhow::Result<String> {
        let reply = self.post("/invalidate", call).await?;
        let store =
            reply["store"].as_str().context("the answer names no store; is this the admin listener?")?;
        ensure!(reply["tags"] != 0, "nothing was invalidated, since every argument is empty");
        let done = if reply["soft"] == true { "Soft-purged" } else { "Invalidated" };
        Ok(format!("{done} on the {store} store.\n"))
    }

    pub async fn bypass(&self, enabled: bool) -> anyhow::Result<String> {
        let reply = self.post("/bypass", json!({ "enabled": enabled })).await?;
        let is_on =
            reply["bypass"].as_bool().context("the answer names no state; is this the admin listener?")?;
        Ok(if is_on { "Bypass is on: nothing is served or stored.\n" } else { "Bypass is off.\n" }.to_owned())
    }

    pub async fn explain(&self, url: &str, headers: &[String]) -> anyhow::Result<String> {
        let report: Explanation =
            serde_json::from_value(self.post("/explain", json!({ "url": url, "headers": headers })).await?)?;
        let verdict = match (&report.tier, report.age, report.ttl) {
            (Some(tier), Some(age), Some(ttl)) => {
                format!("cached in {tier}, {age} s old, fresh for {ttl} s more")
            }
            _ => "not cached".to_owned(),
        };
        let mut text = format!("{} is {verdict}\n\n", report.url);
        writeln!(text, "reason  {}: {}", report.reason, report.explanation)?;
        report.fix.iter().try_for_each(|fix| writeln!(text, "fix     {fix}"))?;
        report.settling.iter().try_for_each(|settling| writeln!(text, "settle  {settling}"))?;
        writeln!(text, "route   {}", report.route.as_deref().unwrap_or("none"))?;
        report.key.iter().try_for_each(|part| writeln!(text, "key     {}: {}", part.name, part.value))?;
        for tag in report.tags {
            // A tag may hold control characters, which a terminal would act on.
            write!(text, "tag     {}", tag.tag.replace(char::is_control, "\u{fffd}"))?;
            match tag.last_invalidation {
                Some(last) => writeln!(
                    text,
                    "  (invalidated {} by {})",
                    humantime::format_rfc3339_seconds(last.time),
                    last.source
                )?,
                None => writeln!(text)?,
            }
        }
        Ok(text)
    }
}
