//! The same requests go straight to an origin and through the proxy. `DIFFERENTIAL_SEED` picks others.
//!
//! Every difference that is allowed stands in [`as_forwarded`], [`as_received`], [`Message::framed_by`] or
//! [`assert_same_requests`].

mod api;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, Version};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use self::requests::Sample;
use crate::support::origin::Seen;
use crate::support::proxy::{HOST, NO_SETTLE};
use crate::support::{Connection, Origin, Proxy, Reply};

const SAMPLES: usize = 2000;

/// Each header's lines, in their order.
type Fields = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, PartialEq)]
struct Message {
    /// The method and URL, or the status.
    start: String,
    fields: Fields,
    body: blake3::Hash,
}

impl Message {
    fn new(start: String, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut fields = Fields::new();
        for (name, value) in headers {
            fields.entry(name.to_string()).or_default().push(value.as_bytes().escape_ascii().to_string());
        }
        Self { start, fields, body: blake3::hash(body) }
    }

    fn without(mut self, names: &[&str]) -> Self {
        self.fields.retain(|name, _| !names.contains(&name.as_str()));
        self
    }

    /// HTTP/2 has no chunks, and an empty body needs no length there.
    fn framed_by(mut self, version: Version) -> Self {
        if version != Version::HTTP_2 {
            return self;
        }
        self.fields.retain(|name, lines| name != "content-length" || lines[..] != ["0"]);
        self.without(&["transfer-encoding"])
    }
}

/// What the origin should see of a request that came through the proxy.
fn as_forwarded(direct: Message, version: Version) -> Message {
    let mut request = direct.without(&["keep-alive"]);
    for (name, own) in [
        ("via", if version == Version::HTTP_2 { "2 tagcache" } else { "1.1 tagcache" }),
        ("x-forwarded-for", "127.0.0.1"),
        ("surrogate-capability", r#"tagcache=\"Surrogate/1.0\""#),
    ] {
        request.fields.entry(name.into()).or_default().push(own.into());
    }
    for (name, separator) in [("via", ", "), ("x-forwarded-for", ", "), ("cookie", "; ")] {
        request.fields.entry(name.into()).and_modify(|lines| *lines = vec![lines.join(separator)]);
    }
    request
}

/// What must be the same in both responses.
fn as_received(sample: &Sample, reply: &Reply, is_direct: bool) -> Message {
    let response = Message::new(reply.status.to_string(), &reply.headers, &reply.body).without(&["date"]);
    let is_cacheable = api::is_cacheable(sample.method, &sample.url);
    let response = match (is_direct, is_cacheable) {
        (true, _) => response.without(&["cache-tags", "cdn-cache-control"]),
        (false, true) => response.without(&["cache-status", "age"]),
        (false, false) => response.without(&["cache-status"]),
    };
    // The cache's own 416 says `no-store`.
    if is_cacheable && reply.status == 416 { response.without(&["cache-control"]) } else { response }
}

fn assert_same_requests(sample: &Sample, direct: &Message, mut proxied: Vec<Message>, version: Version) {
    let mut expected = as_forwarded(direct.clone(), version);
    if ["GET", "HEAD", "QUERY"].contains(&sample.method) {
        // A read that might be stored offers only the codings that the cache can decode.
        for request in proxied.iter_mut().chain([&mut expected]) {
            let codings = request.fields.get_mut("accept-encoding").into_iter().flatten();
            codings.for_each(|line| *line = line.replace(", deflate", ""));
        }
    }
    if sample.method == "QUERY" {
        // Its body is gathered for the key, so the proxy itself consents to it and knows its length.
        let framing = ["expect", "transfer-encoding", "content-length"];
        expected = expected.without(&framing);
        proxied = proxied.into_iter().map(|request| request.without(&framing)).collect();
    }
    // A cacheable URL may be answered without the origin, or fetched whole. So may one whose 304 does not tell.
    let is_cacheable = api::is_cacheable(sample.method, &sample.url);
    let whole =
        Message { start: format!("GET {}", sample.url), ..expected.clone().without(&api::CONDITIONS) };
    let may_be_probed = sample.url.starts_with("/plain/304");
    let allowed = [
        (true, vec![expected.clone()]),
        (is_cacheable, vec![]),
        (is_cacheable, vec![whole.clone()]),
        (is_cacheable || may_be_probed, vec![expected.clone(), whole]),
    ];
    assert!(
        allowed.iter().any(|(applies, requests)| *applies && *requests == proxied),
        "{sample:?}\nexpected {expected:?}\nbut the origin saw {proxied:?}"
    );
}

async fn send(connection: &mut Connection, sample: &Sample, id: usize) -> Reply {
    let id = id.to_string();
    let headers = [&sample.headers[..], &[("x-request-id", &id)]].concat();
    let response = connection.start(sample.method, &sample.url, &headers, sample.body()).await;
    let (head, body) = response.unwrap_or_else(|error| panic!("{sample:?}: {error}")).into_parts();
    Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body: body.collect().await.unwrap().to_bytes(),
    }
}

#[tokio::test]
async fn the_proxy_changes_nothing_but_what_is_documented() {
    compare(Version::HTTP_11).await;
}

#[tokio::test]
async fn nor_does_it_for_an_http2_client() {
    compare(Version::HTTP_2).await;
}

/// The origin is always asked over HTTP/1.1, and the proxy over `version`.
async fn compare(version: Version) {
    let seed = std::env::var("DIFFERENTIAL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let samples = Vec::from_iter((0..SAMPLES).map(|_| Sample::new(&mut rng)));
    let requests = Arc::new(Mutex::new(vec![Vec::new(); SAMPLES]));
    let record = requests.clone();
    let origin = Origin::new(move |seen: &Seen| {
        let id: usize = seen.header("x-request-id").unwrap().parse().unwrap();
        record.lock()[id].push(Message::new(
            format!("{} {}", seen.method, seen.url),
            &seen.headers,
            &seen.body,
        ));
        api::answer(seen)
    })
    .await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    let mut straight = Connection::open(origin.address, HOST).await.unwrap();
    let mut through = match version {
        Version::HTTP_2 => Connection::open_http2(proxy.address, HOST).await.unwrap(),
        _ => proxy.connect().await,
    };

    let mut hits = BTreeMap::<u16, usize>::new();
    for (id, sample) in samples.iter().enumerate() {
        let direct = send(&mut straight, sample, id).await;
        let proxied = send(&mut through, sample, id).await;
        assert_eq!(
            as_received(sample, &proxied, false).framed_by(version),
            as_received(sample, &direct, true).framed_by(version),
            "{sample:?}\n{proxied:?}"
        );
        if proxied.is_hit() {
            *hits.entry(proxied.status).or_default() += 1;
        }
    }
    for (sample, seen) in samples.iter().zip(requests.lock().iter()) {
        let seen = Vec::from_iter(seen.iter().map(|request| request.clone().framed_by(version)));
        assert_same_requests(sample, &seen[0], seen[1..].to_vec(), version);
    }
    println!("hits by status: {hits:?}");
    assert!([200, 206, 301, 304, 404].iter().all(|status| hits.contains_key(status)), "{hits:?}");
}
