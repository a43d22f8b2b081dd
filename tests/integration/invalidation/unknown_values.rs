//! A value that could not be found out is never taken for one that is absent.

use std::time::Duration;

use crate::support::origin::slow;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, Redis, respond};

crate::on_both_stores!(
    a_write_whose_caller_is_unknown_ends_what_any_callers_would,
    a_write_whose_body_cannot_be_had_ends_what_any_body_would,
    a_wildcard_beats_a_fetch_that_it_races,
);

const ROUTES: &str = "
[[routes]]
path = '/cart/{*rest}'
identity = { path = '/session', header = 'x-user' }
invalidates = ['basket:{identity} | guests']
[[routes]]
path = '/edit/{*rest}'
invalidates = ['film:{$.id} | films']
";
const URLS: [&str; 5] = ["/basket:eve", "/guests", "/film:3", "/films", "/actor:3"];

/// Two replicas, or twice the one embedded process.
async fn start(redis: Option<&Redis>, settings: &str) -> (Origin, Proxy, Option<Proxy>) {
    let origin = Origin::new(|seen| match &*seen.url {
        "/session" => respond(seen.header("authorization").unwrap().parse().unwrap(), &[], ""),
        "/edit/slow" => respond(200, &[], "").map(|_| slow("{", Duration::from_secs(3), r#""id":3}"#)),
        "/edit/large" => respond(200, &[], format!(r#"{{"pad":"{}","id":3}}"#, "x".repeat(200_000))),
        "/edit/events" => respond(200, &[("content-type", "text/event-stream")], "data: 3\n\n"),
        "/edit/deflated" => respond(200, &[("content-encoding", "deflate")], "?"),
        url if seen.is_read() => respond(200, &[("cache-tags", &url[1..])], seen.number),
        _ => respond(204, &[], ""),
    })
    .await;
    let settings = format!("cache.max_body = '100KiB'\n{settings}{ROUTES}");
    let writer = Proxy::on(redis, &origin, &settings).await;
    let reader = match redis {
        Some(_) => Some(Proxy::on(redis, &origin, &settings).await),
        None => None,
    };
    (origin, writer, reader)
}

async fn a_write_whose_caller_is_unknown_ends_what_any_callers_would(redis: Option<&Redis>) {
    let (_origin, writer, reader) = start(redis, NO_SETTLE).await;
    let reader = reader.as_ref().unwrap_or(&writer);
    // The identity endpoint answers with the status in the credential, and never names a partition.
    for status in ["500", "401", "200"] {
        reader.warm(&URLS, &[]).await;
        let reply = writer.send("POST", "/cart/add", &[("authorization", status)]).await;
        assert_eq!(reply.reason(), "invalidation-acknowledged");
        assert_eq!(reader.hits_among(&URLS, &[]).await, ["/film:3", "/films", "/actor:3"], "{status}");
    }
    writer.send("POST", "/cart/add", &[]).await;
    assert_eq!(reader.hits_among(&URLS, &[]).await, ["/basket:eve", "/film:3", "/films", "/actor:3"]);
}

async fn a_write_whose_body_cannot_be_had_ends_what_any_body_would(redis: Option<&Redis>) {
    let (_origin, writer, reader) = start(redis, NO_SETTLE).await;
    let reader = reader.as_ref().unwrap_or(&writer);
    for url in ["/edit/slow", "/edit/large", "/edit/events", "/edit/deflated"] {
        reader.warm(&URLS, &[]).await;
        assert_eq!(writer.send("POST", url, &[]).await.reason(), "invalidation-acknowledged");
        assert_eq!(reader.hits_among(&URLS, &[]).await, ["/basket:eve", "/guests", "/actor:3"], "{url}");
    }
}

async fn a_wildcard_beats_a_fetch_that_it_races(redis: Option<&Redis>) {
    let (origin, writer, reader) = start(redis, "invalidation.settle = '1m'\n").await;
    let reader = reader.as_ref().unwrap_or(&writer);
    origin.hold();
    let write = writer.spawn("POST", "/edit/events", &[]);
    origin.wait_for(1).await;
    let read = reader.spawn("GET", "/film:3", &[]);
    origin.wait_for(2).await;
    origin.release_up_to(1);
    write.await.unwrap();
    origin.release();
    assert_eq!(read.await.unwrap().text(), "2");
    assert_eq!(writer.get("/film:3").await.text(), "3");
    assert_eq!(writer.get("/film:3").await.ttl(), 1, "what the wildcard matches settles");
    writer.warm(&["/actor:3"], &[]).await;
    assert_eq!(writer.get("/actor:3").await.ttl(), 60);
}
