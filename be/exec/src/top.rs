//! Collects the first rows of an order, overall or in each partition, and holds little more than those.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use staffa_common::Result;

use crate::execution::Execution;
use crate::keys::{KeyEncoder, KeyTable, Purpose};
use crate::pipeline::{Layout, Pipeline};
use crate::plan::{Ranking, Slot, SortKey};
use crate::relation::{Collector, Relation};
use crate::scan::TopBound;
use crate::simd::set_rows;
use crate::sort::{RowOrder, grouping_keys, key_prefixes, sorted_rows};
use crate::vector::{Batch, Vector};
use crate::window::Partitions;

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
    execution: Arc<Execution>,
}

struct Local {
    held: Collector,
    cut_at: usize,
    partitions: KeyTable,
    /// For each partition, the prefix of the first key past which no row can make the limit.
    worst_prefixes: Vec<i64>,
    /// For each partition that is full, its last row among `survivors`, which settles a tie on the prefix.
    worst_rows: Vec<Option<u32>>,
    survivors: Option<RowOrder>,
}

impl Top {
    /// The wanted rows, among others and in no order.
    pub fn collect(self, input: &Pipeline, execution: &Arc<Execution>) -> Result<Relation> {
        let shapes: Vec<_> = self.partition.iter().map(|&slot| input.layout.shape(slot)).collect();
        let encoder = KeyEncoder::new(&shapes, Purpose::Join { null_is_key: true }, &execution.memory)?;
        let (words, cut_at) = (encoder.words(), FIRST_CUT_ROWS.max(self.limit.saturating_mul(2)));
        let new_local = || Local {
            held: Collector::new(&execution.memory),
            cut_at,
            partitions: KeyTable::new(words),
            worst_prefixes: Vec::new(),
            worst_rows: Vec::new(),
            survivors: None,
        };
        let sink = Sink { top: self, layout: input.layout.clone(), encoder, execution: execution.clone() };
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
        local.worst_prefixes.resize(local.partitions.entries().max(1), i64::MAX);
        local.worst_rows.resize(local.worst_prefixes.len(), None);
        Ok((partitions, key_prefixes(column(self.top.order[0].slot), &self.top.order[0], 0)))
    }

    fn add(&self, local: &mut Local, place: usize, batch: Batch) -> Result<()> {
        let (partitions, prefixes) = self.classify(local, &batch)?;
        let worst = &local.worst_prefixes[..];
        let may_rank =
            partitions.iter().zip(prefixes).map(|(&partition, prefix)| u8::from(prefix <= worst[partition as usize]));
        let mut rows = set_rows(&may_rank.collect::<Vec<_>>());
        if let Some(survivors) = local.survivors.as_ref().filter(|_| !rows.is_empty()) {
            let order = RowOrder::new(&batch, &self.layout, &self.top.order);
            let beats = |row: u32, worst: u32| match order.compare_with(row, survivors, worst) {
                std::cmp::Ordering::Equal => self.top.ranking != Ranking::RowNumber,
                unequal => unequal.is_lt(),
            };
            rows.retain(|&row| {
                local.worst_rows[partitions[row as usize] as usize].is_none_or(|worst| beats(row, worst))
            });
        }
        if !rows.is_empty() {
            local.held.push(place, batch.keep(&rows))?;
        }
        if local.held.rows >= local.cut_at { self.cut(local) } else { Ok(()) }
    }

    fn cut(&self, local: &mut Local) -> Result<()> {
        let Top { partition, order, ranking, limit, bound } = &self.top;
        let collector = std::mem::replace(&mut local.held, Collector::new(&self.execution.memory));
        let mut held = Relation::from_collectors(vec![collector], &self.layout)?;
        held.reorder(&sorted_rows(&held, &[&grouping_keys(partition)[..], order].concat(), &self.execution)?);
        let ranks = Partitions::new(&held, partition, order).rankings(*ranking);
        let mut kept =
            held.rows.take(&set_rows(&ranks.iter().map(|&rank| u8::from(rank as usize <= *limit)).collect::<Vec<_>>()));
        drop(held);
        let restore =
            |(column, (_, shape)): (Vector, &(_, crate::vector::Shape))| column.detached().held_as(&shape.kind);
        kept.columns = kept.columns.into_iter().zip(&self.layout.0).map(restore).collect();

        let (partitions, prefixes) = self.classify(local, &kept)?;
        let mut end = 0;
        for rows in partitions.chunk_by(|left, right| left == right) {
            end += rows.len();
            if rows.len() >= *limit {
                local.worst_prefixes[rows[0] as usize] = prefixes[end - 1];
                local.worst_rows[rows[0] as usize] = Some(end as u32 - 1);
            }
        }
        local.survivors = Some(RowOrder::new(&kept, &self.layout, order));
        // Scans compare the bound with numbers as they are stored, which a clamped 128-bit prefix still bounds.
        bound.iter().for_each(|bound| _ = bound.worst.fetch_min(local.worst_prefixes[0], Relaxed));
        local.cut_at = local.cut_at.max(kept.rows * 3);
        local.held.push(0, kept)
    }
}
