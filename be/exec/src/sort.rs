//! Sorting, and the ranking window functions that follow from it.

use std::cmp::Ordering;

use staffa_common::DataType;

use crate::plan::{Rank, Ranking, Slot, SortKey};
use crate::relation::Relation;
use crate::vector::{Shape, Values, Vector};

/// Keys that bring equal values together, in any order.
pub fn grouping_keys(slots: &[Slot]) -> Vec<SortKey> {
    slots.iter().map(|&slot| SortKey { slot, descending: false, nulls_first: true }).collect()
}

/// Compares two rows of a relation by some keys.
pub struct RowOrder<'a>(Vec<(&'a Vector, SortKey)>);

impl<'a> RowOrder<'a> {
    pub fn new(relation: &'a Relation, keys: &[SortKey]) -> Self {
        Self(keys.iter().map(|key| (relation.column(key.slot), *key)).collect())
    }

    pub fn compare(&self, left: u32, right: u32) -> Ordering {
        let (left, right) = (left as usize, right as usize);
        let by_key = |(column, key): &(&Vector, SortKey)| match (column.is_valid(left), column.is_valid(right)) {
            (true, true) => {
                let ascending = match &column.values {
                    Values::Int(values) => values[left].cmp(&values[right]),
                    Values::Wide(values) => values[left].cmp(&values[right]),
                    Values::Float(values) => (values[left] + 0.0).total_cmp(&(values[right] + 0.0)),
                    Values::Text(codes, _) if codes[left] == codes[right] => Ordering::Equal,
                    Values::Text(codes, entries) => {
                        entries.values().value(codes[left] as usize).cmp(entries.values().value(codes[right] as usize))
                    }
                };
                if key.descending { ascending.reverse() } else { ascending }
            }
            (left, right) if key.nulls_first => left.cmp(&right),
            (left, right) => right.cmp(&left),
        };
        self.0.iter().map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// For each row, a number that never sorts against the key. Rows that differ may get the same one.
pub fn key_prefixes(column: &Vector, key: &SortKey) -> Vec<i64> {
    let mut prefixes: Vec<i64> = match &column.values {
        Values::Int(_) | Values::Float(_) => column.ordered().to_vec(),
        Values::Wide(values) => {
            values.iter().map(|&value| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64).collect()
        }
        Values::Text(codes, dictionary) => {
            let prefix = |&code: &u32| {
                let (text, mut bytes) = (dictionary.values().value(code as usize), [0; 8]);
                bytes.iter_mut().zip(text).for_each(|(byte, own)| *byte = *own);
                i64::from_be_bytes(bytes) ^ i64::MIN
            };
            codes.iter().map(prefix).collect()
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
    if dictionary.entries() > codes.len() {
        return None;
    }
    let entry = |code: u32| dictionary.values().value(code as usize);
    let mut sorted: Vec<u32> = (0..dictionary.entries() as u32).collect();
    sorted.sort_unstable_by_key(|&code| entry(code));
    let mut ranks = vec![0; sorted.len()];
    for (equal, rank) in sorted.chunk_by(|&left, &right| entry(left) == entry(right)).zip(0..) {
        equal.iter().for_each(|&code| ranks[code as usize] = rank);
    }
    Some(Vector::int(crate::vector::gather(&ranks, codes), column.nulls.clone()))
}

/// The rows in order. Ties keep their order.
///
/// As many leading keys as fit are packed above the row number into one integer, and those are sorted.
/// Only rows that are still equal are then compared key by key.
pub fn sorted_rows(relation: &Relation, keys: &[SortKey]) -> Vec<u32> {
    const ROW_BITS: u32 = u32::BITS;
    let mut packed = vec![0u128; relation.rows.rows];
    let (mut free_bits, mut settled_keys) = (u128::BITS - ROW_BITS, 0);
    for key in keys {
        let column = relation.column(key.slot);
        let ranks = text_ranks(column);
        let column = ranks.as_ref().unwrap_or(column);
        let prefixes = key_prefixes(&Vector { values: column.values.clone(), nulls: None }, key);
        let min = prefixes.iter().copied().min().unwrap_or(0);
        let span = prefixes.iter().map(|prefix| prefix.abs_diff(min)).max().unwrap_or(0);
        // One number below all the values and one above them are kept for NULLs.
        let top = u128::from(span) + 2;
        let bits = u128::BITS - top.leading_zeros();
        if bits > free_bits {
            break;
        }
        free_bits -= bits;
        for (row, (packed, prefix)) in packed.iter_mut().zip(prefixes).enumerate() {
            let of_null = if key.nulls_first { 0 } else { top };
            *packed =
                *packed << bits | if column.is_valid(row) { u128::from(prefix.abs_diff(min)) + 1 } else { of_null };
        }
        if !matches!(column.values, Values::Int(_) | Values::Float(_)) {
            break;
        }
        settled_keys += 1;
    }
    packed.iter_mut().zip(0..).for_each(|(packed, row)| *packed = *packed << ROW_BITS | row);
    packed.sort_unstable();
    if settled_keys < keys.len() {
        let rest = RowOrder::new(relation, &keys[settled_keys..]);
        for tied in packed.chunk_by_mut(|left, right| left >> ROW_BITS == right >> ROW_BITS) {
            tied.sort_by(|&left, &right| rest.compare(left as u32, right as u32));
        }
    }
    packed.into_iter().map(|packed| packed as u32).collect()
}

/// The ranking of each of `rows`, which are sorted by `partition` and then by `order`.
pub fn rankings(ranking: Ranking, rows: &[u32], partition: &RowOrder, order: &RowOrder) -> Vec<i64> {
    let mut ranks = Vec::with_capacity(rows.len());
    for rows in rows.chunk_by(|&left, &right| partition.compare(left, right).is_eq()) {
        let are_peers = |&left: &u32, &right: &u32| ranking != Ranking::RowNumber && order.compare(left, right).is_eq();
        let mut rank = 1;
        for peers in rows.chunk_by(are_peers) {
            ranks.extend(std::iter::repeat_n(rank, peers.len()));
            rank += if ranking == Ranking::DenseRank { 1 } else { peers.len() as i64 };
        }
    }
    ranks
}

/// Sorts `relation` by the window and adds its functions' columns.
pub fn add_rankings(mut relation: Relation, plan: &Rank) -> Relation {
    let partition = grouping_keys(&plan.partition);
    let rows = sorted_rows(&relation, &[&partition[..], &plan.order].concat());
    let (partition, order) = (RowOrder::new(&relation, &partition), RowOrder::new(&relation, &plan.order));
    let columns: Vec<_> =
        plan.functions.iter().map(|&(ranking, slot)| (slot, rankings(ranking, &rows, &partition, &order))).collect();
    relation.rows = relation.rows.take(&rows);
    for (slot, ranks) in columns {
        relation.add_column(slot, &Shape::of_type(DataType::BigInt), Vector::int(ranks, None));
    }
    relation
}
