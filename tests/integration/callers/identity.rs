//! Sharing entries among the callers whom the API puts in one partition.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use http::Response;
use parking_lot::Mutex;
use tagcache::net::body::Body;

use crate::support::origin::Seen;
use crate::support::proxy::NO_SETTLE;
use crate::support::{Origin, Proxy, Redis, eventually, respond};

const ROUTES: &str = "
[[routes]]
path = '/org/{*rest}'
identity = { path = '/whoami', header = 'X-Partition' }
[[routes]]
path = '/me/{*rest}'
credentials = 'partition'
";

/// Which organisation each valid key belongs to.
type Keys = Arc<Mutex<HashMap<String, usize>>>;

/// The status and body that a caller is entitled to. The last segment says how the API labels it.
fn entitlement(keys: &Keys, url: &str, key: Option<&str>) -> (u16, String) {
    let organisation = key.and_then(|key| keys.lock().get(key).copied());
    match (url.rsplit('/').next().unwrap(), organisation) {
        ("public", _) if !url.starts_with("/org") => (200, "for all".into()),
        ("optional", None) if key.is_none() => (200, "for strangers".into()),
        (_, None) => (401, "refused".into()),
        ("private" | "vary", _) => (200, format!("for {}", key.unwrap())),
        (_, Some(organisation)) if url.starts_with("/org") => {
            (200, format!("for organisation {organisation}"))
        }
        _ => (200, format!("for {}", key.unwrap())),
    }
}

fn caller(seen: &Seen) -> Option<&str> {
    seen.header("authorization")
        .or(seen.header("x-api-key"))
        .or_else(|| seen.header("cookie")?.strip_prefix("sid="))
}

fn api(keys: &Keys, seen: &Seen) -> Response<Body> {
    let key = caller(seen);
    let tags = format!("key:{}", key.unwrap_or_default());
    if seen.url == "/whoami" {
        return match key.and_then(|key| keys.lock().get(key).copied()) {
            Some(organisation) => {
                respond(200, &[("cache-tags", &tags), ("x-partition", &organisation.to_string())], "")
            }
            None => respond(401, &[], "not the client's answer"),
        };
    }
    let (status, body) = entitlement(keys, &seen.url, key);
    let partition =
        key.and_then(|key| keys.lock().get(key).copied()).map_or("guest".into(), |own| own.to_string());
    let label = match seen.url.rsplit('/').next().unwrap() {
        "private" => ("cache-control", "private"),
        "public" => ("cache-control", "public"),
        "vary" => ("vary", "authorization, x-api-key, cookie"),
        _ => ("x-partition", &*partition),
    };
    let is_personal = key.is_some_and(|key| body == format!("for {key}"));
    respond(status, &[("cache-tags", if is_personal { &tags } else { "shared" }), label], body)
}

async fn start(users: usize) -> (Keys, Origin, Redis, [Proxy; 2]) {
    let keys: Keys = Arc::new(Mutex::new((0..users).map(|user| (format!("user{user}"), user / 2)).collect()));
    let known = keys.clone();
    let (origin, redis) = (Origin::new(move |seen| api(&known, seen)).await, Redis::start().await);
    let settings = format!("{NO_SETTLE}{ROUTES}");
    let replicas = [
        Proxy::on(Some(&redis), &origin, &settings).await,
        Proxy::on(Some(&redis), &origin, &settings).await,
    ];
    (keys, origin, redis, replicas)
}

