//! Runs operators whose state does not fit in memory.
//!
//! Their input goes to disk, in partitions that can each be worked on alone: by the hash of the keys, or for a sort by
//! ranges. The usual operator then runs on one partition at a time. One that is still too large is cut again.

mod join;
mod sort;
mod spool;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use staffa_common::{ErrorKind, Result};

use self::spool::{Dealer, Spool};
use crate::execution::Execution;
use crate::pipeline::{Emit, Feed, Layout, Pipeline, Source};
use crate::plan::Slot;
use crate::relation::{Collector, Relation};
use crate::scatter::hash_values;
use crate::vector::Batch;

const PARTITION_BITS: u32 = 5;
/// What is left after this many cuts shares one key, and no further cut would help.
const MAX_DEPTH: u64 = 4;
/// Under a smaller limit, the buffers of a spill would alone pass it.
const LEAST_MEMORY_BYTES: usize = 2 << 20;
/// What a join's index or a sort takes for each held row.
const WORKING_BYTES_PER_ROW: usize = 40;
/// What a column is taken to need for each group or row, with the room to work on it.
const CELL_BYTES: u64 = 64;

#[derive(Clone)]
pub struct Spill {
    pub execution: Arc<Execution>,
    pub slots: SchemaRef,
    /// How often the rows at hand have been cut.
    depth: u64,
}

pub enum Gathered {
    Held(Relation),
    Spooled(Arc<Spool>),
}

/// An operator that holds state for each value of some keys, and gives the same rows if run on each value alone.
#[derive(Clone)]
pub struct Keyed {
    pub keys: Vec<Slot>,
    /// Whether it holds rows, and not only one group for each key.
    pub holds_rows: bool,
    pub output: BTreeSet<Slot>,
    pub run: Arc<RunKeyed>,
}

type RunKeyed = dyn Fn(&Spill, &Pipeline) -> Result<Pipeline> + Send + Sync;

impl Spill {
    pub fn new(execution: &Arc<Execution>, slots: &SchemaRef) -> Self {
        Self { execution: execution.clone(), slots: slots.clone(), depth: 0 }
    }

    fn is_possible(&self) -> bool {
        self.depth < MAX_DEPTH && self.execution.memory.limit() >= LEAST_MEMORY_BYTES
    }

    /// With no keys there is one partition.
    fn spool(&self, layout: &Layout, keys: &[Slot]) -> Result<Arc<Spool>> {
        let (positions, seed) = (layout.positions(keys.iter().copied()), self.depth + 1);
        let bits = if keys.is_empty() { 0 } else { PARTITION_BITS };
        let dealer: Dealer = Box::new(move |batch| {
            let hashes = hash_values(seed, positions.iter().map(|&position| &batch.columns[position]), batch.rows);
            hashes.iter().map(|hash| hash.unbounded_shr(u64::BITS - bits) as u32).collect()
        });
        Spool::new(&self.execution.memory, layout, 1 << bits, dealer)
    }

    fn fill(&self, spool: &Arc<Spool>, input: Pipeline) -> Result<()> {
        let spool = spool.clone();
        input.drain(&self.execution, || (), move |(), _, batch| spool.push(batch)).map(drop)
    }

    /// Holds the rows if they and the work on them take at most two thirds of the memory that is left. The rest is for
    /// the operators that run beside this one.
    pub fn gather(&self, input: Pipeline, keys: &[Slot]) -> Result<Gathered> {
        if !self.is_possible() {
            return Relation::collect(&input, &self.execution).map(Gathered::Held);
        }
        let memory = &self.execution.memory;
        let (allowed, needed, spool) = (memory.room() / 3 * 2, AtomicUsize::new(0), Arc::new(OnceLock::new()));
        let (spill, layout, keys, shared) = (self.clone(), input.layout.clone(), keys.to_vec(), spool.clone());
        let add = move |held: &mut Collector, place, batch: Batch| {
            let (before, rows) = (held.bytes(), batch.rows);
            let fits = held.push(place, batch).is_ok();
            let more = (held.bytes() - before) * 3 / 2 + rows * WORKING_BYTES_PER_ROW;
            if fits && shared.get().is_none() && needed.fetch_add(more, Relaxed) + more <= allowed {
                return Ok(());
            }
            let spool = shared.get_or_init(|| spill.spool(&layout, &keys)).clone()?;
            let held = std::mem::replace(held, Collector::new(&spill.execution.memory));
            held.into_batches().try_for_each(|batch| spool.push(batch))
        };
        let held = input.drain(&self.execution, || Collector::new(memory), add)?;
        let Some(spool) = spool.get().cloned().transpose()? else {
            return Relation::from_collectors(held, &input.layout).map(Gathered::Held);
        };
        held.into_iter().flat_map(Collector::into_batches).try_for_each(|batch| spool.push(batch))?;
        Ok(Gathered::Spooled(spool))
    }

