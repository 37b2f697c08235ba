//! Finds the header among a file's first rows, and tells title lines from data.
//!
//! The evidence, strongest first: a row that names the table's columns; words above a column of numbers or dates; and,
//! where all is text, the first row that is mostly filled. Lines are skipped only if a header follows them.

use std::cmp::Reverse;
use std::collections::HashSet;

use staffa_common::{Error, Result};
use staffa_load::cells::show;
use staffa_load::csv::Dialect;

use super::layout::Delimited;
use super::profile::is_number_or_date;
use super::{TableColumn, is_null_word, loosely};
use crate::ReadingOptions;

/// How far down a header may stand.
const MAX_TITLE_ROWS: usize = 50;

pub(super) struct SampleRow {
    pub line: u64,
    pub last_line: u64,
    pub fields: Vec<String>,
    pub width: usize,
    pub has_quotes: bool,
    pub has_bad_quotes: bool,
    pub is_utf8: bool,
}

impl SampleRow {
    pub fn is_blank(&self) -> bool {
        self.filled().next().is_none()
    }

    fn field(&self, column: usize) -> &str {
        self.fields.get(column).map_or("", |field| field.trim())
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.trim()).filter(|field| !field.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Missing,
    /// A number, a date or a truth value.
    Typed,
    Words,
}

struct Rows<'a> {
    /// Without blank ones.
    rows: Vec<&'a SampleRow>,
    width: usize,
    /// The columns that hold anything, and those that mostly hold typed values, judged by the later rows.
    used: Vec<usize>,
    typed: Vec<usize>,
    dialect: &'a Dialect,
    options: &'a ReadingOptions,
}

pub(super) fn find_header(
    dialect: &Dialect,
    rows: &[SampleRow],
    width: usize,
    table: Option<&[TableColumn]>,
    options: &ReadingOptions,
) -> Result<Delimited> {
    let sample = Rows::new(rows, width, dialect, options);
    let dialect = dialect.clone();
    let first = *sample.rows.first().ok_or_else(|| Error::invalid("the file has no rows"))?;
    let mut notes = Vec::new();
    let index = match options.header {
        Some(false) => None,
        Some(true) => Some(sample.find(table, &mut Vec::new()).ok().flatten().unwrap_or(0)),
        None => sample.find(table, &mut notes)?,
    };
    let Some(index) = index else {
        return Ok(Delimited { dialect, skip_lines: first.line - 1, width, names: None, notes });
    };
    let header = sample.rows[index];
    if !sample.fits(header) {
        return Err(sample.unclear_start());
    } else if !header.is_utf8 {
        return Err(Error::invalid(format!(
            "line {}: the header is not valid UTF-8; save the file as UTF-8",
            header.line
        )));
    } else if index > 0 {
        let title = show(first.filled().next().unwrap_or_default().as_bytes());
        notes.push(format!("the header is on line {}; skipped what stands above it, from {title} on", header.line));
    }
    let tidy = |column| {
        let words = header.field(column).split(|character: char| character.is_whitespace() || character.is_control());
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    };
    Ok(Delimited { dialect, skip_lines: header.last_line, width, names: Some((0..width).map(tidy).collect()), notes })
}

impl<'a> Rows<'a> {
    fn new(rows: &'a [SampleRow], width: usize, dialect: &'a Dialect, options: &'a ReadingOptions) -> Self {
        let rows: Vec<_> = rows.iter().filter(|row| !row.is_blank()).collect();
        let mut sample = Self { rows, width, used: Vec::new(), typed: Vec::new(), dialect, options };
        let mut body: Vec<_> = sample.rows.iter().copied().filter(|row| row.width == width).collect();
        body.drain(..body.len() / 2);
        for column in 0..width {
            let count = |content| body.iter().filter(|row| sample.content(row, column) == content).count();
            let (typed, words) = (count(Content::Typed), count(Content::Words));
            if typed > 0 && typed >= words {
                sample.typed.push(column);
            }
            if body.iter().any(|row| !row.field(column).is_empty()) {
                sample.used.push(column);
            }
        }
        sample
    }

    fn content(&self, row: &SampleRow, column: usize) -> Content {
        match row.field(column) {
            field if field.is_empty() || is_null_word(field) || self.options.null.as_deref() == Some(field) => {
                Content::Missing
            }
            field if is_number_or_date(field) || field.to_lowercase().parse::<bool>().is_ok() => Content::Typed,
            _ => Content::Words,
        }
    }

    /// Whether the row has one field for each column, give or take a separator at the end.
    fn fits(&self, row: &SampleRow) -> bool {
        let is_short_of_nothing = row.width + 1 == self.width && !self.used.contains(&row.width);
        is_short_of_nothing
            || (row.width >= self.width && (self.width..row.fields.len()).all(|spare| row.field(spare).is_empty()))
    }

