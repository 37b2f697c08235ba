//! Finds the build rows that have a given key.

use std::ops::Range;

use staffa_common::Result;

use crate::execution::Execution;
use crate::keys::{KeyEncoder, KeyTable, Purpose};
use crate::memory::Charge;
use crate::plan::Slot;
use crate::relation::Relation;
use crate::scatter::ByOwner;
use crate::simd::set_rows;
use crate::vector::{MAX_BATCH_ROWS, Vector, gather};

/// A ranked bitmap may be this long whatever it holds, and longer at this many bits a row.
const FREE_BITS: u64 = 1 << 16;
const BITS_PER_ROW: u64 = 256;
/// A key's rows are copied this many at a time and then cut, which saves a mispredicted loop.
const SHORT_RUN: usize = 8;

/// Numbers the distinct keys.
enum Numbering {
    /// For dense keys. Each word has 32 bits of a bitmap, and above them the count of bits set before it.
    Ranked(Vec<u64>),
    Hashed(KeyTable),
}

enum RowsByKey {
    /// Each key's number is its one row.
    Same,
    Unique(Vec<u32>),
    /// The rows of key `n` are `rows[starts[n]..starts[n + 1]]`.
    Many {
        starts: Vec<u32>,
        rows: Vec<u32>,
    },
}

pub struct JoinIndex {
    encoder: KeyEncoder,
    numbering: Numbering,
    rows: RowsByKey,
    /// The most rows that any key has.
    pub max_matches: u64,
    _charge: Charge,
}

impl JoinIndex {
    pub fn new(build: &Relation, keys: &[Slot], null_is_key: bool, execution: &Execution) -> Result<Self> {
        let budget = &execution.memory;
        let shapes: Vec<_> = keys.iter().map(|&slot| build.layout.shape(slot)).collect();
        let encoder = KeyEncoder::new(&shapes, Purpose::Join { null_is_key }, budget)?;
        let count = build.rows.rows;
        let dense_domain = encoder.domain().filter(|&domain| is_dense(domain, count));
        let numbering_bytes = dense_domain.map_or(count * (16 + encoder.words() * 8), |domain| domain as usize / 4);
        let charge = Charge::of(budget, numbering_bytes + count * (16 + encoder.words() * 8))?;

        let columns = build.rows.select(&build.layout.positions(keys.iter().copied()));
        let mut mask = vec![1; count];
        columns.columns.iter().filter(|_| !null_is_key).for_each(|column| column.mask_nulls(&mut mask));
        let keyed_rows = set_rows(&mask);
        let batches = columns.keep(&keyed_rows);
        let words = batches.split().map(|batch| encoder.encode(&batch.columns.iter().collect::<Vec<_>>(), batch.rows));
        let mut numbers = Vec::with_capacity(keyed_rows.len());
        let (numbering, distinct) = match dense_domain {
            Some(domain) => {
                let keys = words.map(|words| Ok(words?.swap_remove(0))).collect::<Result<Vec<_>>>()?;
                let (bitmap, distinct) = ranked_bitmap(&keys, domain);
                keys.iter().for_each(|keys| numbers.extend(keys.iter().map(|&key| rank(&bitmap, key))));
                (Numbering::Ranked(bitmap), distinct)
            }
            None => {
                let mut table = KeyTable::new(encoder.words());
                table.reserve(keyed_rows.len());
                for words in words {
                    execution.check_cancelled()?;
                    numbers.extend(table.insert(&words?));
                }
                let distinct = table.entries();
                (Numbering::Hashed(table), distinct)
            }
        };
        let (rows, max_matches) = rows_by_key(&numbers, &keyed_rows, distinct);
        Ok(Self { encoder, numbering, rows, max_matches, _charge: charge })
    }

    /// The probe rows that have a match, and the number of each one's key.
    pub fn find(&self, keys: &[&Vector], rows: usize) -> Result<(Vec<u32>, Vec<u32>)> {
        let mut mask = vec![1; rows];
        let words = self.encoder.probe(keys, &mut mask)?;
        Ok(match &self.numbering {
            Numbering::Ranked(bitmap) => {
                let keys = &words[0];
                mask.iter_mut()
                    .zip(keys)
                    .for_each(|(keep, &key)| *keep &= (bitmap[key as usize / 32] >> (key % 32)) as u8);
                let matched = set_rows(&mask);
                let numbers = matched.iter().map(|&row| rank(bitmap, keys[row as usize])).collect();
                (matched, numbers)
            }
            Numbering::Hashed(table) => {
                let mut matched = set_rows(&mask);
                let numbers = table.find(&words, &mut matched);
                (matched, numbers)
            }
        })
    }

