//! Child processes, and ports for those that cannot pick their own.

use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering};

use super::eventually;

/// Is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn();
        Self(
            child.unwrap_or_else(|error| panic!("cannot start {command:?} ({error}); tests/run installs it")),
        )
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.0.id())]).status();
        assert!(sent.unwrap().success());
    }

    pub fn kill(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.0.try_wait().unwrap().is_some()).await;
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A port below the range of outgoing connections, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 11_000 + ((std::process::id() * 331 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub async fn wait_for_port(port: u16) {
    eventually("the server listens", async || {
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()
    })
    .await;
}

/// Runs a program to its end, which must be a success, and returns what it printed.
pub async fn run(program: &str, arguments: &[&str]) -> String {
    let output = tokio::process::Command::new(program).args(arguments).kill_on_drop(true).output().await;
    let output =
        output.unwrap_or_else(|error| panic!("cannot start {program} ({error}); tests/run installs it"));
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{program} failed:\n{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    printed
}

pub fn in_repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs one of the scripts in `tests/node`.
pub async fn node(script: &str, arguments: &[&str]) -> String {
    run("node", &[&[in_repository(&format!("tests/node/{script}")).as_str()], arguments].concat()).await
}