    /// How many groups there are is known only afterwards. So the operator is tried in memory, and if it runs out, its
    /// input is read again.
    pub fn run_keyed(&self, mut input: Pipeline, keyed: &Keyed) -> Result<Pipeline> {
        if keyed.keys.is_empty() || !self.is_possible() {
            return (keyed.run)(self, &input);
        }
        let max_rows = input.max_rows;
        if !input.can_repeat && keyed.most_bytes(&input) > self.execution.memory.room() as u64 {
            input = match self.gather(input, &keyed.keys)? {
                Gathered::Held(rows) => rows.into_pipeline(),
                Gathered::Spooled(spool) => return self.keyed_by_partition(spool, keyed, max_rows),
            };
        }
        match (keyed.run)(self, &input) {
            Err(error) if error.kind == ErrorKind::OutOfMemory && input.can_repeat => {
                let spool = self.spool(&input.layout, &keyed.keys)?;
                self.fill(&spool, input)?;
                self.keyed_by_partition(spool, keyed, max_rows)
            }
            outcome => outcome,
        }
    }

    fn keyed_by_partition(&self, spool: Arc<Spool>, keyed: &Keyed, max_rows: u64) -> Result<Pipeline> {
        let (own, partitions) = (keyed.clone(), spool.partitions());
        let run = move |deeper: &Self, partition| deeper.run_keyed(spool.read(partition)?, &own);
        Ok(Pipeline { max_rows, ..self.by_partition(partitions, &keyed.output, run)? })
    }

    /// The rows that `run` gives for each partition in turn. Their number is not known.
    fn by_partition(
        &self,
        partitions: usize,
        output: &BTreeSet<Slot>,
        run: impl Fn(&Self, usize) -> Result<Pipeline> + Send + Sync + 'static,
    ) -> Result<Pipeline> {
        let layout = Layout::of_types(output.iter().copied(), &self.slots)?;
        let deeper = Self { depth: self.depth + 1, ..self.clone() };
        let feed = Feed::new(ByPartition { deeper, partitions, layout: layout.clone(), run });
        Ok(Pipeline { is_filtered: true, expands: true, ..Pipeline::of_feeds(vec![feed], layout, u64::MAX) })
    }
}

impl Keyed {
    fn most_bytes(&self, input: &Pipeline) -> u64 {
        let held = if self.holds_rows { u64::MAX } else { input.layout.most_values(&self.keys) }.min(input.max_rows);
        held.saturating_mul(CELL_BYTES * (input.layout.0.len() + self.output.len()) as u64)
    }
}

struct ByPartition<Run> {
    deeper: Spill,
    partitions: usize,
    layout: Layout,
    run: Run,
}

impl<Run: Fn(&Spill, usize) -> Result<Pipeline> + Send + Sync> Source for ByPartition<Run> {
    /// Threads share the work within a partition, so that only one is in memory at a time.
    fn morsels(&self) -> usize {
        1
    }

    fn read(&self, _: usize, emit: Emit) -> Result<()> {
        (0..self.partitions).try_for_each(|partition| {
            let mut rows = (self.run)(&self.deeper, partition)?;
            rows.select(self.layout.0.iter().map(|(slot, _)| *slot));
            rows.stream(&self.deeper.execution, 0, None, &mut |batch| emit(self.layout.hold(batch)))
        })
    }
}
