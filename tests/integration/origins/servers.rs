//! `upstream.servers`: which one gets a request, and what happens when one fails.

use std::future::{pending, ready};
use std::process::Command;

use futures_util::future::join_all;

use crate::support::origin::{Seen, raw_origin};
use crate::support::process::free_port;
use crate::support::proxy::BINARY;
use crate::support::{Origin, Proxy, eventually, respond};

/// It is never looked up.
const URL: &str = "http://origin.test:8000";

fn listing(ports: &[u16]) -> String {
    format!("upstream.servers = {:?}\n", Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}"))))
}

fn port_of(url: &str) -> u16 {
    url.rsplit(':').next().unwrap().parse().unwrap()
}

async fn is_up(proxy: &Proxy, port: u16) -> bool {
    proxy.metric(&format!("tagcache_origin_server_up{{server=\"127.0.0.1:{port}\"}}")).await == 1.0
}

async fn reload(proxy: &Proxy, settings: &str) {
    std::fs::write(proxy.settings_file(), settings).unwrap();
    proxy.process.signal("HUP");
    eventually("it has reloaded", async || proxy.log().contains("reloaded the settings")).await;
}

async fn post(proxy: &Proxy, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for number in 0..count {
        statuses.push(proxy.send("POST", &format!("/orders/{number}"), &[]).await.status);
    }
    statuses
}

#[tokio::test]
async fn equals_take_turns_and_a_busy_server_is_passed_over() {
    let [slow, quick] = [Origin::with(&[]).await, Origin::with(&[]).await];
    let proxy = Proxy::before(URL, &listing(&[slow.address.port(), quick.address.port()])).await;
    assert_eq!(post(&proxy, 10).await, [200; 10]);
    assert_eq!((slow.count(), quick.count()), (5, 5));

    slow.hold();
    while slow.count() == 5 {
        let client = proxy.spawn("POST", "/orders", &[]);
        eventually("it is answered or held", async || client.is_finished() || slow.count() == 6).await;
    }
    assert_eq!(post(&proxy, 10).await, [200; 10]);
    assert_eq!(slow.count(), 6);
}

#[tokio::test]
async fn the_addresses_of_a_name_share_the_requests_and_one_that_refuses_is_left_out() {
    let first = Origin::with(&[]).await;
    let port = first.address.port();
    let second = Origin::at(([127, 0, 0, 2], port).into(), |_| ready(respond(200, &[], ""))).await;
    let hosts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&hosts, "127.0.0.1 origin.test\n127.0.0.2 origin.test\n127.0.0.3 origin.test\n").unwrap();
    let mut command = Command::new(BINARY);
    command.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", hosts.path());
    let url = format!("http://origin.test:{port}");
    let proxy = Proxy::launch_from(command, &["serve", "--upstream", &url], "").await.unwrap();

    assert_eq!(post(&proxy, 30).await, [200; 30]);
    assert!(first.count() >= 10 && second.count() >= 10, "{} and {}", first.count(), second.count());
    assert!(is_up(&proxy, port).await);
    assert!(proxy.log().contains(&format!("127.0.0.3:{port}")), "{}", proxy.log());
}

#[tokio::test]
async fn host_is_the_same_at_every_server() {
    for (setting, host) in [("", "api.test"), ("upstream.keep_host = false", "origin.test:8000")] {
        let servers = [Origin::with(&[]).await, Origin::with(&[]).await];
        let ports = servers.each_ref().map(|server| server.address.port());
        let proxy = Proxy::before(URL, &(listing(&ports) + setting)).await;
        assert_eq!(post(&proxy, 4).await, [200; 4]);
        assert!(servers.iter().all(|server| server.last().header("host") == Some(host)));
    }
}

#[tokio::test]
async fn entries_outlive_a_change_of_servers() {
    let [old, new] = [Origin::tagged_by_url().await, Origin::tagged_by_url().await];
    let proxy = Proxy::before(URL, &listing(&[old.address.port()])).await;
    proxy.warm(&["/a"], &[]).await;
    reload(&proxy, &listing(&[new.address.port()])).await;
    assert_eq!(proxy.hits_among(&["/a", "/b"], &[]).await, ["/a"]);
    assert_eq!((old.count(), new.count()), (1, 1));
}

