//! Finds a text column's distinct values, and gives each row the code of its own.

use std::hash::BuildHasher;

use arrow::array::{Array, BinaryViewArray};
use hashbrown::HashTable;
use staffa_common::prefetch;

/// Offsets into a dictionary must fit 31 bits.
const MAX_DICTIONARY_BYTES: usize = i32::MAX as usize;
/// Text of up to this length is all in its view.
const INLINE_BYTES: u32 = 12;
/// Rows are hashed this many at a time. Sorted rows' text lies all over memory, so it is asked for ahead.
const HASHED_ROWS: usize = 128;
/// If most of this many first rows differ, room is made for the rest to differ too.
const SAMPLED_ROWS: usize = 32 * HASHED_ROWS;
/// Short values are first looked for in a table that keeps one for each hash.
const RECENT_VIEWS: usize = 2048;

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
    // No view is all ones.
    let mut recent = vec![(u128::MAX, 0); array.len().next_power_of_two().min(RECENT_VIEWS)];
    let (mut tags, mut long_rows) = ([0; HASHED_ROWS], [0; HASHED_ROWS]);
    for views in array.views().chunks(HASHED_ROWS) {
        let (first, mut count) = (codes.len(), 0);
        for (offset, &view) in views.iter().enumerate() {
            long_rows[count] = offset;
            count += usize::from(view as u32 > INLINE_BYTES);
        }
        for text in long_rows[..count].iter().map(|offset| array.value(first + offset)) {
            prefetch(text, 0);
            prefetch(text, text.len() - 1);
        }
        long_rows[..count]
            .iter()
            .for_each(|&offset| tags[offset] = hasher.hash_one(array.value(first + offset)) as u32);
        if first == SAMPLED_ROWS && entries.entries() > SAMPLED_ROWS / 2 {
            long.reserve(long.len() * (array.len() / SAMPLED_ROWS), |&(tag, _)| spread(tag));
            entries
                .bytes
                .reserve((entries.bytes.len() * (array.len() / SAMPLED_ROWS)).min(array.total_buffer_bytes_used()));
        }
        for ((row, &view), &tag) in (first..).zip(views).zip(&tags) {
            let next = entries.entries() as u32;
            let code = if array.is_null(row) {
                codes.push(0);
                continue;
            } else if view as u32 <= INLINE_BYTES {
                let place = hasher.hash_one(view) as usize & (recent.len() - 1);
                if recent[place].0 != view {
                    recent[place] = (view, *short.entry(view).or_insert(next));
                }
                recent[place].1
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
