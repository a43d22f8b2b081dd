//! A real Postgres, with a database that an ordinary role owns.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tokio_postgres::{Client, NoTls};

use super::process::{Process, free_port, in_repository, wait_for_port};
use super::{Certificates, eventually};

/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug)]
pub enum Version {
    /// The system's own, which is 15 on Debian 12.
    System,
    Eighteen,
}

pub struct Postgres {
    pub port: u16,
    version: Version,
    process: Process,
    folder: tempfile::TempDir,
    pub certificates: Certificates,
}

fn is_root() -> bool {
    tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0
}

impl Version {
    fn path_of(self, program: &str) -> PathBuf {
        // Debian keeps the server's programs off the path. The other two are where tests/run installs them.
        let debian = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let folders = match self {
            Self::System => Vec::from_iter(debian.map(|version| version.path())),
            Self::Eighteen => [
                "/usr/lib/postgresql/18",
                "/opt/tagcache-postgres-18",
                &in_repository("target/tools/postgres-18"),
            ]
            .map(PathBuf::from)
            .into(),
        };
        let found =
            folders.iter().map(|folder| folder.join("bin").join(program)).filter(|path| path.exists()).min();
        match self {
            Self::System => found.unwrap_or(program.into()),
            Self::Eighteen => found.expect("Postgres 18 is missing; tests/run installs it"),
        }
    }

    /// A program that works on the data in `folder`.
    fn command(self, program: &str, folder: &Path) -> Command {
        let mut command = Command::new(self.path_of(program));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(folder).args(["-D", "data"]).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn spawn(self, folder: &Path, port: u16) -> Process {
        let mut server = self.command("postgres", folder);
        server.args(["-p", &port.to_string(), "-h", "127.0.0.1", "-k", "", "--fsync=off"]);
        server.args(["--max_prepared_transactions=2", "--wal_level=logical"]);
        Process::spawn(server.args(["--ssl=on", "--ssl_cert_file=../cert", "--ssl_key_file=../key"]))
    }
}

fn folder_with(certificates: &Certificates) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let files = ["cert", "key"].map(|name| folder.path().join(name));
    for (name, file) in ["cert", "key"].iter().zip(&files) {
        std::fs::copy(certificates.path(name), file).unwrap();
        std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o600)).unwrap();
    }
    for path in files.iter().map(AsRef::as_ref).chain([folder.path()]).filter(|_| is_root()) {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    folder
}

impl Postgres {
    pub async fn start() -> Self {
        Self::of(Version::System).await
    }

    pub async fn of(version: Version) -> Self {
        Self::create(version, Certificates::new()).await
    }

    pub async fn with(certificates: Certificates) -> Self {
        Self::create(Version::System, certificates).await
    }

    async fn create(version: Version, certificates: Certificates) -> Self {
        let (port, folder) = (free_port(), folder_with(&certificates));
        let mut init = version.command("initdb", folder.path());
        init.args(["--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        assert!(Process::spawn(&mut init).exited().await.success(), "initdb failed");
        let access =
            "host all guarded 127.0.0.1/32 scram-sha-256\nhost all,replication all 127.0.0.1/32 trust\n";
        std::fs::write(folder.path().join("data/pg_hba.conf"), access).unwrap();

        let postgres =
            Self { port, version, process: version.spawn(folder.path(), port), folder, certificates };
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

    /// A streaming standby of the server that `port` leads to.
    pub async fn standby(port: u16) -> Self {
        let (version, certificates) = (Version::System, Certificates::new());
        let folder = folder_with(&certificates);
        let mut copy = version.command("pg_basebackup", folder.path());
        copy.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-U", "postgres"]);
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        assert!(Process::spawn(&mut copy).exited().await.success(), "pg_basebackup failed");
        let port = free_port();
        let standby =
            Self { port, version, process: version.spawn(folder.path(), port), folder, certificates };
        standby.connect("postgres").await;
        standby
    }

    pub async fn promote(&self) {
        self.connect("postgres").await.batch_execute("SELECT pg_promote()").await.unwrap();
    }

    /// The path of a client program, such as `psql`.
    pub fn tool(&self, name: &str) -> String {
        self.version.path_of(name).display().to_string()
    }

    /// Ends it without a checkpoint, as a crash would.
    pub async fn crash(&mut self) {
        self.process.signal("QUIT");
        self.process.exited().await;
    }

    pub fn restart(&mut self) {
        self.process = self.version.spawn(self.folder.path(), self.port);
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
