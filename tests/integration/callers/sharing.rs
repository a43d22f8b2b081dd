//! A seeded property of the real binary: two requests share an entry exactly where the rules allow it.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::{Origin, Proxy, Redis, respond};

crate::on_both_stores!(two_requests_share_an_entry_only_where_the_rules_allow_it);

const ROUTES: &str = "
[[routes]]
path = '/ttl/{n}'
ttl = '1m'
[[routes]]
path = '/own/{n}'
credentials = 'partition'
[[routes]]
path = '/group/{n}'
identity = { path = '/whoami', header = 'x-partition' }
";
const URLS: usize = 700;
const REQUESTS_PER_URL: usize = 6;

const HARMLESS: [&str; 3] = ["user-agent", "traceparent", "x-real-ip"];
const UNKNOWN: [&str; 3] = ["accept", "x-flavour", "edition"];
const KEYED: [&str; 2] = ["x-forwarded-host", "l5d-client-id"];
const CALLERS: [&str; 2] = ["authorization", "x-api-key"];
const TENANTS: [&str; 1] = ["x-org"];

type Request = BTreeMap<&'static str, &'static str>;

#[derive(Debug)]
struct Response {
    route: &'static str,
    control: &'static str,
    vary: Vec<&'static str>,
}

fn names() -> Vec<&'static str> {
    [&HARMLESS[..], &UNKNOWN, &KEYED, &CALLERS, &TENANTS].concat()
}

fn change_a_header(request: &mut Request, random: &mut Rng) {
    let name = random.choice(names()).unwrap();
    match random.choice(["a1", "a2", "b1", "", ""]).unwrap() {
        "" => request.remove(name),
        value => request.insert(name, value),
    };
}

fn credentials(request: &Request) -> Vec<&'static str> {
    CALLERS.into_iter().chain(TENANTS).filter(|name| request.contains_key(name)).collect()
}

/// The identity endpoint goes by the first letter of the first credential.
fn partition(request: &Request) -> Option<&'static str> {
    credentials(request).first().map(|name| &request[name][..1])
}

/// The rules as the docs state them: whether `second` may be given what was fetched for `first`.
fn may_share(response: &Response, first: &Request, second: &Request) -> bool {
    let agree_on = |names: &[&str]| names.iter().all(|name| first.get(name) == second.get(name));
    let is_within_vary = |request| credentials(request).iter().all(|name| response.vary.contains(name));
    let is_anonymous = credentials(first).is_empty();
    let is_public = response.control.contains("public") || response.control.contains("s-maxage");
    let has_scope = matches!(response.route, "own" | "group");
    let is_scoped = has_scope && !is_anonymous;

    let is_allowed_caller = match response.route {
        "own" if is_scoped => agree_on(&CALLERS) && agree_on(&TENANTS),
        "group" if is_scoped => partition(first) == partition(second),
        _ if has_scope && !credentials(second).is_empty() => false,
        _ => is_public || (is_within_vary(first) && is_within_vary(second)),
    };
    let is_forbidden = response.control.contains("private") && !(is_scoped && response.route == "own");
    let origin_answers_for_vary = response.control.contains("age=")
        && response.route != "ttl"
        && !is_scoped
        && (is_anonymous || !is_within_vary(first));
    is_allowed_caller
        && !is_forbidden
        && agree_on(&KEYED)
        && agree_on(&response.vary)
        && (origin_answers_for_vary || (agree_on(&UNKNOWN) && agree_on(&TENANTS)))
}

async fn two_requests_share_an_entry_only_where_the_rules_allow_it(redis: Option<&Redis>) {
    let origin =
        Origin::new(|seen| match CALLERS.into_iter().chain(TENANTS).find_map(|name| seen.header(name)) {
            Some(credential) if seen.url == "/whoami" => {
                respond(200, &[("cache-tags", "who"), ("x-partition", &credential[..1])], "")
            }
            _ => seen.obey(),
        })
        .await;
    let mut replicas = Vec::new();
    for _ in 0..if redis.is_some() { 2 } else { 1 } {
        let proxy = Proxy::on(redis, &origin, ROUTES).await;
        replicas.push((proxy.connect().await, proxy));
    }
    let mut random = Rng::with_seed(11);
    let mut shared_between_unequal = 0;
    for url in 0..URLS {
        let response = Response {
            route: random.choice(["plain", "plain", "ttl", "own", "group"]).unwrap(),
            control: random
                .choice(["", "", "public", "max-age=60", "s-maxage=60", "private, max-age=60"])
                .unwrap(),
            vary: names().into_iter().filter(|_| random.u8(..7) == 0).collect(),
        };
        let vary = response.vary.join(", ");
        let script =
            [("reply-cache-tags", "a"), ("reply-cache-control", response.control), ("reply-vary", &vary)];
        let mut request = Request::new();
        (0..4).for_each(|_| change_a_header(&mut request, &mut random));
        let mut fetched_for = BTreeMap::<String, Request>::new();
        for round in 0..REQUESTS_PER_URL {
            let mut headers: Vec<_> = request.clone().into_iter().chain(script).collect();
            random.shuffle(&mut headers);
            let (connection, _) = random.choice(&mut replicas).unwrap();
            let reply =
                connection.send("GET", &format!("/{}/{url}", response.route), &headers, b"").await.unwrap();
            match fetched_for.get(reply.text()) {
                Some(first) => {
                    assert!(
                        may_share(&response, first, &request),
                        "{response:?}: {request:?} got {first:?}'s"
                    );
                    shared_between_unequal += usize::from(*first != request);
                }
                None => {
                    // A later fetch may replace an entry, so only the second request is sure to find the first's.
                    let missed = fetched_for
                        .values()
                        .find(|first| round == 1 && may_share(&response, first, &request));
                    assert_eq!(missed, None, "{response:?}: {request:?} was fetched: {reply:?}");
                    fetched_for.insert(reply.text().to_owned(), request.clone());
                }
            }
            if let Some(redis) = redis.filter(|_| round == 0) {
                redis.wait_for_fills().await;
            }
            change_a_header(&mut request, &mut random);
        }
    }
    assert!(shared_between_unequal > URLS / 2, "only {shared_between_unequal} shares, which proves little");
}