#[tokio::test]
async fn a_write_that_one_server_refuses_goes_whole_to_another() {
    let working = Origin::with(&[]).await;
    let proxy = Proxy::before(URL, &listing(&[free_port(), free_port(), working.address.port()])).await;
    let body = "0123456789".repeat(100_000);
    for method in ["POST", "PATCH", "DELETE"] {
        assert_eq!(proxy.send_body(method, "/orders", &[], &body).await.status, 200);
        assert!(working.last().body == body);
    }
    assert_eq!(working.count(), 3);
}

#[tokio::test]
async fn a_refusing_server_is_left_out_and_taken_back() {
    let working = Origin::with(&[]).await;
    let port = free_port();
    let proxy = Proxy::before(URL, &listing(&[port, working.address.port()])).await;
    assert_eq!(post(&proxy, 4).await, [200; 4]);
    assert!(!is_up(&proxy, port).await && is_up(&proxy, working.address.port()).await);

    let returned = Origin::on_port(port, |_| ready(respond(200, &[], ""))).await;
    eventually("it is taken back", async || is_up(&proxy, port).await).await;
    assert_eq!(post(&proxy, 4).await, [200; 4]);
    assert_eq!(returned.count(), 2);
}

#[tokio::test]
async fn a_server_stays_left_out_across_a_reload() {
    let working = Origin::with(&[]).await;
    let port = free_port();
    let servers = listing(&[port, working.address.port()]);
    let mut proxy = Proxy::before(URL, &servers).await;
    assert_eq!(post(&proxy, 4).await, [200; 4]);
    reload(&proxy, &(servers + "upstream.connect_timeout = '3s'")).await;
    assert_eq!(post(&proxy, 4).await, [200; 4]);
    assert!(!is_up(&proxy, port).await);
    // Finding it out anew would be logged anew, before the last line.
    proxy.stop().await;
    assert_eq!(proxy.log().matches("an origin server is left out").count(), 1);
}

#[tokio::test]
async fn when_every_server_refuses_the_first_to_return_is_used_at_once() {
    let ports = [free_port(), free_port()];
    let proxy = Proxy::before(URL, &listing(&ports)).await;
    let reply = proxy.send("POST", "/orders", &[]).await;
    assert_eq!((reply.status, reply.reason()), (502, "origin-unreachable"));
    let _returned = Origin::on_port(ports[1], |_| ready(respond(200, &[], ""))).await;
    assert_eq!(post(&proxy, 4).await, [200; 4]);
}

#[tokio::test]
async fn a_write_that_a_server_hung_up_on_goes_nowhere_else() {
    let working = Origin::with(&[]).await;
    let (url, cut_off) = raw_origin(&[]).await;
    let proxy = Proxy::before(URL, &listing(&[port_of(&url), working.address.port()])).await;
    let statuses = post(&proxy, 20).await;
    let count = |status| statuses.iter().filter(|got| **got == status).count();
    assert_eq!((count(200), count(502)), (working.count(), cut_off.lock().len()));
    assert_eq!(count(200) + count(502), 20);
    eventually("it is left out", async || proxy.log().contains("an origin server is left out")).await;
}

#[tokio::test]
async fn a_read_that_a_server_hung_up_on_goes_to_another() {
    let working = Origin::with(&[]).await;
    let (url, cut_off) = raw_origin(&[]).await;
    let proxy = Proxy::before(URL, &listing(&[port_of(&url), working.address.port()])).await;
    for _ in 0..10 {
        assert_eq!(proxy.get("/").await.status, 200);
    }
    assert!(!cut_off.lock().is_empty());
}

