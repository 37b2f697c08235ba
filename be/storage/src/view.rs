//! A shard's rows at one version, as a query sees them.

use std::sync::Arc;

use roaring::RoaringBitmap;
use staffa_common::ids::PartitionId;
use staffa_segment::{PAGE_ROWS, Segment};

/// Whole, resolved rows. Every key model scans alike.
#[derive(Clone, Default)]
pub struct ShardView {
    pub parts: Vec<Part>,
}

/// A run of rows in sort-key order, on disk or in memory.
#[derive(Clone)]
pub struct Part {
    pub partition: PartitionId,
    pub segment: Arc<Segment>,
    pub deleted: Option<Arc<RoaringBitmap>>,
}

impl Part {
    /// A mask of a page's deleted rows, if it has any.
    pub fn deleted_in(&self, page: usize) -> Option<Vec<u64>> {
        /// Roaring stores more than this many of 65,536 numbers as just such a mask, after a header.
        const LONGEST_LIST: u64 = 4096;
        const HEADER_BYTES: usize = 16;
        const _: () = assert!(PAGE_ROWS == 1 << 16);
        let rows = (page * PAGE_ROWS) as u32..((page + 1) * PAGE_ROWS) as u32;
        let deleted = self.deleted.as_deref()?;
        let count = Some(deleted.range_cardinality(rows.clone())).filter(|&count| count > 0)?;
        if count > LONGEST_LIST {
            let (mut own, mut stored) = (RoaringBitmap::new(), Vec::new());
            own.insert_range(rows.clone());
            own &= deleted;
            if own.serialized_size() == HEADER_BYTES + PAGE_ROWS / 8 && own.serialize_into(&mut stored).is_ok() {
                return Some(stored[HEADER_BYTES..].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect());
            }
        }
        let mut mask = vec![0; PAGE_ROWS / 64];
        deleted.range(rows).for_each(|row| mask[row as usize % PAGE_ROWS / 64] |= 1 << (row % 64));
        Some(mask)
    }
}
