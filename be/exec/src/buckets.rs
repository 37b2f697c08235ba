//! Holds rows in buckets by the hash of their keys, so that threads can each work on a few thousand in cache.

use std::ops::Range;
use std::sync::Arc;

use staffa_common::Result;

use crate::execution::Execution;
use crate::keys::{KeyEncoder, Purpose, hash_keys};
use crate::memory::Charge;
use crate::pipeline::{Layout, Pipeline};
use crate::plan::Slot;
use crate::relation::{Collector, Relation};
use crate::scatter::ByOwner;
use crate::vector::Batch;

const BUCKET_BITS: u32 = 9;
/// Rows are put in order of bucket this many at a time.
const RUN_ROWS: usize = 1 << 16;
const MORSEL_ROWS: usize = 1 << 14;

pub struct Buckets {
    layout: Layout,
    /// Each with where its buckets start.
    runs: Vec<(Relation, Vec<u32>)>,
    pub rows: usize,
    pub morsels: usize,
    execution: Arc<Execution>,
}

impl Buckets {
    pub fn collect(input: &Pipeline, keys: &[Slot], execution: &Arc<Execution>) -> Result<Self> {
        let shapes = Vec::from_iter(keys.iter().map(|&key| input.layout.shape(key)));
        let encoder = KeyEncoder::new(&shapes, Purpose::Join { null_is_key: true }, &execution.memory)?;
        let (layout, keys, memory) =
            (input.layout.clone(), input.layout.positions(keys.iter().copied()), execution.memory.clone());
        let close = Arc::new(move |held: &mut Collector| {
            let mut run = Relation::from_collectors(vec![std::mem::replace(held, Collector::new(&memory))], &layout)?;
            let mut buckets = Vec::with_capacity(run.rows.rows);
            for batch in layout.hold(run.rows.clone()).select(&keys).split() {
                let words = encoder.encode(&Vec::from_iter(&batch.columns), batch.rows)?;
                buckets.extend(hash_keys(&words).iter().map(|hash| (hash >> (u64::BITS - BUCKET_BITS)) as u32));
            }
            let ByOwner { rows, starts } = ByOwner::new(&buckets, 1 << BUCKET_BITS);
            run.reorder(&rows);
            Ok((run, starts))
        });
        let close_full = close.clone();
        let add = move |(held, runs): &mut (Collector, Vec<_>), _, batch: Batch| {
            held.push(0, batch)?;
            if held.rows >= RUN_ROWS { close_full(held).map(|run| runs.push(run)) } else { Ok(()) }
        };
        let mut runs = Vec::new();
        for (mut held, own) in input.drain(execution, || (Collector::new(&execution.memory), Vec::new()), add)? {
            runs.extend(own.into_iter().chain([close(&mut held)?]));
        }
        let rows = runs.iter().map(|(run, _)| run.rows.rows).sum::<usize>();
        let morsels = (rows / MORSEL_ROWS).next_power_of_two().min(1 << BUCKET_BITS);
        Ok(Self { layout: input.layout.clone(), runs, rows, morsels, execution: execution.clone() })
    }

    /// The rows of the largest morsel.
    pub fn most_rows(&self) -> usize {
        (0..self.morsels).map(|morsel| self.pieces(morsel).map(|(_, rows)| rows.len()).sum()).max().unwrap_or(0)
    }

    fn pieces(&self, morsel: usize) -> impl Iterator<Item = (&Batch, Range<usize>)> {
        let step = (1 << BUCKET_BITS) / self.morsels;
        self.runs
            .iter()
            .map(move |(run, starts)| (&run.rows, starts[morsel * step] as usize..starts[(morsel + 1) * step] as usize))
    }

    /// All the rows of some values of the keys.
    pub fn read(&self, morsel: usize) -> Result<Relation> {
        let pieces = self.pieces(morsel).filter(|(_, rows)| !rows.is_empty());
        let pieces = Vec::from_iter(pieces.map(|(run, rows)| run.slice(rows.start, rows.len())));
        let bytes = pieces.iter().flat_map(|piece| &piece.columns).map(|column| column.memory_bytes()).sum();
        Relation::from_batches(pieces, &self.layout, vec![Charge::of(&self.execution.memory, bytes)?])
    }
}
