//! Reads an object that has the keys and spacing of the one before it, and only plain values. Most objects do.

use std::ops::Range;

use crate::cells::{Cell, CellKind};

/// What lies between the values of a valid object.
#[derive(Default)]
pub(super) struct Pattern {
    /// The text before each value, with the value's column.
    members: Vec<(Gap, Option<usize>)>,
    /// Where the last value ended.
    end: usize,
    /// `None` until the object has proved valid.
    closing: Option<Range<usize>>,
}

struct Gap {
    at: Range<usize>,
    /// Its first 16 bytes, and the mask of those that it has.
    start: u128,
    mask: u128,
}

fn block_at(text: &[u8], at: usize) -> Option<u128> {
    text.get(at..)?.first_chunk().map(|block| u128::from_le_bytes(*block))
}

impl Pattern {
    pub fn start(&mut self, at: usize) {
        self.members.clear();
        (self.end, self.closing) = (at, None);
    }

    pub fn add(&mut self, text: &[u8], value: Range<usize>, column: Option<usize>) {
        let at = std::mem::replace(&mut self.end, value.end)..value.start;
        let mask = u128::MAX >> (8 * (16 - at.len().min(16)));
        self.members.push((Gap { start: block_at(text, at.start).unwrap_or(0) & mask, mask, at }, column));
    }

    pub fn finish(&mut self, end: usize) {
        self.closing = Some(self.end..end);
    }

    /// Sets the cells of the pattern's columns. `text` is valid UTF-8. `None` leaves the object to the parser.
    #[inline]
    pub fn read(&self, text: &[u8], object: Range<usize>, verbatim: &[bool], cells: &mut [Cell]) -> Option<()> {
        let (closing, mut at) = (self.closing.clone()?, object.start);
        for (gap, column) in &self.members {
            let start = at + gap.at.len();
            let has_rest = || gap.at.len() <= 16 || text.get(at..start) == Some(&text[gap.at.clone()]);
            if block_at(text, at)? & gap.mask != gap.start || !has_rest() {
                return None;
            }
            let kind;
            (at, kind) = value_end(text, start)?;
            if let Some(column) = *column {
                cells[column] = match kind {
                    CellKind::Quoted if verbatim[column] => Cell::new(start..at, CellKind::Json),
                    CellKind::Quoted => Cell::new(start + 1..at - 1, kind),
                    _ => Cell::new(start..at, kind),
                };
            }
        }
        text.get(at..object.end).filter(|rest| rest.iter().eq(&text[closing])).map(drop)
    }
}

const ONES: u64 = u64::from_le_bytes([1; 8]);
const TOPS: u64 = 0x80 * ONES;

/// The first place from `at` on whose byte gets its top bit from `marks`. Marks after the first may be wrong.
#[inline]
fn find(text: &[u8], mut at: usize, marks: impl Fn(u64) -> u64) -> Option<usize> {
    loop {
        match marks(u64::from_le_bytes(*text.get(at..)?.first_chunk()?)) & TOPS {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
}

#[inline]
fn digits_end(text: &[u8], start: usize) -> Option<usize> {
    let others = |word: u64| word.wrapping_add(0x46 * ONES) | word.wrapping_sub(0x30 * ONES) | word;
    find(text, start, others).filter(|&end| end > start)
}

/// What follows the value is left to the next gap to check.
#[inline]
fn value_end(text: &[u8], start: usize) -> Option<(usize, CellKind)> {
    let word = |word: &[u8], kind| text[start..].starts_with(word).then_some((start + word.len(), kind));
    match *text.get(start)? {
        b'"' => {
            let below = |word: u64, byte: u64| word.wrapping_sub(byte * ONES) & !word;
            let equal = |word: u64, byte: u8| below(word ^ (u64::from(byte) * ONES), 1);
            let end = find(text, start + 1, |word| equal(word, b'"') | equal(word, b'\\') | below(word, 0x20))?;
            (text[end] == b'"').then_some((end + 1, CellKind::Quoted))
        }
        b'n' => word(b"null", CellKind::Null),
        b't' => word(b"true", CellKind::Json),
        b'f' => word(b"false", CellKind::Json),
        first => {
            let digits = start + usize::from(first == b'-');
            let end = digits_end(text, digits).filter(|&end| (text[digits] != b'0') | (end == digits + 1))?;
            Some((if text[end] == b'.' { digits_end(text, end + 1)? } else { end }, CellKind::Json))
        }
    }
}
