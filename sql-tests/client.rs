//! A blocking MySQL client that gives results as text.

use std::fmt;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row, Value};
use staffa_common::session::MAX_PACKET_BYTES;
use tokio::runtime::Runtime;

use crate::process::PATIENCE;

/// What MySQL's own client reports when the server is gone.
pub const CONNECTION_LOST: u16 = 2013;

#[derive(Clone, Debug, PartialEq)]
pub struct SqlError {
    pub code: u16,
    pub state: String,
    pub message: String,
}

impl SqlError {
    fn lost(cause: impl ToString) -> Self {
        Self { code: CONNECTION_LOST, state: "HY000".into(), message: cause.to_string() }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ERROR {} ({}): {}", self.code, self.state, self.message)
    }
}

impl std::error::Error for SqlError {}

pub type TextRow = Vec<Option<String>>;

#[derive(Clone, Debug)]
pub struct Reply {
    /// 0 for a statement that has no result set.
    pub column_count: usize,
    pub rows: Vec<TextRow>,
    pub affected_rows: u64,
}

pub struct Client {
    connection: Conn,
    runtime: Runtime,
}

fn finish<T>(runtime: &Runtime, work: impl Future<Output = mysql_async::Result<T>>) -> Result<T, SqlError> {
    match runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).map_err(SqlError::lost)? {
        Ok(value) => Ok(value),
        Err(mysql_async::Error::Server(error)) => {
            Err(SqlError { code: error.code, state: error.state, message: error.message })
        }
        Err(error) => Err(SqlError::lost(error)),
    }
}

fn text_row(row: Row) -> TextRow {
    let columns = row.columns();
    row.unwrap().into_iter().zip(columns.iter()).map(|(value, column)| text(value, column.column_type())).collect()
}

/// A value of the binary protocol is spelt as the text protocol would, but for a float's notation.
fn text(value: Value, column_type: ColumnType) -> Option<String> {
    Some(match value {
        Value::NULL => return None,
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date = format!("{year:04}-{month:02}-{day:02}");
            match (column_type, micros) {
                (ColumnType::MYSQL_TYPE_DATE, _) => date,
                (_, 0) => format!("{date} {hour:02}:{minute:02}:{second:02}"),
                _ => format!("{date} {hour:02}:{minute:02}:{second:02}.{micros:06}"),
            }
        }
        number => number.as_sql(true),
    })
}

fn lines_of(rows: &[TextRow]) -> Vec<String> {
    let line = |row: &TextRow| row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(" ");
    rows.iter().map(line).collect()
}

impl Client {
    pub fn connect(port: u16, password: &str, database: Option<&str>) -> Result<Self, SqlError> {
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(port)
            .user(Some("root"))
            .pass(Some(password))
            .db_name(database)
            .prefer_socket(false)
            .max_allowed_packet(Some(MAX_PACKET_BYTES));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Ok(Self { connection: finish(&runtime, Conn::new(options))?, runtime })
    }

    pub fn id(&self) -> u32 {
        self.connection.id()
    }

    /// For what only the driver itself can do, such as prepared statements.
    pub fn driver<T>(&mut self, work: impl AsyncFnOnce(&mut Conn) -> mysql_async::Result<T>) -> Result<T, SqlError> {
        finish(&self.runtime, work(&mut self.connection))
    }

    /// Gives the first statement's result, or the error of any.
    pub fn try_run(&mut self, sql: &str) -> Result<Reply, SqlError> {
        self.driver(async |connection| {
            let mut result = connection.query_iter(sql).await?;
            let (column_count, affected_rows) = (result.columns_ref().len(), result.affected_rows());
            let rows = result.map(text_row).await?;
            result.drop_result().await?;
            Ok(Reply { column_count, rows, affected_rows })
        })
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Reply {
        match self.try_run(sql) {
            Ok(reply) => reply,
            Err(error) => panic!("{error}\nin: {sql:.2000}"),
        }
    }

    /// Each row as its values with spaces between.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        lines_of(&self.run(sql).rows)
    }

    /// The statement is prepared when this client first runs it.
    pub fn try_execute(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Vec<TextRow>, SqlError> {
        self.driver(async |connection| connection.exec_map(sql, parameters, text_row).await)
    }

    #[track_caller]
    pub fn prepared_lines(&mut self, sql: &str, parameters: &[Value]) -> Vec<String> {
        match self.try_execute(sql, parameters.to_vec()) {
            Ok(rows) => lines_of(&rows),
            Err(error) => panic!("{error}\nin: {sql}\nwith: {parameters:?}"),
        }
    }

    pub fn explain(&mut self, query: &str) -> Result<String, SqlError> {
        Ok(lines_of(&self.try_run(&format!("EXPLAIN {query}"))?.rows).join("\n"))
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> SqlError {
        match self.try_run(sql) {
            Ok(reply) => panic!("expected an error, got {} rows from: {sql}", reply.rows.len()),
            Err(error) => error,
        }
    }
}
