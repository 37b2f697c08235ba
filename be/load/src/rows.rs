//! Typed rows, and the account of those that were left out.

use std::fmt;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use staffa_common::Result;
use staffa_common::schema::{Column, TableSchema};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// A line of text or a row of a Parquet file, counted from 1.
    pub place: u64,
    pub message: String,
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rejections {
    pub count: u64,
    /// The one that stands first in the input.
    pub first: Option<Rejection>,
}

impl Rejections {
    pub(crate) fn add(&mut self, place: u64, message: impl FnOnce() -> String) {
        self.count += 1;
        self.offer(place, message);
    }

    /// Builds the message only if it would come first, so that a file of bad rows costs no more than a good one.
    fn offer(&mut self, place: u64, message: impl FnOnce() -> String) {
        if self.first.as_ref().is_none_or(|first| place < first.place) {
            self.first = Some(Rejection { place, message: message() });
        }
    }
}

pub struct Rows {
    /// Whole rows in the table's shape, checked for type, length and NULL.
    pub batch: RecordBatch,
    pub rejections: Rejections,
    places: Places,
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
        let mut kept = vec![true; self.batch.num_rows()];
        for (row, reason) in reasons {
            kept[*row] = false;
            self.rejections.offer(self.places.numbers[*row], || format!("{}: {reason}", self.places.name(*row)));
        }
        self.keep(kept)
    }

    fn keep(&mut self, kept: Vec<bool>) -> Result<()> {
        fn retain<T>(values: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            values.retain(|_| kept.next() == Some(&true));
        }
        if kept.contains(&false) {
            retain(&mut self.places.numbers, &kept);
            retain(&mut self.nulled, &kept);
            self.rejections.count += (kept.len() - self.nulled.len()) as u64;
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
}

impl Places {
    fn name(&self, row: usize) -> String {
        format!("{} {}", self.unit, self.numbers[row])
    }
}

/// Collects what goes wrong while the columns of a batch are converted.
pub(crate) struct Verdicts {
    places: Places,
    strict: bool,
    kept: Vec<bool>,
    nulled: Vec<bool>,
    rejections: Rejections,
}

impl Verdicts {
    pub fn new(places: Places, rejections: Rejections, strict: bool) -> Self {
        let rows = places.numbers.len();
        Self { places, strict, kept: vec![true; rows], nulled: vec![false; rows], rejections }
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
        self.kept[row] = false;
        let message = || format!("{}, column `{}`: {}", self.places.name(row), column.name, reason());
        self.rejections.offer(self.places.numbers[row], message);
    }

    pub fn finish(mut self, schema: &TableSchema, arrays: Vec<ArrayRef>) -> Result<Rows> {
        for (column, array) in schema.columns.iter().zip(&arrays) {
            if !column.nullable && array.null_count() > 0 {
                for row in (0..array.len()).filter(|&row| array.is_null(row)) {
                    self.reject(row, column, || "value NULL is not allowed, since the column is NOT NULL".to_owned());
                }
            }
        }
        let batch = RecordBatch::try_new(schema.arrow(), arrays)?;
        let mut rows = Rows { batch, rejections: self.rejections, places: self.places, nulled: self.nulled };
        rows.keep(self.kept)?;
        Ok(rows)
    }
}
