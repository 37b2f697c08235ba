//! A real server on a temporary folder, which a test can kill and restart.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tempfile::TempDir;

use crate::client::{Client, SqlError};
use crate::process::{PATIENCE, Process, wait_for};

pub struct Node {
    process: Process,
    data_dir: TempDir,
    /// They change at each restart.
    pub ports: Ports,
}

#[derive(Clone, Copy)]
pub struct Ports {
    mysql: u16,
    http: u16,
}

impl Node {
    pub fn start() -> Self {
        let data_dir = TempDir::new().unwrap();
        let (process, ports) = serve(data_dir.path());
        Self { process, data_dir, ports }
    }

    /// A new node, and a client in its new database `test`.
    pub fn with_database() -> (Self, Client) {
        let node = Self::start();
        let mut client = node.ports.client();
        client.run("CREATE DATABASE test");
        client.run("USE test");
        (node, client)
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// `kill -9`, then a new process on the same folder.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, self.ports) = serve(self.data_dir.path());
    }

    /// How the server died, if it has.
    pub fn crash(&mut self) -> Option<String> {
        self.process.exit_status().map(|status| format!("the server died ({status}):\n{}", self.process.stderr()))
    }
}

fn serve(data_dir: &Path) -> (Process, Ports) {
    let mut process = Process::spawn(&["serve"], data_dir);
    let line = wait_for("the server to be ready", || {
        assert_eq!(process.exit_status(), None, "the server stopped before it was ready");
        Some(process.stdout()).filter(|line| line.ends_with('\n'))
    });
    let ports = Ports::announced_in(&line).unwrap_or_else(|| panic!("the server printed {line:?}"));
    (process, ports)
}

impl Ports {
    fn announced_in(line: &str) -> Option<Self> {
        let ports = line.strip_prefix("Staffa is ready: mysql 127.0.0.1:")?.strip_suffix(", time zone UTC\n")?;
        let (mysql, http) = ports.split_once(", http 127.0.0.1:")?;
        Some(Self { mysql: mysql.parse().ok()?, http: http.parse().ok()? })
    }

    pub fn log_in(self, password: &str, database: Option<&str>) -> Result<Client, SqlError> {
        Client::connect(self.mysql, password, database)
    }

    pub fn client(self) -> Client {
        self.log_in("", None).unwrap()
    }

    pub fn client_in(self, database: &str) -> Client {
        self.log_in("", Some(database)).unwrap()
    }

    /// Loads tab-separated rows and gives the server's reply. An error means that none came.
    pub fn stream_load(self, database: &str, table: &str, label: &str, rows: &str) -> Result<Value, ureq::Error> {
        let agent: ureq::Agent =
            ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build().into();
        let mut response = agent
            .put(format!("http://127.0.0.1:{}/api/{database}/{table}/_stream_load", self.http))
            .header("Authorization", format!("Basic {}", BASE64_STANDARD.encode("root:")))
            .header("label", label)
            .send(rows)?;
        Ok(serde_json::from_str(&response.body_mut().read_to_string()?).unwrap())
    }

    #[track_caller]
    pub fn load(self, database: &str, table: &str, label: &str, rows: &str) {
        let reply = self.stream_load(database, table, label, rows).unwrap();
        assert_eq!(reply["Status"], "Success", "loading {database}.{table}: {reply}");
    }
}

/// Every file at any depth, in order of path.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries.into_iter().flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