#[tokio::test]
async fn colleagues_share_entries_and_a_revoked_key_is_refused_everywhere() {
    let (keys, origin, _redis, replicas) = start(4).await;
    let get = async |replica: usize, user| {
        replicas[replica]
            .get_with("/org/list", &[("x-api-key", user), ("x-partition", "1"), ("accept", "a/b")])
            .await
    };
    assert_eq!(get(0, "user0").await.text(), "for organisation 0");
    let question = &origin.seen()[0];
    assert_eq!((question.url.as_str(), caller(question)), ("/whoami", Some("user0")));
    assert_eq!((question.header("accept"), question.header("x-partition")), (None, None));
    assert_eq!(get(0, "user2").await.text(), "for organisation 1");
    assert!(get(0, "user1").await.is_hit());

    let warm = origin.count();
    for (replica, user) in [(0, "user0"), (1, "user0"), (1, "user1")] {
        let reply = get(replica, user).await;
        assert_eq!((reply.reason(), reply.header("x-partition")), ("hit", None));
    }
    assert_eq!(origin.count(), warm);
    assert_eq!(replicas[0].get_with("/whoami", &[("x-api-key", "user0")]).await.header("x-partition"), None);

    keys.lock().remove("user1");
    replicas[0].invalidate(r#"{"tags": ["key:user1"]}"#).await;
    for replica in 0..2 {
        let refused = get(replica, "user1").await;
        assert_eq!((refused.status, refused.text(), refused.reason()), (401, "refused", "identity-refused"));
        assert!(get(replica, "user0").await.is_hit());
    }
}

#[tokio::test]
async fn any_other_identity_answer_goes_past_the_cache() {
    let origin = Origin::new(|seen| match (seen.url.as_str(), caller(seen).unwrap()) {
        ("/whoami", "failing") => respond(500, &[("x-partition", "1")], ""),
        ("/whoami", "empty") => respond(200, &[("x-partition", "")], ""),
        ("/whoami", "twice") => respond(200, &[("x-partition", "1"), ("x-partition", "2")], ""),
        ("/whoami", _) => respond(200, &[], ""),
        _ => respond(200, &[("cache-tags", "a")], "data"),
    })
    .await;
    let proxy = Proxy::start(&origin, ROUTES).await;
    for key in ["failing", "empty", "twice", "unnamed"].repeat(2) {
        let reply = proxy.get_with("/org/list", &[("x-api-key", key)]).await;
        assert_eq!((reply.text(), reply.reason()), ("data", "no-identity"), "{key}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nobody_gets_what_the_origin_would_not_give_them() {
    const USERS: usize = 12;
    let (keys, _origin, _redis, replicas) = start(USERS).await;
    let mut hits = 0;
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let requests = (0..100).map(|_| {
            let mode = random.choice(["/org", "/me", "/plain"]).unwrap();
            let url = format!(
                "{mode}/{}",
                random.choice(["list", "optional", "private", "public", "vary"]).unwrap()
            );
            let key = (random.u8(..6) > 0).then(|| format!("user{}", random.usize(..USERS + 1)));
            let header = key.as_ref().map(|key| match random.u8(..3) {
                0 => ("authorization", key.clone()),
                1 => ("x-api-key", key.clone()),
                _ => ("cookie", format!("sid={key}")),
            });
            let headers: Vec<_> = header.iter().map(|(name, value)| (*name, value.as_str())).collect();
            let reply = replicas[random.usize(..2)].spawn("GET", &url, &headers);
            async move { (reply.await.unwrap(), url, key) }
        });
        for (reply, url, key) in join_all(requests.collect::<Vec<_>>()).await {
            let expected = entitlement(&keys, &url, key.as_deref());
            assert_eq!(
                (reply.status, reply.text().to_owned()),
                expected,
                "seed {seed}: {key:?} on {url}: {reply:?}"
            );
            hits += usize::from(reply.is_hit());
        }
        let key = format!("user{}", random.usize(..USERS));
        match random.usize(..8) {
            0..=1 => keys.lock().remove(&key),
            organisation => keys.lock().insert(key.clone(), organisation),
        };
        replicas[random.usize(..2)].invalidate(&format!(r#"{{"tags": ["key:{key}"]}}"#)).await;
    }
    assert!(hits > 1000, "only {hits} hits, which proves little");
}

#[tokio::test]
async fn each_route_asks_its_own_upstream_and_route_tags_revoke() {
    let origin = Origin::with(&[("cache-control", "max-age=60"), ("x-partition", "1")]).await;
    let other = Origin::new(|_| respond(403, &[], "")).await;
    let more = format!(
        "[[routes]]\npath = '/whoami'\ntags = ['access']\n\
         [[routes]]\npath = '/other'\nupstream = '{}'\nidentity = {{ path = '/whoami', header = 'X-Partition' }}",
        other.url()
    );
    let (proxy, key) = (Proxy::start(&origin, &format!("{ROUTES}{more}")).await, [("x-api-key", "k")]);
    proxy.warm(&["/org"], &key).await;
    assert_eq!(proxy.get_with("/other", &key).await.reason(), "identity-refused");
    proxy.invalidate(r#"{"tags": ["access"]}"#).await;
    assert_eq!(proxy.get_with("/org", &key).await.reason(), "invalidated");
    assert_eq!(
        Vec::from_iter(origin.seen().into_iter().map(|seen| seen.url)),
        ["/whoami", "/org", "/whoami", "/org"]
    );
}

#[tokio::test]
async fn a_partition_from_json_needs_one_value_for_each_field_and_keeps_different_values_apart() {
    // The route, the endpoint's answer, and what becomes of that caller's first read.
    const CALLERS: &[(&str, &str, &str)] = &[
        ("/pair", r#"{"a":"x","b":["yz"]}"#, "cold"),
        ("/pair", r#"{"b":["yz"],"a":"x","name":"a colleague"}"#, "hit"),
        ("/pair", r#"{"a":"xy","b":["z"]}"#, "cold"),
        ("/pair", r#"{"a":"X","b":["yz"]}"#, "cold"),
        ("/pair", r#"{"a":9007199254740992,"b":[1]}"#, "cold"),
        ("/pair", r#"{"a":9007199254740993,"b":[1]}"#, "cold"),
        ("/pair", r#"{"a":"9007199254740993","b":[1]}"#, "cold"),
        ("/pair", r#"{"a":"x","b":["yz","admin"]}"#, "no-identity"),
        ("/pair", r#"{"a":"x","b":["yz",{"name":"admin"}]}"#, "no-identity"),
        ("/pair", r#"{"a":"x","b":[]}"#, "no-identity"),
        ("/pair", r#"{"a":null,"b":["yz"]}"#, "no-identity"),
        ("/pair", r#"{"a":"","b":["yz"]}"#, "no-identity"),
        ("/pair", "<p>x</p>", "no-identity"),
        ("/or", r#"{"roles":[]}"#, "cold"),
        ("/or", r#"{"roles":[null]}"#, "hit"),
        ("/or", r#"{"roles":["guest"]}"#, "cold"),
        ("/or", r#"{"roles":["admin","editor"]}"#, "no-identity"),
        ("/or", r#"{"roles":[{"name":"admin"}]}"#, "no-identity"),
    ];
    let origin = Origin::new(|seen| match seen.url.as_str() {
        "/me" => respond(200, &[], CALLERS[caller(seen).unwrap().parse::<usize>().unwrap()].1),
        _ => respond(200, &[("cache-tags", "a")], "data"),
    })
    .await;
    let settings = "[[routes]]\npath = '/pair'\nidentity = { path = '/me', partition = '{$.a}{$.b[*]}' }
        [[routes]]\npath = '/or'\nidentity = { path = '/me', partition = '{$.roles[*]} | guest' }";
    let proxy = Proxy::start(&origin, settings).await;
    for (key, (url, answer, expected)) in CALLERS.iter().enumerate() {
        let reply = proxy.get_with(url, &[("x-api-key", &key.to_string())]).await;
        assert_eq!((reply.text(), reply.reason()), ("data", *expected), "{answer}");
    }
}

#[tokio::test]
async fn a_user_keeps_their_entries_across_tokens_until_a_tag_revokes_one() {
    let keys: Keys =
        Arc::new(Mutex::new([("phone".into(), 1), ("laptop".into(), 1), ("other".into(), 2)].into()));
    let known = keys.clone();
    let origin = Origin::new(move |seen| match known.lock().get(caller(seen).unwrap()) {
        Some(user) => respond(200, &[("cache-control", "private")], format!(r#"{{"id":{user}}}"#)),
        None => respond(401, &[], ""),
    })
    .await;
    let settings = format!(
        "{NO_SETTLE}[[routes]]\npath = '/inbox'\nttl = '1h'\noverride = ['private']
        identity = {{ path = '/me', partition = '{{$.id}}', tags = ['user:{{$.id}}'], ttl = '1h' }}"
    );
    let redis = Redis::start().await;
    let replicas = [
        Proxy::on(Some(&redis), &origin, &settings).await,
        Proxy::on(Some(&redis), &origin, &settings).await,
    ];
    let get = async |replica: usize, key| replicas[replica].get_with("/inbox", &[("x-api-key", key)]).await;
    for (key, user, reason) in [("phone", 1, "cold"), ("laptop", 1, "hit"), ("other", 2, "cold")] {
        let reply = get(0, key).await;
        assert_eq!((reply.json()["id"].as_u64(), reply.reason()), (Some(user), reason), "{key}");
        assert_eq!(get(1, key).await.json()["id"], user);
    }
    let warm = origin.count();
    assert!(get(0, "phone").await.is_hit() && get(1, "phone").await.is_hit());
    assert_eq!(origin.count(), warm);

    keys.lock().remove("phone");
    replicas[0].invalidate_tag("user:1").await;
    assert!(get(1, "other").await.is_hit());
    assert_eq!(origin.count(), warm);
    for replica in 0..2 {
        assert_eq!(get(replica, "phone").await.status, 401);
        assert_eq!(get(replica, "laptop").await.json()["id"], 1);
    }
}

#[tokio::test]
async fn an_identity_is_asked_for_again_after_its_own_ttl() {
    let origin = Origin::with(&[("cache-control", "max-age=3600")]).await;
    let settings = "[[routes]]\npath = '/a'\nttl = '1h'\nstale_while_revalidate = '1h'
        identity = { path = '/me', partition = '{$}', ttl = '1s' }";
    let (proxy, key) = (Proxy::start(&origin, settings).await, [("x-api-key", "k")]);
    // Each answer names a new partition.
    assert_eq!(proxy.get_with("/a", &key).await.text(), "2");
    eventually("the identity expires", async || proxy.get_with("/a", &key).await.text() != "2").await;
    assert_eq!(Vec::from_iter(origin.seen().into_iter().map(|seen| seen.url)), ["/me", "/a", "/me", "/a"]);
}

#[tokio::test]
async fn what_a_caller_fetched_after_moving_does_not_stay_in_their_old_partition() {
    let (keys, origin, _redis, replicas) = start(2).await;
    let [mover, colleague] = ["user0", "user1"].map(|user| [("x-api-key", user)]);
    replicas[0].warm(&["/org/first"], &mover).await;
    keys.lock().insert("user0".into(), 9);
    assert_eq!(replicas[0].get_with("/org/before", &mover).await.text(), "for organisation 9");

    replicas[1].invalidate_tag("key:user0").await;

    // This one moves between the endpoint's answer and the fetch.
    keys.lock().insert("late".into(), 0);
    origin.hold();
    let count = origin.count();
    let racing = replicas[0].spawn("GET", "/org/during", &[("x-api-key", "late")]);
    origin.wait_for(count + 1).await;
    keys.lock().insert("late".into(), 9);
    replicas[0].invalidate_tag("key:late").await;
    origin.release();
    assert_eq!(racing.await.unwrap().reason(), "identity-changed");

    for replica in &replicas {
        for url in ["/org/before", "/org/during"] {
            assert_eq!(replica.get_with(url, &colleague).await.text(), "for organisation 0", "{url}");
        }
    }
}

#[tokio::test]
async fn a_partition_without_a_field_stops_start_up() {
    let settings = "[[routes]]\npath = '/a'\nidentity = { path = '/me', partition = '$.id' }";
    let log = Proxy::launch(&["serve", "--upstream", "http://127.0.0.1:1"], settings).await.err().unwrap();
    assert!(log.contains("routes.0.identity.partition") && log.contains("{$.id}"), "{log}");
}
