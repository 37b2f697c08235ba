//! Turns a load's bytes into typed rows, in load order and in bounded memory.
//!
//! The caller's thread decompresses the stream and cuts it into [`chunks`] of whole rows. A [`parallel`] pool splits
//! each chunk into [`cells`] and converts them a column at a time. Parquet is spooled to a file, since its index
//! comes last. `staffa load` surveys a file with the same cutting and splitting, so both sides see the same rows.

mod arrow_stream;
pub mod cells;
pub mod chunks;
pub mod compression;
pub mod computed;
mod convert;
pub mod csv;
pub mod json;
mod mapping;
mod messages;
pub mod operations;
pub mod parallel;
pub mod parquet_file;
mod reader;
mod rows;
mod typed;

pub use messages::read_messages;
pub use reader::{Format, ReadOptions, read};
pub use rows::{Rejection, Rejections, Rows};

/// The longest CSV row or JSON object.
pub const MAX_ROW_BYTES: usize = 16 << 20;
/// The most fields in a CSV row, keys in a surveyed JSON file, or nodes in a Parquet schema.
pub const MAX_FIELDS: usize = 4096;
/// How deep JSON values and Parquet groups may nest.
pub const MAX_NESTING: usize = 100;
