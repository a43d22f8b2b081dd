//! Tags that a route's templates take from the query, the JSON body and the identity.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tagcache::net::body;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, Redis, Reply, eventually, respond};

/// A route for each template, at `/0`, `/1` and so on.
fn routes<'a>(key: &str, templates: impl Iterator<Item = &'a str>) -> String {
    let route = |(n, template)| format!("[[routes]]\npath = '/{n}'\n{key} = ['{template}']\n");
    NO_SETTLE.to_owned() + &String::from_iter(templates.enumerate().map(route))
}

#[tokio::test]
async fn a_read_has_the_tags_that_its_template_gives_and_no_others() {
    // The template, the query, the body, its tags, and some that it must not have.
    let cases = [
        ("a:{query.id}", "?id=1&id=caf%C3%A9&other=3", "", "a:1 a:café", "a:3"),
        ("a:{query.id}", "?id=07", "", "a:07 a:7", "a:0"),
        ("a:{query.filter[post]}", "?filter%5Bpost%5D=5", "", "a:5", "a:"),
        ("a:{query.id} | all", "?id=1", "", "a:1", "all"),
        ("a:{query.id} | all", "?id=", "", "all", "a:"),
        ("a:{query.id}:b | all", "?id=7,%208", "", "a:7:b a:8:b", "all"),
        ("a:{query.id} | all", "?id=7&id=", "", "all a:7", "a:"),
        ("a:{query.id} | all", "?id=my-shop_2", "", "a:my-shop_2", "all"),
        ("a:{query.id} | all", "?id=not.in.(4,5)", "", "all", "a:6"),
        ("a:{query.id} | all", "?id=4&id=gt:5", "", "a:4 all", "a:6"),
        ("a:{query.id} | all", "?id=4-9", "", "all", "a:4"),
        ("a:{query.id} | all", "?id=!4", "", "all", "a:4"),
        ("a:{query.id} | b:{query.shop} | all", "?id=4*&shop=2", "", "b:2", "all"),
        ("a:{#query.id} | all", "?id=self", "", "all", "a:self"),
        ("a:{#query.id} | all", "?id=4,self", "", "all", "a:self"),
        ("a:{#query.id} | all", "?id=04", "", "a:4", "all"),
        ("A:{query.name}", "?name=ZOË", "", "A:ZOË a:zoë", "a:zoe"),
        ("A:{query.id}", "?id=4", "", "A:4", "a:4"),
        ("a:{query.id*} | all", "?id[]=4&id[]=5", "", "a:4 a:5", "all"),
        ("found{?query.where*} | all", "?where[a][gt]=1", "", "found", "all"),
        ("found{?query.where*} | all", "?nowhere=1", "", "all", "found"),
        ("found{?query.q} | all", "?q=x", "", "found", "foundx all"),
        ("found{?query.q} | all", "?p=x", "", "all", "found"),
        (
            "a:{$.data[*].id}",
            "",
            r#"{"id":9,"data":[{"id":1},{"id":"x"},{"id":true}]}"#,
            "a:1 a:x a:true",
            "a:9",
        ),
        ("a:{$..by.id} | all", "", r#"[{"by":{"id":1}},{"on":{"by":{"id":2}}}]"#, "a:1 a:2", "all"),
        ("a:{$[?@.n > 1].id}", "", r#"[{"n":1,"id":1},{"n":2,"id":2}]"#, "a:2", "a:1"),
        ("a:{$.id}", "", r#"{"id":9007199254740993}"#, "a:9007199254740993", "a:9007199254740992"),
        (
            "a:{$[*]}",
            "",
            "[123456789012345678901234567890,1.50]",
            "a:123456789012345678901234567890 a:1.50",
            "a:1.5",
        ),
        (
            "a:{$.*.b[-1].id}",
            "",
            r#"{"x":{"\u0062":[{"id":1},{"n":0.5,"id":2.5}],"c":[{"id":3}]}}"#,
            "a:2.5",
            "a:1 a:3",
        ),
        ("a:{$.b[?@.id == $.best].n}", "", r#"{"best":2,"b":[{"id":1,"n":5},{"id":2,"n":6}]}"#, "a:6", "a:5"),
        ("a:{$[*]}", "", "[1,null]", "a:1", "a:null a:"),
        ("a:{$.id} | all", "", r#"{"id":null}"#, "all", "a:null a:"),
        ("{query.in}:{$[*]}", "?in=a&in=b", "[1,2]", "a:1 a:2 b:1 b:2", "a:3"),
        ("a:{$.data[*].id}", "", r#"{"data":[]}"#, "", "a:"),
        ("a:{$[*].id} | all", "", "[]", "all", "a:"),
    ];
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, &routes("tags", cases.iter().map(|case| case.0))).await;
    for (n, (template, query, body, own, others)) in cases.into_iter().enumerate() {
        let (url, answer) = (format!("/{n}{query}"), [("reply-body", body)]);
        for (tags, expected) in [(own, "invalidated"), (others, "hit")] {
            for tag in tags.split_whitespace() {
                proxy.warm(&[&url], &answer).await;
                proxy.invalidate_tag(tag).await;
                let reply = proxy.get_with(&url, &answer).await;
                assert_eq!(
                    (reply.reason(), reply.text()),
                    (expected, body),
                    "{template} on {url} after {tag}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_read_whose_template_gives_no_tag_is_not_stored_and_names_it() {
    let cases = [
        ("a:{query.id}", "{}"),
        ("a{?query.id}", "{}"),
        ("a:{$.id}", "{}"),
        ("a:{$.id}", r#"{"id":null}"#),
        ("a:{$.id}", r#"{"id":{"n":1}}"#),
        ("a:{$.id}", "<p>1</p>"),
        ("a:{$.data[*].id}", r#"{"items":[]}"#),
        ("a:{$.data[*].id}", r#"{"data":[{"key":1}]}"#),
        ("{query.id}:{$[*]}", "[]"),
        ("a:{$.id}", "[]"),
        ("a:{$.id} | b:{query.id}", "{}"),
        ("a:{$[*].id} | all", "id,name"),
        ("a:{query.odd}", "{}"),
    ];
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, &routes("tags", cases.iter().map(|case| case.0))).await;
    for (n, (template, body)) in cases.into_iter().enumerate() {
        for _ in 0..2 {
            let answer = [("reply-body", body), ("reply-cache-tags", "not-enough")];
            let reply = proxy.get_with(&format!("/{n}?odd=lt.3"), &answer).await;
            assert_eq!((reply.reason(), reply.text()), (&*format!("\"no-tag:{template}\""), body));
        }
    }
}

#[tokio::test]
async fn a_write_ends_what_its_template_names_or_else_all_that_it_could_name() {
    const ALL: &[&str] = &["/a1", "/a2", "/a2z", "/list", "/other"];
    let cases: [(_, _, _, _, &[&str]); 21] = [
        ("a{query.id} | list", "?id[]=1", "200", "", &["/other"]),
        ("a{query.id} | list", "?ID=1", "200", "", &["/other"]),
        ("a{query.id} | list", "?id=1&id__in=2", "200", "", &["/other"]),
        ("a{query.id}", "?id=1", "200", "", &["/a2", "/a2z", "/list", "/other"]),
        ("a{$.id}", "", "201", r#"{"id":2}"#, &["/a1", "/a2z", "/list", "/other"]),
        ("a{$[*].id}", "", "200", r#"[{"id":1},{"id":2}]"#, &["/a2z", "/list", "/other"]),
        ("a{$.id} | list", "", "200", "{}", &["/a1", "/a2", "/a2z", "/other"]),
        ("a{$.id} | list", "", "204", "", &["/a1", "/a2", "/a2z", "/other"]),
        ("a{$[*].id}", "", "200", "[]", ALL),
        ("a{$.id}", "", "403", "{}", ALL),
        ("a{query.id}", "", "200", "", &["/list", "/other"]),
        ("a{$.data.id}", "", "200", r#"{"data":[]}"#, &["/list", "/other"]),
        ("a{$.id}", "", "204", "", &["/list", "/other"]),
        ("a{$.id}z", "", "204", "", &["/a1", "/a2", "/list", "/other"]),
        ("{$.id}", "", "204", "", &[]),
        ("a{$.id} | list", "", "500", r#"{"error":"late"}"#, &["/other"]),
        ("a{$.id} | list", "", "303", "", &["/other"]),
        ("a{$.id} | list", "", "200", "<id>1</id>", &["/other"]),
        ("a{query.id} | list", "?id=lt.3", "200", "", &["/other"]),
        ("a{query.id} | list", "?id=", "200", "", &["/other"]),
        ("a{#query.id} | list", "?id=self", "200", "", &["/other"]),
    ];
    let (reads, writes) = (Origin::tagged_by_url().await, Origin::obedient().await);
    let settings = routes("invalidates", cases.iter().map(|case| case.0));
    let proxy =
        Proxy::start(&reads, &format!("route_defaults.upstream = '{}'\n{settings}", writes.url())).await;
    for (n, (template, query, status, body, spared)) in cases.into_iter().enumerate() {
        proxy.warm(ALL, &[]).await;
        let answer = [("reply-status", status), ("reply-body", body)];
        assert_eq!(proxy.send("POST", &format!("/{n}{query}"), &answer).await.text(), body);
        assert_eq!(proxy.hits_among(ALL, &[]).await, spared, "{template} with {status} {body}");
    }
}

#[tokio::test]
async fn the_identity_tags_reads_and_writes() {
    let origin = Origin::new(|seen| {
        respond(200, &[], format!(r#"{{"team":"{}"}}"#, &seen.header("authorization").unwrap_or("-")[..1]))
    })
    .await;
    let settings = "route_defaults.identity = { path = '/me', partition = '{$.team}', ttl = '1h' }
        [[routes]]\npath = '/list'\ntags = ['team:{identity}']
        [[routes]]\npath = '/add'\ninvalidates = ['team:{identity}']";
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{settings}")).await;
    let [a1, a2, b1] = ["a1", "a2", "b1"].map(|token| [("authorization", token)]);
    proxy.warm(&["/list"], &a1).await;
    proxy.warm(&["/list"], &b1).await;
    proxy.send("POST", "/add", &a2).await;
    assert_eq!(proxy.get_with("/list", &a1).await.reason(), "invalidated");
    assert!(proxy.get_with("/list", &b1).await.is_hit());
    proxy.invalidate_tag("team:b").await;
    assert_eq!(proxy.get_with("/list", &b1).await.reason(), "invalidated");
    assert_eq!(proxy.get("/list").await.reason(), "\"no-tag:team:{identity}\"");
}

#[tokio::test]
async fn a_tag_from_the_body_that_is_invalidated_during_the_fill_is_not_served_afterwards() {
    let origin =
        Origin::new(|seen| respond(200, &[], format!(r#"{{"id":7,"version":{}}}"#, seen.number))).await;
    let redis = Redis::start().await;
    let settings = format!("{NO_SETTLE}[[routes]]\npath = '/{{name}}'\ntags = ['book:{{$.id}}']");
    let filler = Proxy::on(Some(&redis), &origin, &settings).await;
    let other = Proxy::on(Some(&redis), &origin, &settings).await;
    for (url, told, waiters) in [("/a", &filler, 0), ("/b", &other, 0), ("/c", &filler, 3), ("/d", &other, 3)]
    {
        let old = origin.count() + 1;
        let is_new = |reply: Reply| reply.json()["version"].as_u64().unwrap() > old as u64;
        origin.hold();
        let first = filler.spawn("GET", url, &[]);
        origin.wait_for(old).await;
        told.invalidate_tag("book:7").await;
        let late: Vec<_> = (0..waiters).map(|_| filler.spawn("GET", url, &[])).collect();
        filler.wait_for_clients(1 + waiters).await;
        origin.release();
        assert_eq!(first.await.unwrap().status, 200);
        for waiter in late {
            assert!(is_new(waiter.await.unwrap()), "a waiter for {url}");
        }
        for replica in [&other, &filler] {
            assert!(is_new(replica.get(url).await), "{url}");
            replica.warm(&[url], &[]).await;
        }
    }
}

fn gzip(text: &str) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap().into()
}

fn decoded(reply: &Reply) -> String {
    if reply.header("content-encoding") != Some("gzip") {
        return reply.text().to_owned();
    }
    let mut text = String::new();
    GzDecoder::new(&reply.body[..]).read_to_string(&mut text).unwrap();
    text
}

#[tokio::test]
async fn an_awkward_body_is_delivered_intact_and_never_has_too_few_tags() {
    let padded = |size| format!(r#"[{{"pad":"{}"}},{{"id":1}}]"#, "x".repeat(size));
    let ids = String::from_iter((2..12_000).map(|id| format!(r#"{{"id":{id}}},"#)));
    let nested = |depth| format!(r#"[{{"id":2}},{}{{"id":1}}{}]"#, "[".repeat(depth), "]".repeat(depth));
    // The name, the body, whether it is compressed, and whether it is stored.
    let cases = [
        ("large", padded(500_000), false, true),
        ("nested", nested(100), false, true),
        ("gzip", padded(5_000), true, true),
        ("cut-short", r#"[{"id":2},{"id":1"#.into(), false, false),
        ("two-documents", r#"{"id":2} {"id":1}"#.into(), false, false),
        ("huge", padded(3 << 20), false, false),
        ("deep", nested(200_000), false, false),
        ("many-ids", format!(r#"[{ids}{{"id":1}}]"#), false, false),
        ("many-values", format!(r#"[{}{{"id":1}}]"#, "{},".repeat(200_000)), false, false),
        ("bomb", padded(16 << 20), true, false),
    ];
    let bodies = cases
        .clone()
        .map(|(name, text, is_gzip, _)| (name, is_gzip, if is_gzip { gzip(&text) } else { text.into() }));
    let origin = Origin::new(move |seen| {
        let Some((_, is_gzip, bytes)) = bodies.iter().find(|(name, ..)| seen.url.ends_with(name)) else {
            return respond(200, &[("cache-tags", "a:1")], "");
        };
        let headers = [("content-type", "application/json"), ("content-encoding", "gzip")];
        respond(200, &headers[..1 + usize::from(*is_gzip)], "").map(|_| body::full(bytes.clone()))
    })
    .await;
    // Without compression of its own, the proxy stores a body as the origin coded it.
    for compress in [true, false] {
        let settings = format!(
            "{NO_SETTLE}cache.max_body = '1MiB'\ncache.compress = {compress}
            [[routes]]\npath = '/body/{{name}}'\ntags = ['a:{{$..id}}']\ninvalidates = ['a:{{$..id}}']"
        );
        let (proxy, accept) = (Proxy::start(&origin, &settings).await, [("accept-encoding", "gzip")]);
        for (name, text, _, is_stored) in &cases {
            let send = async |method| {
                let reply = proxy.send(method, &format!("/body/{name}"), &accept).await;
                assert!(decoded(&reply) == *text, "{method} {name} was harmed");
                reply
            };
            send("GET").await;
            if *is_stored {
                // A body that arrives slowly is stored after its client has had it.
                eventually(name, async || send("GET").await.is_hit()).await;
                proxy.invalidate_tag("a:1").await;
            }
            let reply = send("GET").await;
            assert_eq!((reply.status, reply.is_hit()), (200, false), "{name}");
            proxy.warm(&["/witness"], &[]).await;
            send("POST").await;
            assert_eq!(proxy.get("/witness").await.reason(), "invalidated", "a write that answers {name}");
        }
    }
}

#[tokio::test]
async fn a_template_that_cannot_be_parsed_stops_start_up() {
    let origin = Origin::obedient().await;
    for (setting, key, place) in [
        ("tags = ['a:{$.data[}']", "tags", "$.data[ cannot be read at position"),
        ("invalidates = ['all | a:{$.a b}']", "invalidates", "$.a b cannot be read at position"),
        ("tags = ['a:{$.id']", "tags", "a:{$.id"),
        ("tags = ['a | ']", "tags", "a | "),
        ("tags = ['a:{query.}']", "tags", "{query.}"),
        ("tags = ['a{?query.*id}']", "tags", "{?query.*id}"),
        ("tags = ['a:{#$.id}']", "tags", "{#$.id}"),
        ("tags = ['a:{identity}']", "tags", "a:{identity}"),
        ("identity = { path = '/me', partition = '{$.[}' }", "identity.partition", "position"),
        ("identity = { path = '/me', partition = '{query.as}' }", "identity.partition", "{query.as}"),
        ("identity = { path = '/me', header = 'a', tags = ['{id}'] }", "identity.tags", "{id}"),
    ] {
        let settings = format!("[[routes]]\npath = '/fine'\n[[routes]]\npath = '/books'\n{setting}");
        let log =
            Proxy::launch(&["serve", "--upstream", &origin.url()], &settings).await.err().expect(setting);
        for part in [&format!("routes.1.{key}"), "/books", place] {
            assert!(log.contains(part), "{part} is not in {log}");
        }
    }
}

#[tokio::test]
async fn fields_that_multiply_past_the_limit_give_no_tag() {
    let body = serde_json::json!({ "org": "o".repeat(50_000), "ids": Vec::from_iter(0..4000) }).to_string();
    let origin = Origin::new(move |_| respond(200, &[], &body)).await;
    let proxy = Proxy::start(&origin, &routes("tags", ["{$.org}:{$.ids[*]}"].into_iter())).await;
    proxy.get("/0").await;
    assert_eq!(proxy.admin_json("/explain?url=/0").await["reason"], "no-tag");
}
