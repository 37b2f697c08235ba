//! Sorting.
//!
//! As many leading keys as fit are packed above the row number into one integer. Those are split into buckets by their
//! top bits, which threads sort apart. Only rows that are still equal are then compared further.

use std::cmp::Ordering;
use std::sync::Arc;

use parking_lot::Mutex;
use staffa_common::Result;

use crate::execution::Execution;
use crate::keys::{KeyEncoder, KeyTable, Purpose};
use crate::memory::Charge;
use crate::pipeline::Layout;
use crate::plan::{Slot, SortKey};
use crate::relation::Relation;
use crate::scatter::ByOwner;
use crate::simd::set_rows;
use crate::vector::{Batch, Values, Vector, gather};
use crate::workers::{self, thread_count};

const ROW_BITS: u32 = u32::BITS;
const KEY_BITS: u32 = u128::BITS - ROW_BITS;
/// Fewer rows than this are sorted as one bucket.
const BUCKETED_ROWS: usize = 1 << 15;
const BUCKET_BITS: u32 = 8;

/// Keys that bring equal values together, in any order.
pub fn grouping_keys(slots: &[Slot]) -> Vec<SortKey> {
    slots.iter().map(|&slot| SortKey { slot, descending: false, nulls_first: true }).collect()
}

/// The key columns of some rows.
pub struct RowOrder(Vec<(Vector, SortKey)>);

impl RowOrder {
    pub fn new(rows: &Batch, layout: &Layout, keys: &[SortKey]) -> Self {
        Self(keys.iter().map(|key| (rows.columns[layout.position(key.slot)].clone(), *key)).collect())
    }

    /// The first row, each row that differs from the one before it, and then the end.
    pub fn run_starts(&self, rows: usize) -> Vec<u32> {
        fn mark<T: Copy>(flags: &mut [u8], values: &[T], differ: impl Fn(T, T) -> bool) {
            flags
                .iter_mut()
                .zip(values.iter().zip(&values[1..]))
                .for_each(|(flag, (&before, &own))| *flag |= u8::from(differ(before, own)));
        }
        let mut flags = vec![0; rows + 1];
        (flags[0], flags[rows]) = (1, 1);
        for own @ (column, _) in self.0.iter().filter(|_| rows > 1) {
            match (&column.values, &column.nulls) {
                (Values::Int(values), None) => mark(&mut flags[1..], values, |before, own| before != own),
                _ => {
                    let order = Self(vec![own.clone()]);
                    (1..rows as u32)
                        .for_each(|row| flags[row as usize] |= u8::from(order.compare(row - 1, row).is_ne()));
                }
            }
        }
        set_rows(&flags)
    }

    pub fn compare(&self, left: u32, right: u32) -> Ordering {
        self.compare_with(left, self, right)
    }

    /// `other` must hold its values in the same way.
    pub fn compare_with(&self, left: u32, other: &Self, right: u32) -> Ordering {
        let (left, right) = (left as usize, right as usize);
        let by_key = |((own, key), (other, _)): (&(Vector, SortKey), &(Vector, SortKey))| match (
            own.is_valid(left),
            other.is_valid(right),
        ) {
            (true, true) => {
                let ascending = match (&own.values, &other.values) {
                    (Values::Int(own), Values::Int(other)) => own[left].cmp(&other[right]),
                    (Values::Wide(own), Values::Wide(other)) => own[left].cmp(&other[right]),
                    (Values::Float(own), Values::Float(other)) => (own[left] + 0.0).total_cmp(&(other[right] + 0.0)),
                    _ => own.bytes(left).cmp(other.bytes(right)),
                };
                if key.descending { ascending.reverse() } else { ascending }
            }
            (left, right) if key.nulls_first => left.cmp(&right),
            (left, right) => right.cmp(&left),
        };
        self.0.iter().zip(&other.0).map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// The first bytes of `text`, padded with zeros.
fn head<const BYTES: usize>(text: &[u8]) -> [u8; BYTES] {
    text.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)))
}

/// For each row, a number that never sorts against the key. Rows that differ may get the same one.
/// The first `skipped` bytes of text are left out, so all rows must share them.
pub fn key_prefixes(column: &Vector, key: &SortKey, skipped: usize) -> Vec<i64> {
    let mut prefixes: Vec<i64> = match &column.values {
        Values::Int(_) | Values::Float(_) => column.ordered().to_vec(),
        Values::Wide(values) => {
            values.iter().map(|&value| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64).collect()
        }
        Values::Text(codes, _) => {
            (0..codes.len()).map(|row| i64::from_be_bytes(head(&column.bytes(row)[skipped..])) ^ i64::MIN).collect()
        }
    };
    if key.descending {
        prefixes.iter_mut().for_each(|prefix| *prefix = !*prefix);
    }
    column.null_rows().for_each(|row| prefixes[row] = if key.nulls_first { i64::MIN } else { i64::MAX });
    prefixes
}

