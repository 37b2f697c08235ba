//! Memory budgets: one for the node, and one under it for each query. Pipelines and stock operators share them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use staffa_common::{Error, ErrorKind, Result};

#[derive(Debug)]
pub struct MemoryBudget {
    used: AtomicUsize,
    limit: usize,
    node: Option<Arc<MemoryBudget>>,
}

impl MemoryBudget {
    pub fn for_node(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, node: None })
    }

    pub fn for_query(self: &Arc<Self>, limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit: limit.unwrap_or(usize::MAX), node: Some(self.clone()) })
    }

    pub fn node_limit(&self) -> usize {
        self.node.as_deref().unwrap_or(self).limit
    }

    /// A query's `query_mem_limit`.
    pub fn own_limit(&self) -> Option<usize> {
        (self.limit < usize::MAX).then_some(self.limit)
    }

    /// The most that could be granted.
    pub fn limit(&self) -> usize {
        self.limit.min(self.node_limit())
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.node.as_deref())
    }

    fn add(&self, bytes: usize) {
        self.levels().for_each(|level| _ = level.used.fetch_add(bytes, Relaxed));
    }

    fn release(&self, bytes: usize) {
        self.levels().for_each(|level| _ = level.used.fetch_sub(bytes, Relaxed));
    }

    fn try_add(&self, bytes: usize) -> Result<()> {
        self.add(bytes);
        let Some(full) = self.levels().find(|level| level.used.load(Relaxed) > level.limit) else { return Ok(()) };
        self.release(bytes);
        let name = if full.node.is_some() { "query_mem_limit" } else { "the node's memory for queries" };
        Err(Error::new(
            ErrorKind::OutOfMemory,
            format!("the query needs more memory than {name} ({} MB)", full.limit >> 20),
        ))
    }
}

impl fmt::Display for MemoryBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {} bytes", self.reserved(), self.limit)
    }
}

impl MemoryPool for MemoryBudget {
    fn name(&self) -> &str {
        "staffa"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.add(bytes);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.release(bytes);
    }

    fn try_grow(&self, _: &MemoryReservation, bytes: usize) -> DataFusionResult<()> {
        self.try_add(bytes).map_err(|error| DataFusionError::ResourcesExhausted(error.message))
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit())
    }
}

/// Bytes taken from a budget until this is dropped.
pub struct Charge {
    budget: Arc<MemoryBudget>,
    bytes: usize,
}

impl Charge {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    pub fn of(budget: &Arc<MemoryBudget>, bytes: usize) -> Result<Self> {
        let mut charge = Self::new(budget);
        charge.add(bytes).map(|()| charge)
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.set(self.bytes + bytes)
    }

    pub fn set(&mut self, bytes: usize) -> Result<()> {
        match bytes.checked_sub(self.bytes) {
            Some(0) => {}
            Some(more) => self.budget.try_add(more)?,
            None => self.budget.release(self.bytes - bytes),
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}
