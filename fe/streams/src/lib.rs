//! Jobs that follow a source outside the cluster: [`kafka`] topics and, by [`sync`], MySQL servers.
//!
//! A job is wholly in the catalog. The leader runs it, and each commit moves its place in the source along with the rows.
//! So a runner can stop at any moment, and the next one starts from the catalog.

// The futures of a commit nest deeply, down to a call between nodes.
#![recursion_limit = "256"]

mod control;
mod kafka;
mod replay;
mod run;
mod supervisor;
mod sync;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::stream::BoxStream;
use staffa_catalog::Snapshot;
use staffa_common::Result;
use staffa_common::manifest::RowAddress;
use staffa_ingest::Ingest;
use staffa_parser::TableName;
use staffa_parser::sqlparser::ast::Expr;

pub type AddressedRows = BoxStream<'static, Result<(Vec<RowAddress>, RecordBatch)>>;

/// What jobs need of the query engine.
#[async_trait]
pub trait Tables: Send + Sync {
    async fn scan(
        &self,
        at: &Snapshot,
        table: TableName,
        columns: &[&str],
        filter: Option<Expr>,
    ) -> Result<AddressedRows>;
}

pub struct Streams {
    pub ingest: Arc<Ingest>,
    pub tables: Box<dyn Tables>,
}

fn table_name(database: &str, name: &str) -> TableName {
    TableName { database: Some(database.to_owned()), name: name.to_owned() }
}
