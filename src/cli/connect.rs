//! `tagcache check --connect`: tries each server that the settings name.

use anyhow::{Context, anyhow, ensure};
use http::{HeaderValue, Request, Uri, header};

use crate::config::{Config, ProxySettings, SqlTags, UpstreamUrl};
use crate::net::body;
use crate::postgres;
use crate::sql::{SECRET_HEADER, SqlReport};
use crate::store::redis::RedisStore;
use crate::telemetry::RouteMetrics;
use crate::upstream::Upstream;
use crate::upstream::origin::{Origin, OriginRequest, Patience};

/// Prints a line for each server to standard error, and fails if any cannot be used.
pub async fn try_servers(config: &Config) -> anyhow::Result<()> {
    let settings = &config.settings;
    let mut outcomes = Vec::new();
    let mut origins = Vec::new();
    for url in config.routes.iter().filter_map(|route| route.upstream.as_ref()) {
        if !origins.contains(&url) {
            origins.push(url);
            let origin = Upstream::new(url, &settings.upstream)?;
            let outcome = origin.check_connection().await;
            outcomes.push((format!("the origin at {}", url.authority), outcome.map(|()| None)));
            let is_asked =
                config.routes.iter().any(|route| route.sql && route.upstream.as_ref() == Some(url));
            if let Some(sql) = config.sql.as_ref().filter(|_| is_asked) {
                let outcome = try_middleware(&origin, url, sql, &settings.proxy).await;
                outcomes.push((format!("the middleware at {}", url.authority), outcome.map(|()| None)));
            }
        }
    }
    if let Some(url) = &settings.redis.url {
        let outcome =
            async { RedisStore::open(url, settings, settings.admin.listen).await?.check_connection().await }
                .await;
        outcomes.push((format!("Redis at {url}"), outcome.map(|()| None).map_err(Into::into)));
    }
    if let Some(url) = &settings.postgres.url {
        let outcome = postgres::check_connection(config).await;
        outcomes.push((format!("Postgres at {url}, and its triggers"), outcome));
    }
    for (server, outcome) in &outcomes {
        match outcome {
            Ok(None) => eprintln!("ok: {server}"),
            Ok(Some(advice)) => eprintln!("ok: {server}, but {advice}"),
            Err(error) => eprintln!("failed: {server}: {error:#}"),
        }
    }
    ensure!(outcomes.iter().all(|(_, outcome)| outcome.is_ok()), "not every server can be used");
    Ok(())
}

/// Asks for a path that no API has, since the middleware also reports on a 404.
async fn try_middleware(
    origin: &Upstream,
    url: &UpstreamUrl,
    sql: &SqlTags,
    limits: &ProxySettings,
) -> anyhow::Result<()> {
    const PATH: &str = "/tagcache-check";
    let host = HeaderValue::from_str(url.authority.as_str())?;
    let head = || {
        let mut head = Request::new(());
        *head.uri_mut() = Uri::from_static(PATH);
        head.headers_mut().extend([(header::HOST, host.clone()), (SECRET_HEADER, sql.secret_header.clone())]);
        head
    };
    let request = OriginRequest {
        head: Box::new(head),
        body: body::empty(),
        patience: Patience::GiveUp,
        route: &RouteMetrics::new(PATH),
        pattern: PATH,
        limits,
        client_left: &false.into(),
    };
    let response = origin.send(request).await.map_err(|error| anyhow!(error.reason().explanation()))?;
    let missing = "it sent no report, so the middleware is not loaded, or has another TAGCACHE_SQL__SECRET";
    SqlReport::decode(response.extensions().get().context(missing)?)
        .map(drop)
        .map_err(|refusal| anyhow!("its report is unusable: {}", refusal.detail))
}
