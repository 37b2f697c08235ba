//! Finds a file's format, separator and quoting in its first lines.

use std::collections::BTreeMap;
use std::io::Read;

use staffa_common::{Error, ErrorKind, Result};
use staffa_load::csv::{Dialect, Ending, Splitter};
use staffa_load::{MAX_FIELDS, parquet_file};

use super::TableColumn;
use super::header::{SampleRow, find_header};
use super::source::Source;
use crate::ReadingOptions;

const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 200;
/// A tie goes to the earlier, since commas also stand inside numbers and prose.
const SEPARATORS: [&[u8]; 4] = [b"\t", b";", b"|", b","];

#[derive(Clone)]
pub(super) enum Layout {
    Delimited(Delimited),
    Json,
    Parquet,
}

#[derive(Clone)]
pub(super) struct Delimited {
    pub dialect: Dialect,
    /// The lines above the first row of data.
    pub skip_lines: u64,
    pub width: usize,
    /// One for each field, if there is a header. A name may be empty.
    pub names: Option<Vec<String>>,
    pub notes: Vec<String>,
}

pub(super) fn find_layout(source: &Source, table: Option<&[TableColumn]>, options: &ReadingOptions) -> Result<Layout> {
    let mut sample = Vec::new();
    source.content("Reading")?.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let name = source.name().to_lowercase();
    let has_extension =
        |extensions: &[&str]| name.rsplit('.').take(2).any(|part| name != part && extensions.contains(&part));
    let opening: Vec<u8> = sample.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
    let looks_like_json = matches!(opening[..], [b'{', b'"' | b'}'] | [b'[', b'{' | b']']);
    if sample.starts_with(parquet_file::MAGIC) && sample.contains(&0) {
        Ok(Layout::Parquet)
    } else if sample.starts_with(b"PK\x03\x04") || sample.starts_with(b"\xd0\xcf\x11\xe0") {
        Err(Error::unsupported("a spreadsheet workbook or zip archive (save or unpack it as CSV first)"))
    } else if sample.starts_with(b"\xfd7zXZ") {
        Err(Error::unsupported("xz compression"))
    } else if opening.is_empty() {
        Err(Error::invalid("the file is empty"))
    } else if options.separator.is_none() && (looks_like_json || has_extension(&["json", "jsonl", "ndjson"])) {
        Ok(Layout::Json)
    } else {
        Sample::new(&sample, options).delimited(table).map(Layout::Delimited)
    }
}

struct Sample<'a> {
    text: &'a [u8],
    is_whole: bool,
    first_line: u64,
    row_delimiter: u8,
    separator: Option<Vec<u8>>,
    options: &'a ReadingOptions,
}

/// The sample as one dialect splits it.
struct Trial {
    dialect: Dialect,
    rows: Vec<SampleRow>,
    width: usize,
    /// How many rows have that width.
    matches: usize,
}

impl<'a> Sample<'a> {
    fn new(text: &'a [u8], options: &'a ReadingOptions) -> Self {
        let count = |byte: u8| text.iter().filter(|&&other| other == byte).count();
        let row_delimiter = if count(b'\r') > 2 * count(b'\n') { b'\r' } else { b'\n' };
        let mut separator = options.separator.as_ref().map(|text| text.replace(r"\t", "\t").into_bytes());
        let mut skip_lines = options.skip_lines.unwrap_or(0);
        // Excel's way to name the separator.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = *text {
            separator.get_or_insert(vec![named]);
            skip_lines = skip_lines.max(1);
        }
        let lines = text.split_inclusive(|&byte| byte == row_delimiter);
        let skipped: usize = lines.take(skip_lines as usize).map(<[u8]>::len).sum();
        let is_whole = (text.len() as u64) < SAMPLE_BYTES;
        Self {
            text: &text[skipped..],
            is_whole,
            first_line: skip_lines.saturating_add(1),
            row_delimiter,
            separator,
            options,
        }
    }

    fn delimited(&self, table: Option<&[TableColumn]>) -> Result<Delimited> {
        let trial = match &self.separator {
            Some(separator) => self.try_separator(separator)?,
            None => {
                let trials = SEPARATORS.iter().rev().map(|separator| self.try_separator(separator));
                let best =
                    trials.filter_map(Result::ok).filter(|trial| trial.width > 1).max_by_key(|trial| trial.matches);
                best.map_or_else(|| self.try_separator(b","), Ok)?
            }
        };
        if trial.width > MAX_FIELDS {
            return Err(Error::new(ErrorKind::LimitExceeded, format!("rows have over {MAX_FIELDS} fields")));
        }
        find_header(&trial.dialect, &trial.rows, trial.width, table, self.options)
    }

    fn try_separator(&self, separator: &[u8]) -> Result<Trial> {
        let mut dialect = Dialect::new(separator);
        let always_quotes = dialect.quote.is_some();
        dialect.row_delimiter = vec![self.row_delimiter];
        dialect.quote = self.options.quotes.unwrap_or(true).then_some(b'"');
        dialect.check()?;
        let mut rows = self.split(&dialect);
        // Not every writer puts the space before a quoted field.
        let is_spaced =
            |row: &SampleRow| row.fields.get(1).filter(|field| !field.is_empty()).map(|field| field.starts_with(' '));
        let never_lacks_space = rows.iter().all(|row| is_spaced(row) != Some(false) || row.has_quotes);
        if self.options.trim || (never_lacks_space && rows.iter().any(|row| is_spaced(row) == Some(true))) {
            dialect.trim_space = true;
            rows = self.split(&dialect);
        }
        // Spreadsheets quote in tab-separated files, and databases do not.
        if !always_quotes && self.options.quotes.is_none() && rows.iter().any(|row| row.has_bad_quotes) {
            dialect.quote = None;
            rows = self.split(&dialect);
        }
        let widths: Vec<usize> = rows.iter().filter(|row| !row.is_blank()).map(|row| row.width).collect();
        let mut counts = BTreeMap::new();
        for row in rows.iter().filter(|row| row.width > 1 && !row.is_blank() && !row.has_bad_quotes) {
            *counts.entry(row.width).or_insert(0) += 1;
        }
        let (width, matches) = counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or((1, 0));
        // Titles above the table do not count against it, but rows within it do.
        let titles = widths.iter().take_while(|&&other| other != width).count();
        let width = if titles == 0 || 2 * matches > widths.len() - titles { width } else { 1 };
        Ok(Trial { dialect, rows, width, matches })
    }

    fn split(&self, dialect: &Dialect) -> Vec<SampleRow> {
        let mut splitter = Splitter::new(dialect, self.text, self.first_line);
        let mut rows = Vec::new();
        while let Some(row) = splitter.next_row() {
            if rows.len() == SAMPLE_ROWS || (row.ending != Ending::Delimiter && !self.is_whole && !rows.is_empty()) {
                break;
            }
            let text = &self.text[row.range];
            rows.push(SampleRow {
                line: row.line,
                last_line: row.line + text.iter().filter(|&&byte| byte == self.row_delimiter).count() as u64,
                fields: splitter.values().map(|value| String::from_utf8_lossy(value).into_owned()).collect(),
                width: row.fields,
                has_quotes: text.contains(&b'"'),
                has_bad_quotes: row.has_stray_text || row.ending == Ending::OpenQuote,
                is_utf8: str::from_utf8(text).is_ok(),
            });
        }
        rows
    }
}
