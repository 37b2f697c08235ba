//! Runs queries that read few rows.
//!
//! Compiling a pipeline costs more than such a query's whole work. So a [`SmallQuery`] finds its rows by binary search
//! on the sort key, holds them as plain values, and runs on the thread that asked. It gives up once it has read too
//! much, or on any error, and pipelines then give the answer or the error.

mod aggregate;
mod calls;
mod courier;
mod join;
pub mod plan;
mod read;
mod rows;
mod run;

pub use calls::{Held, Request, TableShards, serve};
pub use courier::Courier;
pub use plan::SmallQuery;
pub use rows::Rows;
pub use run::{MAX_ROWS, Shards};
