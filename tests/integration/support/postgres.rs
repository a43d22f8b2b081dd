//! A real Postgres, with a database that an ordinary role owns.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use tokio_postgres::{Client, NoTls};

use super::process::{Process, free_port};
use super::{Certificates, eventually};

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    port: u16,
    process: Process,
    folder: tempfile::TempDir,
    pub certificates: Certificates,
}

fn is_root() -> bool {
    tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0
}

fn program(name: &str, folder: &Path) -> Command {
    // Debian keeps the server's programs off the path.
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found =
        versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists()).max();
    let mut command = Command::new(found.unwrap_or(name.into()));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).args(["-D", "data"]).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Postgres {
    pub async fn start() -> Self {
        let (port, folder, certificates) = (free_port(), tempfile::tempdir().unwrap(), Certificates::new());
        let files = ["cert", "key"].map(|name| folder.path().join(name));
        for (name, file) in ["cert", "key"].iter().zip(&files) {
            std::fs::copy(certificates.path(name), file).unwrap();
            std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o600)).unwrap();
        }
        for path in files.iter().map(AsRef::as_ref).chain([folder.path()]).filter(|_| is_root()) {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut init = program("initdb", folder.path());
        init.args(["--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        assert!(Process::spawn(&mut init).exited().await.success(), "initdb failed");

        let postgres = Self { port, process: Self::spawn(folder.path(), port), folder, certificates };
        let superuser = postgres.connect_to("postgres", "postgres").await;
        for statement in
            ["CREATE ROLE owner LOGIN", "CREATE ROLE app LOGIN", "CREATE DATABASE shop OWNER owner"]
        {
            superuser.batch_execute(statement).await.unwrap();
        }
        postgres
    }

    fn spawn(folder: &Path, port: u16) -> Process {
        let mut server = program("postgres", folder);
        server.args(["-p", &port.to_string(), "-h", "127.0.0.1", "-k", "", "--fsync=off"]);
        Process::spawn(server.args(["--ssl=on", "--ssl_cert_file=../cert", "--ssl_key_file=../key"]))
    }

    /// Ends it without a checkpoint, as a crash would.
    pub async fn crash(&mut self) {
        self.process.signal("QUIT");
        self.process.exited().await;
    }

    pub fn restart(&mut self) {
        self.process = Self::spawn(self.folder.path(), self.port);
    }

    pub fn url(&self, role: &str) -> String {
        format!("postgres://{role}@127.0.0.1:{}/shop", self.port)
    }

    pub async fn connect(&self, role: &str) -> Client {
        self.connect_to(role, "shop").await
    }

    async fn connect_to(&self, role: &str, database: &str) -> Client {
        let (url, mut client) = (self.url(role).replace("shop", database), None);
        eventually("Postgres answers", async || {
            client = connect(&url).await;
            client.is_some()
        })
        .await;
        client.unwrap()
    }
}

pub async fn connect(url: &str) -> Option<Client> {
    let (client, driver) = tokio_postgres::connect(url, NoTls).await.ok()?;
    tokio::spawn(driver);
    Some(client)
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike a kill, this also ends its children and frees its shared memory.
        if self.process.0.try_wait().is_ok_and(|status| status.is_none()) {
            self.process.signal("QUIT");
            let _ = self.process.0.wait();
        }
    }
}
