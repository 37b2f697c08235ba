//! Delimited text.

mod regular;
mod splitter;

pub use splitter::{Ending, Row, Splitter};
use staffa_common::{Error, ErrorKind, Result};

use crate::cells::{TextRows, show};
use crate::chunks::{Chunk, Cut, Cutter};

/// What stands for NULL unless a load names another text.
pub const NULL_TEXT: &[u8] = br"\N";
const MAX_DELIMITER_BYTES: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub separator: Vec<u8>,
    /// A line feed also takes the carriage return before it.
    pub row_delimiter: Vec<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Drops spaces around a field, outside its quotes.
    pub trim_space: bool,
    /// Drops a pair of double quotes around a field that was not read as quoted.
    pub trim_quotes: bool,
}

impl Dialect {
    /// Comma and semicolon files follow RFC 4180. Connectors use other separators, and never quote.
    pub fn new(separator: &[u8]) -> Self {
        Self {
            separator: separator.to_vec(),
            row_delimiter: b"\n".to_vec(),
            quote: matches!(separator, b"," | b";").then_some(b'"'),
            escape: None,
            trim_space: false,
            trim_quotes: false,
        }
    }

    pub fn check(&self) -> Result<()> {
        for (name, bytes) in [("column separator", &self.separator), ("row delimiter", &self.row_delimiter)] {
            if !(1..=MAX_DELIMITER_BYTES).contains(&bytes.len()) {
                return Err(Error::invalid(format!("the {name} must have 1 to {MAX_DELIMITER_BYTES} bytes")));
            }
            if [self.quote, self.escape].iter().flatten().any(|byte| bytes.contains(byte)) {
                return Err(Error::invalid(format!("the {name} {} holds the quote or escape byte", show(bytes))));
            }
        }
        match memchr::memmem::find(&self.separator, &self.row_delimiter) {
            Some(_) => Err(Error::invalid("the column separator holds the row delimiter")),
            None => Ok(()),
        }
    }

    /// A file whose lines end in a carriage return alone would be passed over whole, as its first line.
    pub(crate) fn check_skipped(&self, text: &[u8], line: u64) -> Result<()> {
        let has_return = text.trim_ascii().contains(&b'\r') && !text.trim_ascii().contains(&b'\n');
        if has_return && self.row_delimiter == b"\n" {
            let message = format!("line {line}: lines end in a carriage return alone; set the row delimiter to \\x0D");
            return Err(Error::new(ErrorKind::BadValue, message));
        }
        Ok(())
    }

    /// Splits a chunk into rows of `width` fields, which is at most [`crate::MAX_FIELDS`].
    pub fn split(&self, chunk: Chunk, width: usize) -> TextRows {
        let quick = regular::split(self, &chunk, width);
        let (mut rows, unescaped) = quick.unwrap_or_else(|| self.split_any(&chunk, width));
        rows.rejections.0.extend(chunk.cut.rejections.0);
        rows.text = chunk.text;
        rows.text.extend(unescaped);
        rows
    }

    /// Also gives the values that had to be unescaped.
    fn split_any(&self, chunk: &Chunk, width: usize) -> (TextRows, Vec<u8>) {
        let mut rows = TextRows::new(width, chunk.cut.rows);
        let mut splitter = Splitter::new(self, &chunk.text, chunk.first_line);
        while let Some(row) = splitter.next_row() {
            let (line, cells, text) = (row.line, splitter.cells(), &chunk.text[row.range.clone()]);
            if row.has_stray_text {
                rows.rejections.add(line, text, format!("line {line}: text follows a closing quote in {}", show(text)));
            } else if row.fields == width {
                rows.push(line, row.range, cells);
            } else if !text.trim_ascii().is_empty() || row.fields > 1 {
                let (found, separator, shown) = (row.fields, show(&self.separator), show(text));
                let fault = format!("expected {width} fields separated by {separator} but found {found} in {shown}");
                rows.rejections.add(line, text, format!("line {line}: {fault}"));
            }
        }
        (rows, splitter.into_unescaped())
    }
}

pub struct CsvCutter {
    pub dialect: Dialect,
    /// Lines to pass over first. Quotes mean nothing in them.
    pub skip_lines: u64,
}

impl CsvCutter {
    fn skip(&mut self, text: &[u8]) -> Cut {
        let delimiter = &self.dialect.row_delimiter;
        let mut cut = Cut::default();
        for at in memchr::memmem::find_iter(text, delimiter).take(self.skip_lines as usize) {
            cut.length = at + delimiter.len();
            cut.lines += 1;
        }
        self.skip_lines -= cut.lines;
        cut
    }
}

impl Cutter for CsvCutter {
    fn cut(&mut self, text: &[u8], line: u64, is_last: bool, max_rows: usize) -> Result<Cut> {
        if self.skip_lines > 0 {
            let cut = self.skip(text);
            if is_last {
                self.dialect.check_skipped(text, line)?;
            }
            return Ok(cut);
        }
        let quick = if is_last { None } else { regular::cut(&self.dialect, text, max_rows) };
        quick.map_or_else(|| self.dialect.cut(text, line, is_last, max_rows), Ok)
    }
}

impl Dialect {
    /// See [`Cutter::cut`].
    pub(crate) fn cut(&self, text: &[u8], line: u64, is_last: bool, max_rows: usize) -> Result<Cut> {
        let mut splitter = Splitter::new(self, text, line);
        let mut rows = 0;
        while rows < max_rows {
            let Some(row) = splitter.pass_row() else { break };
            match row.ending {
                Ending::Text | Ending::OpenQuote if !is_last => {
                    return Ok(Cut { length: row.range.start, lines: row.line - line, rows, ..Cut::default() });
                }
                // It may have swallowed any number of rows, so it cannot count as one bad row.
                Ending::OpenQuote => {
                    let message = format!("line {}: a quote is never closed in {}", row.line, show(&text[row.range]));
                    return Err(Error::new(ErrorKind::BadValue, message));
                }
                _ => rows += 1,
            }
        }
        Ok(Cut { length: splitter.position, lines: splitter.line - line, rows, ..Cut::default() })
    }
}
