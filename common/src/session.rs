//! What the MySQL and HTTP front doors ask of the SQL layer.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use crate::password::PasswordHash;
use crate::{DataType, Result, Value};

/// The MySQL version that the handshake and `version()` report. Drivers pick their queries by it.
pub const MYSQL_VERSION: &str = "8.0.33";
/// The longest statement or parameter, and the value of `max_allowed_packet`.
pub const MAX_PACKET_BYTES: usize = 64 << 20;

#[async_trait]
pub trait SessionFactory: Send + Sync {
    /// `None` if there is no such user. A user with no password has the hash of the empty one.
    async fn password_of(&self, user: &str) -> Result<Option<PasswordHash>>;
    /// An id for a new connection. The MySQL handshake sends it before the user is known.
    fn next_connection_id(&self) -> u32;
    /// Opens a session for a user whose password was checked.
    fn open(&self, connection_id: u32, user: &str, peer: SocketAddr) -> Box<dyn Session>;
}

#[async_trait]
pub trait Session: Send {
    /// Runs the first statement of `sql`. Also gives the text after it, if that holds more statements.
    /// Without `allow_more`, such text is an error and nothing runs.
    async fn execute<'a>(&mut self, sql: &'a str, allow_more: bool) -> Result<(Outcome, Option<&'a str>)>;
    async fn prepare(&mut self, sql: &str) -> Result<Prepared>;
    async fn execute_prepared(&mut self, prepared: &Prepared, parameters: Vec<Parameter>) -> Result<Outcome>;
    /// Takes `db`, `default_catalog.db` or `default_catalog.`.
    async fn use_database(&mut self, name: &str) -> Result<()>;
    /// Forgets variables, as `COM_RESET_CONNECTION` asks. The database stays.
    async fn reset(&mut self);
    /// The `autocommit` variable. It only shows in the status flags, and opens no transaction.
    fn autocommit(&self) -> bool;
    /// Whether `COMMIT` or `ROLLBACK` has anything to say. Some drivers send neither otherwise.
    fn is_in_transaction(&self) -> bool {
        false
    }
    /// Resolves when `KILL CONNECTION` names this session.
    fn killed(&self) -> BoxFuture<'static, ()>;
}

pub enum Outcome {
    Done {
        affected_rows: u64,
        info: String,
    },
    /// Each array has exactly its column's Arrow type. Dropping the stream cancels the query.
    Rows {
        columns: Arc<[ResultColumn]>,
        batches: BoxStream<'static, Result<RecordBatch>>,
    },
    /// The statement needs a file of the client's.
    NeedsFile {
        name: String,
        load: LoadFile,
    },
}

/// Takes the parts of a file, which end only if it is whole.
pub type LoadFile = Box<dyn FnOnce(BoxStream<'static, Bytes>) -> BoxFuture<'static, Result<Outcome>> + Send>;

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    /// The table that the column comes from unchanged, if any.
    pub origin: Option<ColumnOrigin>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnOrigin {
    pub database: String,
    pub table: String,
}

pub struct Prepared {
    pub parameter_count: u16,
    /// Empty for a statement that returns no rows.
    pub columns: Vec<ResultColumn>,
    /// The session's own form of the statement.
    pub statement: Box<dyn Any + Send + Sync>,
}

/// A typed value from outside the statement's text: a bound parameter or a variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub data_type: DataType,
    pub value: Value,
}
