//! Runs every `cases/**/*.slt` file over the MySQL text protocol, with fast paths on and off.
//!
//! - `SLT=text` runs only the files whose path holds that text.
//! - A file starts in an empty database that has the file's name.
//! - NULL prints as `NULL` and the empty string as `(empty)`. Column type letters are not checked.
//! - `onlyif fast` before a record leaves it out when fast paths are off.
//! - The statement `RESTART` kills the server with `kill -9`, starts it on the same folder and reconnects.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sqllogictest::{DB, DBOutput, DefaultColumnType, Record, Runner};

use crate::client::{Client, SqlError};
use crate::node::{Node, files_under};

const RESTART: &str = "RESTART";

#[test]
fn with_fast_paths() {
    run_files(true);
}

#[test]
fn without_fast_paths() {
    run_files(false);
}

fn run_files(fast: bool) {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests/cases");
    let filter = std::env::var("SLT").unwrap_or_default();
    let chosen = |path: &PathBuf| {
        let name = path.strip_prefix(&cases).unwrap().to_string_lossy();
        name.ends_with(".slt") && name.contains(&filter)
    };
    let files: Vec<PathBuf> = files_under(&cases).into_iter().filter(chosen).collect();
    assert!(!files.is_empty(), "no file under {} matches {filter:?}", cases.display());

    let mut shared = None;
    let mut failure_count = 0;
    for path in files {
        let failures = match sqllogictest::parse_file(&path) {
            Ok(records) => {
                let restarts =
                    records.iter().any(|record| matches!(record, Record::Statement { sql, .. } if sql == RESTART));
                let database = path.file_stem().unwrap().to_str().unwrap();
                let mut own = None;
                run_file(records, database, fast, if restarts { &mut own } else { &mut shared })
            }
            Err(error) => vec![error.to_string()],
        };
        failures.iter().for_each(|failure| eprintln!("{failure}"));
        failure_count += failures.len();
    }
    assert_eq!(failure_count, 0, "records failed; each is printed above");
}

/// Starts a node in `slot` if it is empty, and empties it if that node dies.
fn run_file(
    records: Vec<Record<DefaultColumnType>>,
    database: &str,
    fast: bool,
    slot: &mut Option<Arc<Mutex<Node>>>,
) -> Vec<String> {
    let node = slot.get_or_insert_with(|| Arc::new(Mutex::new(Node::start()))).clone();
    let mut client = node.lock().unwrap().ports.client();
    for left_over in client.lines("SHOW DATABASES").iter().filter(|name| *name != "information_schema") {
        client.run(&format!("DROP DATABASE `{}`", left_over.replace('`', "``")));
    }
    client.run(&format!("CREATE DATABASE `{database}`"));

    let target = Target { node: node.clone(), database: database.into(), fast };
    let mut runner = Runner::new(move || {
        std::future::ready(target.connect().map(|client| Connection { client, target: target.clone() }))
    });
    if fast {
        runner.add_label("fast");
    }
    let mut failures = Vec::new();
    for record in records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. })) {
        if let Err(error) = runner.run(record) {
            failures.push(error.display(false).to_string());
        }
        if let Some(crash) = node.lock().unwrap().crash() {
            failures.push(crash);
            *slot = None;
            break;
        }
    }
    failures
}

#[derive(Clone)]
struct Target {
    node: Arc<Mutex<Node>>,
    database: String,
    fast: bool,
}

impl Target {
    fn connect(&self) -> Result<Client, SqlError> {
        let mut client = self.node.lock().unwrap().ports.log_in("", Some(&self.database))?;
        if !self.fast {
            client.try_run("SET enable_fast_paths = false")?;
        }
        Ok(client)
    }
}

struct Connection {
    client: Client,
    target: Target,
}

impl DB for Connection {
    type Error = SqlError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, SqlError> {
        if sql == RESTART {
            self.target.node.lock().unwrap().restart();
            self.client = self.target.connect()?;
            return Ok(DBOutput::StatementComplete(0));
        }
        let reply = self.client.try_run(sql)?;
        if reply.column_count == 0 {
            return Ok(DBOutput::StatementComplete(reply.affected_rows));
        }
        let show = |cell: Option<String>| match cell {
            None => "NULL".into(),
            Some(text) if text.is_empty() => "(empty)".into(),
            Some(text) => text,
        };
        let rows = reply.rows.into_iter().map(|row| row.into_iter().map(show).collect()).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; reply.column_count], rows })
    }

    fn error_sql_state(error: &SqlError) -> Option<String> {
        Some(error.state.clone())
    }
}
