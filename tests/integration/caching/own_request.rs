//! The origin gets the client's own method, conditions and range, unless the URL is known to be cacheable.

use crate::support::origin::Seen;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, eventually, respond};

const CACHEABLE: Headers = &[("cache-control", "max-age=60"), ("etag", "\"v1\""), ("cache-tags", "file")];
/// Each way to ask for less than the whole of a [`file`], with the status and body of its answer.
const PARTS: [(&str, Headers, u16, &str); 3] = [
    ("HEAD", &[], 200, ""),
    ("GET", &[("if-none-match", "\"v1\"")], 304, ""),
    ("GET", &[("range", "bytes=0-1")], 206, "01"),
];

async fn file(headers: Headers<'static>) -> Origin {
    Origin::new(move |seen| match (seen.header("if-none-match"), seen.header("range")) {
        (Some(_), _) => respond(304, headers, ""),
        (_, Some(_)) => respond(206, &[headers, &[("content-range", "bytes 0-1/10")]].concat(), "01"),
        _ => respond(200, headers, "0123456789"),
    })
    .await
}

fn asks_for_the_whole(seen: &Seen) -> bool {
    seen.is_read() && seen.header("if-none-match").is_none() && seen.header("range").is_none()
}

#[tokio::test]
async fn a_head_whose_signature_covers_its_method_is_accepted() {
    let origin = Origin::new(|seen| {
        respond(if seen.url.ends_with(&seen.method) { 200 } else { 403 }, &[("etag", "\"v1\"")], "object")
    })
    .await;
    let proxy = Proxy::start(&origin, "").await;
    for _ in 0..3 {
        let reply = proxy.send("HEAD", "/object?signature=HEAD", &[]).await;
        assert_eq!((reply.status, reply.header("content-length")), (200, Some("6")));
    }
    assert_eq!(Vec::from_iter(origin.seen().into_iter().map(|seen| seen.method)), ["HEAD"; 3]);
}

#[tokio::test]
async fn a_signed_head_stays_a_head_after_its_warming_fetch_was_refused() {
    let origin = Origin::new(|seen| match seen.is_read() {
        true => respond(403, &[], ""),
        false => respond(200, CACHEABLE, "object"),
    })
    .await;
    let proxy = Proxy::start(&origin, "").await;
    assert_eq!(proxy.send("HEAD", "/object", &[]).await.status, 200);
    origin.wait_for(2).await;
    // It is answered only once the refusal is known.
    assert_eq!(proxy.get("/object").await.status, 403);
    let before = origin.count();
    for _ in 0..5 {
        assert_eq!(proxy.send("HEAD", "/object", &[]).await.status, 200);
    }
    assert_eq!(origin.count(), before + 5);
}

#[tokio::test]
async fn a_resumable_uploads_head_reports_each_new_offset() {
    let origin = Origin::new(|seen| match seen.method.as_str() {
        "HEAD" => {
            respond(200, &[("upload-offset", &seen.number.to_string()), ("cache-control", "no-store")], "")
        }
        _ => respond(405, &[], ""),
    })
    .await;
    let proxy = Proxy::start(&origin, "").await;
    for offset in ["1", "2", "3"] {
        let reply = proxy.send("HEAD", "/files/7", &[("tus-resumable", "1.0.0")]).await;
        assert_eq!((reply.status, reply.header("upload-offset")), (200, Some(offset)));
    }
}

#[tokio::test]
async fn a_long_poll_gets_the_message_after_its_cursor() {
    for cache_control in ["no-cache", "no-store", "max-age=0"] {
        let origin = Origin::new(move |seen| {
            let cursor = seen.header("if-none-match").map(|etag| etag.trim_matches('"').parse().unwrap());
            let next = cursor.map_or(0, |cursor: u32| cursor + 1);
            respond(200, &[("etag", &format!("\"{next}\"")), ("cache-control", cache_control)], next)
        })
        .await;
        let proxy = Proxy::start(&origin, "").await;
        assert_eq!(proxy.get("/messages").await.text(), "0");
        for cursor in [0, 1, 7, 3, 3] {
            let reply = proxy.get_with("/messages", &[("if-none-match", &format!("\"{cursor}\""))]).await;
            assert_eq!((reply.status, reply.text()), (200, &*(cursor + 1).to_string()), "{cache_control}");
        }
    }
}

