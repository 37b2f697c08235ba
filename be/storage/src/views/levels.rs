//! A view's levels: finding keys in them, and hiding rows.

use std::ops::{Bound, Range};
use std::sync::Arc;

use arrow::array::ArrayRef;
use roaring::RoaringBitmap;
use staffa_common::manifest::SegmentMeta;
use staffa_common::schema::Column;
use staffa_common::{Result, Value};
use staffa_segment::{ColumnReader, Segment};

use super::Upkeep;
use crate::rows::{Encoded, Rows, join};

/// A level takes in those after it once they have a sixth of its rows. Every query searches every level, so there are
/// few, at the price of rewriting a row more often.
const GROWTH: u64 = 6;
/// Levels that fill no more of a segment than this all count as one size.
const SMALL_SHARE: usize = 512;

/// One sorted run of rows, in one or more pieces.
pub type Level = Vec<Piece>;

#[derive(Clone)]
pub struct Piece {
    pub segment: Arc<Segment>,
    pub hidden: Option<Arc<RoaringBitmap>>,
    pub plain_bytes: u64,
    /// Its entry in the manifest, if it has one.
    pub stored: Option<SegmentMeta>,
}

impl Piece {
    pub fn live_rows(&self) -> u64 {
        u64::from(self.segment.rows()) - self.hidden.as_ref().map_or(0, |hidden| hidden.len())
    }

    pub fn live(&self, rows: Range<u32>) -> impl Iterator<Item = u32> {
        rows.filter(|&row| self.hidden.as_ref().is_none_or(|hidden| !hidden.contains(row)))
    }

    pub fn live_within(&self, rows: Range<u32>) -> Vec<u32> {
        if self.hidden.is_some() { self.live(rows).collect() } else { rows.collect() }
    }

    pub fn hide(&mut self, rows: impl IntoIterator<Item = u32>) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_some() {
            Arc::make_mut(self.hidden.get_or_insert_default()).extend(rows);
        }
    }
}

/// Finds keys in one segment.
pub struct Finder<'a> {
    readers: Vec<ColumnReader<'a>>,
    rows: u32,
}

impl<'a> Finder<'a> {
    /// `columns` sort the segment.
    pub fn new(segment: &'a Segment, columns: &'a [Column]) -> Self {
        Self { readers: columns.iter().map(|column| segment.reader(column, true)).collect(), rows: segment.rows() }
    }

    pub fn key_at(&mut self, row: u32) -> Result<Vec<Value>> {
        self.readers.iter_mut().map(|reader| reader.value(row)).collect()
    }

    /// The rows that have `key`. If there are none, it is empty where they would be.
    pub fn find(&mut self, key: &[Value]) -> Result<Range<u32>> {
        let mut rows = 0..self.rows;
        for (reader, value) in self.readers.iter_mut().zip(key) {
            if !rows.is_empty() {
                rows = reader.between(rows, Bound::Included(value), Bound::Included(value))?;
            }
        }
        Ok(rows)
    }
}

pub fn drop_empty(levels: &mut Vec<Level>) {
    levels.iter_mut().for_each(|level| level.retain(|piece| piece.live_rows() > 0));
    levels.retain(|level| !level.is_empty());
}

impl Upkeep<'_> {
    pub(super) fn finder<'a>(&'a self, segment: &'a Segment) -> Finder<'a> {
        Finder::new(segment, &self.stored.columns[..self.key_count()])
    }

    /// How many of the last levels should become one. It is no fewer than `at_least`.
    pub(super) fn due(&self, levels: &[Level], at_least: usize, merges_all: bool) -> usize {
        let mut rows = 0;
        let joins = |(place, level): &(usize, &Level)| {
            let own: u64 = level.iter().map(Piece::live_rows).sum();
            let is_wanted = merges_all || own <= (GROWTH * rows).max((self.limits.rows / SMALL_SHARE) as u64);
            rows += own;
            *place < at_least.max(1) || (is_wanted && rows <= self.limits.level_rows())
        };
        levels.iter().rev().enumerate().take_while(joins).count()
    }

    /// A level of sorted rows that lasts no longer than the process.
    pub(super) fn unstored(&self, rows: Rows) -> Result<Level> {
        let mut level = Vec::new();
        self.encode(rows, &mut |encoded| self.unstored_piece(encoded).map(|piece| level.push(piece)))?;
        Ok(level)
    }

    pub(super) fn unstored_piece(&self, encoded: Encoded) -> Result<Piece> {
        let run = self.storage.store.derived_run(Default::default(), encoded)?;
        Ok(Piece { segment: run.segment.clone(), hidden: None, plain_bytes: run.plain_bytes, stored: None })
    }

    fn encode(&self, rows: Rows, emit: &mut dyn FnMut(Encoded) -> Result<()>) -> Result<()> {
        let step = self.limits.rows;
        (0..rows.len())
            .step_by(step)
            .try_for_each(|start| emit(rows.slice(start, step.min(rows.len() - start)).encode(&self.stored)?))
    }

    /// The given rows of each piece, which must rise. `None` if there are none.
    pub(super) fn read(&self, selections: &[(&Piece, Vec<u32>)]) -> Result<Option<Rows>> {
        let selections: Vec<_> = selections.iter().filter(|(_, rows)| !rows.is_empty()).collect();
        let column = |column| -> Result<ArrayRef> {
            join(selections.iter().map(|(piece, rows)| piece.segment.take(column, rows)).collect::<Result<_>>()?)
        };
        let read = || self.stored.columns.iter().map(column).collect::<Result<_>>().map(Rows::new);
        (!selections.is_empty()).then(read).transpose()
    }
}
