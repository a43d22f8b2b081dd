//! `tagcache check --connect`: tries each server that the settings name.

use anyhow::ensure;

use crate::config::Config;
use crate::postgres;
use crate::store::redis::RedisStore;
use crate::upstream::Upstream;

/// Prints a line for each server to standard error, and fails if any cannot be used.
pub async fn try_servers(config: &Config) -> anyhow::Result<()> {
    let settings = &config.settings;
    let mut outcomes = Vec::new();
    let mut origins = Vec::new();
    for url in config.routes.iter().filter_map(|route| route.upstream.as_ref()) {
        if !origins.contains(&url) {
            origins.push(url);
            let outcome = Upstream::new(url, &settings.upstream)?.check_connection().await;
            outcomes.push((format!("the origin at {}", url.authority), outcome.map(|()| None)));
        }
    }
    if let Some(url) = &settings.redis.url {
        let outcome =
            async { RedisStore::open(url, settings, settings.admin.listen).await?.check_connection().await }
                .await;
        outcomes.push((format!("Redis at {url}"), outcome.map(|()| None).map_err(Into::into)));
    }
    if let Some(url) = &settings.postgres.url {
        let outcome = postgres::check_connection(&settings.postgres, &config.tables).await;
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