#[tokio::test]
async fn timeouts_leave_out_only_a_server_that_answers_nothing() {
    let hangs_on_exports = |seen: &Seen| {
        let hangs = seen.url.starts_with("/exports/");
        async move { if hangs { pending().await } else { respond(200, &[], "") } }
    };
    let working = Origin::asynchronous(hangs_on_exports).await;
    let frozen = Origin::with(&[]).await;
    frozen.hold();
    let ports = [working.address.port(), frozen.address.port()];
    let mut proxy = Proxy::before(URL, &(listing(&ports) + "upstream.response_timeout = '2s'")).await;
    let exports = Vec::from_iter((0..8).map(|id| proxy.spawn("GET", &format!("/exports/{id}"), &[])));
    eventually("all are sent", async || working.count() + frozen.count() == 8).await;
    let books = ["/books/1", "/books/2"].map(|url| proxy.spawn("GET", url, &[]));
    for export in exports {
        assert_eq!(export.await.unwrap().status, 504);
    }
    assert!(join_all(books).await.into_iter().any(|reply| reply.unwrap().status == 200));
    proxy.stop().await;
    let log = proxy.log();
    let was_left_out = |port| log.contains(&format!(r#"is left out","server":"127.0.0.1:{port}""#));
    assert_eq!(ports.map(was_left_out), [false, true], "{log}");
}

#[tokio::test]
async fn a_server_that_answers_only_errors_is_left_out_and_its_reads_go_to_another() {
    for status in [500, 502, 503] {
        let working = Origin::new(|_| {
            let mut response = respond(200, &[], "");
            response.extensions_mut().insert(std::time::Duration::from_millis(2));
            response
        })
        .await;
        let failing = Origin::new(move |_| respond(status, &[], "")).await;
        let proxy = Proxy::before(URL, &listing(&[failing.address.port(), working.address.port()])).await;
        let read = async |client| {
            let mut connection = proxy.connect().await;
            for number in 0..100 {
                let reply = connection.send("GET", &format!("/{client}/{number}"), &[], b"").await.unwrap();
                assert_eq!(reply.status, 200);
            }
        };
        join_all((0..10).map(read)).await;
        assert_eq!(working.count(), 1000);
        assert!(failing.count() < 100, "it got {} requests", failing.count());
    }
}

#[tokio::test]
async fn writes_alone_show_a_failing_gateway_and_are_sent_once() {
    let (working, failing) = (Origin::with(&[]).await, Origin::new(|_| respond(502, &[], "")).await);
    let proxy = Proxy::before(URL, &listing(&[failing.address.port(), working.address.port()])).await;
    assert_eq!(post(&proxy, 6).await.iter().filter(|status| **status == 502).count(), 3);
    assert_eq!((failing.count(), working.count()), (3, 3));
    eventually("it is left out", async || proxy.log().contains("an origin server is left out")).await;
}

#[tokio::test]
async fn an_error_that_every_server_gives_leaves_none_out_and_soon_costs_no_second_request() {
    let [first, second] = [(); 2].map(|()| Origin::new(|_| respond(500, &[], "")));
    let (first, second) = (first.await, second.await);
    let mut proxy = Proxy::before(URL, &listing(&[first.address.port(), second.address.port()])).await;
    for _ in 0..20 {
        assert_eq!(proxy.get("/broken").await.status, 500);
    }
    assert_eq!(first.count() + second.count(), 23);
    proxy.stop().await;
    assert!(!proxy.log().contains("left out"), "{}", proxy.log());
}

#[tokio::test]
async fn a_server_that_is_removed_loses_its_gauge() {
    let (origin, dead) = (Origin::with(&[]).await, free_port());
    let proxy = Proxy::before(URL, &listing(&[origin.address.port(), dead])).await;
    post(&proxy, 2).await;
    let gauges = async || {
        let metrics = proxy.ask_admin("GET", "/metrics", &[], "").await;
        Vec::from_iter(
            metrics
                .text()
                .lines()
                .filter_map(|line| Some(line.strip_prefix("tagcache_origin_server_up")?.to_owned())),
        )
    };
    assert!(gauges().await.contains(&format!("{{server=\"127.0.0.1:{dead}\"}} 0")));
    proxy.reload(&listing(&[origin.address.port()])).await;
    post(&proxy, 1).await;
    assert_eq!(gauges().await, [format!("{{server=\"{}\"}} 1", origin.address)]);
}

#[tokio::test]
async fn a_name_is_looked_up_again_when_its_only_address_refuses() {
    let port = free_port();
    let hosts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&hosts, "127.0.0.2 origin.test\n").unwrap();
    let mut command = Command::new(BINARY);
    command.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", hosts.path());
    let url = format!("http://origin.test:{port}");
    let proxy = Proxy::launch_from(command, &["serve", "--upstream", &url], "").await.unwrap();
    assert_eq!(post(&proxy, 1).await, [502]);

    let _moved = Origin::at(([127, 0, 0, 3], port).into(), |_| ready(respond(200, &[], ""))).await;
    std::fs::write(&hosts, "127.0.0.3 origin.test\n").unwrap();
    // The library reads the file again only if its time has changed.
    hosts.as_file().set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(post(&proxy, 1).await, [200]);
}
