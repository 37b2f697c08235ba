//! The `load` and `sql` commands, and the HTTP connection beneath them.

mod arguments;
mod connection;
pub mod file;
mod load;
mod query;
mod sql;

pub use arguments::{DateOrder, DecimalMark, LoadArguments, ReadingOptions, ServerArguments, SqlArguments, Totals};
pub use connection::Connection;
pub use load::load;
pub use query::{QueryColumn, QueryResult};
pub use sql::sql;
