//! Runs one command of a logged-in client and writes its reply.

use std::sync::Arc;

use bytes::BufMut;
use mysql_common::constants::{CapabilityFlags, Command, CursorType, StatusFlags};
use mysql_common::io::ParseBuf;
use staffa_common::session::{Outcome, ResultColumn, Session};
use staffa_common::{DataType, Error, ErrorKind};

use crate::Server;
use crate::columns::write_definition;
use crate::failure::{Result, UNKNOWN_COMMAND, field, utf8};
use crate::local_file::LocalFile;
use crate::output::Output;
use crate::rows::{Format, NULL_TEXT, Rows};
use crate::statements::Statements;

const INIT_DB: u8 = Command::COM_INIT_DB as u8;
const QUERY: u8 = Command::COM_QUERY as u8;
const FIELD_LIST: u8 = Command::COM_FIELD_LIST as u8;
const STATISTICS: u8 = Command::COM_STATISTICS as u8;
const PROCESS_KILL: u8 = Command::COM_PROCESS_KILL as u8;
const PING: u8 = Command::COM_PING as u8;
const PREPARE: u8 = Command::COM_STMT_PREPARE as u8;
const EXECUTE: u8 = Command::COM_STMT_EXECUTE as u8;
const SEND_LONG_DATA: u8 = Command::COM_STMT_SEND_LONG_DATA as u8;
const CLOSE_STATEMENT: u8 = Command::COM_STMT_CLOSE as u8;
const RESET_STATEMENT: u8 = Command::COM_STMT_RESET as u8;
const SET_OPTION: u8 = Command::COM_SET_OPTION as u8;
const FETCH: u8 = Command::COM_STMT_FETCH as u8;
const RESET_CONNECTION: u8 = Command::COM_RESET_CONNECTION as u8;

pub fn status_of(session: &dyn Session) -> StatusFlags {
    let mut status = StatusFlags::empty();
    status.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, session.autocommit());
    status.set(StatusFlags::SERVER_STATUS_IN_TRANS, session.is_in_transaction());
    status
}

pub struct Commands<'a> {
    /// Before the session, so that cursors are dropped first.
    statements: Statements,
    session: Box<dyn Session>,
    server: &'a Arc<Server>,
    multi_statements: bool,
    sends_files: bool,
    /// The last command has no reply yet, since it needs this from the client.
    pub wanted_file: Option<LocalFile>,
}

impl<'a> Commands<'a> {
    pub fn new(session: Box<dyn Session>, server: &'a Arc<Server>, capabilities: CapabilityFlags) -> Self {
        let multi_statements = capabilities.contains(CapabilityFlags::CLIENT_MULTI_STATEMENTS);
        let sends_files = capabilities.contains(CapabilityFlags::CLIENT_LOCAL_FILES);
        Self { statements: Statements::default(), session, server, multi_statements, sends_files, wanted_file: None }
    }

    pub async fn run(&mut self, packet: &[u8], output: &mut Output) -> Result<()> {
        let (&code, body) = field(packet.split_first(), "command")?;
        let mut fields = ParseBuf(body);
        match code {
            QUERY => self.query(utf8(body, "statement")?, output).await?,
            PREPARE => self.prepare(utf8(body, "statement")?, output).await?,
            EXECUTE => self.execute(fields, output).await?,
            FETCH => self.fetch(fields, output).await?,
            // These two never have a reply. One to a malformed packet would be taken for the next command's.
            SEND_LONG_DATA | CLOSE_STATEMENT => match fields.checked_eat_u32_le() {
                Some(id) if code == SEND_LONG_DATA => self.statements.add_long_data(id, fields),
                Some(id) => self.statements.close(id),
                None => {}
            },
            RESET_STATEMENT => {
                self.statements.reset(statement_id(&mut fields)?)?;
                output.ok(self.status());
            }
            PING => output.ok(self.status()),
            INIT_DB => {
                self.session.use_database(utf8(body, "database name")?).await?;
                output.ok(self.status());
            }
            RESET_CONNECTION => {
                self.statements.close_all();
                self.session.reset().await;
                output.ok(self.status());
            }
            SET_OPTION => {
                self.multi_statements = match field(fields.checked_eat_u16_le(), "option")? {
                    0 => true,
                    1 => false,
                    option => return Err(UNKNOWN_COMMAND.because(format_args!("option {option} is not supported"))),
                };
                output.end(self.status());
            }
            FIELD_LIST => self.list_fields(fields, output).await?,
            PROCESS_KILL => {
                let id = field(fields.checked_eat_u32_le(), "connection id")?;
                self.query(&format!("KILL CONNECTION {id}"), output).await?;
            }
            STATISTICS => {
                let (uptime, connections) =
                    (self.server.started.elapsed().as_secs(), Arc::strong_count(self.server) - 1);
                output.packet(|payload| payload.extend(format!("Uptime: {uptime}  Threads: {connections}").bytes()));
            }
            _ => return Err(UNKNOWN_COMMAND.because(format_args!("command {code:#04x} is not supported"))),
        }
        Ok(())
    }

    fn status(&self) -> StatusFlags {
        status_of(&*self.session)
    }

