//! Two real servers restart in turn, under reads and writes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::nginx::Nginx;
use crate::support::{Origin, Proxy, eventually, respond};

const CLIENTS: usize = 8;
const RESTARTS: usize = 6;

/// Returns how many writes failed. No read may, and the origin must get each other write exactly once.
async fn failed_writes(listen: &str, setting: &str) -> usize {
    let applied = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
    let record = applied.clone();
    let origin = Origin::new(move |seen| {
        if !seen.is_read() {
            *record.lock().entry(String::from_utf8_lossy(&seen.body).into()).or_default() += 1;
        }
        respond(200, &[], seen.header("x-connection").unwrap())
    })
    .await;
    let mut servers = [Nginx::before(&origin, listen, "").await, Nginx::before(&origin, listen, "").await];
    let settings = format!("upstream.servers = {:?}\n{setting}", servers.each_ref().map(Nginx::address));
    let proxy = Proxy::before("http://origin.test", &settings).await;

    let is_over = Cell::new(false);
    let answers = Mutex::new(BTreeMap::<u16, usize>::new());
    let client = async |number: usize| {
        let mut connection = proxy.connect().await;
        let mut writes = Vec::new();
        while !is_over.get() {
            let read = connection.send("GET", &format!("/books/{number}"), &[], b"").await.unwrap();
            assert_eq!(read.status, 200, "{read:?}");
            let id = format!("{number}-{}", writes.len());
            let write = connection.send("POST", "/orders", &[], id.as_bytes()).await.unwrap();
            for reply in [&read, &write].into_iter().filter(|reply| reply.status == 200) {
                *answers
                    .lock()
                    .entry(reply.text().split('-').next().unwrap().parse().unwrap())
                    .or_default() += 1;
            }
            writes.push((id, write));
        }
        writes
    };
    let serves = async |server: &Nginx| {
        answers.lock().clear();
        let count = || answers.lock().get(&server.port).copied().unwrap_or_default();
        eventually("the server answers requests", async || count() >= 50).await;
    };
    let restart_in_turn = async {
        for turn in 0..RESTARTS {
            let server = &mut servers[turn % 2];
            serves(server).await;
            server.stop_gracefully().await;
            server.start_again().await;
            serves(server).await;
        }
        is_over.set(true);
    };
    let (writes, ()) = tokio::join!(join_all((0..CLIENTS).map(client)), restart_in_turn);

    let applied = applied.lock();
    for (id, reply) in writes.iter().flatten() {
        match applied.get(id) {
            None => assert_eq!((reply.status, reply.reason()), (502, "origin-broken")),
            Some(times) => assert_eq!((reply.status, *times), (200, 1), "{id}"),
        }
    }
    let total = writes.iter().flatten().count();
    println!("{} of {total} writes failed in {RESTARTS} restarts", total - applied.len());
    // The log names the cause of a failure.
    println!("{}", proxy.log());
    total - applied.len()
}

#[tokio::test]
async fn over_http2_no_request_fails() {
    assert_eq!(failed_writes("http2", "upstream.http2 = true").await, 0);
}

/// HTTP/1.1 cannot tell a write that met its connection's closing from one that was read, so it is not repeated.
#[tokio::test]
async fn over_http1_only_a_write_that_crosses_the_close_fails() {
    assert!(failed_writes("", "").await <= CLIENTS * RESTARTS);
}
