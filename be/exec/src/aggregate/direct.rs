//! Grouping with no hash table: a group's key is its place in each thread's arrays.

use std::sync::Arc;

use staffa_common::Result;

use super::lanes::{Addends, Groups, Lane, sketch_bytes};
use super::{Grouping, MORSEL_SKETCH_BYTES};
use crate::execution::Execution;
use crate::memory::Charge;
use crate::pipeline::{Emit, Feed, Pipeline, Source};
use crate::simd::set_rows;
use crate::vector::Batch;

const MORSEL_KEYS: usize = 1 << 14;
/// With this few groups, neighbouring rows would wait on each other's totals. So each group has several.
const FEW_KEYS: u64 = 256;
const COPIES: usize = 4;

struct Arrays {
    lanes: Vec<Lane>,
    length: usize,
    charge: Charge,
}

struct Finished {
    grouping: Arc<Grouping>,
    threads: Vec<Arrays>,
    keys: usize,
    morsel_keys: usize,
    copies: usize,
    row_counts: usize,
}

/// Without a `domain`, the arrays grow as keys appear. Also gives a bound on the number of groups.
pub fn aggregate(
    execution: &Arc<Execution>,
    input: &Pipeline,
    grouping: Arc<Grouping>,
    domain: Option<u64>,
    row_counts: usize,
) -> Result<(Feed, u64)> {
    let copies = if domain.is_some_and(|domain| (2..=FEW_KEYS).contains(&domain)) && !grouping.totals.has_sketches() {
        COPIES
    } else {
        1
    };
    let new_arrays =
        || Arrays { lanes: grouping.totals.new_lanes(0), length: 0, charge: Charge::new(&execution.memory) };
    let shared = grouping.clone();
    let mut threads =
        input.drain(execution, new_arrays, move |arrays, _, batch| add(&shared, arrays, &batch, domain, copies))?;
    let longest = threads.iter().map(|arrays| arrays.length).max().unwrap_or(0);
    // With no keys there is one group even if there are no rows.
    let keys = if grouping.key_positions.is_empty() { 1 } else { longest / copies };
    let max_groups = (keys as u64).min(input.max_rows).max(1);
    let sketch_bytes: usize = threads.iter_mut().map(|arrays| sketch_bytes(&mut arrays.lanes)).sum();
    let morsel_keys = (keys / (sketch_bytes / MORSEL_SKETCH_BYTES + 1)).clamp(1, MORSEL_KEYS);
    Ok((Feed::new(Finished { grouping, threads, keys, morsel_keys, copies, row_counts }), max_groups))
}

fn add(grouping: &Grouping, arrays: &mut Arrays, batch: &Batch, domain: Option<u64>, copies: usize) -> Result<()> {
    let places: Vec<u32> = match domain {
        Some(1) => Vec::new(),
        Some(domain) if copies > 1 => {
            let keys = grouping.keys(batch)?.swap_remove(0).into_iter().zip(0u32..u32::MAX);
            keys.map(|(key, row)| key as u32 + row % COPIES as u32 * domain as u32).collect()
        }
        _ => grouping.keys(batch)?[0].iter().map(|&key| key as u32).collect(),
    };
    let length = domain.map_or_else(
        || places.iter().fold(0, |max, &place| place.max(max)) as usize + 1,
        |domain| domain as usize * copies,
    );
    let charge_for = |arrays: &mut Arrays, length: usize| {
        arrays.charge.set(length * grouping.totals.bytes_per_group() + sketch_bytes(&mut arrays.lanes))
    };
    if length > arrays.length {
        charge_for(arrays, length)?;
        grouping.totals.resize(&mut arrays.lanes, length);
        arrays.length = length;
    }
    let groups = if places.is_empty() { Groups::One(batch.rows) } else { Groups::Each(&places) };
    grouping.fold(&mut arrays.lanes, groups, &grouping.totals.addends(batch), 0..batch.rows)?;
    if grouping.totals.has_sketches() { charge_for(arrays, arrays.length) } else { Ok(()) }
}

impl Source for Finished {
    fn morsels(&self) -> usize {
        self.keys.div_ceil(self.morsel_keys)
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        let totals = &self.grouping.totals;
        let first = morsel * self.morsel_keys;
        let keys = self.morsel_keys.min(self.keys - first);
        let mut lanes = totals.new_lanes(keys);
        for arrays in &self.threads {
            for start in (0..self.copies).map(|copy| first + copy * self.keys).filter(|&start| start < arrays.length) {
                let places = start..arrays.length.min(start + keys);
                if matches!(arrays.lanes[self.row_counts].addends(places.clone()), Addends::Int(counts) if counts.iter().all(|&count| count == 0))
                {
                    continue;
                }
                for ((lane, own), plan) in lanes.iter_mut().zip(&arrays.lanes).zip(&totals.lanes) {
                    lane.fold(plan.fold, Groups::InOrder(places.len()), own.addends(places.clone()))?;
                }
            }
        }
        let Lane::Int(counts) = &lanes[self.row_counts] else { unreachable!("rows are counted in 64 bits") };
        let is_ungrouped = self.grouping.key_positions.is_empty();
        let present = set_rows(&counts.iter().map(|&count| u8::from(count > 0 || is_ungrouped)).collect::<Vec<_>>());
        let keys = present.iter().map(|&place| first as u64 + u64::from(place)).collect();
        self.grouping.emit(&[keys], lanes.into_iter().map(|lane| lane.gather(&present)).collect(), emit)
    }
}
