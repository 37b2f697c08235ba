//! What is remembered of a load that a client sent.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::ids::TxnId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    pub loaded: u64,
    pub rejected: u64,
    /// Left out by the load's filter.
    pub unselected: u64,
    /// Loaded with NULL in place of a value that did not fit.
    pub nulled: u64,
    /// Of the input.
    pub bytes: u64,
}

impl RowCounts {
    pub fn total(&self) -> u64 {
        self.loaded + self.rejected + self.unselected
    }

    /// Whether the bad rows are more than this share of those that the filter let through.
    pub fn rejects_over(&self, ratio: f64) -> bool {
        self.rejected as f64 > ratio * (self.loaded + self.rejected) as f64
    }
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.rejected += other.rejected;
        self.unselected += other.unselected;
        self.nulled += other.nulled;
        self.bytes += other.bytes;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadRecord {
    pub txn: TxnId,
    pub label: String,
    pub kind: String,
    pub user: String,
    pub database: String,
    pub tables: Vec<String>,
    pub counts: RowCounts,
    pub began_micros: i64,
    /// When it last took a request, once it takes no more. The catalog knows how it ended.
    pub ended_micros: Option<i64>,
    pub error: Option<String>,
}