#[tokio::test]
async fn long_polls_with_different_cursors_do_not_wait_for_each_other() {
    let origin = Origin::new(|seen| respond(200, &[], seen.header("if-none-match").unwrap())).await;
    let proxy = Proxy::start(&origin, "").await;
    origin.hold();
    let cursors = ["\"1\"", "\"2\"", "\"3\""];
    let polls = cursors.map(|cursor| proxy.spawn("GET", "/messages", &[("if-none-match", cursor)]));
    origin.wait_for(3).await;
    origin.release();
    for (poll, cursor) in polls.into_iter().zip(cursors) {
        assert_eq!(poll.await.unwrap().text(), cursor);
    }
}

#[tokio::test]
async fn paging_by_range_gets_its_page_whether_or_not_the_url_is_cached() {
    // Some APIs send a page as a 200.
    for status in [200, 206] {
        let origin = Origin::new(move |seen| match seen.header("range") {
            Some(range) => respond(status, CACHEABLE, format!("rows {range}")),
            None => respond(200, CACHEABLE, "every row"),
        })
        .await;
        let proxy = Proxy::start(&origin, "").await;
        for _cold_then_cached in 0..2 {
            for range in ["0-1", "items=4-5"] {
                let reply = proxy.get_with("/rows", &[("range", range)]).await;
                assert_eq!((reply.status, reply.text()), (status, &*format!("rows {range}")));
            }
            proxy.warm(&["/rows"], &[]).await;
            assert_eq!(proxy.get("/rows").await.text(), "every row");
        }
        assert_eq!(origin.count(), 5);
    }
}

#[tokio::test]
async fn a_head_a_condition_and_a_range_each_warm_the_cache() {
    for (method, headers, status, body) in PARTS {
        let origin = file(CACHEABLE).await;
        let proxy = Proxy::start(&origin, "").await;
        let cold = proxy.send(method, "/file", headers).await;
        assert_eq!((cold.status, cold.text(), cold.reason()), (status, body, "uncacheable"));
        eventually("the whole is stored", async || proxy.metric("tagcache_entries").await == 1.0).await;
        let warm = proxy.send(method, "/file", headers).await;
        assert_eq!((warm.status, warm.text(), warm.reason()), (status, body, "hit"));
        assert_eq!(proxy.get("/file").await.text(), "0123456789");
        assert_eq!(Vec::from_iter(origin.seen().iter().map(asks_for_the_whole)), [false, true]);
    }
}

#[tokio::test]
async fn a_url_that_was_cached_is_refilled_by_one_fetch_of_the_whole() {
    let origin = file(CACHEABLE).await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    proxy.warm(&["/file"], &[]).await;
    for (method, headers, status, body) in PARTS {
        proxy.invalidate_tag("file").await;
        let reply = proxy.send(method, "/file", headers).await;
        assert_eq!((reply.status, reply.text(), reply.reason()), (status, body, "invalidated"));
        assert!(proxy.get("/file").await.is_hit());
    }
    assert_eq!(Vec::from_iter(origin.seen().iter().map(asks_for_the_whole)), [true; 4]);
}

#[tokio::test]
async fn an_uncacheable_url_gets_no_extra_fetch() {
    let uncacheable: [Headers; 3] = [
        &[("cache-control", "no-store")],
        &[("cache-control", "private, max-age=60")],
        &[("cache-control", "no-cache"), ("etag", "\"v1\"")],
    ];
    for response in uncacheable {
        let origin = file(response).await;
        let mut proxy = Proxy::start(&origin, "").await;
        for (method, headers, status, body) in PARTS.repeat(3) {
            let reply = proxy.send(method, "/file", headers).await;
            assert_eq!((reply.status, reply.text()), (status, body));
        }
        proxy.stop().await;
        assert_eq!(Vec::from_iter(origin.seen().iter().map(asks_for_the_whole)), [false; 9], "{response:?}");
    }
}