    fn is_mostly_filled(&self, row: &SampleRow) -> bool {
        self.fits(row) && 2 * row.filled().collect::<HashSet<_>>().len() > self.used.len()
    }

    fn count_in_typed(&self, row: &SampleRow, content: Content) -> usize {
        self.typed.iter().filter(|&&column| self.content(row, column) == content).count()
    }

    fn follows_gap(&self, index: usize) -> bool {
        index > 0 && self.rows[index].line > self.rows[index - 1].last_line + 1
    }

    /// The rows that may be the header.
    fn candidates(&self) -> std::ops::Range<usize> {
        0..self.rows.len().min(if self.options.skip_lines.is_some() { 1 } else { MAX_TITLE_ROWS })
    }

    fn find(&self, table: Option<&[TableColumn]>, notes: &mut Vec<String>) -> Result<Option<usize>> {
        let is_data = |row: &&SampleRow| {
            row.width == self.width
                && self.count_in_typed(row, Content::Words) == 0
                && 2 * self.count_in_typed(row, Content::Typed) > self.typed.len()
        };
        let first_data = self.rows.iter().position(is_data);
        let above_data = 0..self.candidates().end.min(first_data.unwrap_or(usize::MAX));
        let found = match table.and_then(|table| self.naming(table, above_data.end)) {
            Some(named) => Some(named),
            None if !self.typed.is_empty() => self.above_typed_values(above_data)?,
            None if table.is_some() => None,
            None => Some(self.above_text(notes)?),
        };
        if found.is_none() && self.rows[0].width != self.width {
            return Err(self.unclear_start());
        }
        Ok(found)
    }

    /// Of the `rows` above the data, or else the first row, the one that names the most of the table's columns.
    fn naming(&self, table: &[TableColumn], rows: usize) -> Option<usize> {
        let columns: HashSet<_> = table.iter().map(|column| loosely(&column.name)).collect();
        let matches = |index: usize| self.rows[index].filled().filter(|name| columns.contains(&loosely(name))).count();
        let best = (0..rows.max(1)).max_by_key(|&index| (matches(index), Reverse(index)))?;
        let most = self.rows[best].filled().count().min(columns.len());
        // One match among the data is a value that happens to be a column's name.
        (matches(best) > 0 && ((best == 0 && rows > 0) || 2 * matches(best) > most)).then_some(best)
    }

    fn above_typed_values(&self, above_data: std::ops::Range<usize>) -> Result<Option<usize>> {
        let has_words = |&index: &usize| self.count_in_typed(self.rows[index], Content::Words) > 0;
        // The first column is often an index with no name.
        let is_full =
            |index: usize| self.used.iter().all(|&column| column == 0 || !self.rows[index].field(column).is_empty());
        let headers = above_data.clone().filter(has_words).filter(|&index| self.is_mostly_filled(self.rows[index]));
        if let Some(header) = headers.max_by_key(|&index| (is_full(index), self.follows_gap(index), Reverse(index))) {
            return Ok(Some(header));
        } else if above_data.clone().any(|index| self.rows[index].width != self.width || has_words(&index)) {
            return Err(self.unclear_start());
        }
        let first = self.rows[0];
        let years: Option<Vec<u16>> = self.typed.iter().map(|&column| first.field(column).parse().ok()).collect();
        match years.filter(|years| years.len() > 1 && years.is_sorted_by(|one, next| one < next)) {
            Some(years) if years.iter().all(|year| (1900..2100).contains(year)) => Err(Error::invalid(format!(
                "line {}: '{}' may name a column or be data; pass --header yes or --header no",
                first.line, years[0]
            ))),
            _ => Ok(None),
        }
    }

    fn above_text(&self, notes: &mut Vec<String>) -> Result<usize> {
        let index = self
            .candidates()
            .find(|&index| self.is_mostly_filled(self.rows[index]))
            .ok_or_else(|| self.unclear_start())?;
        // A single column of values such as "Smith, Jo" looks like a title above a narrow table.
        if index > 0 && !self.follows_gap(index) && self.width < 3 && self.dialect.trim_space {
            return Err(self.unclear_start());
        }
        notes.push(format!("took line {} for the header; if it is data, pass --header no", self.rows[index].line));
        Ok(index)
    }

    fn unclear_start(&self) -> Error {
        let (first, separator) = (self.rows[0], show(&self.dialect.separator));
        let start = show(first.filled().next().unwrap_or_default().as_bytes());
        let fault = match self.rows.iter().find(|row| row.width == self.width && first.width != self.width) {
            Some(other) => format!(
                "has {} fields separated by {separator}, but line {} has {}",
                first.width, other.line, other.width
            ),
            None => "may be a title, a header or data".to_owned(),
        };
        Error::invalid(format!(
            "line {}: the row that starts with {start} {fault}; pass --skip-lines, --header or --separator to say how the file begins",
            first.line
        ))
    }
}
