//! The one error type. Its kind says what a client should do; its message names the cause and place.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Syntax,
    /// A statement or request that parses but makes no sense.
    Invalid,
    Unsupported,
    /// A value that does not fit its column.
    BadValue,
    Overflow,
    /// Input past a stated limit of size or nesting.
    LimitExceeded,
    OutOfMemory,
    AccessDenied,
    NoDatabaseSelected,
    UnknownDatabase,
    UnknownTable,
    UnknownColumn,
    UnknownVariable,
    UnknownConnection,
    DatabaseExists,
    TableExists,
    LabelExists,
    /// What a write was based on has changed. Nothing was committed, so it can run again.
    Conflict,
    Cancelled,
    Timeout,
    /// The write may or may not have committed. Its label tells which.
    OutcomeUnknown,
    Unavailable,
    /// What was asked for is not in memory, and the caller may not wait. Clients never see this.
    WouldBlock,
    /// A materialized view cannot answer now, and its table can. Clients never see this.
    UnusableView,
    Corrupt,
    Io,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Refuses `feature` by name.
    pub fn unsupported(feature: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{feature} is not supported"))
    }

    pub fn corrupt(message: impl Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    pub fn would_block() -> Self {
        Self { kind: ErrorKind::WouldBlock, message: String::new() }
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}"))
    }

    /// Whether another replica might do better. Other errors come from the data, and every replica would repeat them.
    pub fn is_replica_fault(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Io | ErrorKind::Corrupt | ErrorKind::Timeout)
    }

    /// Puts the place where the error arose before its message.
    pub fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| Self::new(ErrorKind::Io, error))
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::ArithmeticOverflow(message) => Self::new(ErrorKind::Overflow, message),
            other => Self::invalid(other),
        }
    }
}
