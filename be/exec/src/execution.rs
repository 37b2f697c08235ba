//! What one run of a query is given: its snapshot, its memory and the means to stop it.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use foldhash::HashMap;
use staffa_common::ids::TableId;
use staffa_common::manifest::ShardManifest;
use staffa_common::partition::{Distribution, Partition, Partitioning};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};
use staffa_storage::Storage;
use tokio_util::sync::CancellationToken;

use crate::explain::Profile;
use crate::memory::MemoryBudget;

/// One table as of the query's snapshot.
pub struct TableSnapshot {
    pub schema: Arc<TableSchema>,
    pub partitioning: Partitioning,
    pub partitions: Arc<Vec<Partition>>,
    pub distribution: Distribution,
    /// In bucket order.
    pub shards: Vec<ShardManifest>,
}

pub struct Execution {
    pub storage: Arc<Storage>,
    pub tables: HashMap<TableId, TableSnapshot>,
    pub memory: Arc<MemoryBudget>,
    pub cancellation: CancellationToken,
    /// Present under `EXPLAIN ANALYZE`.
    pub profile: Option<Profile>,
    /// Keeps the snapshot's files from being removed.
    pub pin: Box<dyn Send + Sync>,
}

impl Execution {
    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancellation.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }
}

pub fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "Query execution was interrupted")
}

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Finds our own error inside DataFusion's wrappers, or gives theirs a kind.
pub fn from_datafusion(error: DataFusionError) -> Error {
    use datafusion::common::SchemaError;
    match error.find_root() {
        DataFusionError::External(inner) => {
            inner.downcast_ref::<Error>().cloned().unwrap_or_else(|| Error::invalid(inner))
        }
        DataFusionError::Collection(errors) if !errors.is_empty() => Error::invalid(errors[0].message()),
        DataFusionError::ResourcesExhausted(message) => Error::new(ErrorKind::OutOfMemory, message),
        DataFusionError::NotImplemented(message) => {
            Error::new(ErrorKind::Unsupported, format!("not supported: {message}"))
        }
        DataFusionError::SchemaError(inner, _) => match &**inner {
            SchemaError::FieldNotFound { field, .. } => {
                Error::new(ErrorKind::UnknownColumn, format!("Unknown column '{}'", field.flat_name()))
            }
            SchemaError::AmbiguousReference { field } => {
                Error::invalid(format!("Column '{}' is ambiguous", field.name))
            }
            other => Error::invalid(other),
        },
        DataFusionError::Internal(message) => Error::internal(message),
        other => Error::invalid(other.message()),
    }
}