    /// Calls `pairs` with probe rows and the build row that each meets, a batch at a time. Of a key's build rows,
    /// only those at `ranks` are paired.
    pub fn for_each_pairing(
        &self,
        found: &[u32],
        numbers: &[u32],
        ranks: Range<usize>,
        mut pairs: impl FnMut(&[u32], &[u32]) -> Result<()>,
    ) -> Result<()> {
        const PAIRS: usize = MAX_BATCH_ROWS / 2;

        let (starts, rows) = match &self.rows {
            _ if found.is_empty() => return Ok(()),
            RowsByKey::Same => return pairs(found, numbers),
            RowsByKey::Unique(rows) => return pairs(found, &gather(rows, numbers)),
            RowsByKey::Many { starts, rows } => (starts, rows),
        };
        let (mut probe_rows, mut build_rows, mut filled) = (vec![0; PAIRS + SHORT_RUN], vec![0; PAIRS + SHORT_RUN], 0);
        for (&probe_row, &number) in found.iter().zip(numbers) {
            let (first, end) = (starts[number as usize] as usize, starts[number as usize + 1] as usize);
            let (mut next, end) = (first + ranks.start, end.min(first.saturating_add(ranks.end)));
            while next < end {
                probe_rows[filled..][..SHORT_RUN].fill(probe_row);
                build_rows[filled..][..SHORT_RUN].copy_from_slice(&rows[next..][..SHORT_RUN]);
                filled += SHORT_RUN.min(end - next);
                next += SHORT_RUN;
                if filled >= PAIRS {
                    pairs(&probe_rows[..filled], &build_rows[..filled])?;
                    filled = 0;
                }
            }
        }
        if filled == 0 { Ok(()) } else { pairs(&probe_rows[..filled], &build_rows[..filled]) }
    }

    /// The first build row of a key.
    pub fn first_row(&self, number: u32) -> u32 {
        match &self.rows {
            RowsByKey::Same => number,
            RowsByKey::Unique(rows) => rows[number as usize],
            RowsByKey::Many { starts, rows } => rows[starts[number as usize] as usize],
        }
    }
}

fn is_dense(domain: u64, rows: usize) -> bool {
    domain <= FREE_BITS + rows as u64 * BITS_PER_ROW
}

/// An index on one of several keys, if that key is dense and leaves few rows for the others to tell apart.
/// It needs no hashing, and keeps the order of rows that come sorted.
pub fn index_on_one_key(build: &Relation, keys: &[Slot], execution: &Execution) -> Result<Option<(usize, JoinIndex)>> {
    const MAX_MATCHES: u64 = 8;
    const CACHED_ROWS: usize = 1 << 14;
    let rows = build.rows.rows;
    let spans = keys.iter().enumerate().filter_map(|(key, &slot)| Some((key, build.layout.shape(slot).range()?)));
    let usable = spans
        .map(|(key, (min, max))| (key, max.abs_diff(min)))
        .filter(|&(_, span)| is_dense(span, rows) && span >= rows as u64 / MAX_MATCHES);
    let Some((key, _)) = usable.max_by_key(|&(_, span)| span).filter(|_| keys.len() > 1 && rows > CACHED_ROWS) else {
        return Ok(None);
    };
    let index = JoinIndex::new(build, &keys[key..=key], false, execution)?;
    Ok((index.max_matches <= MAX_MATCHES).then_some((key, index)))
}

fn ranked_bitmap(keys: &[Vec<u64>], domain: u64) -> (Vec<u64>, usize) {
    let mut bitmap = vec![0u64; domain.div_ceil(32) as usize];
    keys.iter().flatten().for_each(|&key| bitmap[key as usize / 32] |= 1 << (key % 32));
    let mut before = 0;
    for word in &mut bitmap {
        (*word, before) = (*word | before << 32, before + u64::from(word.count_ones()));
    }
    (bitmap, before as usize)
}

#[inline(always)]
fn rank(bitmap: &[u64], key: u64) -> u32 {
    let word = bitmap[key as usize / 32];
    (word >> 32) as u32 + (word as u32 & ((1 << (key % 32)) - 1)).count_ones()
}

fn rows_by_key(numbers: &[u32], keyed_rows: &[u32], distinct: usize) -> (RowsByKey, u64) {
    if distinct == numbers.len() {
        if numbers == keyed_rows {
            return (RowsByKey::Same, 1);
        }
        let mut rows = vec![0; distinct];
        numbers.iter().zip(keyed_rows).for_each(|(&number, &row)| rows[number as usize] = row);
        return (RowsByKey::Unique(rows), 1);
    }
    let ByOwner { mut rows, starts } = ByOwner::new(numbers, distinct);
    let max_matches = starts.windows(2).map(|own| own[1] - own[0]).max().map_or(1, u64::from);
    if keyed_rows.last().is_some_and(|&last| last as usize >= keyed_rows.len()) {
        rows = gather(keyed_rows, &rows);
    }
    rows.extend([0; SHORT_RUN]);
    (RowsByKey::Many { starts, rows }, max_matches)
}
