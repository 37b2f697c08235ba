//! Routine loads and syncs.

use sqlparser::tokenizer::Token;
use staffa_common::{Error, Result};

use crate::jobs::{JobAction, JobKind, JobStatement, Properties};
use crate::reader::Reader;
use crate::statement::{ShowSubject, TableName};

const KINDS: [(&str, JobKind); 3] =
    [("ROUTINE LOAD", JobKind::RoutineLoad), ("SYNC JOB", JobKind::Sync), ("SYNC", JobKind::Sync)];

pub(super) fn set(properties: &mut Properties, name: &str, value: String) -> Result<()> {
    match properties.insert(name.to_lowercase(), value) {
        Some(_) => Err(Error::invalid(format!("{name} is given twice"))),
        None => Ok(()),
    }
}

impl Reader<'_> {
    /// Takes `before` and the words of a kind of job.
    fn job_kind(&mut self, before: &str) -> Option<JobKind> {
        KINDS.iter().find(|(words, _)| self.take(format!("{before} {words}").trim_start())).map(|(_, kind)| *kind)
    }

    pub(super) fn job(&mut self) -> Result<Option<JobStatement>> {
        let controls = [("PAUSE", JobAction::Pause), ("RESUME", JobAction::Resume), ("STOP", JobAction::Stop)];
        for (verb, action) in controls.into_iter().filter(|(verb, _)| self.at(verb)).collect::<Vec<_>>() {
            if let Some(kind) = self.job_kind(&format!("{verb} ALL")) {
                return Ok(Some(JobStatement { kind, name: None, action }));
            } else if let Some(kind) = self.job_kind(verb) {
                self.take("FOR");
                return Ok(Some(JobStatement { kind, name: Some(self.table_name()?), action }));
            }
        }
        let Some(verb) = ["CREATE", "ALTER"].into_iter().find(|verb| self.at(verb)) else { return Ok(None) };
        let Some(kind) = self.job_kind(verb) else { return Ok(None) };
        self.take("FOR");
        let name = Some(self.table_name()?);
        let action = match (verb, kind) {
            ("CREATE", JobKind::RoutineLoad) => {
                self.expect("ON")?;
                let (table, settings) = (self.table_name()?, self.load_clauses()?);
                JobAction::CreateRoutineLoad { table, settings, source: self.job_source(kind)? }
            }
            ("CREATE", JobKind::Sync) => {
                JobAction::CreateSync { channels: self.bracketed_list(Self::channel)?, source: self.job_source(kind)? }
            }
            (_, JobKind::Sync) if self.take("COPY ALL") => JobAction::Copy(Vec::new()),
            (_, JobKind::Sync) if self.take("COPY TABLE") => JobAction::Copy(self.list(Self::name)?),
            (_, JobKind::Sync) => JobAction::Alter { settings: Properties::new(), source: self.job_source(kind)? },
            (_, JobKind::RoutineLoad) => {
                let settings = self.load_clauses()?;
                let source =
                    if self.at_end() && !settings.is_empty() { Properties::new() } else { self.job_source(kind)? };
                JobAction::Alter { settings, source }
            }
        };
        Ok(Some(JobStatement { kind, name, action }))
    }

    fn job_source(&mut self, kind: JobKind) -> Result<Properties> {
        self.refuse("A job", &["FROM PULSAR", "FROM BINLOG"])?;
        self.expect(if kind == JobKind::Sync { "FROM MYSQL" } else { "FROM KAFKA" })?;
        let mut source = Properties::new();
        self.add_properties(&mut source)?;
        if self.take("COMMENT") {
            self.string()?;
        }
        Ok(source)
    }

    pub(super) fn add_properties(&mut self, properties: &mut Properties) -> Result<()> {
        self.hides_text = true;
        self.properties()?.into_iter().try_for_each(|(name, value)| set(properties, &name, value))
    }

    /// `FROM database.table [INTO target]`.
    fn channel(&mut self) -> Result<(TableName, Option<String>)> {
        self.expect("FROM")?;
        let database = Some(self.name()?);
        self.expect_symbol(Token::Period)?;
        let name = if self.take_symbol(Token::Mul) { "*".to_owned() } else { self.name()? };
        Ok((TableName { database, name }, self.take("INTO").then(|| self.name()).transpose()?))
    }

    fn load_clauses(&mut self) -> Result<Properties> {
        let mut settings = Properties::new();
        loop {
            self.refuse("ROUTINE LOAD ...", &["PRECEDING FILTER"])?;
            let kinds = [("WITH APPEND", "append"), ("WITH MERGE", "merge"), ("WITH DELETE", "delete")];
            let (name, value) = if let Some(kind) = self.choose(&kinds) {
                ("merge_type", kind.to_owned())
            } else if self.take("COLUMNS TERMINATED BY") {
                ("column_separator", self.string()?)
            } else if self.take_any(&["ROWS TERMINATED BY", "LINES TERMINATED BY"]) {
                ("row_delimiter", self.string()?)
            } else if self.take("COLUMNS") {
                ("columns", self.bracketed_list(Self::load_column)?.join(", "))
            } else if let Some(name) = self.choose(&[("WHERE", "where"), ("DELETE ON", "delete")]) {
                (name, self.expr_text()?)
            } else if self.take("ORDER BY") {
                ("function_column.sequence_col", self.name()?)
            } else if let Some(partitions) = self.load_partitions()? {
                ("partitions", partitions)
            } else if self.take("PROPERTIES") {
                return self.add_properties(&mut settings).map(|()| settings);
            } else {
                return Ok(settings);
            };
            set(&mut settings, name, value)?;
            self.take_symbol(Token::Comma);
        }
    }

    pub(super) fn shown_jobs(&mut self) -> Result<Option<ShowSubject>> {
        self.refuse("SHOW", &["ROUTINE LOAD TASK"])?;
        let every = self.job_kind("ALL");
        let Some(kind) = every.or_else(|| self.job_kind("")) else { return Ok(None) };
        let named = self.take("FOR").then(|| self.table_name()).transpose()?;
        let (database, name) = named.map_or((None, None), |named| (named.database, Some(named.name)));
        Ok(Some(ShowSubject::Jobs { kind, database: self.source()?.or(database), name, with_stopped: every.is_some() }))
    }
}
