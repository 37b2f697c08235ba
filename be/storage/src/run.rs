//! A run: one of the sorted, immutable pieces that shards are made of, on disk or in memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;
use staffa_common::Value;
use staffa_common::ids::{FileId, PartitionId};
use staffa_common::schema::TableSchema;
use staffa_segment::{ColumnSummary, Segment};

use crate::key_index::{IndexState, KeyIndexes};

pub(crate) struct Run {
    /// Unique within the process.
    pub id: u64,
    pub partition: PartitionId,
    pub segment: Arc<Segment>,
    pub plain_bytes: u64,
    /// The file and its size, unless the run still needs a flush.
    pub file: Option<(FileId, u64)>,
    pub index: IndexState,
    key_ranges: OnceLock<Vec<ColumnSummary>>,
    indexes: Arc<KeyIndexes>,
}

impl Run {
    pub fn new(
        partition: PartitionId,
        segment: Arc<Segment>,
        plain_bytes: u64,
        file: Option<(FileId, u64)>,
        indexes: Arc<KeyIndexes>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, index, key_ranges) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), IndexState::default(), OnceLock::new());
        Arc::new(Self { id, partition, segment, plain_bytes, file, index, key_ranges, indexes })
    }

    pub fn all_rows(&self) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.segment.rows());
        rows
    }

    /// False if the bounds of some key column show that the two share no key.
    pub fn may_share_keys(&self, other: &Self, schema: &TableSchema) -> bool {
        let overlap = |(left, right): (&ColumnSummary, &ColumnSummary)| {
            left.nulls > 0 && right.nulls > 0
                || left.min != Value::Null && left.min <= right.max && right.min <= left.max
        };
        self.partition == other.partition && self.key_ranges(schema).iter().zip(other.key_ranges(schema)).all(overlap)
    }

    fn key_ranges(&self, schema: &TableSchema) -> &[ColumnSummary] {
        self.key_ranges.get_or_init(|| schema.key.iter().map(|&id| self.segment.summary(schema.column(id))).collect())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.indexes.forget(self.id);
    }
}
