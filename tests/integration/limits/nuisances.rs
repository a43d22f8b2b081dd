//! What one client sends costs the others no hits, and advice names what does.

use serde_json::Value;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, respond};

const PARTITIONED: &str = "[[routes]]\npath = '/me'\ncredentials = 'partition'\n";

crate::on_both_stores!(one_off_values_of_a_header_do_not_push_out_the_popular_variant);

/// Reads never change. A write gets the status that its path ends in.
async fn origin() -> Origin {
    Origin::new(|seen| match seen.url.split(['/', '?']).find_map(|piece| piece.parse().ok()) {
        Some(status @ 200..) => respond(status, &[], ""),
        _ if seen.url == "/books" => respond(200, &[("cache-control", "max-age=60")], "same"),
        _ => respond(200, &[("cache-tags", "book:1")], "same"),
    })
    .await
}

async fn first_cause(proxy: &Proxy) -> Value {
    proxy.admin_json("/advice").await["causes"][0].clone()
}

#[tokio::test]
async fn a_value_that_many_callers_share_does_not_join_them() {
    let origin = origin().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let readers: [(&str, Headers<'_>); 6] = [
        ("alice", &[("cookie", "lang=en; i_like_gitea=3f9a1c5e7b2d4086")]),
        ("bob", &[("cookie", "lang=en; i_like_gitea=c81e728d9d4c2f63; tz=Europe/Amsterdam")]),
        ("carol", &[("authorization", "Bearer carol"), ("x-client-build", "2"), ("cookie", "lang=en")]),
        ("dave", &[("authorization", "Bearer dave"), ("apikey", "public")]),
        ("erin", &[("cookie", "lang=en; logged_in=yes; k=5")]),
        ("anonymous", &[("cookie", "lang=en")]),
    ];
    let writes: [(u16, Headers<'_>, &[&str]); 10] = [
        (401, &[("cookie", "lang=en")], &[]),
        (401, &[("apikey", "public")], &[]),
        (403, &[("cookie", "lang=en; session=wrong"), ("x-client-build", "2")], &[]),
        (401, readers[0].1, &["alice"]),
        (409, &[("apikey", "public"), ("authorization", "Bearer dave")], &["dave"]),
        (200, readers[0].1, &["alice"]),
        (200, &[("cookie", "tz=Europe/Amsterdam; sid=another")], &[]),
        (200, &[("authorization", "Bearer frank"), ("x-client-build", "2"), ("cookie", "lang=en")], &[]),
        // A short value may still be what names the caller.
        (200, &[("cookie", "logged_in=yes; k=5; csrftoken=new")], &["erin"]),
        (200, &[("cookie", "lang=en")], &["anonymous"]),
    ];
    for (status, headers, expected) in writes {
        for (_, reader) in readers {
            proxy.warm(&["/me"], reader).await;
        }
        proxy.send("POST", &format!("/write/{status}"), headers).await;
        let mut ended = Vec::new();
        for (name, reader) in readers {
            match proxy.get_with("/me", reader).await.reason() {
                "invalidated" => ended.push(name),
                reason => assert_eq!(reason, "hit"),
            }
        }
        assert_eq!(ended, expected, "{status} {headers:?}");
    }
}

#[tokio::test]
async fn a_callers_write_ends_their_entries_whatever_else_either_request_carries() {
    let origin = Origin::new(|seen| match &*seen.url {
        "/me" => respond(200, &[("cache-tags", "me")], ""),
        "/out" => respond(200, &[("set-cookie", "u=")], ""),
        "/refused" => respond(401, &[], ""),
        _ => respond(200, &[], ""),
    })
    .await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let (forgery, token) = (("cookie", "csrftoken=3f9a1c5e7b2d4086"), "c81e728d9d4c2f63");
    let tracked = ("cookie", "u=bob; t=3f9a1c5e7b2d4086");
    let cases: [(Headers<'_>, &str, &str, Headers<'_>, &str); 9] = [
        (&[("x-user-id", "1"), forgery], "POST", "/a", &[("x-user-id", "1")], "invalidated"),
        (
            &[("cookie", "uid=2; XSRF-TOKEN=a")],
            "POST",
            "/a",
            &[("cookie", "uid=2; XSRF-TOKEN=b")],
            "invalidated",
        ),
        (&[("cookie", "cart=3")], "POST", "/a", &[("cookie", "cart=3"), ("x-otp", token)], "invalidated"),
        (
            &[("cookie", "u=al; csrftoken=a")],
            "GET",
            "/out",
            &[("cookie", "u=al; csrftoken=a")],
            "invalidated",
        ),
        (&[tracked], "GET", "/out", &[tracked], "invalidated"),
        (&[("authorization", "4"), forgery], "POST", "/refused", &[("authorization", "4")], "invalidated"),
        (&[("x-user-id", "5"), ("cookie", "lang=en")], "POST", "/a", &[("cookie", "lang=en")], "hit"),
        (
            &[("cookie", "sid=6; tz=America%2FNew_York")],
            "POST",
            "/a",
            &[("cookie", "tz=America%2FNew_York")],
            "hit",
        ),
        (
            &[("apikey", "app"), ("authorization", "7")],
            "GET",
            "/out",
            &[("apikey", "app"), ("cookie", "u=x")],
            "hit",
        ),
    ];
    for (read, method, url, headers, expected) in cases {
        proxy.warm(&["/me"], read).await;
        proxy.send(method, url, headers).await;
        assert_eq!(proxy.get_with("/me", read).await.reason(), expected, "{read:?}");
    }
}

#[tokio::test]
async fn advice_names_a_secret_that_callers_share() {
    let origin = origin().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let as_user = |token| [("apikey", "public"), ("authorization", token)];
    proxy.get_with("/me", &as_user("alice")).await;
    proxy.send("POST", "/write/200", &as_user("bob")).await;
    proxy.get_with("/me", &as_user("alice")).await;
    let cause = first_cause(&proxy).await;
    assert_eq!([&cause["cause"], &cause["subject"]], ["authors-write", "apikey"]);
    assert!(cause["fix"].as_str().unwrap().contains("credentials.exempt_headers"), "{cause}");
}

#[tokio::test]
async fn more_cookies_than_a_browser_keeps_are_refused() {
    let origin = origin().await;
    let proxy = Proxy::start(&origin, "").await;
    for (count, status) in [(500, 200), (501, 431)] {
        let cookies = String::from_iter((0..count).map(|number| format!("c{number}=1; ")));
        assert_eq!(proxy.send("POST", "/write/200", &[("cookie", &cookies)]).await.status, status);
    }
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn a_method_override_ends_only_what_either_method_could_change() {
    let origin = origin().await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    let urls = ["/books", "/books/1"];
    let requests: [(&str, Headers<'_>, &[&str]); 4] = [
        ("GET", &[("x-http-method-override", "GET")], &urls),
        ("GET", &[("x-http-method", "head")], &urls),
        ("POST", &[("x-http-method-override", "GET")], &urls[1..]),
        ("GET", &[("x-http-method", "DELETE"), ("x-method-override", "GET")], &[]),
    ];
    for (method, headers, kept) in requests {
        proxy.warm(&urls, &[]).await;
        proxy.send(method, "/books", headers).await;
        assert_eq!(proxy.hits_among(&urls, &[]).await, kept, "{method} {headers:?}");
    }
}

#[tokio::test]
async fn advice_names_the_route_and_the_request_that_end_too_much() {
    let route = "[[routes]]\npath = '/notes/{status}'\ninvalidates = ['book:{$.book}']\n";
    let cases: [(&str, &str, Headers<'_>, &str); 2] = [
        (
            "POST",
            "/notes/302?token=hunter2",
            &[],
            "route /notes/{status} did so, such as POST /notes/302, which was answered 302.",
        ),
        (
            "GET",
            "/books",
            &[("x-http-method", "DELETE")],
            "GET /books with a method override, which was answered 200.",
        ),
    ];
    for (method, url, headers, expected) in cases {
        let origin = origin().await;
        let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{route}")).await;
        proxy.get("/books/1").await;
        proxy.send(method, url, headers).await;
        proxy.get("/books/1").await;
        let cause = first_cause(&proxy).await;
        assert!(cause["explanation"].as_str().unwrap().ends_with(expected), "{cause}");
    }
}

async fn one_off_values_of_a_header_do_not_push_out_the_popular_variant(redis: Option<&Redis>) {
    let origin = origin().await;
    let settings = format!("{NO_SETTLE}cache.max_variants = 4");
    let proxy = Proxy::on(redis, &origin, &settings).await;
    for _ in 0..5 {
        proxy.get("/books/1").await;
    }
    // Its popularity outlives an invalidation.
    proxy.invalidate_tag("book:1").await;
    proxy.get("/books/1").await;
    for number in 0..40 {
        proxy.get_with("/books/1", &[("x-probe", &(number / 2).to_string())]).await;
    }
    assert!(proxy.get("/books/1").await.is_hit());
    assert_eq!(proxy.metric("tagcache_entries").await, 4.0);
    if redis.is_some() {
        assert!(Proxy::on(redis, &origin, &settings).await.get("/books/1").await.is_hit());
    }
}

#[tokio::test]
async fn a_long_header_name_is_neither_kept_nor_shown_to_others() {
    let origin = origin().await;
    let proxy = Proxy::start(&origin, NO_SETTLE).await;
    proxy.get_with("/books/1", &[(&"x".repeat(60_000), "1")]).await;
    assert!(proxy.metric("tagcache_memory_bytes").await < 2000.0);
    let next = proxy.get("/books/1").await;
    assert!(next.header("cache-status").unwrap().len() < 200);
    assert_eq!(origin.count(), 2);
}
