//! A real Postgres, with a database that an ordinary role owns.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use tokio_postgres::{Client, NoTls};

use super::process::{Process, free_port, wait_for_port};
use super::{Certificates, eventually};

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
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
        Self::with(Certificates::new()).await
    }

    pub async fn with(certificates: Certificates) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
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
        let access = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n";
        std::fs::write(folder.path().join("data/pg_hba.conf"), access).unwrap();

        let postgres = Self { port, process: Self::spawn(folder.path(), port), folder, certificates };
        let superuser = postgres.connect_to("postgres", "postgres").await;
        for statement in [
            "CREATE ROLE owner LOGIN",
            "CREATE ROLE app LOGIN",
            "CREATE ROLE guarded LOGIN PASSWORD 'right'",
            "CREATE DATABASE shop OWNER owner",
        ] {
            superuser.batch_execute(statement).await.unwrap();
        }
        postgres
    }

    fn spawn(folder: &Path, port: u16) -> Process {
        let mut server = program("postgres", folder);
        server.args([
            "-p",
            &port.to_string(),
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "--fsync=off",
            "--max_prepared_transactions=2",
        ]);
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

/// PgBouncer in transaction mode, with fewer server connections than it will have clients.
pub struct Pooler {
    port: u16,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Pooler {
    pub async fn before(database: &Postgres) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let settings = format!(
            "[databases]\nshop = host=127.0.0.1 port={} user=owner\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n",
            database.port
        );
        std::fs::write(folder.path().join("pooler.ini"), settings).unwrap();
        let mut command = Command::new("pgbouncer");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        if is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        let process = Process::spawn(command.arg("pooler.ini").current_dir(&folder).stderr(Stdio::null()));
        wait_for_port(port).await;
        Self { port, _process: process, _folder: folder }
    }

    pub fn url(&self) -> String {
        format!("postgres://owner@127.0.0.1:{}/shop", self.port)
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