    async fn query(&mut self, mut sql: &str, output: &mut Output) -> Result<()> {
        loop {
            let (outcome, rest) = self.session.execute(sql, self.multi_statements).await?;
            let mut status = self.status();
            status.set(StatusFlags::SERVER_MORE_RESULTS_EXISTS, rest.is_some());
            match outcome {
                Outcome::NeedsFile { name, load } if self.sends_files && rest.is_none() => {
                    self.wanted_file = Some(LocalFile { name, load, status });
                }
                outcome => send(outcome, Format::Text, status, output).await?,
            }
            let Some(rest) = rest else { return Ok(()) };
            output.flush().await?;
            sql = rest;
        }
    }

    async fn prepare(&mut self, sql: &str, output: &mut Output) -> Result<()> {
        self.statements.check_room(sql.len())?;
        let prepared = self.session.prepare(sql).await?;
        let column_count = u16::try_from(prepared.columns.len()).map_err(|_| {
            Error::new(ErrorKind::LimitExceeded, format_args!("a prepared statement may have {} columns", u16::MAX))
        })?;
        let status = self.status();
        let (id, prepared) = self.statements.add(prepared, sql.len());
        output.packet(|payload| {
            payload.put_u8(0);
            payload.put_u32_le(id);
            payload.put_u16_le(column_count);
            payload.put_u16_le(prepared.parameter_count);
            payload.put_bytes(0, 3); // filler and warnings
        });
        // A parameter has no type until it is bound.
        let parameter = ResultColumn { name: "?".into(), data_type: DataType::STRING, nullable: true, origin: None };
        describe(std::iter::repeat_n(&parameter, prepared.parameter_count.into()), status, output);
        describe(prepared.columns.iter(), status, output);
        Ok(())
    }

    async fn execute(&mut self, mut fields: ParseBuf<'_>, output: &mut Output) -> Result<()> {
        let id = statement_id(&mut fields)?;
        let flags = CursorType::from_bits_truncate(field(fields.checked_eat_u8(), "flags")?);
        field(fields.checked_eat_u32_le(), "iteration count")?;
        let (prepared, parameters) = self.statements.bind(id, fields)?;
        match self.session.execute_prepared(prepared, parameters).await? {
            Outcome::Rows { columns, batches } if flags.contains(CursorType::CURSOR_TYPE_READ_ONLY) => {
                self.statements.check_cursor_room()?;
                let rows = Rows::start(columns, batches, Format::Binary, output).await?;
                self.statements.keep_cursor(id, rows);
                output.end(self.status() | StatusFlags::SERVER_STATUS_CURSOR_EXISTS);
                Ok(())
            }
            outcome => send(outcome, Format::Binary, self.status(), output).await,
        }
    }

    async fn fetch(&mut self, mut fields: ParseBuf<'_>, output: &mut Output) -> Result<()> {
        let id = statement_id(&mut fields)?;
        let limit = field(fields.checked_eat_u32_le(), "row count")?;
        let mut rows = self.statements.take_cursor(id)?;
        rows.send(limit.into(), output).await?;
        if rows.is_finished() {
            output.end(self.status() | StatusFlags::SERVER_STATUS_LAST_ROW_SENT);
        } else {
            self.statements.keep_cursor(id, rows);
            output.end(self.status() | StatusFlags::SERVER_STATUS_CURSOR_EXISTS);
        }
        Ok(())
    }

    async fn list_fields(&mut self, mut fields: ParseBuf<'_>, output: &mut Output) -> Result<()> {
        let table = utf8(fields.eat_null_str(), "table name")?;
        if !matches!(fields.eat_null_str(), b"" | b"%") {
            return Err(Error::unsupported("COM_FIELD_LIST with a pattern").into());
        }
        let prepared = self.session.prepare(&format!("SELECT * FROM `{}`", table.replace('`', "``"))).await?;
        for column in &prepared.columns {
            output.packet(|payload| {
                write_definition(column, payload);
                payload.put_u8(NULL_TEXT); // the default value
            });
        }
        output.end(self.status());
        Ok(())
    }
}

fn statement_id(fields: &mut ParseBuf) -> Result<u32> {
    field(fields.checked_eat_u32_le(), "statement id")
}

fn describe<'a>(columns: impl ExactSizeIterator<Item = &'a ResultColumn>, status: StatusFlags, output: &mut Output) {
    if columns.len() > 0 {
        columns.for_each(|column| output.packet(|payload| write_definition(column, payload)));
        output.separator(status);
    }
}

pub async fn send(outcome: Outcome, format: Format, status: StatusFlags, output: &mut Output) -> Result<()> {
    match outcome {
        Outcome::Done { affected_rows, info } => output.done(affected_rows, &info, status),
        Outcome::Rows { columns, batches } => {
            let mut rows = Rows::start(columns, batches, format, output).await?;
            output.separator(status);
            rows.send(u64::MAX, output).await?;
            output.end(status);
        }
        Outcome::NeedsFile { .. } => {
            let needs = "a client that allows local files, and must be a query's last statement and not prepared";
            return Err(Error::invalid(format!("LOAD DATA LOCAL needs {needs}")).into());
        }
    }
    Ok(())
}
