//! A `staffa` child process that cannot outlive the test.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Far above any honest wait in a debug build on a busy machine. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Process {
    child: Child,
    /// Kills the child if this test binary dies without running destructors, which closes the watchdog's input.
    watchdog: Child,
    logs: TempDir,
}

impl Process {
    /// Runs a server command, such as `serve`, on free ports.
    pub fn spawn(arguments: &[&str], data_dir: &Path) -> Self {
        let logs = TempDir::new().unwrap();
        let mut command = staffa();
        command.args(arguments).arg("--data-dir").arg(data_dir);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"STAFFA_")) {
            command.env_remove(name);
        }
        // Variables, so that a flag can override them.
        command.envs([("STAFFA_MYSQL_PORT", "0"), ("STAFFA_HTTP_PORT", "0")]);
        if matches!(arguments[0], "fe" | "be") {
            command.env("STAFFA_RPC_PORT", "0");
        }
        let log = |name| File::create(logs.path().join(name)).unwrap();
        let child = command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr")).spawn().unwrap();
        let script = format!("read _; kill -9 {}", child.id());
        let watchdog = Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).spawn().unwrap();
        Self { child, watchdog, logs }
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.logs.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.logs.path().join("stderr")).unwrap()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap();
        if status.is_some() {
            // The child's id is now free for another process.
            end(&mut self.watchdog);
        }
        status
    }

    /// The user and system time that the process has had, in hundredths of a second.
    pub fn processor_ticks(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        status.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    /// Waits for the process to fail, and gives its log.
    pub fn failure(&mut self) -> String {
        assert!(!wait_for("the node to stop", || self.exit_status()).success());
        self.stderr()
    }

    /// Sends SIGTERM, and waits for the process to stop.
    pub fn terminate(&mut self) -> ExitStatus {
        assert!(Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]).status().unwrap().success());
        wait_for("the node to stop", || self.exit_status())
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        end(&mut self.watchdog);
        end(&mut self.child);
    }
}

fn end(process: &mut Child) {
    process.kill().unwrap();
    process.wait().unwrap();
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("the end of the server's log:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// The binary of this build, unless `TEST_BINARY` names another, such as a release build for a long run.
pub fn staffa() -> Command {
    Command::new(std::env::var_os("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_staffa").into()))
}
