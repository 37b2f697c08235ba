//! Reads an object that has the keys and spacing of the one before it, and only plain values. Most objects do.

use std::ops::Range;

use wide::u8x32;

use crate::cells::{Cell, CellKind, TextRows};

/// So many are read side by side.
const MAX_OBJECTS: usize = 32;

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
    /// Its first 32 bytes, and a mask of those that it has.
    start: u8x32,
    mask: u32,
}

/// The pattern reads this many bytes at a time.
pub(super) const BLOCK_BYTES: usize = 32;

#[inline(always)]
fn block_at(text: &[u8], at: usize) -> Option<u8x32> {
    text.get(at..)?.first_chunk().copied().map(u8x32::from_array)
}

impl Pattern {
    pub fn start(&mut self, at: usize) {
        self.members.clear();
        (self.end, self.closing) = (at, None);
    }

    pub fn add(&mut self, text: &[u8], value: Range<usize>, column: Option<usize>) {
        let at = std::mem::replace(&mut self.end, value.end)..value.start;
        let mask = !u32::MAX.unbounded_shl(at.len() as u32);
        self.members.push((Gap { start: block_at(text, at.start).unwrap_or_default(), mask, at }, column));
    }

    pub fn finish(&mut self, end: usize) {
        self.closing = Some(self.end..end);
    }

    /// Adds the first of `objects` to `rows`, as many as fit the pattern, and gives their number. `text` is valid UTF-8.
    ///
    /// Each member must wait to learn where the one before it ends. So it is read in every object before the next is.
    pub fn read(&self, text: &[u8], objects: &[(Range<usize>, u64)], verbatim: &[bool], rows: &mut TextRows) -> usize {
        let Some(closing) = self.closing.clone() else { return 0 };
        let (mut places, mut count) = ([0; MAX_OBJECTS], objects.len().min(MAX_OBJECTS));
        places.iter_mut().zip(objects).for_each(|(at, (object, _))| *at = object.start);
        let mut cells = [Cell::ABSENT; MAX_OBJECTS];
        for (gap, column) in &self.members {
            let is_verbatim = column.is_some_and(|column| verbatim[column]);
            let mut read = places[..count].iter_mut().zip(&mut cells);
            count = read.position(|(at, cell)| gap.read_member(text, at, is_verbatim, cell).is_none()).unwrap_or(count);
            column.iter().for_each(|&column| rows.columns[column].extend_from_slice(&cells[..count]));
        }
        let closes = |(at, (object, _)): &(&usize, &(Range<usize>, u64))| {
            text.get(**at..object.end).is_some_and(|rest| rest.iter().eq(&text[closing.clone()]))
        };
        let count = places[..count].iter().zip(objects).take_while(closes).count();
        objects[..count].iter().for_each(|(object, line)| rows.push(*line, object.clone(), &[]));
        rows.columns.iter_mut().for_each(|column| column.resize(rows.lines.len(), Cell::ABSENT));
        count
    }
}

impl Gap {
    /// Moves `at` past this gap and the value that follows it.
    #[inline(always)]
    fn read_member(&self, text: &[u8], at: &mut usize, is_verbatim: bool, cell: &mut Cell) -> Option<()> {
        let start = *at + self.at.len();
        let has_rest = || self.at.len() <= BLOCK_BYTES || text.get(*at..start) == Some(&text[self.at.clone()]);
        if block_at(text, *at)?.simd_eq(self.start).to_bitmask() & self.mask != self.mask || !has_rest() {
            return None;
        }
        let (end, kind) = value_end(text, start)?;
        *cell = match kind {
            CellKind::Quoted if is_verbatim => Cell::new(start..end, CellKind::Json),
            CellKind::Quoted => Cell::new(start + 1..end - 1, kind),
            _ => Cell::new(start..end, kind),
        };
        *at = end;
        Some(())
    }
}

/// The first place from `at` on whose byte `marks` picks.
#[inline(always)]
fn find(text: &[u8], mut at: usize, marks: impl Fn(u8x32) -> u32) -> Option<usize> {
    loop {
        match marks(block_at(text, at)?) {
            0 => at += BLOCK_BYTES,
            found => return Some(at + found.trailing_zeros() as usize),
        }
    }
}

#[inline(always)]
fn at_most(bytes: u8x32, limit: u8) -> u8x32 {
    bytes.min(u8x32::splat(limit)).simd_eq(bytes)
}

#[inline(always)]
fn digits_end(text: &[u8], start: usize) -> Option<usize> {
    find(text, start, |bytes| !at_most(bytes - u8x32::splat(b'0'), 9).to_bitmask()).filter(|&end| end > start)
}

/// What follows the value is left to the next gap to check.
#[inline(always)]
fn value_end(text: &[u8], start: usize) -> Option<(usize, CellKind)> {
    let word = |word: &[u8], kind| text[start..].starts_with(word).then_some((start + word.len(), kind));
    match *text.get(start)? {
        b'"' => {
            let equal = |bytes: u8x32, byte| bytes.simd_eq(u8x32::splat(byte));
            let stops = |bytes| (equal(bytes, b'"') | equal(bytes, b'\\') | at_most(bytes, 0x1f)).to_bitmask();
            let end = find(text, start + 1, stops)?;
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
