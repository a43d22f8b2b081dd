//! An identity endpoint that is slow, hangs, needs more of the request, or is out of date.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use crate::support::origin::Seen;
use crate::support::origin::slow;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, eventually, respond};

const ROUTE: &str = "[[routes]]\npath = '/docs'\nidentity = { path = '/session', header = 'x-team' }\n";
const TEAM: (&str, &str) = ("x-team", "blue");
const DATA: (&str, &str) = ("cache-tags", "docs");

fn questions(origin: &Origin) -> Vec<Seen> {
    origin.seen().into_iter().filter(|seen| seen.url.starts_with("/session")).collect()
}

#[tokio::test]
async fn an_answer_lends_its_tags_however_it_arrives() {
    let origin = Origin::new(|seen| match (&*seen.url, seen.header("authorization").unwrap()) {
        ("/docs", _) => respond(200, &[DATA], seen.number),
        (_, "slow") => {
            respond(200, &[TEAM], "").map(|_| slow("{", Duration::from_millis(100), r#""id":"slow"}"#))
        }
        (_, "unstored") => respond(200, &[TEAM, ("vary", "*")], r#"{"id":"unstored"}"#),
        (_, "header") => respond(200, &[TEAM, ("vary", "*"), ("cache-tags", "member:header")], r#"{"id":0}"#),
        (_, "untagged") => respond(200, &[TEAM], "{}"),
        _ => respond(200, &[TEAM], r#"{"id":"colleague"}"#),
    })
    .await;
    let route = ROUTE.replace(" }", ", tags = ['member:{$.id}'] }");
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{route}")).await;
    let get = async |key| proxy.get_with("/docs", &[("authorization", key)]).await;
    for filler in ["slow", "unstored", "header"] {
        proxy.invalidate_tag("docs").await;
        get(filler).await;
        assert_eq!(get("colleague").await.reason(), "hit", "{filler}");
        proxy.invalidate_tag(&format!("member:{filler}")).await;
        assert_eq!(get("colleague").await.reason(), "invalidated", "{filler}");
    }
    assert_eq!(get("untagged").await.reason(), "hit");
    proxy.invalidate_tag("docs").await;
    assert_eq!(get("untagged").await.reason(), "\"no-tag:member:{$.id}\"");
    assert_eq!(get("colleague").await.reason(), "invalidated");
}

#[tokio::test]
async fn a_credential_in_the_query_is_looked_up_and_can_be_revoked() {
    let is_revoked = Arc::new(AtomicBool::new(false));
    let revoked = is_revoked.clone();
    let origin = Origin::new(move |seen| match seen.url.starts_with("/session") {
        _ if seen.url.contains("t%2B1") && revoked.load(SeqCst) => respond(401, &[], "refused"),
        true => respond(200, &[TEAM, ("cache-tags", "tokens")], ""),
        false => respond(200, &[DATA], "data"),
    })
    .await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{ROUTE}")).await;
    proxy.warm(&["/docs?page=2&api_key=t%2B1", "/docs?api_key=t2", "/docs?page=2"], &[]).await;
    let asked = Vec::from_iter(questions(&origin).into_iter().map(|seen| seen.url));
    assert_eq!(asked, ["/session?api_key=t%2B1", "/session?api_key=t2"]);

    is_revoked.store(true, SeqCst);
    proxy.invalidate_tag("tokens").await;
    let reply = proxy.get("/docs?page=2&api_key=t%2B1").await;
    assert_eq!((reply.status, reply.reason()), (401, "identity-refused"));
}

#[tokio::test]
async fn a_guests_answer_to_a_session_that_has_timed_out_stays_with_that_caller() {
    let has_timed_out = Arc::new(AtomicBool::new(false));
    let timed_out = has_timed_out.clone();
    let origin = Origin::new(move |seen| {
        let is_guest = seen.header("cookie") == Some("s=old") && timed_out.load(SeqCst);
        let team = if is_guest { "guests" } else { "blue" };
        respond(200, &[("x-team", team), DATA], team)
    })
    .await;
    let proxy = Proxy::start(&origin, &format!("{NO_SETTLE}{ROUTE}")).await;
    let [old, colleague] = ["s=old", "s=new"].map(|cookie| [("cookie", cookie)]);
    proxy.warm(&["/docs"], &old).await;
    has_timed_out.store(true, SeqCst);

    let reply = proxy.get_with("/docs?page=2", &old).await;
    assert_eq!((reply.text(), reply.reason()), ("guests", "identity-changed"));
    let reply = proxy.get_with("/docs?page=2", &colleague).await;
    assert_eq!((reply.text(), reply.reason()), ("blue", "cold"));
    let reply = proxy.get_with("/docs", &old).await;
    assert_eq!((reply.text(), reply.reason()), ("guests", "cold"));
}

/// It heeds its cookie only for requests from its own pages.
fn by_site(seen: &Seen) -> &'static str {
    let site = seen.header("referer").or(seen.header("origin"));
    let is_own = site.is_some_and(|site| site.starts_with("https://shop.test"));
    if is_own && seen.header("user-agent") == Some("browser") { "member" } else { "guest" }
}

#[tokio::test]
async fn a_cookie_that_counts_only_from_the_apis_own_pages_works_and_never_crosses() {
    let origin = Origin::new(|seen| match (&*seen.url, by_site(seen)) {
        ("/session", "guest") => respond(401, &[], "not the client's answer"),
        ("/session", _) => respond(200, &[TEAM, DATA], ""),
        (url, caller) => {
            respond(200, &[DATA, ("vary", if url == "/varied" { "cookie" } else { "" })], caller)
        }
    })
    .await;
    let settings = format!("{ROUTE}[[routes]]\npath = '/own'\ncredentials = 'partition'");
    let proxy = Proxy::start(&origin, &settings).await;
    for url in ["/docs", "/own", "/varied"] {
        let get = async |header| {
            let headers =
                [("cookie", "s=1"), ("user-agent", "browser"), ("x-original-url", "/elsewhere"), header];
            proxy.get_with(url, &headers).await
        };
        for (header, caller) in [
            (("dnt", "1"), "guest"),
            (("referer", "https://shop.test/a"), "member"),
            (("referer", "https://other.test/a"), "guest"),
            (("origin", "https://shop.test"), "member"),
            (("dnt", "1"), "guest"),
        ] {
            assert_eq!(get(header).await.text(), caller, "{url} with {header:?}");
        }
        let from_another_page = get(("referer", "https://shop.test/b/c?d")).await;
        assert_eq!((from_another_page.text(), from_another_page.reason()), ("member", "hit"), "{url}");
    }
    assert!(questions(&origin).iter().all(|seen| seen.header("x-original-url").is_none()));
}

#[tokio::test]
async fn a_hung_endpoint_holds_up_no_route_and_is_used_again_once_it_answers() {
    for mode in ["", "cache.shadow = true\n"] {
        let (release, released) = watch::channel(false);
        let origin = Origin::asynchronous(move |seen| {
            let (is_question, mut released) = (seen.url == "/session", released.clone());
            async move {
                let _ = released.wait_for(|released| *released || !is_question).await;
                respond(200, &[TEAM, DATA], "data")
            }
        })
        .await;
        let proxy = Proxy::start(&origin, &format!("{mode}upstream.max_in_flight = 8\n{ROUTE}")).await;
        let read_as = async |callers: std::ops::Range<u32>| {
            let reads =
                callers.map(|key| proxy.spawn("GET", "/docs", &[("authorization", &key.to_string())]));
            for reply in join_all(reads).await.into_iter().map(Result::unwrap) {
                assert_eq!((reply.text(), reply.reason()), ("data", "identity-late"));
            }
        };
        read_as(0..10).await;
        read_as(10..100).await;
        assert_eq!(proxy.send("POST", "/docs", &[("authorization", "1")]).await.text(), "data");

        release.send_replace(true);
        eventually("the endpoint is used again", async || {
            proxy.get_with("/docs", &[("authorization", "100")]).await.reason().ends_with("hit")
        })
        .await;
        let asked = questions(&origin).len();
        assert!(asked < 20, "{asked} look-ups, although it was known to hang");
    }
}
