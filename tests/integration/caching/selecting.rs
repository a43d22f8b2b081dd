//! Which request headers select an entry.

use futures_util::future::join_all;

use crate::support::origin::Seen;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Headers, Origin, Proxy, Redis, respond};

crate::on_both_stores!(
    an_unknown_header_selects_unless_the_origin_answers_for_its_vary,
    a_tenant_or_a_doubtful_credential_selects_even_where_callers_share,
    waiters_with_other_headers_get_their_own_response,
    variants_with_different_vary_stand_side_by_side,
    ordinary_infrastructure_hits,
    a_mesh_identity_selects_and_is_no_credential,
    ignored_headers_leave_the_variant_and_the_key,
    a_miss_names_the_header_that_caused_it,
);

const ROUTES: &str = "
[[routes]]
path = '/ttl/{*rest}'
ttl = '1m'
[[routes]]
path = '/own/{*rest}'
credentials = 'partition'
[[routes]]
path = '/group/{*rest}'
identity = { path = '/whoami', header = 'x-partition' }
";
const ANN: (&str, &str) = ("authorization", "Bearer ann");
const TAGGED: (&str, &str) = ("reply-cache-tags", "a");

/// Like [`Origin::obedient`], with an identity endpoint that puts everyone in one partition.
async fn origin() -> Origin {
    Origin::new(|seen| match seen.url.as_str() {
        "/whoami" => respond(200, &[("cache-tags", "who"), ("x-partition", "all")], ""),
        _ => seen.obey(),
    })
    .await
}

