//! A log that nobody reads holds nothing up.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::process::{Process, run};
use crate::support::proxy::{BINARY, HOST};
use crate::support::{Connection, Origin, eventually};

/// More lines than the pipe and the proxy's own queue hold together.
const REQUESTS: usize = 10_000;

#[tokio::test]
async fn a_full_pipe_stops_neither_hits_nor_health_checks_nor_sigterm() {
    let origin = Origin::with(&[("cache-control", "max-age=600")]).await;
    let mut command = Command::new(BINARY);
    command.args(["serve", "--upstream", &origin.url()]);
    command.args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
    command.env("TAGCACHE_LOG__FORMAT", "json").env("TAGCACHE_LOG__ACCESS", "true");
    let mut process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()));
    let mut log = BufReader::new(process.0.stderr.take().unwrap()).lines();
    let listening = log.find_map(|line| line.ok().filter(|line| line.contains("\"listening\""))).unwrap();
    let listening: serde_json::Value = serde_json::from_str(&listening).unwrap();
    let get = async |listener: &str, host, url| {
        let address = listening[listener].as_str().unwrap().parse().unwrap();
        Connection::open(address, host).await.unwrap().send("GET", url, &[], b"").await.unwrap()
    };

    assert_eq!(get("proxy", HOST, "/").await.reason(), "cold");
    let url = format!("http://{}/", listening["proxy"].as_str().unwrap());
    let report = run("h2load", &[&format!("-n{REQUESTS}"), "-m16", "-N30", &url]).await;
    assert!(report.contains(&format!("{REQUESTS} 2xx")), "{report}");
    assert!(get("proxy", HOST, "/").await.is_hit());
    assert_eq!(get("admin", "localhost", "/healthz").await.status, 200);

    let dropped = async || {
        let metrics = get("admin", "localhost", "/metrics").await;
        let count =
            metrics.text().lines().find_map(|line| line.strip_prefix("tagcache_dropped_log_lines_total "));
        count.map_or(0, |count| count.parse::<usize>().unwrap())
    };
    eventually("dropped lines are counted", async || dropped().await > 0).await;

    process.signal("TERM");
    assert!(process.exited().await.success());
}
