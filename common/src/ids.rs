//! Ids. The catalog draws each from a counter that only rises, so none is ever used twice.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

ids! {
    NodeId(u64);
    DatabaseId(u64);
    TableId(u64);
    /// Unique within a table. A column that is dropped and added again gets a new one.
    ColumnId(u32);
    PartitionId(u64);
    ViewId(u64);
    JobId(u64);
    /// One bucket of a table, across its partitions. The unit of placement.
    ShardId(u64);
    /// A load, or a flush or compaction job.
    TxnId(u64);
    /// How many commits a shard has taken.
    Version(u64);
}

/// Names a segment, a set of delete marks or a log batch by the transaction that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub txn: TxnId,
    pub sequence: u32,
}

impl std::fmt::Display for FileId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.txn, self.sequence)
    }
}
