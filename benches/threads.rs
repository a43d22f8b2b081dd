//! Hits a second on one thread and on two, without sockets, which would hide what the threads share.
//! It prints the two rates for each case, as JSON.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Request, Response, Uri};
use tagcache::coherence::Coherence;
use tagcache::config::{Config, Settings};
use tagcache::insight::Insight;
use tagcache::invalidation::Invalidator;
use tagcache::net::body;
use tagcache::proxy::Proxy;
use tagcache::server::Client;
use tagcache::support::forever;
use tagcache::upstream::origin::{Origin, OriginReply, OriginRequest};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MANY_URLS: usize = 5000;
const BODY_BYTES: usize = 1500;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(200);
const HITS_BETWEEN_LOOKS_AT_THE_CLOCK: usize = 256;
const HEADERS: [(&str, &str); 4] = [
    ("host", "api.test"),
    ("user-agent", "okhttp/4.12.0"),
    ("accept", "application/json"),
    ("accept-language", "en-GB"),
];

struct Api;

impl Origin for Api {
    fn send<'a>(&'a self, _: OriginRequest<'a>) -> BoxFuture<'a, OriginReply> {
        let mut response = Response::new(body::full(vec![b' '; BODY_BYTES]));
        let headers = [
            ("content-type", "application/json"),
            ("cache-control", "max-age=3600"),
            ("cache-tags", "a b c d"),
            ("etag", "\"1\""),
        ];
        response.headers_mut().extend(headers.map(header));
        // A name that comes off the wire has a reference count, unlike a static one.
        let own_name = HeaderName::from_bytes(b"x-powered-by");
        response.headers_mut().extend(own_name.map(|name| (name, HeaderValue::from_static("Express"))));
        Box::pin(async { Ok(response) })
    }
}

fn header((name, value): (&'static str, &'static str)) -> (HeaderName, HeaderValue) {
    (HeaderName::from_static(name), HeaderValue::from_static(value))
}

fn start_proxy() -> anyhow::Result<&'static Proxy> {
    let mut settings = Settings::default();
    settings.upstream.url = Some("http://api".into());
    let coherence = forever(Coherence::new(&settings, None));
    let invalidator = forever(Invalidator::new(coherence, &settings));
    let proxy = Proxy::new(
        Config::of(settings)?,
        coherence,
        invalidator,
        Box::new(|_, _| Ok(Arc::new(Api))),
        forever(Insight::default()),
    )?;
    Ok(forever(proxy))
}

/// Returns whether it was a hit.
async fn get(proxy: &'static Proxy, url: &Uri) -> bool {
    let mut request = Request::new(body::empty());
    *request.uri_mut() = url.clone();
    request.headers_mut().extend(HEADERS.map(header));
    let response = proxy
        .serve(request, Client { ip: Ipv4Addr::LOCALHOST.into(), tls: false, is_ambiguous: false })
        .await;
    response
        .headers()
        .get("cache-status")
        .is_some_and(|status| status.as_bytes().starts_with(b"tagcache; hit"))
}

async fn hits_per_second(proxy: &'static Proxy, url_count: usize) -> anyhow::Result<f64> {
    let url = |id| Uri::from_maybe_shared(Bytes::from(format!("/books/{id}?fields=title")));
    let mut urls = (0..url_count).map(url).collect::<Result<Vec<_>, _>>()?;
    fastrand::shuffle(&mut urls);
    for url in &urls {
        get(proxy, url).await;
    }
    let mut urls = urls.iter().cycle();
    let started = Instant::now();
    let mut hits = 0;
    while started.elapsed() < ROUND {
        for url in urls.by_ref().take(HITS_BETWEEN_LOOKS_AT_THE_CLOCK) {
            anyhow::ensure!(get(proxy, url).await, "{url} was not a hit");
            hits += 1;
        }
    }
    Ok(f64::from(hits) / started.elapsed().as_secs_f64())
}

/// With one thread for each proxy given.
fn rate(proxies: &[&'static Proxy], url_count: usize) -> anyhow::Result<f64> {
    let start = |&proxy| {
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()?
                .block_on(hits_per_second(proxy, url_count))
        })
    };
    let threads: Vec<_> = proxies.iter().map(start).collect();
    threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow::anyhow!("a thread panicked"))?).sum()
}

/// The rates with one thread and with two, of the round with the median ratio.
fn compare(proxies: [&'static Proxy; 2], url_count: usize) -> anyhow::Result<[f64; 2]> {
    let round = |_| Ok([rate(&proxies[..1], url_count)?, rate(&proxies, url_count)?]);
    let mut rounds = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
    rounds.sort_by(|[a1, a2], [b1, b2]| (a2 / a1).total_cmp(&(b2 / b1)));
    Ok(rounds[ROUNDS / 2])
}

fn main() -> anyhow::Result<()> {
    tagcache::telemetry::install_metrics()?;
    let (proxy, other) = (start_proxy()?, start_proxy()?);
    let rates = serde_json::json!({
        "one hot URL": compare([proxy, proxy], 1)?,
        "many URLs": compare([proxy, proxy], MANY_URLS)?,
        // What the machine allows.
        "a cache for each thread": compare([proxy, other], MANY_URLS)?,
    });
    println!("{rates}");
    Ok(())
}