/// Each row's place among the dictionary's distinct entries, if those are few enough to be worth sorting.
fn text_ranks(column: &Vector) -> Option<Vector> {
    let Values::Text(codes, dictionary) = &column.values else { return None };
    if dictionary.entries() > codes.len() / 4 {
        return None;
    }
    let entry = |code: u32| dictionary.values().value(code as usize);
    let mut sorted: Vec<u32> = (0..dictionary.entries() as u32).collect();
    sorted.sort_unstable_by_key(|&code| entry(code));
    let mut ranks = vec![0; sorted.len()];
    for (equal, rank) in sorted.chunk_by(|&left, &right| entry(left) == entry(right)).zip(0..) {
        equal.iter().for_each(|&code| ranks[code as usize] = rank);
    }
    Some(Vector::int(gather(&ranks, codes), column.nulls.clone()))
}

fn shared_bytes(column: &Vector) -> usize {
    let Values::Text(codes, _) = &column.values else { return 0 };
    let (first, mut shared) = (column.bytes(0), usize::MAX);
    for row in (0..codes.len()).take_while(|_| !first.is_empty()) {
        shared = first.iter().zip(column.bytes(row)).take(shared).take_while(|(left, right)| left == right).count();
        if shared == 0 {
            break;
        }
    }
    shared.min(first.len())
}

/// Each row's packed keys, the bits that they take, and how many keys they settle.
fn pack(order: &RowOrder, rows: usize) -> (Vec<u128>, u32, usize) {
    let mut packed = vec![0u128; rows];
    let (mut used_bits, mut settled_keys) = (0, 0);
    for (column, key) in &order.0 {
        let ranks = text_ranks(column);
        let column = ranks.as_ref().unwrap_or(column);
        let prefixes = key_prefixes(&Vector { values: column.values.clone(), nulls: None }, key, shared_bytes(column));
        let (min, max) =
            prefixes.iter().fold((i64::MAX, i64::MIN), |(min, max), &prefix| (min.min(prefix), max.max(prefix)));
        // One number below all the values and one above them are kept for NULLs.
        let top = u128::from(max.abs_diff(min)) + 2;
        let bits = u128::BITS - top.leading_zeros();
        if used_bits + bits > KEY_BITS {
            break;
        }
        used_bits += bits;
        let of_null = if key.nulls_first { 0 } else { top };
        for (row, (packed, prefix)) in packed.iter_mut().zip(prefixes).enumerate() {
            *packed =
                *packed << bits | if column.is_valid(row) { u128::from(prefix.abs_diff(min)) + 1 } else { of_null };
        }
        if !matches!(column.values, Values::Int(_) | Values::Float(_)) {
            break;
        }
        settled_keys += 1;
    }
    packed.iter_mut().zip(0..).for_each(|(packed, row)| *packed = *packed << ROW_BITS | row);
    (packed, used_bits, settled_keys)
}

fn ties(packed: &mut [u128]) -> impl Iterator<Item = &mut [u128]> {
    packed.chunk_by_mut(|left, right| left >> ROW_BITS == right >> ROW_BITS).filter(|tied| tied.len() > 1)
}

/// Sorts one bucket. `rest` holds the keys that packing did not settle.
fn sort_bucket(packed: &mut [u128], rest: &RowOrder, execution: &Execution) -> Result<()> {
    const STEP_BYTES: usize = 11;
    const FEW_ROWS: usize = 8;
    packed.sort_unstable();
    let Some((column, key)) = rest.0.first() else { return Ok(()) };
    // Many rows with text are told apart a few bytes at a time, which reads each string far less often than comparing.
    let mut pending: Vec<(&mut [u128], Option<usize>)> = ties(packed).map(|tied| (tied, Some(0))).collect();
    while let Some((tied, offset)) = pending.pop() {
        let is_text = matches!(column.values, Values::Text(..)) && tied.len() > FEW_ROWS;
        let Some(offset) = offset.filter(|_| is_text && tied.iter().all(|&row| column.is_valid(row as u32 as usize)))
        else {
            tied.sort_by(|&left, &right| rest.compare(left as u32, right as u32));
            continue;
        };
        execution.check_cancelled()?;
        for packed in tied.iter_mut() {
            let text = &column.bytes(*packed as u32 as usize)[offset..];
            let mut step: [u8; 16] = head(text);
            step[STEP_BYTES] = text.len().min(STEP_BYTES + 1) as u8;
            let step = if key.descending { !u128::from_be_bytes(step) } else { u128::from_be_bytes(step) };
            *packed = step >> ROW_BITS << ROW_BITS | u128::from(*packed as u32);
        }
        tied.sort_unstable();
        pending.extend(ties(tied).map(|tied| {
            let next = Some(offset + STEP_BYTES).filter(|&next| next < column.bytes(tied[0] as u32 as usize).len());
            (tied, next)
        }));
    }
    Ok(())
}

