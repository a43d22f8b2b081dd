//! The ids in the access log.

use serde_json::{Value, json};

use crate::support::{Headers, Origin, Proxy, eventually};

#[tokio::test]
async fn the_trace_level_shows_each_step_of_a_request_and_no_secret() {
    let origin = Origin::with(&[("cache-tags", "a")]).await;
    let proxy = Proxy::start(&origin, "log.level = 'trace'\nlog.format = 'json'").await;
    proxy.get("/books/1?token=hunter2").await;
    eventually("it is logged", async || proxy.log().contains("respond")).await;
    let log = proxy.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let steps = Vec::from_iter(lines.filter(|line| line["path"] == "/books/1"));
    let names = Vec::from_iter(steps.iter().map(|line| &line["step"]));
    assert_eq!(names, ["request", "lookup", "fill", "origin", "fetched", "store", "respond"]);
    assert!(steps.iter().all(|line| line["request"] == steps[0]["request"]) && !log.contains("hunter2"));
}

#[tokio::test]
async fn a_line_has_the_requests_id_and_its_trace_id() {
    let origin = Origin::obedient().await;
    let proxy = Proxy::start(&origin, "log.access = true").await;
    let tagged = ("reply-cache-tags", "t");
    let long = "x".repeat(500);
    let cases: [(&str, Headers<'_>, Value); 7] = [
        ("/a", &[tagged, ("x-request-id", "r1"), ("traceparent", "00-abc-def-01")], json!(["r1", "abc"])),
        ("/a", &[("x-request-id", "r2"), ("b3", "t2-span-1")], json!(["r2", "t2"])),
        (
            "/passed",
            &[("reply-x-request-id", "r3"), ("x-amzn-trace-id", "Self=s;Root=t3")],
            json!(["r3", "t3"]),
        ),
        ("/stored", &[tagged, ("reply-x-request-id", "r4")], json!(["r4", null])),
        ("/stored", &[], json!([null, null])),
        ("/a", &[("traceparent", "malformed")], json!([null, null])),
        ("/a", &[("x-request-id", &long)], json!([long[..128], null])),
    ];
    let logged = || -> Vec<Value> {
        let log = proxy.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let requests = lines.filter(|line| line["message"] == "request");
        requests.map(|line| json!([line["request_id"], line["trace_id"]])).collect()
    };
    for (url, headers, _) in &cases {
        proxy.get_with(url, headers).await;
    }
    eventually("the lines are written", async || logged().len() == cases.len()).await;
    assert_eq!(logged(), cases.map(|(_, _, ids)| ids));
}
