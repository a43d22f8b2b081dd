//! Golden values for what is stored. A failure here means that replicas of two versions would disagree:
//! either undo the change, or raise the format's version and say so in the changelog.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tagcache::model::{Content, Grace, Headers, Key, Lifetime, Variant, Vary};
use tagcache::store::redis::codec;

use crate::support::{Origin, Proxy, Redis, respond};

const SETTINGS: &str = "
cache = { version = '7', key_headers = ['x-region'], ignore_headers = ['x-tick'] }
credentials = { headers = ['x-badge'], ignored_cookies = ['theme'] }
[[routes]]
path = '/books/{id}'
ttl = '1m'
tags = ['book:{id}']
sort_query = true
ignore_query = ['utm_*']
[[routes]]
path = '/me'
credentials = 'partition'
";

/// None of these decides how an entry is stored or shared.
const OTHER_SETTINGS: &str = "audit.sample = 0.5\nupstream.max_in_flight = 5\nproxy.max_uri = '1KiB'\n";
const OTHER_ROUTE_SETTINGS: &str =
    "invalidates = ['me']\npost_is_read = true\nclient_cache_control = 'no-cache'\n";

#[tokio::test]
async fn keys_are_these_whatever_other_settings_say() {
    let questions = [
        ("/plain", "ece39ad22422983e74088f7d7710ce9d7ecae1444fa18ccb8bb3319442ead97f"),
        (
            "/books/1%3Fb%3D2%26a%3D1%26utm_x%3D3&header=X-Region:eu&header=Origin:https://app.test",
            "cd14db040a73d52cec0e6a31869cf7c231b7ace300ecbb9cfd4d67aca2781137",
        ),
        (
            "/me&header=Authorization:Bearer+ann&header=Cookie:theme%3Ddark;sid%3D1",
            "3331555a0ec503dc98fd16545f1125c34988ad78fc956ffe6e68164c4564778c",
        ),
    ];
    for settings in [SETTINGS.to_owned(), format!("{OTHER_SETTINGS}{SETTINGS}{OTHER_ROUTE_SETTINGS}")] {
        // Nothing listens there, and explain gives the key all the same.
        let proxy = Proxy::before("http://127.0.0.1:1", &settings).await;
        let mut keys = Vec::new();
        for (question, _) in questions {
            let report = proxy.admin_json(&format!("/explain?url=http://api.test{question}")).await;
            keys.push(report["key"].as_array().unwrap().last().unwrap()["value"].clone());
        }
        assert_eq!(keys, questions.map(|(_, key)| key));
    }
}

#[tokio::test]
async fn a_variant_is_selected_by_this_digest() {
    let redis = Redis::start().await;
    let origin = Origin::new(|_| respond(200, &[("cache-tags", "a"), ("vary", "accept-language")], "")).await;
    let proxy = Proxy::on(Some(&redis), &origin, "").await;
    proxy.get_with("/", &[("x-shop", "north"), ("accept-language", "DE, en"), ("user-agent", "any")]).await;
    let value: Vec<u8> = redis.call(&["HGET", &redis.entry_keys().await[0], "value"]).await;
    assert_eq!(
        codec::decode(&value).unwrap().variant.selection.unwrap().to_string(),
        "f52ba17a027e307944aafae76dd273c05268cd40bc5a34391391239ec2ebfec8"
    );
}

/// The digests are those that 0.2.0 gave the same requests.
#[tokio::test]
async fn a_released_entry_is_served_only_if_the_origin_answered_for_its_vary() {
    let redis = Redis::start().await;
    let origin = Origin::obedient().await;
    let request = [("x-shop", "north"), ("accept-language", "DE, en"), ("reply-vary", "accept-language")];
    for (lifetime, released_selection, reason) in [
        (
            ("reply-cache-control", "max-age=60"),
            "06d32aa1f4d90ee3ebce8d6f14b6cbb511598fd053fe28ff5845c539637452c1",
            "hit",
        ),
        (
            ("reply-cache-tags", "a"),
            "3188abec2f1949c8142b71ad66077e1e2d3df04f3fb5965b03d3d3bd6cc1fd40",
            "cold",
        ),
    ] {
        redis.run("FLUSHALL").await;
        let request = [&request[..], &[lifetime]].concat();
        let filler = Proxy::on(Some(&redis), &origin, "").await;
        filler.get_with("/", &request).await;
        let key = redis.entry_keys().await.remove(0);
        let mut content = codec::decode(&redis.call::<Vec<u8>>(&["HGET", &key, "value"]).await).unwrap();
        let selection = *blake3::Hash::from_hex(released_selection).unwrap().as_bytes();
        let (vary, selectors) = (content.variant.vary.clone(), content.variant.selectors.clone());
        content.variant =
            Variant { vary, selection: Some(selection.into()), selectors, is_personal: false }.into();
        let mut connection =
            redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
        let value = codec::encode(&content).unwrap();
        redis::cmd("HSET").arg((key, "value", value)).exec_async(&mut connection).await.unwrap();
        assert_eq!(Proxy::on(Some(&redis), &origin, "").await.get_with("/", &request).await.reason(), reason);
    }
}

#[test]
fn an_entry_is_these_bytes() {
    let golden: &[u8] = b"\x03\x94\x03\x01\x04etag\x03\"1\"\x01\x06accept\x01\
        \x01ssssssssssssssssssssssssssssssss\x01\x06accept\x09\x00\x01\x00\x01\x02\x03\x04\x05\x06\x01\x01\x07\x04gone";
    let headers = HeaderMap::from_iter([(http::header::ETAG, "\"1\"".parse().unwrap())]);
    let content = Content {
        status: StatusCode::NOT_FOUND,
        headers: Headers::pack(&headers, |_| true),
        body: Bytes::from_static(b"gone"),
        variant: Variant {
            vary: Vary { names: [http::header::ACCEPT].into(), is_strict: true },
            selection: Some(Key::from([b's'; 32])),
            selectors: [(http::header::ACCEPT, 9)].into(),
            is_personal: false,
        }
        .shared(),
        public: true,
        compressible: false,
        asked_by: Some(7),
        lifetime: Lifetime {
            born: 1,
            fresh_until: 2,
            keep_until: 3,
            needs_full_fetch: true,
            grace: Grace { while_revalidating: 4, on_error: 5, when_unreachable: 6 },
        },
    };
    assert_eq!(codec::encode(&content).unwrap(), golden);
    assert_eq!(codec::encode(&codec::decode(golden).unwrap()).unwrap(), golden);
}
