//! Under a low limit on open files, clients cannot take those that the origin and the admin listener need.

use std::process::Command;

use futures_util::future::join_all;
use tagcache::net::body;
use tokio::net::TcpStream;

use crate::support::client::http2_sender;
use crate::support::proxy::BINARY;
use crate::support::{Origin, Proxy, respond};

/// What a limit of 256 leaves for clients.
const CLIENTS: usize = 96;
/// The origin gets as many, and one endpoint three quarters of those.
const ONE_ENDPOINT: usize = 72;

async fn limited(origin: &Origin, ulimit: &str) -> Proxy {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {ulimit} && exec \"$0\" \"$@\""), BINARY]);
    Proxy::launch_from(command, &["serve", "--upstream", &origin.url()], "").await.unwrap()
}

async fn idle_clients(proxy: &Proxy) -> Vec<TcpStream> {
    join_all((0..300).map(async |_| TcpStream::connect(proxy.address).await.unwrap())).await
}

#[tokio::test]
async fn idle_clients_starve_neither_the_origin_nor_health_checks() {
    let origin = Origin::with(&[]).await;
    let proxy = limited(&origin, "-n 256").await;
    let mut busy = join_all((0..CLIENTS - 1).map(|_| proxy.connect())).await;
    proxy.wait_for_clients(busy.len()).await;
    let idle = idle_clients(&proxy).await;
    proxy.wait_for_clients(CLIENTS).await;

    origin.hold();
    let check_health = async {
        origin.wait_for(ONE_ENDPOINT).await;
        assert_eq!(proxy.ask_admin("GET", "/healthz", &[], "").await.status, 200);
        origin.release();
    };
    let writes = join_all(busy.iter_mut().map(|client| client.send("POST", "/", &[], b"")));
    let (replies, ()) = tokio::join!(writes, check_health);
    assert!(replies.into_iter().all(|reply| reply.unwrap().status == 200));
    assert!(proxy.log().contains("the limit on open files allows fewer clients"));

    let late = proxy.spawn("GET", "/", &[]);
    drop(idle);
    assert_eq!(late.await.unwrap().status, 200);
}

#[tokio::test]
async fn a_hung_endpoint_cannot_take_every_file() {
    let origin = Origin::asynchronous(|seen| {
        let hangs = seen.url == "/exports/all";
        async move { if hangs { std::future::pending().await } else { respond(200, &[], "") } }
    })
    .await;
    let proxy = limited(&origin, "-n 256").await;
    // One HTTP/2 connection can ask for more connections to the origin than there are files.
    let mut sender = http2_sender(proxy.address).await.unwrap();
    let post = || http::Request::post("http://api.test/exports/all").body(body::empty()).unwrap();
    let _unanswered = Vec::from_iter((0..200).map(|_| sender.send_request(post())));
    origin.wait_for(ONE_ENDPOINT).await;
    let _idle = join_all((0..CLIENTS - 2).map(|_| proxy.connect())).await;
    proxy.wait_for_clients(CLIENTS - 1).await;
    assert_eq!(proxy.get("/books").await.status, 200);
    assert_eq!(origin.count(), ONE_ENDPOINT + 1);
}

#[tokio::test]
async fn a_low_soft_limit_is_raised() {
    let origin = Origin::with(&[]).await;
    let proxy = limited(&origin, "-S -n 128").await;
    let idle = idle_clients(&proxy).await;
    proxy.wait_for_clients(idle.len()).await;
    assert_eq!(proxy.get("/").await.status, 200);
}
