//! `staffa load`: one Stream Load for each file, under a label made from its bytes and the table's identity.

use std::collections::HashSet;
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;
use staffa_common::{Error, ErrorKind, Result};
use ureq::SendBody;
use ureq::http::Method;

use crate::connection::{Connection, in_backticks, in_path};
use crate::file::{Plan, Source, Survey, TableColumn, infer_columns};
use crate::query::count_rows;
use crate::{LoadArguments, ReadingOptions};

pub fn load(arguments: LoadArguments) -> Result<()> {
    let names =
        arguments.table.split_once('.').map(|(database, table)| (database.trim_matches('`'), table.trim_matches('`')));
    let (database, table) =
        names.filter(|(database, table)| !database.is_empty() && !table.is_empty()).ok_or_else(|| {
            Error::invalid(format!("--table is '{}', but must name a database too, as in shop.orders", arguments.table))
        })?;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let sources = arguments.files.iter().map(|path| Source::file(path, bar.clone())).collect::<Result<_>>()?;
    let report = |news: News| {
        bar.suspend(|| match news {
            // A closed pipe is no reason to stop a load.
            News::Result(text) => drop(writeln!(std::io::stdout(), "{text}")),
            News::Note(text) => eprintln!("note: {text}"),
        });
    };
    let connection = &arguments.server.connection()?;
    let job = Job { connection, database, table, options: &arguments.reading, again: arguments.again, report: &report };
    let outcome = job.run(sources);
    bar.finish_and_clear();
    outcome.map(drop)
}

impl Connection {
    /// Does all that `staffa load` does, in silence. Gives the rows loaded, which is 0 if the table had this file.
    pub fn load_bytes(
        &self,
        file_name: &str,
        bytes: &'static [u8],
        database: &str,
        table: &str,
        null_text: Option<&str>,
    ) -> Result<u64> {
        let options = &ReadingOptions { null: null_text.map(str::to_owned), ..ReadingOptions::default() };
        Job { connection: self, database, table, options, again: false, report: &drop }
            .run(vec![Source::bytes(file_name, bytes)])
    }
}

enum News {
    Result(String),
    /// Something that was decided for the user.
    Note(String),
}

struct Job<'a> {
    connection: &'a Connection,
    database: &'a str,
    table: &'a str,
    options: &'a ReadingOptions,
    again: bool,
    report: &'a dyn Fn(News),
}

#[derive(Deserialize)]
struct Target {
    identity: String,
    columns: Vec<TableColumn>,
}

impl Target {
    fn label(&self, digest: u128) -> String {
        format!("staffa-{}-{digest:032x}", self.identity)
    }
}

struct File {
    survey: Survey,
    digest: u128,
    /// Whether an earlier load has used up its label.
    is_repeat: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    status: String,
    message: String,
    number_loaded_rows: u64,
    existing_job_status: Option<String>,
    first_error_msg: Option<String>,
}

