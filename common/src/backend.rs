//! The calls that a frontend makes on a backend to change its data.
//!
//! Only plain data goes in and out, so the same calls can cross a network. Nothing here makes rows visible:
//! a call returns once its output is durable, and a catalog entry then names that output.
//! A backend that lacks a file which a manifest names answers `Unavailable`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use roaring::RoaringBitmap;

use crate::Result;
use crate::ids::{FileId, NodeId, PartitionId, TxnId};
use crate::manifest::{DeleteMarksMeta, SegmentMeta, ShardManifest, Step};
use crate::schema::TableSchema;

/// The most rows in one segment, and so in one [`TabletRows`].
pub const MAX_TABLET_ROWS: usize = 1 << 20;
/// The most commits to one table that may lie between their [`Backend::has_headroom`] and their outcome.
pub const MAX_CONCURRENT_COMMITS: u32 = 1024;

#[async_trait]
pub trait Backend: Send + Sync {
    fn node(&self) -> NodeId;

    /// Appends all of `batches` to the write log as one record. Returns a [`Step::LogBatch`] for each.
    async fn stage_batches(&self, schema: Arc<TableSchema>, batches: Vec<NewBatch>) -> Result<Vec<Step>>;

    async fn stage_segment(&self, schema: Arc<TableSchema>, file: FileId, rows: TabletRows) -> Result<SegmentMeta>;

    async fn stage_marks(&self, file: FileId, marks: DeleteMarks) -> Result<DeleteMarksMeta>;

    /// Whether the `SUM` columns are so far from their limits that `steps` cannot overflow them,
    /// in any order with the other commits that were told the same.
    async fn has_headroom(&self, schema: Arc<TableSchema>, manifest: ShardManifest, steps: Vec<Step>) -> Result<bool>;

    /// A dry run: resolves `manifest`, whose last commit is not in the catalog yet. Fails as a read of it would.
    async fn check(&self, schema: Arc<TableSchema>, manifest: ShardManifest) -> Result<()>;

    /// Writes the files of a base that stands for all of the manifest, and returns that base.
    async fn rewrite(&self, schema: Arc<TableSchema>, job: RewriteJob) -> Result<Vec<SegmentMeta>>;

    async fn fetch(&self, file: FileId) -> Result<FileCopy>;

    async fn put(&self, file: FileId, copy: FileCopy) -> Result<()>;

    /// Those of `files` that this backend does not hold.
    async fn missing(&self, files: Vec<FileId>) -> Result<Vec<FileId>>;

    /// Every file and log batch that this backend holds.
    async fn list(&self) -> Result<Vec<FileId>>;

    /// Removes those of `files` that it holds. The caller has a catalog entry that permits it.
    async fn remove(&self, files: Vec<FileId>) -> Result<()>;
}

/// Rows for one partition of one shard, in load order.
#[derive(Clone, Debug)]
pub struct TabletRows {
    pub partition: PartitionId,
    /// Whole rows. On keyed tables one more column, a boolean, says that the row deletes its key.
    pub batches: Vec<RecordBatch>,
}

/// Rows to delete, by their part's place in the shard's view before the commit.
pub type DeleteMarks = BTreeMap<u32, RoaringBitmap>;

/// What a small write does to one shard.
#[derive(Clone, Debug)]
pub struct NewBatch {
    pub batch: FileId,
    pub marks: DeleteMarks,
    pub tablets: Vec<TabletRows>,
}

/// A flush of every pending commit, along with some merges.
#[derive(Clone, Debug)]
pub struct RewriteJob {
    /// Names the output files.
    pub txn: TxnId,
    pub manifest: ShardManifest,
    /// Each group of segments, all of one partition, is merged and loses its deleted rows.
    pub merges: Vec<Vec<FileId>>,
    pub limits: SegmentLimits,
}

/// How large a segment may grow.
#[derive(Clone, Copy, Debug)]
pub struct SegmentLimits {
    pub rows: usize,
    pub plain_bytes: usize,
}

impl SegmentLimits {
    pub fn admit(self, rows: usize, plain_bytes: usize) -> bool {
        rows <= self.rows && plain_bytes <= self.plain_bytes
    }
}

/// The stored bytes of a file or log batch, on their way to another replica.
#[derive(Clone, Debug)]
pub enum FileCopy {
    File(Bytes),
    LogBatch(Bytes),
}
