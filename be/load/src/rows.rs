//! Typed rows, and the account of those that were left out.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use staffa_common::Result;
use staffa_common::schema::Column;

use crate::cells::Cell;
use crate::operations::is_old_row;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// A line of text or a row of typed data, counted from 1; or a message, counted from 0.
    pub place: u64,
    pub message: String,
    /// The row as it was sent, if it was text. The new row of an update comes after its old one.
    pub text: Option<Vec<u8>>,
    /// Whether `text` is rather what should have held rows: a message, an envelope, or an object above `json_root`.
    pub is_outer: bool,
}

impl Rejection {
    /// The message without the line that it starts with.
    pub fn reason(&self) -> &str {
        let rest = self.message.strip_prefix("line ").or(self.message.strip_prefix("row "));
        rest.map_or(&self.message, |rest| rest.trim_start_matches(char::is_numeric).trim_start_matches([':', ',', ' ']))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// In no order.
#[derive(Clone, Debug, Default)]
pub struct Rejections(pub Vec<Rejection>);

impl Rejections {
    pub(crate) fn add(&mut self, place: u64, text: &[u8], message: String) {
        self.0.push(Rejection { place, message, text: Some(text.to_vec()), is_outer: false });
    }

    pub(crate) fn add_outer(&mut self, place: u64, text: &[u8], message: String) {
        self.0.push(Rejection { place, message, text: Some(text.to_vec()), is_outer: true });
    }

    /// The one that stands first in the input.
    pub fn first(&self) -> Option<&Rejection> {
        self.0.iter().min_by_key(|rejection| rejection.place)
    }
}

pub struct Rows {
    /// Whole rows in the table's shape, checked for type, length and NULL.
    pub batch: RecordBatch,
    /// The rows that delete their key, if any may. Only their key and sequence are checked.
    pub deletes: Option<BooleanBuffer>,
    pub rejections: Rejections,
    /// How many rows the load's filter left out.
    pub unselected: u64,
    /// The names in a CSV header, if the fields were bound by them.
    pub header: Option<Arc<[String]>>,
    pub(crate) places: Places,
    /// For each row of `batch`, whether a value that did not fit became NULL.
    nulled: Vec<bool>,
}

impl Rows {
    /// How many rows of `batch` hold a NULL in place of a value that did not fit.
    pub fn nulled_rows(&self) -> u64 {
        self.nulled.iter().filter(|&&nulled| nulled).count() as u64
    }

    /// Takes rows out of `batch`, each for the reason given.
    pub fn reject(&mut self, reasons: &[(usize, String)]) -> Result<()> {
        if reasons.is_empty() {
            return Ok(());
        }
        let mut kept = vec![true; self.batch.num_rows()];
        for (row, reason) in reasons {
            self.rejections.0.push(self.places.reject(*row, format_args!(": {reason}"), &mut kept));
        }
        self.keep(kept)
    }

    fn keep(&mut self, kept: Vec<bool>) -> Result<()> {
        fn retain<T>(values: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            values.retain(|_| kept.next() == Some(&true));
        }
        // A bad old row was never loaded. Listed alone, its replay would delete the new one.
        self.rejections.0.retain(|own| own.is_outer || !own.text.as_deref().is_some_and(is_old_row));
        if kept.contains(&false) {
            retain(&mut self.places.numbers, &kept);
            retain(&mut self.places.spans, &kept);
            retain(&mut self.nulled, &kept);
            let filtered = |flags: &BooleanBuffer| {
                flags.iter().zip(&kept).filter(|(_, is_kept)| **is_kept).map(|(flag, _)| flag).collect()
            };
            self.deletes = self.deletes.as_ref().map(filtered);
            self.batch = filter_record_batch(&self.batch, &BooleanArray::from(kept))?;
        }
        Ok(())
    }
}

/// Where each row stood in the input.
pub(crate) struct Places {
    /// "line" or "row".
    pub unit: &'static str,
    pub numbers: Vec<u64>,
    /// Both are empty unless the input is text.
    pub text: Arc<Vec<u8>>,
    pub spans: Vec<Cell>,
}

impl Places {
    fn is_old(&self, row: usize) -> bool {
        self.spans.get(row).is_some_and(|span| is_old_row(&self.text[span.range()]))
    }

    /// The row before, if the two are the halves of one update.
    fn old_row_of(&self, row: usize) -> Option<usize> {
        let old = row.checked_sub(1).filter(|&old| self.is_old(old))?;
        let gap = self.text.get(self.spans[old].range().end..self.spans.get(row)?.range().start)?;
        gap.trim_ascii().is_empty().then_some(old)
    }

    /// Takes the row out of `kept`, and its old row with it.
    fn reject(&self, row: usize, fault: fmt::Arguments, kept: &mut [bool]) -> Rejection {
        let (place, first) = (self.numbers[row], self.old_row_of(row).unwrap_or(row));
        kept[first..=row].fill(false);
        let text =
            self.spans.get(row).map(|span| self.text[self.spans[first].range().start..span.range().end].to_vec());
        Rejection { place, message: format!("{} {place}{fault}", self.unit), text, is_outer: false }
    }
}

/// Collects what goes wrong while the columns of a batch are converted.
pub(crate) struct Verdicts {
    places: Places,
    strict: bool,
    kept: Vec<bool>,
    nulled: Vec<bool>,
    rejections: Rejections,
    /// Whether a delete can do without what is being converted now.
    pub spares_deletes: bool,
    /// By row, the first fault that counts unless the row turns out to delete.
    doubts: BTreeMap<usize, String>,
}

impl Verdicts {
    pub fn new(places: Places, rejections: Rejections, strict: bool) -> Self {
        let rows = places.numbers.len();
        let (kept, nulled) = (vec![true; rows], vec![false; rows]);
        Self { places, strict, kept, nulled, rejections, spares_deletes: false, doubts: BTreeMap::new() }
    }

    pub fn rows(&self) -> usize {
        self.kept.len()
    }

    /// Notes a value that does not fit. The caller puts NULL in its place.
    #[cold]
    pub fn misfit(&mut self, row: usize, column: &Column, reason: impl FnOnce() -> String) {
        if self.strict || !column.nullable { self.reject(row, column, reason) } else { self.nulled[row] = true }
    }

    #[cold]
    pub fn reject(&mut self, row: usize, column: &Column, reason: impl FnOnce() -> String) {
        let fault = || format!(", column `{}`: {}", column.name, reason());
        if self.spares_deletes {
            self.doubts.entry(row).or_insert_with(fault);
        } else if self.kept[row] {
            self.rejections.0.push(self.places.reject(row, format_args!("{}", fault()), &mut self.kept));
        }
    }

    /// Ends the doubts, now that it is known which rows delete.
    pub fn settle(&mut self, deletes: &BooleanBuffer) {
        for (row, fault) in std::mem::take(&mut self.doubts) {
            if self.kept[row] && !deletes.value(row) {
                self.rejections.0.push(self.places.reject(row, format_args!("{fault}"), &mut self.kept));
            }
        }
        for row in deletes.set_indices() {
            self.nulled[row] = false;
            // Its new row could not even be split.
            if self.places.is_old(row) && self.places.old_row_of(row + 1).is_none() {
                self.kept[row] = false;
            }
        }
    }

    /// Leaves out the rows that are not `selected`, unless they are bad already or in doubt. Gives how many.
    pub fn select(&mut self, selected: &BooleanBuffer) -> u64 {
        let leaves = |row: &usize| !self.doubts.contains_key(row) && std::mem::take(&mut self.kept[*row]);
        (!selected).set_indices().filter(leaves).count() as u64
    }

    pub fn refuse_nulls(&mut self, column: &Column, array: &ArrayRef, is_exempt: impl Fn(usize) -> bool) {
        if !column.nullable && array.null_count() > 0 {
            for row in (0..array.len()).filter(|&row| array.is_null(row) && !is_exempt(row)) {
                self.reject(row, column, || "value NULL is not allowed, since the column is NOT NULL".to_owned());
            }
        }
    }

    pub fn finish(self, batch: RecordBatch, deletes: Option<BooleanBuffer>, unselected: u64) -> Result<Rows> {
        let Self { places, kept, nulled, rejections, .. } = self;
        let mut rows = Rows { batch, deletes, rejections, unselected, header: None, places, nulled };
        rows.keep(kept).map(|()| rows)
    }
}
