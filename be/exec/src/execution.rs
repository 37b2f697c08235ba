//! What one run of a query is given: its snapshot, its memory and the means to stop it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::DataFusionError;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use staffa_common::ids::TableId;
use staffa_common::manifest::ShardManifest;
use staffa_common::partition::{Distribution, Partition, Partitioning};
use staffa_common::schema::TableSchema;
use staffa_common::{Error, ErrorKind, Result};
use staffa_storage::Storage;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::cluster::Mesh;
use crate::explain::Profile;
use crate::memory::MemoryBudget;
use crate::plan::Program;
use crate::scan::{Answer, Question};
use crate::turns::{self, Membership, Payer, Seniority};

/// One table as of the query's snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct TableSnapshot {
    pub schema: Arc<TableSchema>,
    pub partitioning: Partitioning,
    pub partitions: Arc<Vec<Partition>>,
    pub distribution: Distribution,
    pub buckets: usize,
    /// The buckets that this node reads, in order.
    pub shards: Vec<(usize, Share, ShardManifest)>,
}

/// One of several replicas' parts of a bucket. A manifest gives the same segments on each, so they need only take turns.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    pub index: usize,
    pub of: usize,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    /// Whether it has this page of one of `parts` segments. Whole segments are dealt if there are enough, since pages
    /// share their segment's dictionaries.
    pub(crate) fn has(self, parts: usize, part: usize, page: usize) -> bool {
        const SEGMENTS_EACH: usize = 8;
        (part + if parts < SEGMENTS_EACH * self.of { page } else { 0 }) % self.of == self.index
    }
}

/// The rows that one backend has to read.
pub struct Held {
    pub storage: Arc<Storage>,
    pub tables: HashMap<TableId, TableSnapshot>,
}

pub enum Data {
    Held(Held),
    /// This process only runs what backends cannot.
    Elsewhere(Arc<dyn Backends>),
}

/// How a frontend reaches the rows.
pub trait Backends: Send + Sync {
    /// Runs a program for which [`Program::is_for_backends`] holds. Gives its `EXPLAIN` if the execution has a profile.
    fn run(
        &self,
        program: &Program,
        execution: &Execution,
        emit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Vec<String>>;

    /// Whether a run failed, after it gave rows, on a backend that the next would avoid. True once for each.
    fn can_restart(&self) -> bool;

    fn explain(&self, program: &Program, execution: &Execution) -> Result<Vec<String>>;

    /// The sum of the answers of backends that hold the table between them.
    fn ask(&self, question: &Question) -> Result<Answer>;
}

pub struct Execution {
    pub data: Data,
    /// The other nodes that run the program, if there are any.
    pub mesh: Option<Arc<Mesh>>,
    pub memory: Arc<MemoryBudget>,
    pub seniority: Seniority,
    pub group: Option<Arc<Membership>>,
    pub cancellation: CancellationToken,
    /// Present under `EXPLAIN ANALYZE`.
    pub profile: Option<Profile>,
    /// Keeps the snapshot's files from being removed.
    pub pin: Box<dyn Send + Sync>,
}

impl Execution {
    pub(crate) fn held(&self) -> Result<&Held> {
        match &self.data {
            Data::Held(held) => Ok(held),
            Data::Elsewhere(_) => Err(Error::internal("a scan was left on the frontend")),
        }
    }

    pub fn backends(&self) -> Option<&Arc<dyn Backends>> {
        if let Data::Elsewhere(backends) = &self.data { Some(backends) } else { None }
    }

    pub fn ask(&self, question: &Question) -> Result<Answer> {
        match &self.data {
            Data::Held(held) => held.answer(question),
            Data::Elsewhere(backends) => backends.ask(question),
        }
    }

    pub(crate) fn payer(&self) -> Payer {
        Payer::of(self.group.as_deref())
    }

    /// Called between pieces of work. It may wait for a turn.
    pub(crate) fn go_on(&self) -> Result<()> {
        turns::take(self);
        self.check_cancelled()
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancellation.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }
}

/// Blocks until `work` ends or the query is cancelled.
pub fn wait<T>(runtime: &Handle, cancellation: &CancellationToken, work: impl Future<Output = T>) -> Result<T> {
    turns::without(|| runtime.block_on(cancellation.run_until_cancelled(work))).ok_or_else(cancelled)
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
