//! Requests with credentials: who may be given what.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::join_all;
use tagcache::support::time::wall_time;

use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, respond};

const PARTITIONED: &str = "[[routes]]\npath = '/me/{*rest}'\ncredentials = 'partition'\n";
const ALICE: (&str, &str) = ("authorization", "Bearer alice");
const BOB: (&str, &str) = ("authorization", "Bearer bob");
const TAGGED: (&str, &str) = ("reply-cache-tags", "a");

crate::on_both_stores!(
    a_credential_in_the_query_ends_entries_as_one_in_a_header_does,
    a_read_whose_response_ends_a_credential_ends_its_entries,
);

/// A JWT that expires at this second.
fn token(expiry: u64) -> String {
    format!("eyJhbGciOiJIUzI1NiJ9.{}.c2ln", URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{expiry}}}"#)))
}

async fn a_credential_in_the_query_ends_entries_as_one_in_a_header_does(redis: Option<&Redis>) {
    let origin = Origin::with(&[("cache-control", "max-age=600")]).await;
    let proxy = Proxy::on(redis, &origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let urls = [
        "/a?api_key=k%2B1",
        "/b?x=1&privateToken=k+1",
        "/c?page_access_token=k+1",
        "/d?PHPSESSID=k+1",
        "/a?api_key=k2",
        "/a?author=k%2B1",
        "/a?projectKey=k%2B1",
        "/a?page_token=k%2B1",
    ];
    let log_outs: [(&str, Headers<'_>); 2] =
        [("/out?session-id=k%2b1", &[]), ("/out", &[("authorization", "token k+1")])];
    for (log_out, headers) in log_outs {
        proxy.warm(&urls, &[]).await;
        proxy.send("DELETE", log_out, headers).await;
        assert_eq!(proxy.hits_among(&urls, &[]).await, urls[4..], "{log_out}");
    }
    proxy.warm(&["/me"], &[ALICE]).await;
    proxy.send("POST", "/out?oauth_token=alice", &[]).await;
    assert_eq!(proxy.get_with("/me", &[ALICE]).await.reason(), "invalidated");

    let soon = format!("/a?t={}", token(wall_time() / 1000 + 100));
    proxy.warm(&[&soon], &[]).await;
    assert!((60..=100).contains(&proxy.get(&soon).await.ttl()));
    assert_eq!(proxy.get(&format!("/a?t={}", token(1))).await.reason(), "token-expired");
}

async fn a_read_whose_response_ends_a_credential_ends_its_entries(redis: Option<&Redis>) {
    let origin = Origin::new(|seen| match seen.url.strip_prefix("/out?") {
        Some(line) => {
            let (name, value) = form_urlencoded::parse(line.as_bytes()).next().unwrap();
            respond(200, &[("cache-control", "public, max-age=60"), (&name, &value)], "")
        }
        None => respond(200, &[("cache-tags", "a")], ""),
    })
    .await;
    let proxy = Proxy::on(redis, &origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let (caller, other) = ([("cookie", "lang=de; login=7"), ("access-token", "t")], [("cookie", "login=8")]);
    let cases = [
        ("set-cookie=login=", "invalidated"),
        ("set-cookie=login=9;+Path=/", "invalidated"),
        ("set-cookie=login=7;+Max-Age=0", "invalidated"),
        ("set-cookie=login=7;+expires=Thu,+01-Jan-1970+00:00:01+GMT", "invalidated"),
        ("clear-site-data=%22cache%22,+%22cookies%22", "invalidated"),
        ("access-token=u", "invalidated"),
        ("access-token=t", "hit"),
        ("set-cookie=login=7;+Max-Age=60;+Expires=Fri,+01-Jan-2100+00:00:00+GMT", "hit"),
        ("set-cookie=other=", "hit"),
    ];
    // As a WebSocket, as a fill, past the queue, and past the cache.
    let ways: [(&str, Headers<'_>); 4] = [
        ("GET", &[("connection", "upgrade"), ("upgrade", "websocket")]),
        ("GET", &[]),
        ("HEAD", &[]),
        ("GET", &[("if-match", "*")]),
    ];
    for (response, reason) in cases {
        for (method, more) in ways {
            proxy.warm(&["/me"], &caller).await;
            proxy.warm(&["/me"], &other).await;
            proxy.send(method, &format!("/out?{response}"), &[&caller, more].concat()).await;
            assert_eq!(proxy.get_with("/me", &caller).await.reason(), reason, "{method} {more:?} {response}");
            assert_eq!(proxy.get_with("/me", &other).await.reason(), "hit");
        }
    }
}

#[tokio::test]
async fn a_credential_is_neither_stored_nor_given_the_anonymous_entry_and_the_reason_names_it() {
    let origin = Origin::with(&[("cache-control", "max-age=60, must-revalidate")]).await;
    let settings = "credentials = { headers = ['X-Badge', 'sec-secret'], exempt_headers = ['x-client-*'], \
                    ignored_cookies = ['theme'], cookies = ['_gid'] }";
    let proxy = Proxy::start(&origin, settings).await;
    proxy.warm(&["/"], &[]).await;
    let credentials = [
        "authorization",
        "x-api-key",
        "apikey",
        "x_auth_token",
        "x-forwarded-user",
        "cf-access-jwt-assertion",
        "x-tenant-id",
        "x-badge",
        "sec-secret",
    ];
    for name in credentials {
        assert_eq!(proxy.get_with("/", &[(name, "x")]).await.reason(), format!("credentials:{name}"));
    }
    for cookie in ["sid=1", "_gid=1", "_ga=1; sid=1", "_ga=1, sid=1", "_GA=1"] {
        assert_eq!(
            proxy.get_with("/", &[("cookie", cookie)]).await.reason(),
            "credentials:cookie",
            "{cookie}"
        );
    }
    let harmless = [
        ("user-agent", "x"),
        ("sec-fetch-user", "?1"),
        ("x-csrf-token", "x"),
        ("true-client-ip", "192.0.2.1"),
        ("x-client-version", "2"),
        ("cookie", "_ga=1; AWSALB=2; theme=dark"),
    ];
    assert_eq!(proxy.get_with("/", &harmless).await.text(), "1");
}

#[tokio::test]
async fn ignored_cookies_leave_fills_and_vary_but_not_writes() {
    let origin = Origin::with(&[("cache-tags", "a"), ("vary", "Cookie")]).await;
    let proxy = Proxy::start(&origin, "").await;
    proxy.get_with("/", &[("cookie", "_ga=1; sid=7"), ("cookie", "lang=de")]).await;
    assert_eq!(origin.last().header("cookie"), Some("sid=7; lang=de"));
    assert!(proxy.get_with("/", &[("cookie", "sid=7; lang=de; _ga=2")]).await.is_hit());
    assert!(!proxy.get_with("/", &[("cookie", "sid=8; lang=de")]).await.is_hit());
    proxy.send("POST", "/x", &[("cookie", "_ga=1")]).await;
    assert_eq!(origin.last().header("cookie"), Some("_ga=1"));
}

#[tokio::test]
async fn the_route_then_vary_then_public_decide_who_shares() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, PARTITIONED).await;
    let (public, by_credential) = (("reply-cache-control", "public"), ("reply-vary", "Authorization"));
    // Whether it is then a hit for Alice, for Bob, and for nobody in particular.
    let cases: [(&str, Headers<'_>, [bool; 3]); 8] = [
        ("/me/private", &[("reply-cache-control", "private")], [true, false, false]),
        ("/me/public", &[public], [true, false, false]),
        ("/vary", &[by_credential], [true, false, false]),
        ("/vary-public", &[by_credential, public], [true, false, false]),
        ("/vary-private", &[by_credential, ("reply-cache-control", "private")], [false; 3]),
        ("/vary-other", &[("reply-vary", "Cookie")], [false; 3]),
        ("/public", &[public], [true; 3]),
        ("/s-maxage", &[("reply-cache-control", "s-maxage=60")], [true; 3]),
    ];
    for (url, headers, expected) in cases {
        proxy.get_with(url, &[headers, &[ALICE, TAGGED]].concat()).await;
        let mut hits = Vec::new();
        for caller in [&[ALICE][..], &[BOB], &[]] {
            hits.push(proxy.get_with(url, caller).await.is_hit());
        }
        assert_eq!(hits, expected, "{url}");
    }
    assert!(!proxy.get_with("/vary", &[ALICE, ("x-api-key", "second")]).await.is_hit());
}

#[tokio::test]
async fn a_write_ends_the_entries_of_its_credential_alone() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let (session, varies) = (("cookie", "sid=1; csrftoken=a"), ("reply-vary", "authorization"));
    let callers = [("/me/x", ALICE), ("/varied", ALICE), ("/me/x", session), ("/me/x", BOB)];
    for (url, caller) in callers {
        proxy.warm(&[url], &[caller, TAGGED, varies]).await;
    }
    proxy.send("POST", "/logout", &[("authorization", "bearer alice"), ("idempotency-key", "1")]).await;
    proxy.send("POST", "/logout", &[("cookie", "csrftoken=b; sid=1")]).await;
    for (url, caller) in callers {
        assert_eq!(
            proxy.get_with(url, &[caller, TAGGED, varies]).await.reason(),
            if caller == BOB { "hit" } else { "invalidated" },
            "{url} {caller:?}"
        );
    }
}

#[tokio::test]
async fn a_write_spares_the_other_callers_of_its_tenant() {
    let origin = Origin::with(&[("cache-control", "max-age=60"), ("x-org-id", "its-number")]).await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{PARTITIONED}")).await;
    let tenant = ("x-org-id", "acme");
    let callers: [Headers<'_>; 3] = [&[ALICE, tenant], &[BOB, tenant], &[tenant]];
    for writer in callers {
        for caller in callers {
            proxy.warm(&["/me"], caller).await;
        }
        proxy.send("POST", "/other", writer).await;
        for caller in callers {
            assert_eq!(
                proxy.get_with("/me", caller).await.reason(),
                if caller == writer { "invalidated" } else { "hit" }
            );
        }
    }
}

#[tokio::test]
async fn an_entry_does_not_outlive_its_token() {
    let origin = Origin::with(&[("cache-control", "max-age=600, stale-while-revalidate=600")]).await;
    let proxy = Proxy::start(&origin, PARTITIONED).await;
    let soon = token(wall_time() / 1000 + 100);
    for caller in [("authorization", format!("Bearer {soon}")), ("cookie", format!("jwt={soon}"))] {
        proxy.warm(&["/me"], &[(caller.0, &caller.1)]).await;
        assert!((60..=100).contains(&proxy.get_with("/me", &[(caller.0, &caller.1)]).await.ttl()));
    }
    let expired = format!("Bearer {}", token(1));
    assert_eq!(proxy.get_with("/me", &[("authorization", &expired)]).await.reason(), "token-expired");
}

#[tokio::test]
async fn five_hundred_users_on_one_cold_url_are_fetched_in_parallel() {
    let script = |seen: &crate::support::origin::Seen| {
        respond(200, &[("cache-tags", "a"), ("vary", "authorization")], seen.header("authorization").unwrap())
    };
    rlimit::increase_nofile_limit(4096).unwrap();
    for url in ["/me", "/by-vary"] {
        let origin = Origin::new(script).await;
        let proxy = Proxy::start(&origin, PARTITIONED).await;
        origin.hold();
        let users: Vec<_> =
            (0..500).map(|user| proxy.spawn("GET", url, &[("authorization", &user.to_string())])).collect();
        origin.wait_for(500).await;
        origin.release();
        for (user, reply) in join_all(users).await.into_iter().enumerate() {
            assert_eq!(reply.unwrap().text(), user.to_string());
        }
        assert!(proxy.get_with(url, &[("authorization", "0")]).await.is_hit());
    }
}

#[tokio::test]
async fn fixing_the_settings_retires_what_was_shared_under_the_old_ones() {
    let (redis, origin) = (Redis::start().await, Origin::with(&[("cache-tags", "a")]).await);
    Proxy::on(Some(&redis), &origin, "").await.get_with("/", &[("x-badge", "admin")]).await;
    let fixed = Proxy::on(Some(&redis), &origin, "credentials.headers = ['x-badge']").await;
    assert_eq!(fixed.get("/").await.text(), "2");
}

#[tokio::test]
async fn a_route_cannot_tell_clients_that_a_per_user_response_is_public() {
    let origin = Origin::with(&[("cache-control", "max-age=60")]).await;
    let proxy =
        Proxy::start(&origin, &format!("{PARTITIONED}client_cache_control = 'public, max-age=5'")).await;
    for (caller, expected) in [(&[ALICE][..], "public, max-age=5, private"), (&[], "public, max-age=5")] {
        let reply = proxy.get_with("/me", caller).await;
        let lines: Vec<_> =
            reply.headers.get_all("cache-control").iter().map(|line| line.to_str().unwrap()).collect();
        assert_eq!(lines.join(", "), expected);
    }
}

#[tokio::test]
async fn no_credential_reaches_redis_the_log_the_metrics_or_the_admin_api() {
    let redis = Redis::start().await;
    let origin = Origin::new(|seen| {
        let vary = if seen.url.starts_with("/vary") { "authorization, cookie, x-api-key" } else { "accept" };
        respond(200, &[("cache-tags", "a"), ("x-org", "1"), ("vary", vary)], seen.number)
    })
    .await;
    let settings = format!(
        "log = {{ level = 'trace', access = true }}\naudit.sample = 1.0\n{PARTITIONED}\
         [[routes]]\npath = '/org'\nidentity = {{ path = '/whoami', header = 'x-org' }}"
    );
    let proxy = Proxy::on(Some(&redis), &origin, &settings).await;
    let secrets =
        [("authorization", "Bearer s3cr3t-a"), ("cookie", "sid=s3cr3t-b"), ("x-api-key", "s3cr3t-c")];
    let mut everything = String::new();
    for path in ["/me", "/vary", "/org", "/plain"] {
        let url = format!("{path}?api_key=s3cr3t-d&s3cr3t-e");
        for _ in 0..2 {
            proxy.get_with(&url, &secrets).await;
        }
        let question = serde_json::json!({ "url": url, "headers": secrets.map(|(name, value)| format!("{name}: {value}")) });
        everything += proxy.ask_admin("POST", "/explain", &[], question.to_string()).await.text();
    }
    crate::support::eventually("the audit reports", async || proxy.log().contains("without an invalidation"))
        .await;
    proxy.send("POST", "/logout?token=s3cr3t-f", &secrets).await;
    for url in ["/metrics", "/status", "/history", "/audit"] {
        everything += proxy.ask_admin("GET", url, &[], "").await.text();
    }
    everything += &(proxy.log() + &String::from_utf8_lossy(&redis.dump().await));
    assert!(everything.contains("tagcache:t:credential ") && everything.contains("/logout"));
    assert!(!everything.contains("s3cr3t"), "{everything}");
}

#[tokio::test]
async fn a_credential_among_the_key_headers_is_stored_for_each_value_and_still_ends_with_a_write() {
    let origin = Origin::with(&[("cache-control", "max-age=60")]).await;
    let proxy = Proxy::start(&origin, "cache.key_headers = ['X-Api-Key']").await;
    let (one, two) = ([("x-api-key", "1")], [("x-api-key", "2")]);
    proxy.warm(&["/x"], &one).await;
    assert_eq!(proxy.get_with("/x", &two).await.text(), "2");
    proxy.send("POST", "/logout", &one).await;
    assert_eq!(proxy.get_with("/x", &one).await.reason(), "invalidated");
    assert!(proxy.get_with("/x", &two).await.is_hit());
    assert_eq!(proxy.get_with("/x", &[one[0], ("x-tenant", "t")]).await.reason(), "credentials:x-tenant");
}
