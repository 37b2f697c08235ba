//! Grouping and aggregation. The result is the source of the next pipeline, and is finished a morsel at a time.

mod direct;
mod hashed;
mod lanes;
mod moments;
mod sketches;
mod totals;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use staffa_common::Result;

use self::lanes::{Groups, Lane, Pending};
pub use self::totals::sum_overflow;
use self::totals::{Input, Totals};
use crate::execution::Execution;
use crate::keys::{KeyEncoder, Purpose, Words};
use crate::pipeline::{Emit, Feed, Layout, Pipeline};
use crate::plan::{Aggregate, Slot};
use crate::relation::Relation;
use crate::vector::{Batch, Shape, Vector};
use crate::window::Span;

/// Up to this many possible keys, groups are always found by their place in an array.
const ALWAYS_DIRECT_KEYS: u64 = 1 << 16;
const MAX_DIRECT_KEYS: u64 = 1 << 23;
/// About this much of sketches is finished in one morsel, however few groups that is.
const MORSEL_SKETCH_BYTES: usize = 1 << 20;

/// What both ways of grouping share.
struct Grouping {
    encoder: KeyEncoder,
    key_positions: Vec<usize>,
    /// The keys that something above reads.
    output_keys: Vec<usize>,
    totals: Totals,
}

pub fn aggregate(
    execution: &Arc<Execution>,
    slots: &SchemaRef,
    input: &Pipeline,
    keys: &[Slot],
    aggregates: &[Aggregate],
    is_needed: impl Fn(Slot) -> bool,
) -> Result<Pipeline> {
    let shapes: Vec<&Shape> = keys.iter().map(|&slot| input.layout.shape(slot)).collect();
    let encoder = KeyEncoder::new(&shapes, Purpose::Group, &execution.memory)?;
    // An array costs its whole length, so it must not be much longer than the input.
    let affordable_keys = match input.known_rows() {
        None => ALWAYS_DIRECT_KEYS,
        Some(rows) => {
            let scaled = if input.is_filtered { rows / 8 } else { rows.saturating_mul(2) };
            scaled.min(MAX_DIRECT_KEYS).max(ALWAYS_DIRECT_KEYS.min(rows.saturating_add(16).saturating_mul(16)))
        }
    };
    let domain = encoder.domain().filter(|&domain| domain <= affordable_keys);
    let is_direct = domain.is_some() || encoder.is_dense();
    let mut totals =
        Totals::new(aggregates, Input { layout: &input.layout, max_rows: input.max_rows }, slots, !keys.is_empty())?;
    let row_counts = is_direct.then(|| totals.row_count_lane());
    let grouping = Arc::new(Grouping {
        encoder,
        key_positions: input.layout.positions(keys.iter().copied()),
        output_keys: (0..keys.len()).filter(|&key| is_needed(keys[key])).collect(),
        totals,
    });
    let (feed, max_groups): (Feed, u64) = match row_counts {
        Some(row_counts) => direct::aggregate(execution, input, grouping.clone(), domain, row_counts)?,
        None => hashed::aggregate(execution, input, grouping.clone())?,
    };
    let key_columns = grouping.output_keys.iter().map(|&key| {
        (keys[key], Shape { kind: grouping.encoder.decoded_kind(key, &shapes[key].kind), ..shapes[key].clone() })
    });
    let results = aggregates.iter().map(|aggregate| aggregate.output).zip(grouping.totals.shapes().cloned());
    let layout = Layout(key_columns.chain(results).collect());
    Ok(Pipeline::of_feeds(vec![feed], layout, max_groups))
}

/// An aggregate over each row's frame.
pub fn aggregate_frames(
    aggregate: Aggregate,
    rows: &Relation,
    slots: &SchemaRef,
    frames: &[Span],
) -> Result<(Shape, Vector)> {
    let totals =
        Totals::new(&[aggregate], Input { layout: &rows.layout, max_rows: frames.len() as u64 }, slots, false)?;
    let mut lanes = totals.new_lanes(0);
    for ((lane, plan), addends) in lanes.iter_mut().zip(&totals.lanes).zip(totals.addends(&rows.rows)) {
        lane.slide(plan.fold, frames, addends.addends(0..frames.len()));
    }
    Ok(totals.shapes().cloned().zip(totals.results(lanes)?).next().expect("there is one aggregate"))
}

impl Grouping {
    fn keys(&self, batch: &Batch) -> Result<Words> {
        self.encoder.encode(
            &self.key_positions.iter().map(|&position| &batch.columns[position]).collect::<Vec<_>>(),
            batch.rows,
        )
    }

    fn fold(
        &self,
        lanes: &mut [Lane],
        groups: Groups,
        addends: &[Pending],
        rows: std::ops::Range<usize>,
    ) -> Result<()> {
        for ((lane, plan), values) in lanes.iter_mut().zip(&self.totals.lanes).zip(addends) {
            lane.fold(plan.fold, groups, values.addends(rows.clone()))?;
        }
        Ok(())
    }

    /// Gives out finished groups.
    fn emit(&self, keys: &[Vec<u64>], lanes: Vec<Lane>, emit: Emit) -> Result<()> {
        let mut columns: Vec<_> = self.output_keys.iter().map(|&key| self.encoder.decode(key, keys)).collect();
        columns.extend(self.totals.results(lanes)?);
        Batch { rows: keys[0].len(), columns }.split().try_for_each(emit)
    }
}
