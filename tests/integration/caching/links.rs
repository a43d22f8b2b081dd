//! Where `Host` is replaced, links to the upstream come to name the public host.

use crate::support::{Origin, Proxy};

const REPLACE_HOST: &str = "upstream.keep_host = false";

#[tokio::test]
async fn only_links_to_the_upstream_are_rewritten() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, REPLACE_HOST).await;
    for (name, sent, expected) in [
        ("location", "http://UP/a?next=http://UP/b#c", "http://api.test/a?next=http://UP/b#c"),
        ("location", "HTTP://UP", "http://api.test"),
        ("location", "//UP?a", "http://api.test?a"),
        ("location", "/relative", "/relative"),
        ("location", "https://other.test/a", "https://other.test/a"),
        ("location", "http://127.0.0.1:1/a", "http://127.0.0.1:1/a"),
        ("location", "http://UP@other.test/", "http://UP@other.test/"),
        ("content-location", "http://UP/a", "http://api.test/a"),
        (
            "link",
            "<http://UP/?page=2>; rel=\"next\", <http://other.test/>; rel=help, <http://UP>; rel=first",
            "<http://api.test/?page=2>; rel=\"next\", <http://other.test/>; rel=help, <http://api.test>; rel=first",
        ),
        ("x-other", "http://UP/a", "http://UP/a"),
    ] {
        let [sent, expected] = [sent, expected].map(|text| text.replace("UP", &origin.address.to_string()));
        let reply = proxy.send("POST", "/", &[(&format!("reply-{name}"), &sent)]).await;
        assert_eq!(reply.header(name), Some(&*expected));
    }
}

#[tokio::test]
async fn a_hit_links_to_the_scheme_and_host_that_the_client_used() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, REPLACE_HOST).await;
    let location = format!("{}/new", origin.url());
    let moved = [("reply-status", "301"), ("reply-location", &location), ("reply-cache-tags", "a")];
    let balancer = [("x-forwarded-proto", "https"), ("x-forwarded-host", "www.test:8443")];
    for (via, expected) in [(&[][..], "http://api.test/new"), (&balancer, "https://www.test:8443/new")] {
        for reason in ["cold", "hit"] {
            let reply = proxy.get_with("/old", &[&moved, via].concat()).await;
            assert_eq!((reply.reason(), reply.header("location")), (reason, Some(expected)));
        }
    }
}

#[tokio::test]
async fn an_origin_that_gets_the_clients_host_keeps_its_links() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "").await;
    let reply = proxy.get_with("/", &[("reply-location", &origin.url())]).await;
    assert_eq!(reply.header("location"), Some(&*origin.url()));
}
