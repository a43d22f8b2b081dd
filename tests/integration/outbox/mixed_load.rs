//! Three replicas under a load of identities, templates, GraphQL and the outbox, whose look-ups and bodies fail or
//! are slow. Each read is compared with its caller's team, and with the writes acknowledged before it began.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use http::Response;
use parking_lot::Mutex;
use serde_json::json;
use tagcache::net::body::Body;
use tokio_postgres::Client;

use super::{draining, sql_for};
use crate::support::origin::{Seen, slow};
use crate::support::postgres::Postgres;
use crate::support::{Connection, Origin, Proxy, Redis, Reply, respond};

const TEAMS: usize = 3;
/// A user's first team is their number modulo [`TEAMS`]. Only the last ever moves.
const USERS: usize = 7;
const MOVER: usize = USERS - 1;
const NOTES: usize = 4;
const READERS: usize = 16;
const WRITERS: usize = 2;
const SCHEMA: &str = "
    CREATE TABLE users (id int PRIMARY KEY, team int);
    CREATE TABLE plans (team int PRIMARY KEY, version int DEFAULT 0);
    INSERT INTO users SELECT id, id % 3 FROM generate_series(0, 6) id;
    INSERT INTO plans SELECT generate_series(0, 2);";
const SETTINGS: &str = "
cache.max_body = '100KiB'
tables = [{ name = 'users', tags = ['user:{id}'] }, { name = 'plans', tags = ['plan:{team}'] }]
routes = [
    { path = '/plan', tags = ['plan:{identity}'] },
    { path = '/board', tags = ['board:{identity} | guests'] },
    { path = '/pin', invalidates = ['board:{identity} | guests'] },
    { path = '/notes/{id}', tags = ['note:{$.id} | notes'] },
    { path = '/edit/{id}', invalidates = ['note:{$.id} | notes'] },
    { path = '/graphql', graphql = true, tags = ['graph'], invalidates = ['graph'] },
]
[route_defaults]
ttl = '1h'
exact_writes = true
identity = { path = '/session', partition = '{$.team}', tags = ['user:{$.id}'], ttl = '300ms' }
";

/// The version of each thing by its name, such as `board 1`.
#[derive(Default)]
struct Versions(Mutex<BTreeMap<String, u64>>);

impl Versions {
    fn get(&self, name: &str) -> u64 {
        self.0.lock().get(name).copied().unwrap_or(0)
    }

    fn change(&self, name: &str, to: impl Fn(u64) -> u64) -> u64 {
        let mut versions = self.0.lock();
        let version = versions.entry(name.to_owned()).or_default();
        *version = to(*version);
        *version
    }
}

/// Plans and users are in Postgres. The rest is in memory, so only templates can end its entries.
struct Api {
    database: Client,
    versions: Versions,
}

impl Api {
    async fn number(&self, query: String) -> u64 {
        self.database.query_one(&query, &[]).await.unwrap().get::<_, i32>(0) as u64
    }

    async fn answer(&self, seen: Seen) -> Response<Body> {
        let user: u64 = seen.header("authorization").unwrap().parse().unwrap();
        let team = self.number(format!("SELECT team FROM users WHERE id = {user}")).await;
        let is_write = !seen.is_read() && !seen.body.starts_with(b"{\"query\":\"{");
        let (path, id) = seen.url[1..].split_once('/').unwrap_or((&seen.url[1..], "0"));
        let name = match path {
            "session" if fastrand::u8(..8) == 0 => {
                return respond(fastrand::choice([401, 500]).unwrap(), &[], "");
            }
            "session" => return unreliably(json!({ "id": user, "team": team })),
            "plan" => format!("plan {team}"),
            "board" | "pin" => format!("board {team}"),
            "notes" | "edit" => format!("note {id}"),
            _ => "graph".to_owned(),
        };
        let version = match (path, is_write) {
            ("plan", false) => self.number(format!("SELECT version FROM plans WHERE team = {team}")).await,
            ("plan", true) => {
                let update =
                    format!("UPDATE plans SET version = version + 1 WHERE team = {team} RETURNING version");
                self.number(update).await
            }
            _ => self.versions.change(&name, |version| version + u64::from(is_write)),
        };
        unreliably(json!({ "id": id, "name": name, "version": version }))
    }
}

/// Some answers come late, have a slow body, or have one that is too large to be read.
fn unreliably(mut body: serde_json::Value) -> Response<Body> {
    let luck = fastrand::u16(..400);
    if luck < 30 {
        body["pad"] = "x".repeat(120_000).into();
    }
    let mut response = respond(200, &[], &body);
    match luck {
        30..90 => *response.body_mut() = slow(" ", Duration::from_millis(40), body.to_string()),
        90..150 => _ = response.extensions_mut().insert(Duration::from_millis(20)),
        150 => _ = response.extensions_mut().insert(Duration::from_millis(1100)),
        _ => {}
    }
    response
}

struct Run {
    replicas: Vec<Proxy>,
    acknowledged: Versions,
    reads_left: AtomicU64,
    reasons: Mutex<BTreeMap<String, u64>>,
}

