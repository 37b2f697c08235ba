//! Grouping and aggregation. The result is the source of the next pipeline, and is finished a morsel at a time.

mod direct;
mod hashed;
mod lanes;
mod totals;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use staffa_common::Result;

use self::lanes::{Addends, Groups, Lane};
use self::totals::Totals;
pub use self::totals::sum_overflow;
use crate::execution::Execution;
use crate::keys::{KeyEncoder, Purpose, Words};
use crate::pipeline::{Emit, Feed, Layout, Pipeline};
use crate::plan::{Aggregate, Slot};
use crate::vector::{Batch, Shape, Values};

/// Up to this many possible keys, groups are always found by their place in an array.
const ALWAYS_DIRECT_KEYS: u64 = 1 << 16;
const MAX_DIRECT_KEYS: u64 = 1 << 23;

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
    let affordable_keys =
        MAX_DIRECT_KEYS.min(if input.is_filtered { input.max_rows / 16 } else { input.max_rows.saturating_mul(2) });
    let domain = encoder.domain().filter(|&domain| {
        domain <= affordable_keys.max(ALWAYS_DIRECT_KEYS.min(input.max_rows.saturating_add(16).saturating_mul(16)))
    });
    let is_direct = domain.is_some() || encoder.is_dense();
    let mut totals = Totals::new(aggregates, input, slots, !keys.is_empty())?;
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
    Ok(Pipeline { feeds: vec![feed], layout, max_rows: max_groups, is_filtered: false, expands: false })
}

impl Grouping {
    fn keys(&self, batch: &Batch) -> Result<Words> {
        self.encoder.encode(
            &self.key_positions.iter().map(|&position| &batch.columns[position]).collect::<Vec<_>>(),
            batch.rows,
        )
    }

    fn fold(&self, lanes: &mut [Lane], groups: Groups, addends: &[Option<Values>], rows: std::ops::Range<usize>) {
        for ((lane, plan), values) in lanes.iter_mut().zip(&self.totals.lanes).zip(addends) {
            lane.fold(plan.fold, groups, Addends::of(values.as_ref(), rows.clone()));
        }
    }

    /// Gives out finished groups.
    fn emit(&self, keys: &[Vec<u64>], lanes: Vec<Lane>, emit: Emit) -> Result<()> {
        let mut columns: Vec<_> = self.output_keys.iter().map(|&key| self.encoder.decode(key, keys)).collect();
        columns.extend(self.totals.results(lanes)?);
        Batch { rows: keys[0].len(), columns }.split().try_for_each(emit)
    }
}
