//! Why a command failed, in MySQL's error codes.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use staffa_common::{Error, ErrorKind};

pub type Result<T> = std::result::Result<T, Failure>;

/// A MySQL error number and its SQLSTATE.
#[derive(Clone, Copy)]
pub struct Code(pub u16, pub &'static [u8; 5]);

pub const BAD_HANDSHAKE: Code = Code(1043, b"08S01");
pub const LOGIN_DENIED: Code = Code(1045, b"28000");
pub const UNKNOWN_COMMAND: Code = Code(1047, b"08S01");
pub const PACKET_TOO_LARGE: Code = Code(1153, b"08S01");
pub const OUT_OF_ORDER: Code = Code(1156, b"08S01");
pub const READ_TIMEOUT: Code = Code(1159, b"08S01");
pub const WRONG_ARGUMENTS: Code = Code(1210, b"HY000");
pub const UNKNOWN_STATEMENT: Code = Code(1243, b"HY000");
pub const INVALID_TEXT: Code = Code(1300, b"HY000");
pub const NO_OPEN_CURSOR: Code = Code(1421, b"HY000");
pub const TOO_MANY_STATEMENTS: Code = Code(1461, b"42000");
pub const MALFORMED_PACKET: Code = Code(1835, b"HY000");

pub enum Failure {
    /// Sent to the client as an error packet.
    Refused { code: Code, message: String },
    /// Nobody is left to tell.
    Disconnected,
}

impl Code {
    pub fn because(self, message: impl Display) -> Failure {
        Failure::Refused { code: self, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::Syntax | ErrorKind::Invalid => Code(1064, b"42000"),
            ErrorKind::Unsupported => Code(1235, b"42000"),
            ErrorKind::BadValue => Code(1366, b"HY000"),
            ErrorKind::Overflow => Code(1690, b"22003"),
            ErrorKind::LimitExceeded => Code(3170, b"HY000"),
            ErrorKind::OutOfMemory => Code(1037, b"HY001"),
            ErrorKind::AccessDenied => Code(1227, b"42000"),
            ErrorKind::NoDatabaseSelected => Code(1046, b"3D000"),
            ErrorKind::UnknownDatabase => Code(1049, b"42000"),
            ErrorKind::UnknownTable => Code(1146, b"42S02"),
            ErrorKind::UnknownColumn => Code(1054, b"42S22"),
            ErrorKind::UnknownVariable => Code(1193, b"HY000"),
            ErrorKind::UnknownConnection => Code(1094, b"HY000"),
            ErrorKind::DatabaseExists => Code(1007, b"HY000"),
            ErrorKind::TableExists => Code(1050, b"42S01"),
            ErrorKind::LabelExists => Code(1062, b"23000"),
            ErrorKind::Conflict => Code(1213, b"40001"),
            ErrorKind::Cancelled => Code(1317, b"70100"),
            ErrorKind::Timeout => Code(3024, b"HY000"),
            ErrorKind::OutcomeUnknown => Code(1180, b"HY000"),
            ErrorKind::Unavailable => Code(1297, b"HY000"),
            ErrorKind::Corrupt => Code(1877, b"HY000"),
            ErrorKind::Io => Code(1030, b"HY000"),
            ErrorKind::Internal | ErrorKind::WouldBlock | ErrorKind::UnusableView => Code(1815, b"HY000"),
        };
        Self::Refused { code, message: error.message }
    }
}

/// Requires a field that a packet must have.
pub fn field<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| MALFORMED_PACKET.because(format_args!("the packet ends before its {name}")))
}

pub fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|error| INVALID_TEXT.because(format_args!("the {name} is not UTF-8 at byte {}", error.valid_up_to())))
}

/// Turns a panic in `work` into an error for this one client.
pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(message.unwrap_or("a panic")).into())
    })
}