impl Run {
    async fn connect(&self) -> Vec<Connection> {
        join_all(self.replicas.iter().map(Proxy::connect)).await
    }

    async fn keep_reading(&self) {
        let mut connections = self.connect().await;
        while self.reads_left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            tokio::time::sleep(Duration::from_millis(2)).await;
            let (user, note) = (fastrand::usize(..USERS), fastrand::usize(..NOTES));
            let (method, url, body, name) = match fastrand::u8(..4) {
                0 => ("GET", "/plan".into(), "", format!("plan {}", user % TEAMS)),
                1 => ("GET", "/board".into(), "", format!("board {}", user % TEAMS)),
                2 => ("GET", format!("/notes/{note}"), "", format!("note {note}")),
                _ => ("POST", "/graphql".into(), r#"{"query":"{ version }"}"#, "graph".into()),
            };
            let floor = self.acknowledged.get(&name);
            let reply = send(&mut connections, user, method, &url, body).await;
            let answer = reply.json();
            // The mover's own team is not known here. What matters is what their fills do to the others.
            if user != MOVER {
                assert_eq!(answer["name"], name, "crossed: {}", reply.reason());
                assert!(answer["version"].as_u64().unwrap() >= floor, "{name} is stale: {}", reply.reason());
            }
            *self.reasons.lock().entry(reply.reason().to_owned()).or_default() += 1;
        }
    }

    async fn keep_writing(&self, database: &Client) {
        let mut connections = self.connect().await;
        while self.reads_left.load(SeqCst) > 0 {
            let mut user = fastrand::usize(..USERS);
            if fastrand::u8(..3) == 0 {
                user = MOVER;
                let update = format!("UPDATE users SET team = (team + 1) % {TEAMS} WHERE id = {MOVER}");
                database.batch_execute(&update).await.unwrap();
            }
            let (url, body) = match fastrand::u8(..4) {
                0 => ("/plan".into(), ""),
                1 => ("/pin".into(), ""),
                2 => (format!("/edit/{}", fastrand::usize(..NOTES)), ""),
                _ => ("/graphql".into(), r#"{"query":"mutation { raise }"}"#),
            };
            let reply = send(&mut connections, user, "POST", &url, body).await;
            if reply.reason() == "invalidation-acknowledged" {
                let answer = reply.json();
                let written = answer["version"].as_u64().unwrap();
                self.acknowledged.change(answer["name"].as_str().unwrap(), |version| version.max(written));
            }
            *self.reasons.lock().entry(reply.reason().to_owned()).or_default() += 1;
        }
    }

    /// Now and then the replicas lose their connections to Postgres.
    async fn keep_disturbing(&self, superuser: &Client) {
        while self.reads_left.load(SeqCst) > 0 {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            let cut =
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tagcache'";
            superuser.batch_execute(cut).await.unwrap();
        }
    }
}

async fn send(connections: &mut [Connection], user: usize, method: &str, url: &str, body: &str) -> Reply {
    let headers = [("authorization", &*user.to_string()), ("content-type", "application/json")];
    let connection = &mut connections[fastrand::usize(..connections.len())];
    connection.send(method, url, &headers, body.as_bytes()).await.unwrap()
}

#[tokio::test]
async fn no_read_is_stale_or_crossed() {
    let (database, redis) = (Postgres::start().await, Redis::start().await);
    let owner = database.connect("owner").await;
    owner.batch_execute(&[SCHEMA, &sql_for(SETTINGS, &[]).await].concat()).await.unwrap();
    let api = Arc::new(Api { database: database.connect("owner").await, versions: Versions::default() });
    let origin = Origin::asynchronous(move |seen| {
        let (api, seen) = (api.clone(), seen.clone());
        async move { api.answer(seen).await }
    })
    .await;
    let settings = draining(&database) + SETTINGS;
    let reads = std::env::var("FAULT_READS").map_or(20_000, |reads| reads.parse().unwrap());
    let run = Run {
        replicas: join_all([(); 3].map(|()| Proxy::on(Some(&redis), &origin, &settings))).await,
        acknowledged: Versions::default(),
        reads_left: AtomicU64::new(reads),
        reasons: Mutex::default(),
    };
    let superuser = database.connect("postgres").await;
    let readers = join_all([(); READERS].map(|()| run.keep_reading()));
    let writers = join_all([(); WRITERS].map(|()| run.keep_writing(&owner)));
    tokio::join!(readers, writers, run.keep_disturbing(&superuser));

    // A cache that serves nothing is never wrong, so each way must have been taken.
    let reasons = run.reasons.into_inner();
    println!("{reasons:?}");
    assert!(reasons["hit"] > reads / 4, "{reasons:?}");
    for (way, least) in [
        ("invalidated", 200),
        ("invalidation-acknowledged", 100),
        ("no-identity", 5),
        ("identity-refused", 5),
        ("outbox-lagging", 1),
    ] {
        assert!(reasons.get(way) >= Some(&least), "too few were {way}: {reasons:?}");
    }
}
