//! A sort that may go to disk. Rows are then cut into ranges at keys from a sample, and each range is sorted alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use staffa_common::Result;

use super::spool::{Dealer, Spool};
use super::{Gathered, Spill};
use crate::pipeline::Pipeline;
use crate::plan::SortKey;
use crate::relation::Relation;
use crate::sort::{RowOrder, sorted_rows};
use crate::vector::Batch;

const RANGES: usize = 16;
const SAMPLED_PIECES: usize = 128;
const SAMPLED_ROWS_PER_PIECE: usize = 8;

impl Spill {
    pub fn sort(&self, input: Pipeline, keys: &[SortKey]) -> Result<Pipeline> {
        let unsorted = match self.gather(input, &[])? {
            Gathered::Held(mut rows) => {
                rows.reorder(&sorted_rows(&rows, keys, &self.execution)?);
                return Ok(rows.into_pipeline());
            }
            Gathered::Spooled(unsorted) => unsorted,
        };
        let (rows, keys) = (unsorted.read(0)?, keys.to_vec());
        let (output, max_rows) = (BTreeSet::from_iter(rows.layout.0.iter().map(|(slot, _)| *slot)), rows.max_rows);
        let ranges = self.ranges(&unsorted, &keys)?;
        self.fill(&ranges, rows)?;
        let sorted = self.by_partition(ranges.partitions(), &output, move |deeper, partition| {
            let rows = ranges.read(partition)?;
            if partition % 2 == 1 { Ok(rows) } else { deeper.sort(rows, &keys) }
        })?;
        Ok(Pipeline { max_rows, ..sorted })
    }

    /// Each odd partition takes the rows that tie with a boundary. They need no sorting, however many they are.
    fn ranges(&self, unsorted: &Arc<Spool>, keys: &[SortKey]) -> Result<Arc<Spool>> {
        let mut sample = unsorted.sample(0, SAMPLED_PIECES)?;
        sample.push(|batch: Batch| {
            let rows = (0..batch.rows as u32).step_by(batch.rows.div_ceil(SAMPLED_ROWS_PER_PIECE));
            let Batch { rows, columns } = batch.take(&Vec::from_iter(rows));
            Ok(Batch { rows, columns: columns.into_iter().map(|column| column.detached()).collect() })
        });
        let sample = Relation::collect(&sample, &self.execution)?;
        let sorted = sorted_rows(&sample, keys, &self.execution)?;
        let picked = Vec::from_iter((1..RANGES).map(|range| sorted[range * sorted.len() / RANGES]));
        let (layout, keys) = (unsorted.layout.clone(), keys.to_vec());
        let boundaries = RowOrder::new(&layout.hold(sample.rows.take(&picked)), &layout, &keys);
        let places = Vec::from_iter(0..picked.len() as u32);
        let dealer: Dealer = Box::new(move |batch| {
            let order = RowOrder::new(batch, &layout, &keys);
            let partition = |row| {
                let compare = |&boundary: &u32| order.compare_with(row, &boundaries, boundary);
                let passed = places.partition_point(|boundary| compare(boundary).is_gt());
                2 * passed as u32 + u32::from(places.get(passed).is_some_and(|boundary| compare(boundary).is_eq()))
            };
            (0..batch.rows as u32).map(partition).collect()
        });
        Spool::new(&self.execution.memory, &unsorted.layout, 2 * RANGES - 1, dealer)
    }
}
