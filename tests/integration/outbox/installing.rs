//! Installing, reinstalling and removing the triggers beside a running application.

use std::process::{Command, Stdio};

use super::{SCHEMA, TABLES, URLS, count, draining, installed, spared_by, sql_for, texts};
use crate::support::postgres::Postgres;
use crate::support::process::{Process, in_repository, run};
use crate::support::{Origin, Proxy, eventually};

const OUR_TRIGGERS: &str = "pg_trigger WHERE tgname ~ '^tagcache'";

#[tokio::test(flavor = "multi_thread")]
async fn no_statement_fails_or_waits_under_pgbench_and_a_dump() {
    let database = Postgres::start().await;
    let (owner, url) = (database.connect("owner").await, database.url("owner"));
    run(&database.tool("pgbench"), &["--initialize", "--quiet", &url]).await;
    let scripts = tempfile::tempdir().unwrap();
    let psql = async |settings: &str, flags: &[&str]| {
        let script = scripts.path().join("script.sql");
        std::fs::write(&script, sql_for(settings, flags).await).unwrap();
        let mut psql = Command::new(database.tool("psql"));
        Process::spawn(
            psql.args(["-q", "-v", "ON_ERROR_STOP=1", &url]).stdin(std::fs::File::open(script).unwrap()),
        )
    };
    // A client of pgbench ends at its first error, and waiting a second for a lock is one.
    let mut load = Command::new(database.tool("pgbench"));
    load.args(["--client=4", "--rate=200", "--time=120", "--no-vacuum", &url])
        .env("PGOPTIONS", "-c lock_timeout=1s");
    let _load =
        Process::spawn(load.args(["--builtin=simple-update", "--builtin=select-only"]).stdout(Stdio::null()));
    let clients = "pg_stat_activity WHERE application_name = 'pgbench'";
    // Nothing reads its output, so it holds its locks.
    let dump = Process::spawn(Command::new(database.tool("pg_dump")).arg(&url).stdout(Stdio::piped()));
    let is_dumping = "pg_stat_activity WHERE query LIKE 'COPY public.pgbench_accounts%'";
    eventually("both run", async || count(&owner, clients).await + count(&owner, is_dumping).await == 5)
        .await;

    let first =
        "tables = [{ name = '*', tags = ['rest'] }, { name = 'pgbench_accounts', tags = ['account:{aid}'] }]";
    for settings in [first, first, &first.replace("{aid}", "{bid}")] {
        assert!(psql(settings, &[]).await.exited().await.success());
        assert_eq!(count(&owner, OUR_TRIGGERS).await, 16);
    }
    eventually("writes are noted", async || {
        count(&owner, "tagcache.outbox WHERE tags LIKE 'account:1 %'").await > 0
    })
    .await;

    // Dropping a trigger has to wait for the dump, and the application must not wait with it.
    let mut removal = psql(first, &["--remove"]).await;
    for _ in 0..5 {
        for state in ["Lock", "Timeout"] {
            let waits =
                format!("pg_stat_activity WHERE application_name = 'psql' AND wait_event_type = '{state}'");
            eventually("it tries and gives way", async || count(&owner, &waits).await == 1).await;
        }
    }
    drop(dump);
    assert!(removal.exited().await.success());
    assert_eq!(
        count(&owner, OUR_TRIGGERS).await + count(&owner, "pg_namespace WHERE nspname = 'tagcache'").await,
        0
    );
    assert_eq!(count(&owner, clients).await, 4);
}

#[tokio::test]
async fn reinstalling_leaves_alone_what_has_not_changed() {
    let (database, owner) = installed().await;
    let versions = "SELECT xmin::text FROM pg_trigger WHERE tgrelid = 'books'::regclass ORDER BY tgname";
    let before = texts(&owner, versions).await;
    let writer = database.connect("app").await;
    writer.batch_execute("BEGIN; UPDATE books SET version = 1").await.unwrap();
    let more = format!("{TABLES}[[tables]]\nname = 'authors'\ntags = ['author:{{name}}']");
    owner.batch_execute(&sql_for(&more, &[]).await).await.unwrap();
    assert_eq!((texts(&owner, versions).await, count(&owner, OUR_TRIGGERS).await), (before, 8));

    let in_migration = format!("BEGIN; SET LOCAL lock_timeout = '7s'; {}", sql_for(&more, &[]).await);
    owner.batch_execute(&in_migration).await.unwrap();
    let settings = "SELECT current_setting('lock_timeout') || current_setting('enable_nestloop')";
    assert_eq!(texts(&owner, settings).await, ["7son"]);
    owner.batch_execute("COMMIT").await.unwrap();

    // Within a transaction it cannot let go of its locks, so it fails at once.
    let removal = format!("BEGIN; {}", sql_for(TABLES, &["--remove"]).await);
    assert!(format!("{:?}", owner.batch_execute(&removal).await.unwrap_err()).contains("books is in use"));
}

#[tokio::test]
async fn the_triggers_of_0_2_0_go_on_working_and_reinstalling_replaces_them() {
    let (database, origin) = (Postgres::start().await, Origin::tagged_by_url().await);
    let (owner, app) = (database.connect("owner").await, database.connect("app").await);
    let released =
        std::fs::read_to_string(in_repository("tests/integration/outbox/triggers-0.2.0.sql")).unwrap();
    owner.batch_execute(&[SCHEMA, &released].concat()).await.unwrap();
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    assert!(proxy.log().contains("the triggers are from 0.2.0"), "{}", proxy.log());
    let update = "UPDATE books SET version = version + 1 WHERE id = 1";
    let spared = ["/book:2", "/author:bo", "/other"];
    assert_eq!(spared_by(&proxy, &URLS, &app, update).await, spared);

    proxy.warm(&URLS, &[]).await;
    owner.batch_execute(&sql_for(TABLES, &[]).await).await.unwrap();
    eventually("the new outbox is noticed", async || !proxy.get("/other").await.is_hit()).await;
    eventually("it is drained", async || proxy.metric("tagcache_outbox_up").await == 1.0).await;
    assert_eq!(
        count(&owner, OUR_TRIGGERS).await + count(&owner, "pg_proc WHERE proname ~ '^tagcache_table'").await,
        5
    );
    drop(proxy);
    let proxy = Proxy::start(&origin, &(draining(&database) + TABLES)).await;
    assert!(!proxy.log().contains("0.2.0;"), "{}", proxy.log());
    assert_eq!(spared_by(&proxy, &URLS, &app, update).await, spared);
}
