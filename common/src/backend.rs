//! What a frontend sends a backend to change its data.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::ids::{FileId, PartitionId, TxnId};
use crate::manifest::{SegmentMeta, ShardManifest, StoredView};
use crate::view::Derivation;

/// The most rows in one segment, and so in one [`TabletRows`].
pub const MAX_TABLET_ROWS: usize = 1 << 20;
/// A shard takes fewer commits than this between a load's check that its sums have room and its own commit.
pub const MAX_CONCURRENT_COMMITS: u32 = 1024;

/// Rows for one partition of one shard, in load order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TabletRows {
    pub partition: PartitionId,
    /// Whole rows. On keyed tables one more column, a boolean, says that the row deletes its key.
    #[serde(with = "arrow_stream")]
    pub batches: Vec<RecordBatch>,
}

/// Rows to delete, by their part's place in the shard's view before the commit.
pub type DeleteMarks = BTreeMap<u32, RoaringBitmap>;

/// What a small write does to one shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewBatch {
    pub batch: FileId,
    pub marks: DeleteMarks,
    pub tablets: Vec<TabletRows>,
}

/// A flush of every pending commit, along with some merges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewriteJob {
    /// Names the output files.
    pub txn: TxnId,
    pub manifest: ShardManifest,
    /// Each group of segments, all of one partition, is merged and loses its deleted rows.
    pub merges: Vec<Vec<FileId>>,
    pub limits: SegmentLimits,
    /// The table's views. The files of any other go.
    pub views: Vec<Arc<Derivation>>,
    /// Whether each view is merged into as few levels as it may have.
    pub merges_views: bool,
}

/// What a [`RewriteJob`] gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewBase {
    pub segments: Vec<SegmentMeta>,
    pub views: Vec<StoredView>,
}

/// How large a segment may grow.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegmentLimits {
    pub rows: usize,
    pub plain_bytes: usize,
}

impl SegmentLimits {
    /// The most rows that a merge of a view's levels makes. It bounds how long a flush takes.
    pub fn level_rows(self) -> u64 {
        16 * self.rows as u64
    }

    pub fn admit(self, rows: usize, plain_bytes: usize) -> bool {
        rows <= self.rows && plain_bytes <= self.plain_bytes
    }
}

/// Batches of one schema cross the network as an Arrow IPC stream.
mod arrow_stream {
    use arrow::array::RecordBatch;
    use arrow::error::ArrowError;
    use arrow::ipc::reader::StreamReader;
    use arrow::ipc::writer::StreamWriter;
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(batches: &[RecordBatch], serializer: S) -> Result<S::Ok, S::Error> {
        let write = |first: &RecordBatch| -> Result<Vec<u8>, ArrowError> {
            let mut writer = StreamWriter::try_new(Vec::new(), first.schema_ref())?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.into_inner()
        };
        serializer.serialize_bytes(&batches.first().map_or(Ok(Vec::new()), write).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RecordBatch>, D::Error> {
        let bytes = Bytes::deserialize(deserializer)?;
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        StreamReader::try_new(&bytes[..], None).and_then(Iterator::collect).map_err(de::Error::custom)
    }
}
