//! The calls that a backend answers. Nothing here makes rows visible: a call returns once its output is durable, and
//! a catalog entry then names that output. A backend that lacks a file which a call needs answers `Unavailable`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staffa_common::backend::{DeleteMarks, NewBase, NewBatch, RewriteJob, SegmentLimits, TabletRows};
use staffa_common::ids::{FileId, NodeId};
use staffa_common::manifest::{DeleteMarksMeta, SegmentMeta, ShardManifest, Step};
use staffa_common::schema::TableSchema;
use staffa_common::view::Derivation;
use staffa_rpc::Call;
use staffa_storage::{DiskUsage, Piece};

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* } -> $reply:ty $(, is_bulk = $is_bulk:literal)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub struct $name { $(pub $field: $type),* }

        impl Call for $name {
            const NAME: &'static str = concat!("backend.", stringify!($name));
            type Reply = $reply;
            $(const IS_BULK: bool = $is_bulk;)?
        }
    )*};
}

calls! {
    /// One append to the write log. Gives a step for each batch.
    StageBatches { schema: Arc<TableSchema>, batches: Vec<NewBatch> } -> Vec<Step>;
    StageSegment { schema: Arc<TableSchema>, file: FileId, rows: TabletRows } -> SegmentMeta, is_bulk = true;
    StageMarks { file: FileId, marks: DeleteMarks } -> DeleteMarksMeta, is_bulk = true;
    /// Whether the shard's sums are far enough from their limits to take `steps` side by side with other commits.
    HasHeadroom { schema: Arc<TableSchema>, manifest: ShardManifest, steps: Vec<Step> } -> bool;
    /// Resolves a manifest whose last commit is not in the catalog yet. Fails as a read of it would.
    TryOut { schema: Arc<TableSchema>, manifest: ShardManifest } -> ();
    /// A flush or compaction. Gives the new base.
    WriteBase { schema: Arc<TableSchema>, job: RewriteJob } -> NewBase;
    /// Works out views that the shard lacks, for the next `WriteBase` on this backend to store.
    PrepareViews {
        schema: Arc<TableSchema>, manifest: ShardManifest, views: Vec<Arc<Derivation>>, limits: SegmentLimits
    } -> ();

    /// Copies from `sources` those of `files` that the backend lacks. If one fails, the others are still copied.
    /// Each source comes with its address, which a backend has no catalog to look up.
    Fill { files: Vec<FileId>, sources: Vec<(NodeId, String)>, bytes_per_second: Option<u64> } -> ();
    /// Reads the files back, so that the damaged ones count as missing, and drops all that is cached of them.
    Verify { files: Vec<FileId> } -> ();
    Fetch { file: FileId, offset: u64 } -> Piece, is_bulk = true;
    /// Those of `files` that the backend lacks or knows to be damaged.
    Missing { files: Vec<FileId> } -> Vec<FileId>, is_bulk = true;

    /// Removes files that a catalog entry has retired.
    Retire { files: Vec<FileId> } -> ();
    /// Everything that the backend holds, and a ticket for [`RemoveStrays`].
    List {} -> (u64, Vec<FileId>), is_bulk = true;
    /// Removes listed files that the catalog places elsewhere or nowhere. `lacks_nothing` lets a damaged log go too.
    RemoveStrays { ticket: u64, files: Vec<FileId>, lacks_nothing: bool } -> (), is_bulk = true;

    /// Probes the disks. Gives a number that changes whenever the backend restarts, or loses or finds files.
    CheckDisks {} -> u64;
    MeasureDisks {} -> Vec<DiskUsage>;
}
