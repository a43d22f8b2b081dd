//! Settings, their reload, and the commands.

use crate::support::process::in_repository;
use crate::support::proxy::{NO_SETTLE, command};
use crate::support::{Origin, Proxy, eventually};

async fn check(settings: &str, flags: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("my.toml");
    std::fs::write(&file, settings).unwrap();
    let output = command(&[&["check", "--config", file.to_str().unwrap()], flags].concat(), variables).await;
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
async fn later_layers_win_and_secrets_are_not_printed() {
    let file = "\u{feff}proxy.listen = '127.0.0.1:1'\r\ncache.max_ttl = '5m'\r\ncache.default_ttl = '7s'\r\n\
                postgres.url = 'postgres://u:hunter2@db/shop?password=hunter2'\r\n";
    let variables = [
        ("TAGCACHE_PROXY__LISTEN", "127.0.0.1:2"),
        ("TAGCACHE_CACHE__MAX_TTL", "6m"),
        ("TAGCACHE_PORT", "tcp://x"),
        ("TAGCACHE_ADMIN__TOKEN", "007"),
        ("TAGCACHE_CACHE__VERSION", "01"),
        ("TAGCACHE_CACHE__KEY_HEADERS", "a, b"),
        ("TAGCACHE_CACHE__MAX_VARIANTS", "9"),
        ("TAGCACHE_CACHE__COMPRESS", "false"),
        ("TAGCACHE_UPSTREAM__KEEP_HOST", "true"),
    ];
    let printed = check(file, &["--listen", "127.0.0.1:3", "--redis", "redis://:hunter2@cache"], &variables)
        .await
        .unwrap();
    for line in [
        r#"listen = "127.0.0.1:3""#,
        r#"max_ttl = "6m""#,
        r#"default_ttl = "7s""#,
        r#"token = "***""#,
        r#"version = "01""#,
        r#"key_headers = ["a", "b"]"#,
        "max_variants = 9",
        "compress = false",
        "keep_host = true",
        r#"url = "redis://***@cache""#,
    ] {
        assert!(printed.contains(line), "{line} is not in {printed}");
    }
    assert!(!printed.contains("hunter2"));
}

#[tokio::test]
async fn a_bad_setting_is_named_with_its_source() {
    for (settings, key) in [
        ("cache.memroy = '1GiB'", "cache.memroy"),
        ("[cahce]", "cahce"),
        ("cache.max_ttl = 60", "cache.max_ttl"),
        ("cache.max_ttl = '18446744073709551615s 1000ms'", "cache.max_ttl"),
        ("cache.memory = 'lots'", "cache.memory"),
        ("cache.key_headers = ['x-region-*']", "cache.key_headers"),
        ("redis.window = '1h'", "redis.window"),
        ("upstream.url = 'localhost:3000'", "upstream.url"),
        ("upstream.url = 'http://user:hunter2@api/v1'", "upstream.url"),
        ("redis.url = 'http://:hunter2@cache'", "redis.url"),
        ("admin.listen = '0.0.0.0:8081'", "admin.token"),
        ("admin.token = hunter2", "line 1"),
        ("redis = 'redis://:hunter2@cache'", "redis"),
        ("redis.sentinels = 'redis://:hunter2@cache'", "redis.sentinels"),
        (
            "redis = { url = 'redis://a', cluster = true, prefix = '{a}', cluster_nodes = ['redis://:hunter2@b:1'] }",
            "redis.cluster_nodes",
        ),
        ("admin.token = ''", "admin.token"),
        ("admin.token_file = 'missing'", "admin.token_file"),
        ("[[routes]]\npath = '/a/:id'", "routes.0.path"),
        ("[[routes]]\npath = '/a'\n[[routes]]\npath = '/a/'", "routes.1.path"),
        ("[[routes]]\npath = '/{a}'\n[[routes]]\npath = '/{b}'", "the same paths as the route /{a}"),
        ("[[routes]]\npath = '/a/{id}'\ntags = ['{di}']", "routes.0.tags"),
        ("[[routes]]\npath = '/a'\ntags = ['a, b']", "routes.0.tags"),
        ("[[routes]]\npath = '/a'\ncredentials = 'shared'", "routes.0.credentials"),
        ("[[tables]]\nname = 'a'\ntags = ['{id']", "tables.0.tags"),
    ] {
        let error = check(settings, &[], &[]).await.expect_err(settings);
        assert!(
            error.contains(key) && error.contains("my.toml") && !error.contains("hunter2"),
            "{settings}: {error}"
        );
    }
    for name in ["TAGCACHE_CACHE__MAX_TTL", "TAGCACHE_CACHE__NOPE", "TAGCACHE_UPSTREAM__URL"] {
        let error = check("cache.memory = '1GiB'", &[], &[(name, "soon"), ("TAGCACHE_CACHE__VERSION", "1")])
            .await
            .unwrap_err();
        assert!(error.contains(name), "{error}");
    }
    assert!(check("", &["--listen", "80"], &[]).await.unwrap_err().contains("--listen"));
    assert!(!command(&["pg", "sql"], &[]).await.status.success());
    let missing = command(&["serve", "--config", "nowhere.toml"], &[]).await;
    assert!(String::from_utf8_lossy(&missing.stderr).contains("nowhere.toml"));
    assert!(Proxy::launch(&["serve"], "").await.err().unwrap().contains("--upstream"));
}

#[tokio::test]
async fn every_example_loads() {
    let examples = std::fs::read_dir(in_repository("config")).unwrap().map(|file| file.unwrap().path());
    let examples: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    assert!(examples.len() >= 4);
    for example in examples {
        let text = std::fs::read_to_string(&example).unwrap();
        check(&text, &[], &[("TAGCACHE_ADMIN__TOKEN", "t")])
            .await
            .unwrap_or_else(|error| panic!("{example:?}: {error}"));
    }
}

#[tokio::test]
async fn a_reload_keeps_connections_and_a_bad_file_keeps_the_old_settings() {
    let origin = Origin::with(&[]).await;
    let proxy = Proxy::start(&origin, "").await;
    let mut connection = proxy.connect().await;
    let mut reason = async || connection.send("GET", "/", &[], b"").await.unwrap().reason().to_owned();
    assert_eq!(reason().await, "no-lifetime");
    std::fs::write(proxy.settings_file(), "[[routes]]\npath = '/{*rest}'\nttl = '1m'").unwrap();
    proxy.process.signal("HUP");
    eventually("the route applies", async || reason().await == "hit").await;
    for (bad, why) in [
        ("[[routes]]\npath = 'oops'", "routes.0.path"),
        ("cache.memory = '1GiB'", "cache.memory needs a restart"),
    ] {
        std::fs::write(proxy.settings_file(), bad).unwrap();
        eventually(why, async || proxy.log().contains(why)).await;
        assert_eq!(reason().await, "hit");
    }
}

#[tokio::test]
async fn the_demo_caches_and_the_command_invalidates() {
    let demo = Proxy::launch(&["demo"], &format!("{NO_SETTLE}admin.token = 't'")).await.unwrap();
    let (admin, urls) = (demo.admin.to_string(), ["/books", "/books/1", "/books/2"]);
    let cases: [(&[&str], &[&str]); 4] = [
        (&["book:1"], &urls[2..]),
        (&["--url", "/books"], &urls[1..]),
        (&["--prefix", "/books"], &[]),
        (&["--all"], &[]),
    ];
    for (what, survivors) in cases {
        demo.warm(&urls, &[]).await;
        let done =
            command(&[&["invalidate", "--admin", &admin], what].concat(), &[("TAGCACHE_ADMIN__TOKEN", "t")])
                .await;
        assert!(done.status.success(), "{done:?}");
        assert_eq!(demo.hits_among(&urls, &[]).await, survivors);
    }
    let refused = command(&["invalidate", "--admin", &admin, "--all"], &[]).await;
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("401"));
    demo.connect().await.send("PATCH", "/books/1", &[], br#"{"title": "Emma"}"#).await.unwrap();
    assert_eq!(demo.get("/books").await.json()[0]["title"], "Emma");
    assert!(demo.log().contains(&format!("curl -i http://{}/books/1", demo.address)));
}

#[tokio::test]
async fn it_prints_its_version_and_completions() {
    for (arguments, expected) in
        [(&["--version"][..], env!("CARGO_PKG_VERSION")), (&["completions", "bash"], "--admin-listen")]
    {
        assert!(String::from_utf8_lossy(&command(arguments, &[]).await.stdout).contains(expected));
    }
}