impl Job<'_> {
    fn run(&self, sources: Vec<Source>) -> Result<u64> {
        let target = match self.target() {
            Err(error) if matches!(error.kind, ErrorKind::UnknownDatabase | ErrorKind::UnknownTable) => None,
            found => Some(found?),
        };
        // Every file is checked before the first is sent.
        let files = self.survey(sources, target.as_ref())?;
        let columns = match &target {
            Some(target) => target.columns.clone(),
            None => {
                let surveys: Vec<&Survey> = files.iter().map(|file| &file.survey).collect();
                infer_columns(&surveys, self.options, &mut |note| (self.report)(News::Note(note)))?
            }
        };
        let plans =
            files.iter().map(|file| Plan::new(&file.survey, &columns, self.options)).collect::<Result<Vec<_>>>()?;
        let send_all =
            |target: Target| files.iter().zip(&plans).map(|(file, plan)| self.send(file, plan, &target)).sum();
        match target {
            Some(target) => send_all(target),
            None => self.with_new_table(&columns, || send_all(self.target()?)),
        }
    }

    fn target(&self) -> Result<Target> {
        self.connection.send_for_json(Method::GET, &self.table_path("_load_target"), &[], ())
    }

    /// Surveys the files that are still to be loaded.
    fn survey(&self, sources: Vec<Source>, target: Option<&Target>) -> Result<Vec<File>> {
        let (mut files, mut digests, mut has_rows) = (Vec::new(), HashSet::new(), None);
        for source in sources {
            let digest = source.digest().map_err(|error| error.at(source.name()))?;
            let is_twin = !digests.insert(digest);
            let is_used = target.map_or(Ok(false), |target| self.is_committed(&target.label(digest)))?;
            if is_used && has_rows.is_none() {
                has_rows = Some(self.has_rows()?);
            }
            if !self.again && (is_twin || (is_used && has_rows == Some(true))) {
                self.report_repeat(source.name());
            } else {
                let survey = Survey::new(source, target.map(|target| target.columns.as_slice()), self.options)?;
                files.push(File { survey, digest, is_repeat: is_twin || is_used });
            }
        }
        Ok(files)
    }

    fn is_committed(&self, label: &str) -> Result<bool> {
        let path = format!("{}/get_load_state?label={label}", in_path(self.database));
        Ok(self.connection.send_for_json::<serde_json::Value>(Method::GET, &path, &[], ())?["state"] == "VISIBLE")
    }

    fn has_rows(&self) -> Result<bool> {
        Ok(self.connection.query(&format!("SELECT 1 FROM {} LIMIT 1", self.table_in_sql()))?.has_rows())
    }

    /// Creates the table and its database, and drops what it created if `load` fails before any row is in.
    fn with_new_table(&self, columns: &[TableColumn], load: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let create = |statement: String| match self.connection.query(&statement) {
            Err(error) if matches!(error.kind, ErrorKind::DatabaseExists | ErrorKind::TableExists) => Ok(false),
            outcome => outcome.map(|_| true),
        };
        let declare = |name: fn(&str) -> String| {
            let declarations = columns.iter().map(|column| format!("{} {}", name(&column.name), column.type_name()));
            declarations.collect::<Vec<_>>().join(", ")
        };
        let (database, table) = (in_backticks(self.database), self.table_in_sql());
        let made_database = create(format!("CREATE DATABASE {database}"))?;
        let made_table = create(format!("CREATE TABLE {table} ({})", declare(in_backticks)));
        if made_table == Ok(true) {
            let (database, table, columns) = (self.database, self.table, declare(str::to_owned));
            (self.report)(News::Result(format!("Created {database}.{table} ({columns})")));
        }
        let outcome = made_table.clone().and_then(|_| load());
        // The load's error matters more than one from tidying up.
        let is_unused = outcome.is_err() && made_table == Ok(true) && self.has_rows() == Ok(false);
        if is_unused && self.connection.query(&format!("DROP TABLE {table}")).is_ok() {
            (self.report)(News::Result(format!("Dropped {}.{} again", self.database, self.table)));
        }
        let is_bare =
            || self.connection.query(&format!("SHOW TABLES FROM {database}")).is_ok_and(|tables| !tables.has_rows());
        if outcome.is_err() && made_database && is_bare() {
            drop(self.connection.query(&format!("DROP DATABASE {database}")));
        }
        outcome
    }

    fn send(&self, file: &File, plan: &Plan, target: &Target) -> Result<u64> {
        let name = file.survey.name();
        plan.notes.iter().for_each(|note| (self.report)(News::Note(format!("{name}: {note}"))));
        let mut headers = plan.headers();
        if !file.is_repeat {
            headers.push(("label", target.label(file.digest)));
        }
        let mut body = plan.body().map_err(|error| error.at(name))?;
        let reply = self.connection.send_for_json(
            Method::PUT,
            &self.table_path("_stream_load"),
            &headers,
            SendBody::from_reader(&mut body),
        );
        let reply: Reply = reply.map_err(|error| error.at(name))?;
        let error = match (reply.status.as_str(), reply.existing_job_status.as_deref(), reply.first_error_msg) {
            ("Success", ..) => {
                let rows = count_rows(reply.number_loaded_rows);
                (self.report)(News::Result(format!("Loaded {rows} from {name} into {}.{}", self.database, self.table)));
                return Ok(reply.number_loaded_rows);
            }
            (_, Some("FINISHED"), _) => {
                self.report_repeat(name);
                return Ok(0);
            }
            (_, Some(_), _) => {
                Error::new(ErrorKind::LabelExists, "another load of this file is still running; try again later")
            }
            ("Outcome Unknown", ..) => Error::new(ErrorKind::OutcomeUnknown, reply.message),
            (_, _, Some(rejection)) => Error::new(ErrorKind::BadValue, rejection),
            _ => Error::invalid(reply.message),
        };
        Err(error.at(name))
    }

    fn report_repeat(&self, name: &str) {
        let (database, table) = (self.database, self.table);
        (self.report)(News::Result(format!(
            "{name} is already loaded into {database}.{table}; --again loads it once more"
        )));
    }

    fn table_path(&self, action: &str) -> String {
        format!("{}/{}/{action}", in_path(self.database), in_path(self.table))
    }

    fn table_in_sql(&self) -> String {
        format!("{}.{}", in_backticks(self.database), in_backticks(self.table))
    }
}
