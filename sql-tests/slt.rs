//! Runs every `cases/**/*.slt` file over the MySQL text protocol, with fast paths on and off, on one node and on a
//! follower of a cluster.
//!
//! - `SLT=text` runs only the files whose path holds that text.
//! - A file starts in an empty database that has the file's name.
//! - NULL prints as `NULL` and the empty string as `(empty)`. Column type letters are not checked.
//! - `onlyif fast` before a record leaves it out when fast paths are off, `onlyif alone` on a cluster, and
//!   `onlyif spread` unless every query is spread over the backends.
//! - The statement `RESTART` kills every node with `kill -9`, starts each on its folder and reconnects.
//! - A query whose first line is `-- views: a, b` or `-- views: none` fails unless `EXPLAIN` says that just those
//!   materialized views answer it. With fast paths off, none may.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sqllogictest::{DB, DBOutput, DefaultColumnType, Record, Runner};

use crate::client::{Client, SqlError};
use crate::node::files_under;
use crate::server::{Server, Shape, in_each_shape};
use crate::views::answering_views;

const RESTART: &str = "RESTART";
const VIEWS: &str = "-- views: ";
const ONE_REPLICA: &str = " PROPERTIES ('replication_num' = '1')";

#[derive(Clone, Copy)]
struct Mode {
    shape: Shape,
    fast: bool,
    /// Even the smallest query runs in pipelines on all the backends, and a table has one replica unless it says otherwise.
    spread: bool,
}

in_each_shape!(with_fast_paths, without_fast_paths);

fn with_fast_paths(shape: Shape) {
    run_files(Mode { shape, fast: true, spread: false });
}

fn without_fast_paths(shape: Shape) {
    run_files(Mode { shape, fast: false, spread: shape == Shape::Cluster });
}

#[test]
fn spread_over_a_cluster() {
    run_files(Mode { shape: Shape::Cluster, fast: true, spread: true });
}

fn run_files(mode: Mode) {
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
            Ok(records) => run_file(records, path.file_stem().unwrap().to_str().unwrap(), mode, &mut shared),
            Err(error) => vec![error.to_string()],
        };
        failures.iter().for_each(|failure| eprintln!("{failure}"));
        failure_count += failures.len();
    }
    assert_eq!(failure_count, 0, "records failed; each is printed above");
}

/// Starts a server in `slot` if it is empty, and empties it if that server dies.
fn run_file(
    records: Vec<Record<DefaultColumnType>>,
    database: &str,
    mode: Mode,
    slot: &mut Option<Arc<Mutex<Server>>>,
) -> Vec<String> {
    let server = slot.get_or_insert_with(|| Arc::new(Mutex::new(Server::start(mode.shape)))).clone();
    let mut client = server.lock().unwrap().ports.client();
    for left_over in client.lines("SHOW DATABASES").iter().filter(|name| *name != "information_schema") {
        client.run(&format!("DROP DATABASE `{}`", left_over.replace('`', "``")));
    }
    client.run(&format!("CREATE DATABASE `{database}`"));

    let target = Target { server: server.clone(), database: database.into(), mode };
    let mut runner = Runner::new(move || {
        std::future::ready(target.connect().map(|client| Connection { client, target: target.clone() }))
    });
    for (label, holds) in [("fast", mode.fast), ("alone", mode.shape == Shape::Alone), ("spread", mode.spread)] {
        if holds {
            runner.add_label(label);
        }
    }
    let mut failures = Vec::new();
    for record in records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. })) {
        if let Err(error) = runner.run(record) {
            failures.push(error.display(false).to_string());
        }
        if let Some(crash) = server.lock().unwrap().crash() {
            failures.push(crash);
            *slot = None;
            break;
        }
    }
    failures
}

#[derive(Clone)]
struct Target {
    server: Arc<Mutex<Server>>,
    database: String,
    mode: Mode,
}

impl Target {
    fn connect(&self) -> Result<Client, SqlError> {
        let mut client = self.server.lock().unwrap().ports.log_in("", Some(&self.database))?;
        if !self.mode.fast {
            client.try_run("SET enable_fast_paths = false")?;
        }
        if self.mode.spread {
            client.try_run("SET distributed_min_rows = 0, enable_small_queries = false")?;
        }
        Ok(client)
    }
}

struct Connection {
    client: Client,
    target: Target,
}

impl Connection {
    fn expect_views(&mut self, names: &str, query: &str) -> Result<(), SqlError> {
        let expected: BTreeSet<&str> =
            names.split(", ").filter(|&name| self.target.mode.fast && name != "none").collect();
        let plan = self.client.explain(query)?;
        if answering_views(&plan) == expected {
            return Ok(());
        }
        Err(SqlError { code: 0, state: String::new(), message: format!("expected the views {expected:?} in\n{plan}") })
    }
}

fn takes_properties(sql: &str) -> bool {
    sql.starts_with("CREATE TABLE") && !["PROPERTIES", "SELECT", " LIKE "].iter().any(|word| sql.contains(word))
}

impl DB for Connection {
    type Error = SqlError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, SqlError> {
        if sql == RESTART {
            self.target.server.lock().unwrap().restart();
            self.client = self.target.connect()?;
            return Ok(DBOutput::StatementComplete(0));
        }
        let sql = match sql.strip_prefix(VIEWS).and_then(|rest| rest.split_once('\n')) {
            Some((names, query)) => self.expect_views(names, query).map(|()| query)?,
            None => sql,
        };
        let properties = if self.target.mode.spread && takes_properties(sql) { ONE_REPLICA } else { "" };
        let reply = self.client.try_run(&format!("{sql}{properties}"))?;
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
