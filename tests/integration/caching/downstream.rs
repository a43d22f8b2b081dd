//! What a cache in front of the proxy is told.

use std::time::Duration;

use crate::support::origin::slow;
use crate::support::{Origin, Proxy, respond};

#[tokio::test]
async fn a_cdn_is_told_what_restricts_it_and_nothing_that_lengthens_a_life() {
    // `Cache-Control`, the header for CDNs, and what is left of that.
    let cases = [
        ("max-age=900", "private", Some("private")),
        ("max-age=900", "no-store", Some("no-store")),
        ("max-age=900", "no-cache, stale-if-error=900", Some("no-cache")),
        ("max-age=900", "private, max-age=7000", Some("private, max-age=900")),
        (
            "max-age=900",
            "max-age=30, must-revalidate, stale-while-revalidate=7000",
            Some("max-age=30, must-revalidate"),
        ),
        ("max-age=5, s-maxage=900", "max-age=30", Some("max-age=30")),
        ("public", "max-age=0", Some("max-age=0")),
        ("max-age=900", "no-store;edge, max-age=30;tagcache", Some("no-store;edge")),
        ("max-age=900", "max-age=30+7000", None),
        ("max-age=900", "max-age=7000", None),
        ("max-age=900", "max-age=7000, must-revalidate", Some("max-age=900, must-revalidate")),
        ("max-age=9, stale-while-revalidate=900", "max-age=30", Some("max-age=9")),
        ("max-age=900", "no-store-remote", Some("no-store-remote")),
        ("public", "max-age=30", None),
        ("no-store, max-age=900", "max-age=30", None),
        ("no-store", "no-cache", None),
    ];
    let origin = Origin::obedient().await;
    let settings = "[[routes]]\npath = '/stored/{*rest}'\nttl = '1m'\noverride = ['private', 'no-store']
        [[routes]]\npath = '/passed/{*rest}'\ncache = false";
    let proxy = Proxy::start(&origin, settings).await;
    let dated =
        [("reply-expires", "Fri, 01 Jan 2100 00:00:00 GMT"), ("reply-cdn-cache-control", "max-age=5")];
    assert_eq!(proxy.get_with("/stored/dated", &dated).await.header("cdn-cache-control"), Some("max-age=5"));
    for name in ["cdn-cache-control", "surrogate-control"] {
        for (case, (general, targeted, left)) in cases.into_iter().enumerate() {
            let answer = [("reply-cache-control", general), (&*format!("reply-{name}"), targeted)];
            for (route, reason) in [("stored", "cold"), ("stored", "hit"), ("passed", "route-off")] {
                let reply = proxy.get_with(&format!("/{route}/{name}/{case}"), &answer).await;
                let seen = (reply.reason(), reply.header("cache-control"), reply.header(name));
                assert_eq!(seen, (reason, Some(general), left), "{name}: {targeted}");
            }
        }
    }
}

#[tokio::test]
async fn a_settling_or_soft_purged_answer_leaves_as_old_as_its_lifetime() {
    let origin = Origin::new(|seen| {
        let lifetime: &[_] = match &*seen.url {
            "/dated" => {
                &[("date", "Fri, 01 Jan 2100 00:00:00 GMT"), ("expires", "Fri, 01 Jan 2100 00:05:00 GMT")]
            }
            _ => &[("cache-control", "max-age=900, s-maxage=800, stale-while-revalidate=70")],
        };
        let response = respond(200, &[lifetime, &[("cache-tags", &seen.url[1..])]].concat(), "{}");
        if seen.url == "/slow" {
            response.map(|_| slow("{", Duration::from_millis(100), "}"))
        } else {
            response
        }
    })
    .await;
    let settings =
        "invalidation.settle = '1m'\n[[routes]]\npath = '/replaced'\nclient_cache_control = 'max-age=60'";
    let proxy = Proxy::start(&origin, settings).await;
    let told = async |url: &str| {
        let reply = proxy.get(url).await;
        format!("{}, age {}", reply.reason(), reply.header("age").unwrap())
    };
    proxy.warm(&["/soft"], &[]).await;
    proxy.invalidate(r#"{"tags": ["soft"], "soft": true}"#).await;
    assert_eq!(told("/soft").await, "stale-while-revalidate, age 970");

    proxy.invalidate(r#"{"tags": ["hard", "slow", "dated", "replaced"]}"#).await;
    assert_eq!(told("/hard").await, "cold, age 970");
    assert_eq!(told("/hard").await, "hit, age 970");
    assert_eq!(told("/slow").await, "cold, age 970");
    assert_eq!(told("/dated").await, "cold, age 300");
    assert_eq!(told("/replaced").await, "cold, age 60");
    assert_eq!(proxy.get("/other").await.header("age"), None);
}
