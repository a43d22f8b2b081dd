//! The URLs that providers hand out, and mistakes in them.

use super::{SCHEMA, TABLES, sql_for};
use crate::support::postgres::Postgres;
use crate::support::process::{free_port, run};
use crate::support::proxy::command;
use crate::support::{Certificates, Origin, Proxy, Redis};

/// Fails with the log if the proxy refuses to start.
async fn start(url: &str, more: &str) -> Result<Proxy, String> {
    Proxy::launch(&["serve", "--upstream", "http://127.0.0.1:1"], &format!("postgres.url = '{url}'\n{more}"))
        .await
}

#[tokio::test]
async fn a_certificate_is_trusted_as_the_url_says() {
    for certificates in [Certificates::for_names(&["elsewhere.test"]), Certificates::self_signed()] {
        let ca = certificates.path("ca");
        let is_self_signed = std::fs::read(&ca).unwrap() == std::fs::read(certificates.path("cert")).unwrap();
        let database = Postgres::with(certificates).await;
        database.connect("owner").await.batch_execute(&sql_for("", &[]).await).await.unwrap();
        let url = database.url("owner");
        let ca_file = format!("postgres.ca_file = '{ca}'");
        let stranger = Certificates::new();
        let cases = [
            (format!("{url}?sslmode=verify-ca"), ca_file.as_str(), true),
            (
                format!("{url}?pgbouncer=true&sslmode=verify-ca&sslrootcert={}", ca.replace('/', "%2F")),
                "",
                true,
            ),
            (format!("{url}?sslmode=require&sslrootcert={ca}"), "", true),
            (
                format!(
                    "host=127.0.0.1 port={} user=owner dbname=shop sslmode=verify-ca sslrootcert={ca}",
                    database.port
                ),
                "",
                true,
            ),
            (format!("{url}?sslmode=verify-full"), &ca_file, is_self_signed),
            (format!("{url}?sslmode=verify-ca&sslrootcert={}", stranger.path("ca")), "", false),
            (format!("{url}?sslmode=require"), "", false),
        ];
        for (url, more, is_trusted) in cases {
            match start(&url, more).await {
                Ok(proxy) => assert!(
                    is_trusted && proxy.metric("tagcache_outbox_up").await == 1.0,
                    "{url}: {}",
                    proxy.log()
                ),
                Err(log) => assert!(!is_trusted && log.contains("postgres.ca_file"), "{url}: {log}"),
            }
        }
    }
}

#[tokio::test]
async fn a_certificate_of_version_1_gets_advice_that_works() {
    let sign = async |flags: &str| {
        let certificates = Certificates::self_signed();
        let [ca, key, certificate] = ["ca", "key", "cert"].map(|name| certificates.path(name));
        let script = format!(
            "openssl req -new -key {key} -subj /CN=localhost | openssl x509 -req -CA {ca} -CAkey {key} -out {certificate} {flags}"
        );
        run("bash", &["-c", &script]).await;
        let database = Postgres::with(certificates).await;
        start(&(database.url("owner") + "?sslmode=verify-full"), &format!("postgres.ca_file = '{ca}'")).await
    };
    let log = sign("").await.err().unwrap();
    assert!(log.contains("version 1") && log.contains("-extfile"), "{log}");
    sign("-extfile <(echo subjectAltName=IP:127.0.0.1)").await.unwrap();
}

#[tokio::test]
async fn a_mistake_that_waiting_cannot_mend_stops_start_up() {
    let database = Postgres::start().await;
    for (url, cause) in [
        (database.url("guarded:hunter2"), "refused the log-in"),
        (database.url("guarded"), "refused the log-in"),
        (database.url("nobody"), "refused the log-in"),
        (database.url("owner").replace("shop", "shoe"), "does not exist"),
        (database.url("owner") + "?sslmode=always", "sslmode"),
    ] {
        let log = start(&url, "").await.err().unwrap();
        assert!(log.contains("postgres.url") && log.contains(cause) && !log.contains("hunter2"), "{log}");
    }
    assert!(start(&database.url("guarded:right"), "").await.is_ok());
}

#[tokio::test]
async fn check_tries_each_server_and_the_triggers() {
    let (database, redis, origin) = (Postgres::start().await, Redis::start().await, Origin::with(&[]).await);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("postgres.url = '{}'\n{TABLES}", database.url("owner"))).unwrap();
    let check = async |origin: &str, redis: &str| {
        let flags = ["--config", file.path().to_str().unwrap(), "--upstream", origin, "--redis", redis];
        let output = command(&[&["check", "--connect"], &flags[..]].concat(), &[]).await;
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    let nowhere = format!("127.0.0.1:{}", free_port());
    let (is_fine, printed) = check(&format!("http://{nowhere}"), &format!("redis://{nowhere}")).await;
    assert!(
        !is_fine && printed.matches("failed: ").count() == 3 && printed.contains("tagcache pg sql"),
        "{printed}"
    );

    database
        .connect("owner")
        .await
        .batch_execute(&[SCHEMA, &sql_for(TABLES, &[]).await].concat())
        .await
        .unwrap();
    let (is_fine, printed) = check(&origin.url(), &redis.url()).await;
    assert!(is_fine && printed.matches("ok: ").count() == 3, "{printed}");
}
