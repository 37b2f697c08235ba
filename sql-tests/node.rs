//! One real node on a temporary folder, which a test can kill and restart.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tempfile::TempDir;

use crate::client::{Client, SqlError};
use crate::process::{PATIENCE, Process, wait_for};

pub struct Node {
    pub process: Process,
    /// `serve`, `fe` or `be`.
    pub command: &'static str,
    data_dir: TempDir,
    /// They change at each restart, and are known once the node is ready.
    pub ports: Ports,
    /// Known once a node with an rpc port is ready.
    pub id: String,
}

/// A port that the node lacks is 0.
#[derive(Clone, Copy, Default)]
pub struct Ports {
    pub mysql: u16,
    pub http: u16,
    pub rpc: u16,
}

impl Node {
    pub fn spawn(command: &'static str, flags: &[&str]) -> Self {
        let data_dir = TempDir::new().unwrap();
        let process = Process::spawn(&[&[command], flags].concat(), data_dir.path());
        Self { process, command, data_dir, ports: Ports::default(), id: String::new() }
    }

    /// Returns once the node is a member and takes requests.
    pub fn start(command: &'static str, flags: &[&str]) -> Self {
        let mut node = Self::spawn(command, flags);
        node.await_health();
        node
    }

    /// `kill -9`, then a new process on the same folder.
    pub fn respawn(&mut self, flags: &[&str]) {
        self.process.kill();
        self.process = Process::spawn(&[&[self.command], flags].concat(), self.data_dir());
    }

    /// `kill -9`, and an empty folder.
    pub fn wipe(&mut self) {
        self.process.kill();
        self.data_dir = TempDir::new().unwrap();
    }

    pub fn await_ports(&mut self) {
        let line = wait_for("the node to be ready", || {
            assert_eq!(self.process.exit_status(), None, "the node stopped before it was ready");
            Some(self.process.stdout()).filter(|line| line.ends_with('\n'))
        });
        let parts = line.trim_end().strip_prefix("Staffa is ready: ").unwrap_or_else(|| panic!("it printed {line:?}"));
        let part = |name: &str| parts.split(", ").find_map(|part| part.strip_prefix(name));
        let port = |name: &str| part(&format!("{name} 127.0.0.1:")).map_or(0, |port| port.parse().unwrap());
        self.ports = Ports { mysql: port("mysql"), http: port("http"), rpc: port("rpc") };
        self.id = part("node ").unwrap_or_default().to_owned();
    }

    pub fn await_health(&mut self) {
        self.await_ports();
        wait_for("the node to be healthy", || {
            assert_eq!(self.process.exit_status(), None, "the node stopped before it was healthy");
            (self.ports.get("/api/health").0 == 200).then_some(())
        });
    }

    /// What `--join` and `ALTER SYSTEM` call it.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports.rpc)
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }
}

fn agent() -> ureq::config::ConfigBuilder<ureq::typestate::AgentScope> {
    ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE))
}

impl Ports {
    pub fn log_in(self, password: &str, database: Option<&str>) -> Result<Client, SqlError> {
        Client::connect(self.mysql, password, database)
    }

    pub fn client(self) -> Client {
        self.log_in("", None).unwrap()
    }

    pub fn client_in(self, database: &str) -> Client {
        self.log_in("", Some(database)).unwrap()
    }

    /// The status and the body.
    pub fn get(self, path: &str) -> (u16, String) {
        let agent: ureq::Agent = agent().http_status_as_error(false).build().into();
        let mut response = agent.get(format!("http://127.0.0.1:{}{path}", self.http)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// Loads tab-separated rows and gives the server's reply. An error means that none came.
    pub fn stream_load(self, database: &str, table: &str, label: &str, rows: &str) -> Result<Value, ureq::Error> {
        let mut response = ureq::Agent::from(agent().build())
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
