//! How a table's rows are spread over partitions and buckets. Writes and pruning share these rules.

use std::borrow::Borrow;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Value;
use crate::ids::{ColumnId, PartitionId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Partitioning {
    /// One partition, named as the table.
    None,
    /// With `automatic`, there is one date or date-time column and loads add the partitions they need.
    Range {
        columns: Vec<ColumnId>,
        automatic: Option<TimeSlice>,
    },
    List {
        columns: Vec<ColumnId>,
        automatic: bool,
    },
}

impl Partitioning {
    pub fn columns(&self) -> &[ColumnId] {
        match self {
            Self::None => &[],
            Self::Range { columns, .. } | Self::List { columns, .. } => columns,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeSlice {
    pub count: u32,
    pub unit: SliceUnit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SliceUnit {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub id: PartitionId,
    pub name: String,
    pub bounds: PartitionBounds,
}

/// Each tuple has one value for each partition column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PartitionBounds {
    All,
    /// From `lower` up to but not including `upper`. `None` is unbounded. NULL sorts first.
    Range {
        lower: Option<Vec<Value>>,
        upper: Option<Vec<Value>>,
    },
    List(Vec<Vec<Value>>),
}

impl PartitionBounds {
    pub fn contains(&self, key: &[Value]) -> bool {
        match self {
            Self::All => true,
            Self::Range { lower, upper } => {
                lower.as_deref().is_none_or(|lower| lower <= key) && upper.as_deref().is_none_or(|upper| key < upper)
            }
            Self::List(keys) => keys.iter().any(|listed| listed == key),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    Hash(Vec<ColumnId>),
    Random,
}

/// Folds one bucket column into a row's hash, which starts at 0. The row's bucket is the hash modulo the bucket count.
/// This is part of the stored format. Integers hash as 16 bytes, so widening a type keeps its bucket.
pub fn bucket_hash(hash: u64, value: &Value) -> u64 {
    match value {
        Value::Null => bucket_hash_bytes(hash, &[]),
        Value::Int(int) => bucket_hash_int(hash, *int),
        Value::Float(float) => bucket_hash_bytes(hash, &(float + 0.0).to_le_bytes()),
        Value::Bytes(bytes) => bucket_hash_bytes(hash, bytes),
    }
}

/// The buckets, in order, of the rows that have one of the given values in each bucket column. `None` if a column's
/// values are not listed, or have too many combinations.
pub fn buckets_of<'a, V: Borrow<Value> + 'a>(
    columns: impl Iterator<Item = Option<&'a [V]>>,
    count: usize,
) -> Option<Vec<usize>> {
    const MAX_COMBINATIONS: usize = 4096;
    let mut hashes = vec![0];
    for values in columns {
        let values = values.filter(|values| values.len() * hashes.len() <= MAX_COMBINATIONS)?;
        hashes =
            hashes.iter().flat_map(|&hash| values.iter().map(move |own| bucket_hash(hash, own.borrow()))).collect();
    }
    let mut buckets: Vec<usize> = hashes.into_iter().map(|hash| (hash % count as u64) as usize).collect();
    buckets.sort_unstable();
    buckets.dedup();
    Some(buckets)
}

#[inline]
pub fn bucket_hash_int(hash: u64, value: i128) -> u64 {
    bucket_hash_bytes(hash, &value.to_le_bytes())
}

#[inline]
pub fn bucket_hash_bytes(hash: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, hash)
}
