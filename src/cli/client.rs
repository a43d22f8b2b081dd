//! The commands that talk to a running proxy's admin API.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::{Request, header, request};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::print;
use crate::admin::SOURCE_HEADER;
use crate::config::{ProxySettings, Secret, Settings, UpstreamSettings, UpstreamUrl};
use crate::insight::{EntryFilter, EntryList};
use crate::net::body;
use crate::telemetry::RouteMetrics;
use crate::upstream::Upstream;
use crate::upstream::origin::{Origin, OriginRequest, Patience};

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
        self.call(Request::post(path), payload.to_string()).await
    }

    async fn get(&self, url: &str) -> anyhow::Result<Value> {
        self.call(Request::get(url), String::new()).await
    }

    async fn call(&self, head: request::Builder, payload: String) -> anyhow::Result<Value> {
        let mut head = head.header(header::HOST, self.url.authority.as_str()).header(SOURCE_HEADER, "cli");
        if let Some(token) = &self.token {
            head = head.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        let head = head.body(())?;
        let exchange = async {
            let request = OriginRequest {
                head: Box::new(move || head.clone()),
                body: body::full(payload),
                patience: Patience::GiveUp,
                pattern: "",
                route: &RouteMetrics::new("admin"),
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
        for warning in reply["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            eprintln!("warning: {warning}");
        }
        let what = if reply["everything"] == true { " everything" } else { "" };
        let done = if reply["soft"] == true { "Soft-purged" } else { "Invalidated" };
        Ok(format!("{done}{what} on the {store} store.\n"))
    }

    pub async fn bypass(&self, enabled: bool) -> anyhow::Result<String> {
        let reply = self.post("/bypass", json!({ "enabled": enabled })).await?;
        let is_on =
            reply["bypass"].as_bool().context("the answer names no state; is this the admin listener?")?;
        Ok(if is_on { "Bypass is on: nothing is served or stored.\n" } else { "Bypass is off.\n" }.to_owned())
    }

    pub async fn explain(&self, url: &str, headers: &[String]) -> anyhow::Result<String> {
        print::explanation(serde_json::from_value(
            self.post("/explain", json!({ "url": url, "headers": headers })).await?,
        )?)
    }

    pub async fn advise(&self) -> anyhow::Result<String> {
        print::advice(serde_json::from_value(self.get("/advice").await?)?)
    }

    pub async fn entries(&self, filter: EntryFilter) -> anyhow::Result<String> {
        let given = [
            ("tag", filter.tag),
            ("path", filter.path),
            ("limit", filter.limit.map(|limit| limit.to_string())),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let reply = self.get(&format!("/entries?{query}")).await?;
        print::entries(reply["replica"].as_str().unwrap_or_default(), EntryList::deserialize(&reply)?)
    }
}
