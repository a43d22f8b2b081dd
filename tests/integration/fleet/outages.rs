//! What the admin API reports while the origin or Redis is failing.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::{Origin, Proxy, Redis, column, eventually};

#[tokio::test]
async fn a_client_that_gives_up_is_counted_once() {
    let origin = Origin::tagged_by_url().await;
    let proxy = Proxy::start(&origin, "").await;
    origin.hold();
    let left = "tagcache_requests_total{route=\"none\",outcome=\"error\",reason=\"client-left\"}";
    for (count, method) in (1..).zip(["GET", "OPTIONS", "PUT"]) {
        let mut client = TcpStream::connect(proxy.address).await.unwrap();
        client.write_all(format!("{method} /a HTTP/1.1\r\nHost: api.test\r\n\r\n").as_bytes()).await.unwrap();
        origin.wait_for(count).await;
        drop(client);
        eventually(method, async || proxy.metric(left).await == count as f64).await;
    }
    origin.release();
    proxy.get("/b").await;
    assert_eq!(proxy.metric("tagcache_requests_total").await, 4.0);
}

#[tokio::test]
async fn the_origins_server_errors_are_counted() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    for (method, status) in [("GET", "500"), ("GET", "502"), ("PUT", "503"), ("GET", "404"), ("GET", "200")] {
        proxy.send(method, "/a", &[("reply-status", status)]).await;
    }
    assert_eq!(proxy.metric("tagcache_server_errors_total{route=\"none\"}").await, 3.0);
}

#[tokio::test]
async fn a_switch_that_redis_did_not_confirm_is_not_called_unchanged() {
    let (redis, origin) = (Redis::start().await, Origin::obedient().await);
    let proxy = Proxy::on(Some(&redis), &origin, "").await;
    redis.process.signal("STOP");
    let reply = proxy.ask_admin("POST", "/bypass", &[], r#"{"enabled": true}"#).await;
    redis.process.signal("CONT");
    assert_eq!(reply.status, 503);
    assert!(reply.text().contains("may or may not have been set"), "{reply:?}");
    proxy.wait_until_store_is(true).await;
    eventually("the switch can be set again", async || {
        proxy.ask_admin("POST", "/bypass", &[], r#"{"enabled": false}"#).await.status == 200
    })
    .await;
    assert_eq!(proxy.admin_json("/status").await["bypass"], false);
}

#[tokio::test]
async fn replicas_grow_silent_while_redis_is_down() {
    let (mut redis, origin) = (Redis::start().await, Origin::obedient().await);
    let _other = Proxy::on(Some(&redis), &origin, "").await;
    let proxy = Proxy::on(Some(&redis), &origin, "").await;
    let silences = async || -> Vec<u64> {
        let replicas = &proxy.admin_json("/status").await["replicas"];
        column(replicas, "silent_ms").iter().map(|silence| silence.as_u64().unwrap()).collect()
    };
    eventually("it knows both", async || silences().await.len() == 2).await;
    redis.process.kill();
    proxy.wait_until_store_is(false).await;
    let before = silences().await;
    assert_eq!(before.len(), 2);
    eventually("both silences grow", async || {
        silences().await.iter().zip(&before).filter(|(now, before)| **now > *before + 100).count() == 2
    })
    .await;
}
