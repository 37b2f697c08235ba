//! A shard's rows at one version, as a query sees them.

use std::sync::Arc;

use roaring::RoaringBitmap;
use staffa_common::ids::PartitionId;
use staffa_segment::Segment;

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
