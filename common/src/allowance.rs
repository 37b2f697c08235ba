//! What a resource group's queries may use of each node.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub group: String,
    pub cpu: CpuWeight,
    /// Of the node's memory for queries, for all of the group's together.
    pub memory_percent: f64,
    /// For each query.
    pub query_memory_bytes: Option<u64>,
}

/// The dialects have different scales. Neither is ever zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CpuWeight {
    /// StarRocks': queries in no group weigh as much as the node has cores.
    Cores(u32),
    /// Doris': they weigh 1,024.
    Shares(u32),
}

impl CpuWeight {
    pub const UNGROUPED: Self = Self::Shares(1024);

    /// As a multiple of the weight of queries in no group.
    pub fn relative(self, cores: usize) -> f64 {
        match self {
            Self::Cores(weight) => f64::from(weight) / cores as f64,
            Self::Shares(weight) => f64::from(weight) / 1024.0,
        }
    }
}