async fn an_unknown_header_selects_unless_the_origin_answers_for_its_vary(redis: Option<&Redis>) {
    let proxy = Proxy::on(redis, &origin().await, ROUTES).await;
    let control = |value| ("reply-cache-control", value);
    let cases: [(&str, Headers<'_>, &str); 11] = [
        ("/tags", &[TAGGED], "variant"),
        ("/public", &[TAGGED, control("public")], "variant"),
        ("/ttl/plain", &[], "variant"),
        ("/ttl/overridden", &[control("s-maxage=5")], "variant"),
        ("/own/private", &[ANN, control("private, max-age=60")], "variant"),
        ("/group/list", &[ANN, control("max-age=60")], "variant"),
        ("/by-credential", &[ANN, control("max-age=60"), ("reply-vary", "authorization")], "variant"),
        ("/max-age", &[TAGGED, control("max-age=60")], "hit"),
        ("/cdn", &[("reply-cdn-cache-control", "max-age=60")], "hit"),
        ("/expires", &[("reply-expires", "Fri, 01 Jan 2100 00:00:00 GMT")], "hit"),
        ("/revalidated", &[control("no-cache"), ("reply-etag", "\"1\"")], "expired"),
    ];
    for (path, script, outcome) in cases {
        for name in
            ["x-shop", "accept", "accept-language", "x_grade", "api-version", "sec-roles", "x-page-token"]
        {
            let url = format!("{path}?{name}");
            let get = async |more: Headers<'_>| proxy.get_with(&url, &[script, more].concat()).await;
            let first = get(&[(name, "north")]).await;
            let expected = if outcome == "variant" { format!("variant:{name}") } else { outcome.to_owned() };
            for other in [&[(name, "south")][..], &[], &[(name, "")], &[(name, "north"), (name, "south")]] {
                assert_eq!(get(other).await.reason(), expected, "{url} {other:?}");
            }
            if outcome != "expired" {
                assert_eq!(get(&[(name, "north")]).await.body, first.body, "{url}");
            }
        }
    }
}

async fn a_tenant_or_a_doubtful_credential_selects_even_where_callers_share(redis: Option<&Redis>) {
    let proxy = Proxy::on(redis, &origin().await, ROUTES).await;
    let bob = ("authorization", "Bearer bob");
    let tenants = ["x-workspace", "openai-organization", "x-grafana-org-id", "impersonate-uid", "x-run-as"];
    for name in
        tenants.into_iter().chain(["x-target-user", "x-sort-key", "x-client-locale", "x-tenant-token"])
    {
        let stated = [("reply-cache-control", "max-age=60"), (name, "1")];
        assert_eq!(proxy.get_with("/stated", &stated).await.reason(), format!("credentials:{name}"));

        for (path, script) in [("/group", TAGGED), ("/public", ("reply-cache-control", "public"))] {
            let url = format!("{path}?{name}");
            proxy.warm(&[&url], &[ANN, TAGGED, script, (name, "1")]).await;
            assert!(proxy.get_with(&url, &[bob, (name, "1")]).await.is_hit(), "{url}");
            let other = proxy.get_with(&url, &[ANN, TAGGED, script, (name, "2")]).await;
            assert_eq!(other.reason(), format!("variant:{name}"));
        }
    }
}

async fn waiters_with_other_headers_get_their_own_response(redis: Option<&Redis>) {
    let script = |seen: &Seen| respond(200, &[("cache-tags", "a")], seen.header("x-shop").unwrap_or("none"));
    let origin = Origin::new(script).await;
    let proxy = Proxy::on(redis, &origin, "").await;
    origin.hold();
    let shops = ["none", "north", "south"].repeat(8);
    let ask = |shop: &&str| match *shop {
        "none" => proxy.spawn("GET", "/", &[]),
        shop => proxy.spawn("GET", "/", &[("x-shop", shop)]),
    };
    let clients: Vec<_> = shops.iter().map(ask).collect();
    proxy.wait_for_clients(shops.len()).await;
    origin.release();
    for (reply, shop) in join_all(clients).await.into_iter().zip(shops) {
        assert_eq!(reply.unwrap().text(), shop);
    }
    assert_eq!(origin.count(), 3);
}

async fn variants_with_different_vary_stand_side_by_side(redis: Option<&Redis>) {
    let origin = origin().await;
    let proxy = Proxy::on(redis, &origin, "").await;
    let requests: [Headers<'_>; 2] =
        [&[TAGGED, ("accept", "a")], &[TAGGED, ("accept", "b"), ("reply-vary", "x-l")]];
    for request in requests.repeat(2) {
        proxy.get_with("/", request).await;
    }
    let other = Proxy::on(redis, &origin, "").await;
    for replica in [&proxy].into_iter().chain(redis.map(|_| &other)) {
        for request in requests {
            assert_eq!(replica.get_with("/", request).await.reason(), "hit");
        }
    }
}

async fn ordinary_infrastructure_hits(redis: Option<&Redis>) {
    let proxy = Proxy::on(redis, &origin().await, "").await;
    let names = "postman-token x-client-request-id x-ms-client-request-id apollographql-client-version \
        x-vercel-proxy-signature x-vercel-proxy-signature-ts x-forwarded-server x-original-forwarded-for cf-ray \
        cf-connecting-ip x-amzn-trace-id x-azure-ref x-envoy-attempt-count x-b3-spanid x-datadog-parent-id baggage \
        sentry-trace x-stainless-retry-count amz-sdk-invocation-id sec-ch-ua-platform referer x_request_id \
        fly-traceparent fly-tracestate cf-ja4 cf-ja3-hash cf-bot-score cf-verified-bot cdn-connectionid \
        x-dd-proxy-request-time-ms x-posthog-session-id x-posthog-window-id";
    proxy.warm(&["/"], &[TAGGED]).await;
    for name in names.split_whitespace() {
        assert_eq!(proxy.get_with("/", &[(name, "7")]).await.reason(), "hit", "{name}");
    }
    let cookies = "__stripe_mid=1; OptanonConsent=isGpcEnabled=0&groups=C1:1,C2:0&v=6; ajs_user_id=2; \
        ph_phc_k_posthog=3; AMP_MKTG_ab=4; mp_ab_mixpanel=5; intercom-session-x=6; _dd_s=rum=0&expire=7";
    assert_eq!(proxy.get_with("/", &[("cookie", cookies)]).await.reason(), "hit");
    let names = "cf_clearance aws-waf-token _abck bm_sz ak_bmsc ApplicationGatewayAffinityCORS ASLBSA INGRESSCOOKIE \
        dtCookie rxVisitor ai_session CookieConsent euconsent-v2 cookieyes-consent _ttp _pin_unauth _rdt_uuid";
    for name in names.split_whitespace() {
        assert_eq!(proxy.get_with("/", &[("cookie", &format!("{name}=7"))]).await.reason(), "hit", "{name}");
    }
    assert_eq!(proxy.get_with("/", &[("forwarded", "for=192.0.2.1;by=_lb, for=_a")]).await.reason(), "hit");

    let forwarded = async |line| proxy.get_with("/", &[TAGGED, ("forwarded", line)]).await;
    forwarded("for=192.0.2.1;host=a;sig=0QQ==;exp=1").await;
    assert_eq!(forwarded("for=192.0.2.2;host=a;sig=0Qg=;exp=2").await.reason(), "hit");
    assert_eq!(forwarded("host=a;sig=\"x;host=b\"").await.reason(), "cold");
}

#[tokio::test]
async fn the_clients_location_selects() {
    let proxy = Proxy::start(&origin().await, "").await;
    let names = "x-vercel-ip-city x-vercel-ip-country-region x-vercel-ip-latitude x-vercel-ip-longitude \
        x-vercel-ip-postal-code x-vercel-ip-timezone x-appengine-city x-appengine-citylatlong x-appengine-region \
        cf-ipcity cloudfront-viewer-time-zone cdn-requestcountrycode";
    for name in names.split_whitespace() {
        let url = format!("/{name}");
        proxy.warm(&[&url], &[TAGGED, (name, "Lyon")]).await;
        assert_eq!(proxy.get_with(&url, &[TAGGED, (name, "Graz")]).await.reason(), format!("variant:{name}"));
    }
}

async fn a_mesh_identity_selects_and_is_no_credential(redis: Option<&Redis>) {
    let origin = origin().await;
    let proxy = Proxy::on(redis, &origin, &format!("{NO_SETTLE}{ROUTES}")).await;
    for name in ["x-forwarded-client-cert", "l5d-client-id"] {
        let (web, jobs) = ((name, "web"), (name, "jobs"));
        let stated = ("reply-cache-control", "max-age=60");
        proxy.warm(&["/open"], &[stated, web]).await;
        assert_eq!(proxy.get_with("/open", &[stated, jobs]).await.reason(), "cold");

        proxy.warm(&["/own", "/group"], &[TAGGED, ANN, web]).await;
        let question = origin.seen().into_iter().rfind(|seen| seen.url == "/whoami").unwrap();
        assert_eq!(question.header(name), Some("web"));
        proxy.send("POST", "/other", &[("authorization", "Bearer bob"), web]).await;
        assert_eq!(proxy.get_with("/own", &[ANN, web]).await.reason(), "hit");
    }
}

async fn ignored_headers_leave_the_variant_and_the_key(redis: Option<&Redis>) {
    let origin = Origin::with(&[("cache-tags", "a"), ("vary", "x-acme-mode")]).await;
    let settings = "cache.ignore_headers = ['X-Acme-*', 'X_Client_Tick', 'x-forwarded-port']";
    let proxy = Proxy::on(redis, &origin, settings).await;
    proxy.warm(&["/"], &[]).await;
    for (name, reason) in [
        ("x-acme-tick", "hit"),
        ("x-client-tick", "hit"),
        ("x-forwarded-port", "hit"),
        ("x-acme-mode", "variant:x-acme-mode"),
        ("x-acme-token", "credentials:x-acme-token"),
    ] {
        assert_eq!(proxy.get_with("/", &[(name, "1")]).await.reason(), reason);
    }
}

async fn a_miss_names_the_header_that_caused_it(redis: Option<&Redis>) {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::on(redis, &origin, "").await;
    proxy.get_with("/", &[("accept", "text/csv"), ("x-tick", "1")]).await;
    proxy.get_with("/", &[("accept", "text/xml"), ("x-tick", "2")]).await;
    let miss = proxy.get_with("/", &[("x-tick", "3"), ("accept", "text/csv")]).await;
    assert_eq!(miss.header("cache-status"), Some("tagcache; fwd=vary-miss; stored; detail=variant:x-tick"));

    let report = proxy.admin_json("/explain?url=/&header=Accept:text/csv&header=X-Tick:4").await;
    assert_eq!(report["differs_in"], serde_json::json!(["x-tick"]));
    assert!(report["explanation"].as_str().unwrap().contains("x-tick"), "{report}");
    assert!(report["fix"].as_str().unwrap().contains("cache.ignore_headers"), "{report}");

    // A question without the headers that every client sends is about any client.
    assert_eq!(proxy.admin_json("/explain?url=/&header=X-Tick:2").await["cached"], true);
    assert_eq!(proxy.metric("tagcache_entries").await, 3.0);

    if redis.is_some() {
        let other = Proxy::on(redis, &origin, "").await;
        let miss = other.get_with("/", &[("accept", "text/csv"), ("x-tick", "5")]).await;
        assert_eq!(miss.reason(), "variant:x-tick");
        assert_eq!(other.get_with("/", &[("accept", "text/xml"), ("x-tick", "2")]).await.text(), "2");
    }
}

#[tokio::test]
async fn a_credential_cannot_be_ignored() {
    let settings = "cache.ignore_headers = ['Authorization']";
    let log = Proxy::launch(&["serve", "--upstream", "http://127.0.0.1:1"], settings).await.err().unwrap();
    assert!(log.contains("cache.ignore_headers") && log.contains("cannot name Authorization"), "{log}");
}