/// The rows of each partition together, and in order within it. Also gives where each starts, and the last ends.
pub fn sorted_within(
    relation: &Relation,
    partition: &[Slot],
    keys: &[SortKey],
    execution: &Arc<Execution>,
) -> Result<(Vec<u32>, Vec<u32>)> {
    let shapes = Vec::from_iter(partition.iter().map(|&slot| relation.layout.shape(slot)));
    let encoder = KeyEncoder::new(&shapes, Purpose::Group, &execution.memory)?;
    let (mut table, mut numbers) = (KeyTable::new(encoder.words()), Vec::with_capacity(relation.rows.rows));
    let _charge = Charge::of(&execution.memory, relation.rows.rows * 2 * size_of::<u128>())?;
    for batch in relation.rows.select(&relation.layout.positions(partition.iter().copied())).split() {
        numbers.extend(table.insert(&encoder.encode(&Vec::from_iter(&batch.columns), batch.rows)?));
    }
    let ByOwner { mut rows, starts } = ByOwner::new(&numbers, table.entries());
    if keys.is_empty() || table.entries() == rows.len() {
        return Ok((rows, starts));
    }
    let mut order = RowOrder::new(&relation.rows, &relation.layout, keys);
    let (packed, _, settled_keys) = pack(&order, rows.len());
    let mut packed = gather(&packed, &rows);
    order.0.drain(..settled_keys);
    for own in starts.windows(2).filter(|own| own[1] - own[0] > 1) {
        sort_bucket(&mut packed[own[0] as usize..own[1] as usize], &order, execution)?;
    }
    rows.iter_mut().zip(packed).for_each(|(row, packed)| *row = packed as u32);
    Ok((rows, starts))
}

/// The rows in order. Ties keep their order.
pub fn sorted_rows(relation: &Relation, keys: &[SortKey], execution: &Arc<Execution>) -> Result<Vec<u32>> {
    let rows = relation.rows.rows;
    if rows < 2 {
        return Ok((0..rows as u32).collect());
    }
    let _charge = Charge::of(&execution.memory, rows * 2 * size_of::<u128>())?;
    let mut order = RowOrder::new(&relation.rows, &relation.layout, keys);
    let (mut packed, used_bits, settled_keys) = pack(&order, rows);
    order.0.drain(..settled_keys);
    if rows < BUCKETED_ROWS {
        sort_bucket(&mut packed, &order, execution)?;
        return Ok(packed.into_iter().map(|packed| packed as u32).collect());
    }
    let bucket_of = |packed: u128| usize::from((packed >> (ROW_BITS + used_bits.saturating_sub(BUCKET_BITS))) as u8);
    let mut sizes = [0; 1 << BUCKET_BITS];
    packed.iter().for_each(|&packed| sizes[bucket_of(packed)] += 1);
    let mut buckets = sizes.map(Vec::with_capacity);
    packed.into_iter().for_each(|packed| buckets[bucket_of(packed)].push(packed));
    let (buckets, execution) = (Arc::new(buckets.map(Mutex::new)), execution.clone());
    let shared = buckets.clone();
    let payer = execution.payer();
    let sort = move |(): &mut (), bucket: usize| {
        execution.go_on().and_then(|()| sort_bucket(&mut shared[bucket].lock(), &order, &execution))
    };
    workers::run(payer, 0..buckets.len(), vec![(); thread_count()], Arc::new(sort))?;
    let mut sorted = Vec::with_capacity(rows);
    buckets.iter().for_each(|bucket| sorted.extend(bucket.lock().iter().map(|&packed| packed as u32)));
    Ok(sorted)
}
