//! Memory budgets: the node's, under it each resource group's, and under those each query's.
//! Pipelines and stock operators share them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use foldhash::HashMap;
use parking_lot::Mutex;
use staffa_common::allowance::Allowance;
use staffa_common::{Error, ErrorKind, Result};

#[derive(Debug)]
pub struct MemoryBudget {
    used: AtomicUsize,
    /// A group's follows its definition.
    limit: AtomicUsize,
    level: Level,
    parent: Option<Arc<MemoryBudget>>,
}

#[derive(Debug)]
enum Level {
    Node {
        groups: Mutex<HashMap<String, Weak<MemoryBudget>>>,
        spill_dir: PathBuf,
    },
    Group(String),
    /// What this group allows each of its queries.
    GroupQuery(String),
    Query,
}

impl MemoryBudget {
    fn new(limit: usize, level: Level, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit: AtomicUsize::new(limit), level, parent })
    }

    pub fn for_node(limit: usize, spill_dir: PathBuf) -> Arc<Self> {
        Self::new(limit, Level::Node { groups: Mutex::default(), spill_dir }, None)
    }

    pub fn for_query(self: &Arc<Self>, limit: Option<usize>, allowance: Option<&Allowance>) -> Arc<Self> {
        let parent = allowance.map_or_else(|| self.clone(), |allowance| self.for_member(allowance));
        Self::new(limit.unwrap_or(usize::MAX), Level::Query, Some(parent))
    }

    fn for_member(
        self: &Arc<Self>,
        Allowance { group, memory_percent, query_memory_bytes, .. }: &Allowance,
    ) -> Arc<Self> {
        let Level::Node { groups, .. } = &self.level else { unreachable!("a query's budget is made from the node's") };
        let mut groups = groups.lock();
        let shared = groups.get(group).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shared = Self::new(0, Level::Group(group.clone()), Some(self.clone()));
            groups.retain(|_, budget| budget.strong_count() > 0);
            groups.insert(group.clone(), Arc::downgrade(&shared));
            shared
        });
        shared.limit.store((self.own() as f64 * memory_percent / 100.0) as usize, Relaxed);
        match *query_memory_bytes {
            Some(bytes) => Self::new(bytes as usize, Level::GroupQuery(group.clone()), Some(shared)),
            None => shared,
        }
    }

    fn own(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn node_limit(&self) -> usize {
        self.levels().last().unwrap_or(self).own()
    }

    /// A query's `query_mem_limit`.
    pub fn own_limit(&self) -> Option<usize> {
        Some(self.own()).filter(|&limit| limit < usize::MAX)
    }

    /// The most that could be granted.
    pub fn limit(&self) -> usize {
        self.levels().map(Self::own).fold(usize::MAX, usize::min)
    }

    /// What could be granted now.
    pub(crate) fn room(&self) -> usize {
        self.levels().map(|level| level.own().saturating_sub(level.used.load(Relaxed))).fold(usize::MAX, usize::min)
    }

    pub(crate) fn spill_dir(&self) -> &Path {
        match (&self.level, &self.parent) {
            (Level::Node { spill_dir, .. }, _) => spill_dir,
            (_, parent) => parent.as_ref().expect("every budget is under a node's").spill_dir(),
        }
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }

    fn add(&self, bytes: usize) {
        self.levels().for_each(|level| _ = level.used.fetch_add(bytes, Relaxed));
    }

    fn release(&self, bytes: usize) {
        self.levels().for_each(|level| _ = level.used.fetch_sub(bytes, Relaxed));
    }

    fn try_add(&self, bytes: usize) -> Result<()> {
        self.add(bytes);
        let Some(full) = self.levels().find(|level| level.used.load(Relaxed) > level.own()) else { return Ok(()) };
        self.release(bytes);
        let name = match &full.level {
            Level::Node { .. } => "the node's memory for queries".to_owned(),
            Level::Group(group) => format!("is left of the mem_limit of resource group '{group}'"),
            Level::GroupQuery(group) => format!("the big_query_mem_limit of resource group '{group}'"),
            Level::Query => "query_mem_limit".to_owned(),
        };
        let limit =
            if full.own() < 1 << 20 { format!("{} bytes", full.own()) } else { format!("{} MB", full.own() >> 20) };
        Err(Error::new(ErrorKind::OutOfMemory, format!("the query needs more memory than {name} ({limit})")))
    }
}

impl fmt::Display for MemoryBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {} bytes", self.reserved(), self.own())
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

    pub fn bytes(&self) -> usize {
        self.bytes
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
