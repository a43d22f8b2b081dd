//! A real nginx, which passes each request once to a scripted origin.

use std::path::Path;
use std::process::Command;

use super::process::{Process, free_port, wait_for_port};
use super::{Certificates, Origin};

/// Debian keeps it off an ordinary user's path.
const INSTALLED: &str = "/usr/sbin/nginx";

pub struct Nginx {
    pub port: u16,
    process: Process,
    folder: tempfile::TempDir,
}

impl Nginx {
    /// `listen` holds the parameters of that directive. The origin learns the protocol from `X-Protocol`.
    pub async fn before(origin: &Origin, listen: &str, directives: &str) -> Self {
        let port = free_port();
        let folder = tempfile::tempdir().unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let settings = format!(
            "daemon off; pid pid; error_log stderr crit; events {{}}
            http {{
                access_log off; {temporary}
                upstream origin {{ server {}; keepalive 32; }}
                server {{
                    listen 127.0.0.1:{port} {listen}; {directives}
                    client_body_buffer_size 1m;
                    location / {{
                        proxy_pass http://origin; proxy_http_version 1.1; proxy_next_upstream off;
                        proxy_set_header Connection ''; proxy_set_header X-Protocol $server_protocol;
                        proxy_set_header X-Connection {port}-$pid-$connection;
                    }}
                }}
            }}",
            origin.address
        );
        std::fs::write(folder.path().join("nginx.conf"), settings).unwrap();
        let nginx = Self { port, process: spawn(folder.path()), folder };
        wait_for_port(port).await;
        nginx
    }

    /// Offers both HTTP/2 and HTTP/1.1.
    pub async fn secure(origin: &Origin, files: &Certificates, directives: &str) -> Self {
        let (certificate, key) = (files.path("cert"), files.path("key"));
        let directives = format!("ssl_certificate {certificate}; ssl_certificate_key {key}; {directives}");
        Self::before(origin, "ssl http2", &directives).await
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// It finishes the requests that it has begun.
    pub async fn stop_gracefully(&mut self) {
        self.process.signal("QUIT");
        assert!(self.process.exited().await.success());
    }

    pub async fn start_again(&mut self) {
        self.process = spawn(self.folder.path());
        wait_for_port(self.port).await;
    }
}

impl Drop for Nginx {
    /// Killing the master would leave its worker running.
    fn drop(&mut self) {
        if matches!(self.process.0.try_wait(), Ok(None)) {
            self.process.signal("TERM");
            let _ = self.process.0.wait();
        }
    }
}

fn spawn(folder: &Path) -> Process {
    let program = if Path::new(INSTALLED).exists() { INSTALLED } else { "nginx" };
    Process::spawn(Command::new(program).arg("-p").arg(folder).args(["-e", "stderr", "-c", "nginx.conf"]))
}
