//! Reads single values, and finds the rows that hold a key, without decoding a block.

use std::cmp::Ordering;
use std::ops::{Bound, Range};
use std::sync::Arc;

use staffa_common::schema::Column;
use staffa_common::{Result, Value};

use crate::block::BLOCK_ROWS;
use crate::dictionary::Dictionary;
use crate::footer::{ColumnMeta, Stream};
use crate::page::{PAGE_ROWS, Page};
use crate::reader::{Caching, Segment};
use crate::{join_halves, ordered_to_float};

/// One column of one segment. It keeps the pages that it read last.
pub struct ColumnReader<'a> {
    segment: &'a Segment,
    column: &'a Column,
    /// `None` if the column was added later.
    meta: Option<&'a ColumnMeta>,
    caching: Caching,
    pages: [Option<(usize, Arc<Page>)>; 3],
    dictionary: Option<Arc<Dictionary>>,
}

impl Segment {
    /// Unless it `may_block`, the reader fails with `WouldBlock` where it would read the disk.
    pub fn reader<'a>(&'a self, column: &'a Column, may_block: bool) -> ColumnReader<'a> {
        let caching = if may_block { Caching::Keep } else { Caching::Only };
        let (meta, pages, dictionary) = (self.column(column.id), Default::default(), None);
        ColumnReader { segment: self, column, meta, caching, pages, dictionary }
    }
}

impl<'a> ColumnReader<'a> {
    pub fn value(&mut self, row: u32) -> Result<Value> {
        let Some(meta) = self.meta else { return Ok(self.column.backfill.clone()) };
        if self.is_null(meta, row)? {
            return Ok(Value::Null);
        }
        if meta.dictionary.is_some() {
            return Ok(Value::Bytes(self.bytes(meta, row)?.to_vec()));
        }
        let low = self.stored(meta, Stream::Values, row)?;
        Ok(match meta.pages(Stream::High) {
            _ if self.column.data_type.is_float() => Value::Float(ordered_to_float(low)),
            [] => Value::Int(low.into()),
            _ => Value::Int(join_halves(self.stored(meta, Stream::High, row)?, low)),
        })
    }

    /// Appends the values at `rows`, which must rise. `afford` is first told how many bytes of text they hold.
    pub fn read(&mut self, rows: &[u32], out: &mut Vec<Value>, afford: impl FnOnce(usize) -> Result<()>) -> Result<()> {
        let start = out.len();
        out.reserve(rows.len());
        let Some(meta) = self.meta else {
            afford(if let Value::Bytes(bytes) = &self.column.backfill { bytes.len() * rows.len() } else { 0 })?;
            out.resize(start + rows.len(), self.column.backfill.clone());
            return Ok(());
        };
        if meta.dictionary.is_some() {
            let mut codes = Vec::with_capacity(rows.len());
            self.each(meta, Stream::Values, rows, |code| codes.push(code as usize))?;
            let texts = self.dictionary(meta)?.values();
            afford(codes.iter().map(|&code| texts.value(code).len()).sum())?;
            out.extend(codes.into_iter().map(|code| Value::Bytes(texts.value(code).to_vec())));
        } else if self.column.data_type.is_float() || !meta.pages(Stream::High).is_empty() {
            return rows.iter().try_for_each(|&row| self.value(row).map(|value| out.push(value)));
        } else if let (Value::Int(only), true) = (&meta.summary.min, meta.summary.min == meta.summary.max) {
            out.resize_with(start + rows.len(), || Value::Int(*only));
        } else {
            self.each(meta, Stream::Values, rows, |value| out.push(Value::Int(value.into())))?;
        }
        if meta.summary.nulls > 0 {
            let mut values = out[start..].iter_mut();
            let blank =
                |is_valid| values.next().filter(|_| is_valid == 0).into_iter().for_each(|own| *own = Value::Null);
            self.each(meta, Stream::Validity, rows, blank)?;
        }
        Ok(())
    }

    #[inline]
    fn each(&mut self, meta: &ColumnMeta, stream: Stream, rows: &[u32], mut take: impl FnMut(i64)) -> Result<()> {
        for rows in rows.chunk_by(|left, right| left / BLOCK_ROWS as u32 == right / BLOCK_ROWS as u32) {
            let first = rows[0] as usize;
            self.page(meta, stream, first / PAGE_ROWS)?.block(first % PAGE_ROWS / BLOCK_ROWS).each(rows, &mut take);
        }
        Ok(())
    }

    /// How the row's value compares with `other`. NULL is least.
    pub fn compare(&mut self, row: u32, other: &Value) -> Result<Ordering> {
        match (self.meta, other) {
            (Some(meta), Value::Bytes(other)) if meta.dictionary.is_some() && !self.is_null(meta, row)? => {
                Ok(self.bytes(meta, row)?.cmp(other))
            }
            // Negative zero is stored as zero.
            (_, Value::Float(other)) => Ok(self.value(row)?.cmp(&Value::Float(other + 0.0))),
            _ => Ok(self.value(row)?.cmp(other)),
        }
    }

