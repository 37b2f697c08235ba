//! The grammar of statements. This file tells them apart by their first words, and refuses those we lack by name.

mod alter;
mod create;
mod dml;
mod jobs;
mod load_data;
mod partition;
mod resource_groups;
mod set;
mod show;
mod system;
mod views;

use sqlparser::tokenizer::Token;
use staffa_common::{Error, Result};

use crate::DdlStatement;
use crate::reader::Reader;
use crate::statement::{DEFAULT_CATALOG, Statement, check_catalog};

/// First words of StarRocks, Doris and MySQL statements.
const VERBS: &str = "\
    ADD ADMIN ALTER ANALYZE BACKUP BUILD CALL CANCEL CHECK CLEAN COPY CREATE DEALLOCATE DO DROP EXECUTE EXPORT FLUSH \
    GRANT HELP INSTALL LOAD LOCK MERGE OPTIMIZE PAUSE PREPARE RECOVER REFRESH RELEASE RENAME REPAIR REPLACE RESTORE \
    RESUME REVOKE SAVEPOINT STOP SUBMIT SYNC TRACE UNINSTALL UNLOCK UNSET XA";
/// Words that carry on a statement's name, as in `CREATE ROUTINE LOAD`.
const OBJECTS: &str = "\
    AGGREGATE ALTER ANALYZE BACKEND BACKENDS BACKUP BROKER CATALOG COLUMN COMPUTE CONFIG CREATE DATA DATABASE \
    DICTIONARY DYNAMIC EVENT EXPORT EXTERNAL FILE FRONTEND FRONTENDS FUNCTION FUNCTIONS GLOBAL GRANTS GROUP GROUPS \
    INDEX JOB LABEL LOAD MATERIALIZED NODES PARTITION PIPE PLUGIN POLICY PRIVILEGES PROCEDURE REPLICA REPOSITORY \
    RESOURCE RESTORE ROLE ROLLUP ROUTINE ROW SET SHOW SNAPSHOT STATS STATUS STORAGE STREAM SYSTEM TABLE TABLES \
    TABLET TASK TEMPORARY TRANSACTION TRIGGER UNIQUE USER VIEW VIEWS VOLUME WORKLOAD";

impl Reader<'_> {
    pub fn statement(&mut self) -> Result<Statement> {
        if self.at_end() {
            return Ok(Statement::Set(Vec::new()));
        }
        if let Some(statement) = self.query_or_write()? {
            return Ok(statement);
        }
        if let Some(statement) = self.job()? {
            Ok(Statement::Job(statement))
        } else if self.take("LOAD DATA LOCAL INFILE") {
            self.load_data()
        } else if self.take("REPLAY REJECTED ROWS INTO") {
            Ok(Statement::Replay { table: self.table_name()?, selection: self.selection()? })
        } else if self.take("SET") {
            self.set()
        } else if self.take("SHOW") {
            self.show().map(Statement::Show)
        } else if self.take("CREATE") {
            self.create()
        } else if self.take("ALTER") {
            self.alter()
        } else if self.take("CANCEL DECOMMISSION BACKEND") {
            self.cancel_decommission()
        } else if self.take("DROP") {
            self.drop_object().map(Statement::Ddl)
        } else if self.take("REFRESH MATERIALIZED VIEW") {
            self.refresh_materialized_view()
        } else if self.take("RENAME TABLE") {
            self.rename_table().map(Statement::Ddl)
        } else if self.take("TRUNCATE") {
            self.take("TABLE");
            let (table, partitions) = (self.table_name()?, self.partition_names()?);
            self.take("FORCE");
            Ok(Statement::Ddl(DdlStatement::Truncate { table, partitions }))
        } else if self.take_any(&["EXPLAIN", "DESCRIBE", "DESC"]) {
            self.explain()
        } else if self.take("USE") {
            self.use_database().map(Statement::Use)
        } else if self.take("SWITCH") {
            self.switch_catalog()
        } else if self.take("KILL") {
            let query_only = self.choose(&[("QUERY", true), ("CONNECTION", false)]).unwrap_or(false);
            Ok(Statement::Kill { connection: self.number()?, query_only })
        } else if self.take_any(&["BEGIN WORK", "BEGIN", "START TRANSACTION"]) {
            self.refuse("BEGIN", &["WITH LABEL", "WITH CONSISTENT SNAPSHOT"])?;
            let read_only = self.choose(&[("READ ONLY", true), ("READ WRITE", false)]).unwrap_or(false);
            Ok(Statement::Begin { read_only })
        } else if self.take_any(&["COMMIT WORK", "COMMIT"]) {
            Ok(Statement::Commit)
        } else if self.take_any(&["ROLLBACK WORK", "ROLLBACK"]) {
            self.refuse("ROLLBACK", &["TO SAVEPOINT", "TO"])?;
            Ok(Statement::Rollback)
        } else if VERBS.split(' ').any(|verb| self.at(verb)) {
            Err(self.unsupported_form(""))
        } else {
            Err(self.expected("a statement"))
        }
    }

    /// Refuses a statement, naming it by `verb` and the words that come next.
    fn unsupported_form(&mut self, verb: &str) -> Error {
        if !matches!(self.peek(0), Token::Word(word) if word.quote_style.is_none()) {
            return self.expected(format_args!("a keyword after {verb}"));
        }
        let mut name = verb.to_owned();
        for _ in 0..4 {
            name = format!("{name} {}", self.peek(0)).to_uppercase();
            self.skip();
            if !OBJECTS.split(' ').any(|object| self.at(object)) {
                break;
            }
        }
        Error::unsupported(name.trim_start())
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.take("ANALYZE");
        // There is one form of plan, whichever level of detail is asked for.
        if !matches!(self.peek(1), Token::EOF | Token::Period) {
            self.take_any(&["VERBOSE", "COSTS", "LOGICAL"]);
        }
        match self.query_or_write()? {
            Some(statement) => Ok(Statement::Explain { analyze, statement: Box::new(statement) }),
            None if analyze => Err(self.expected("a query")),
            None => self.describe().map(Statement::Show),
        }
    }

    fn use_database(&mut self) -> Result<String> {
        if self.at(DEFAULT_CATALOG) && *self.peek(1) == Token::Period && *self.peek(2) == Token::EOF {
            self.skip();
            self.skip();
            return Ok(String::new());
        }
        self.database_name()
    }

    fn switch_catalog(&mut self) -> Result<Statement> {
        check_catalog(&self.name_or_string()?)?;
        Ok(Statement::Use(String::new()))
    }
}
