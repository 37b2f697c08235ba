//! Finds a text column's distinct values, and gives each row the code of its own.

use std::hash::BuildHasher;

use arrow::array::{Array, BinaryViewArray};
use hashbrown::HashTable;

/// Offsets into a dictionary must fit 31 bits.
const MAX_DICTIONARY_BYTES: usize = i32::MAX as usize;
/// Text of up to this length is all in its view.
const INLINE_BYTES: u32 = 12;
/// Rows are hashed this many at a time. Sorted rows' text lies all over memory, and that loop overlaps the misses.
const HASHED_ROWS: usize = 256;

/// Distinct values, end to end.
pub(crate) struct Entries {
    pub bytes: Vec<u8>,
    /// Where each starts, and then where the last ends.
    starts: Vec<u32>,
}

impl Entries {
    pub fn entries(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn entry(&self, code: usize) -> &[u8] {
        &self.bytes[self.starts[code] as usize..self.starts[code + 1] as usize]
    }

    fn push(&mut self, text: &[u8]) -> Option<()> {
        self.bytes.extend_from_slice(text);
        (self.bytes.len() <= MAX_DICTIONARY_BYTES).then(|| self.starts.push(self.bytes.len() as u32))
    }
}

/// Codes count up in order of first appearance, so unique or sorted text packs to almost nothing.
/// `None` if the distinct values are too long in all.
pub(crate) fn assign_codes(array: &BinaryViewArray) -> Option<(Vec<i64>, Entries)> {
    let hasher = foldhash::fast::RandomState::default();
    let spread = |tag: u32| u64::from(tag).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (mut codes, mut entries) = (Vec::with_capacity(array.len()), Entries { bytes: Vec::new(), starts: vec![0] });
    let (mut short, mut long) = (foldhash::HashMap::<u128, u32>::default(), HashTable::<(u32, u32)>::new());
    let mut tags = [0; HASHED_ROWS];
    for views in array.views().chunks(HASHED_ROWS) {
        let rows = (codes.len()..).zip(views);
        for ((row, _), tag) in rows.clone().zip(&mut tags).filter(|((_, view), _)| **view as u32 > INLINE_BYTES) {
            *tag = hasher.hash_one(array.value(row)) as u32;
        }
        for ((row, &view), &tag) in rows.zip(&tags) {
            let next = entries.entries() as u32;
            let code = if array.is_null(row) {
                codes.push(0);
                continue;
            } else if view as u32 <= INLINE_BYTES {
                *short.entry(view).or_insert(next)
            } else {
                let is_match =
                    |&(other, code): &(u32, u32)| other == tag && entries.entry(code as usize) == array.value(row);
                long.entry(spread(tag), is_match, |&(tag, _)| spread(tag)).or_insert((tag, next)).get().1
            };
            if code == next {
                entries.push(array.value(row))?;
            }
            codes.push(code.into());
        }
    }
    if entries.entries() == 0 {
        entries.push(b"")?; // for the slots of NULLs to point at
    }
    Some((codes, entries))
}
