//! Collects the first rows of an order, overall or in each partition, and holds little more than those.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use staffa_common::Result;

use crate::execution::Execution;
use crate::keys::{KeyEncoder, KeyTable, Purpose};
use crate::memory::MemoryBudget;
use crate::pipeline::{Layout, Pipeline};
use crate::plan::{Ranking, Slot, SortKey};
use crate::relation::{Collector, Relation};
use crate::scan::TopBound;
use crate::simd::set_rows;
use crate::sort::{RowOrder, grouping_keys, key_prefixes, rankings, sorted_rows};
use crate::vector::Batch;

/// Rows are first cut down when this many are held.
const FIRST_CUT_ROWS: usize = 1024;

/// Keeps every row whose `ranking` within its partition is at most `limit`. `order` is not empty.
pub struct Top {
    pub partition: Vec<Slot>,
    pub order: Vec<SortKey>,
    pub ranking: Ranking,
    pub limit: usize,
    /// Shared with scans, if there is one partition.
    pub bound: Option<Arc<TopBound>>,
}

struct Sink {
    top: Top,
    layout: Layout,
    encoder: KeyEncoder,
    budget: Arc<MemoryBudget>,
}

struct Local {
    held: Collector,
    cut_at: usize,
    partitions: KeyTable,
    /// For each partition, the prefix of the first key past which no row can make the limit.
    worst: Vec<i64>,
}

impl Top {
    /// The wanted rows, among others and in no order.
    pub fn collect(self, input: &Pipeline, execution: &Arc<Execution>) -> Result<Relation> {
        let budget = &execution.memory;
        let shapes: Vec<_> = self.partition.iter().map(|&slot| input.layout.shape(slot)).collect();
        let encoder = KeyEncoder::new(&shapes, Purpose::Join { null_is_key: true }, budget)?;
        let (words, cut_at) = (encoder.words(), FIRST_CUT_ROWS.max(self.limit.saturating_mul(2)));
        let new_local =
            || Local { held: Collector::new(budget), cut_at, partitions: KeyTable::new(words), worst: Vec::new() };
        let sink = Sink { top: self, layout: input.layout.clone(), encoder, budget: budget.clone() };
        let locals = input.drain(execution, new_local, move |local, place, batch| sink.add(local, place, batch))?;
        Relation::from_collectors(locals.into_iter().map(|local| local.held).collect(), &input.layout)
    }
}

impl Sink {
    /// Each row's partition, and the prefix of its first key.
    fn classify(&self, local: &mut Local, batch: &Batch) -> Result<(Vec<u32>, Vec<i64>)> {
        let column = |slot: Slot| &batch.columns[self.layout.position(slot)];
        let partitions = if self.top.partition.is_empty() {
            vec![0; batch.rows]
        } else {
            let keys: Vec<_> = self.top.partition.iter().map(|&slot| column(slot)).collect();
            local.partitions.insert(&self.encoder.encode(&keys, batch.rows)?)
        };
        local.worst.resize(local.partitions.entries().max(1), i64::MAX);
        Ok((partitions, key_prefixes(column(self.top.order[0].slot), &self.top.order[0])))
    }

    fn add(&self, local: &mut Local, place: usize, batch: Batch) -> Result<()> {
        let (partitions, prefixes) = self.classify(local, &batch)?;
        let may_rank = partitions
            .iter()
            .zip(prefixes)
            .map(|(&partition, prefix)| u8::from(prefix <= local.worst[partition as usize]));
        let rows = set_rows(&may_rank.collect::<Vec<_>>());
        if !rows.is_empty() {
            local.held.push(place, batch.keep(&rows))?;
        }
        if local.held.rows >= local.cut_at { self.cut(local) } else { Ok(()) }
    }

    fn cut(&self, local: &mut Local) -> Result<()> {
        let Top { order, ranking, limit, bound, .. } = &self.top;
        let held = Relation::from_collectors(
            vec![std::mem::replace(&mut local.held, Collector::new(&self.budget))],
            &self.layout,
        )?;
        let partition = grouping_keys(&self.top.partition);
        let sorted = sorted_rows(&held, &[&partition[..], order].concat());
        let ranks = rankings(*ranking, &sorted, &RowOrder::new(&held, &partition), &RowOrder::new(&held, order));
        let rows: Vec<u32> =
            sorted.iter().zip(ranks).filter(|(_, rank)| *rank as usize <= *limit).map(|(row, _)| *row).collect();
        let mut kept = held.rows.take(&rows);
        kept.columns = kept
            .columns
            .into_iter()
            .zip(&self.layout.0)
            .map(|(column, (_, shape))| column.held_as(&shape.kind))
            .collect();

        let (partitions, prefixes) = self.classify(local, &kept)?;
        let mut end = 0;
        for rows in partitions.chunk_by(|left, right| left == right) {
            end += rows.len();
            if rows.len() >= *limit {
                local.worst[rows[0] as usize] = prefixes[end - 1];
            }
        }
        // Scans compare the bound with numbers as they are stored, which a clamped 128-bit prefix still bounds.
        bound.iter().for_each(|bound| _ = bound.worst.fetch_min(local.worst[0], Relaxed));
        local.cut_at = local.cut_at.max(kept.rows * 3);
        local.held.push(0, kept)
    }
}