    /// Those of `rows`, which this column sorts, that lie within the bounds. If none do, it is empty where they would be.
    pub fn between(&mut self, rows: Range<u32>, low: Bound<&Value>, high: Bound<&Value>) -> Result<Range<u32>> {
        let start = match low {
            Bound::Unbounded => rows.start,
            Bound::Included(low) => self.first_past(rows.clone(), low, Ordering::Less)?,
            Bound::Excluded(low) => self.first_past(rows.clone(), low, Ordering::Equal)?,
        };
        let (high, passed) = match high {
            Bound::Unbounded => return Ok(start..rows.end),
            Bound::Included(high) => (high, Ordering::Equal),
            Bound::Excluded(high) => (high, Ordering::Less),
        };
        if self.plain_integers().is_some_and(|meta| meta.summary.max.cmp(high) <= passed) {
            return Ok(start..rows.end);
        }
        if start == rows.end || self.compare(start, high)? > passed {
            return Ok(start..start);
        }
        // The end is most often near, so steps double until they pass it.
        let (mut near, mut step) = (start, 16);
        while near + step < rows.end && self.compare(near + step, high)? <= passed {
            (near, step) = (near + step, step * 2);
        }
        Ok(start..self.first_past(near..rows.end.min(near + step), high, passed)?)
    }

    /// The first row that compares with `value` as greater than `passed`.
    fn first_past(&mut self, mut rows: Range<u32>, value: &Value, passed: Ordering) -> Result<u32> {
        if let (Some(meta), &Value::Int(value)) = (self.plain_integers(), value) {
            return self.first_integer_past(meta, rows, |stored| i128::from(stored).cmp(&value) <= passed);
        }
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            rows = if self.compare(middle, value)? <= passed { middle + 1..rows.end } else { rows.start..middle };
        }
        Ok(rows.start)
    }

    fn first_integer_past(
        &mut self,
        meta: &'a ColumnMeta,
        mut rows: Range<u32>,
        is_passed: impl Fn(i64) -> bool,
    ) -> Result<u32> {
        let (least, greatest) = (meta.summary.min.as_int().unwrap_or(0), meta.summary.max.as_int().unwrap_or(0));
        if !is_passed(least as i64) || is_passed(greatest as i64) {
            return Ok(if is_passed(least as i64) { rows.end } else { rows.start });
        }
        // Zone maps are in order only if the column sorts the whole segment.
        if rows == (0..self.segment.rows()) {
            let index = meta.pages(Stream::Values).partition_point(|page| is_passed(page.max));
            if index == meta.pages(Stream::Values).len() {
                return Ok(rows.end);
            }
            let block = self.page(meta, Stream::Values, index)?.blocks_before(&is_passed);
            let start = (index * PAGE_ROWS + block * BLOCK_ROWS) as u32;
            rows = start..rows.end.min(start + BLOCK_ROWS as u32);
        }
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            let first = middle - middle % BLOCK_ROWS as u32;
            let block = self.page(meta, Stream::Values, first as usize / PAGE_ROWS)?;
            let block = block.block(first as usize % PAGE_ROWS / BLOCK_ROWS);
            // The search goes on in this block for as long as it can.
            while let middle = rows.start.midpoint(rows.end)
                && !rows.is_empty()
                && middle.wrapping_sub(first) < BLOCK_ROWS as u32
            {
                block.each(&[middle], |value| {
                    rows = if is_passed(value) { middle + 1..rows.end } else { rows.start..middle }
                });
            }
        }
        Ok(rows.start)
    }

    /// The column, if its one stream holds its values.
    fn plain_integers(&self) -> Option<&'a ColumnMeta> {
        self.meta.filter(|meta| meta.is_plain() && !self.column.data_type.is_float())
    }

    fn is_null(&mut self, meta: &ColumnMeta, row: u32) -> Result<bool> {
        Ok(meta.summary.nulls > 0 && self.stored(meta, Stream::Validity, row)? == 0)
    }

    fn bytes(&mut self, meta: &ColumnMeta, row: u32) -> Result<&[u8]> {
        let code = self.stored(meta, Stream::Values, row)?;
        Ok(self.dictionary(meta)?.values().value(code as usize))
    }

    fn dictionary(&mut self, meta: &ColumnMeta) -> Result<&Dictionary> {
        Ok(match &mut self.dictionary {
            Some(dictionary) => dictionary,
            none => none.insert(self.segment.fetch_dictionary(meta, self.caching)?),
        })
    }

    #[inline]
    fn stored(&mut self, meta: &ColumnMeta, stream: Stream, row: u32) -> Result<i64> {
        let block = self.page(meta, stream, row as usize / PAGE_ROWS)?.block(row as usize % PAGE_ROWS / BLOCK_ROWS);
        let mut stored = 0;
        block.each(&[row], |value| stored = value);
        Ok(stored)
    }

    #[inline]
    fn page(&mut self, meta: &ColumnMeta, stream: Stream, index: usize) -> Result<&Page> {
        let held = &mut self.pages[stream as usize];
        held.take_if(|(own, _)| *own != index);
        Ok(match held {
            Some((_, page)) => page,
            none => &none.insert((index, self.segment.fetch_page(meta, stream, index, self.caching)?)).1,
        })
    }
}
