//! Splits delimited text into rows and fields.
//!
//! A quote opens a field only at its start, so `5" pipe` is plain text. A line with no quote or escape takes a shorter path.

use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr2};

use super::Dialect;
use crate::MAX_FIELDS;
use crate::cells::{Cell, CellKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Delimiter,
    /// The text ran out.
    Text,
    /// The text ran out inside quotes.
    OpenQuote,
}

pub struct Row {
    pub line: u64,
    /// Without the row delimiter.
    pub range: Range<usize>,
    pub fields: usize,
    pub ending: Ending,
    /// Whether a field goes on after its closing quote.
    pub has_stray_text: bool,
}

pub struct Splitter<'a> {
    dialect: &'a Dialect,
    text: &'a [u8],
    delimiters: Finder<'a>,
    separators: Finder<'a>,
    pub(super) position: usize,
    pub(super) line: u64,
    /// Where the next quote or escape byte is, if it is not behind `position`.
    special: usize,
    /// The first [`MAX_FIELDS`] fields of the last row.
    cells: Vec<Cell>,
    fields: usize,
    /// Cells address these bytes as if they followed `text`.
    unescaped: Vec<u8>,
}

/// The end of the line that a row has reached.
#[derive(Clone, Copy)]
struct LineEnd {
    /// Where the line's text stops.
    at: usize,
    /// Where the next line starts.
    next: usize,
    ending: Ending,
}

impl<'a> Splitter<'a> {
    pub fn new(dialect: &'a Dialect, text: &'a [u8], line: u64) -> Self {
        let (delimiters, separators) = (Finder::new(&dialect.row_delimiter), Finder::new(&dialect.separator));
        let (cells, unescaped) = (Vec::new(), Vec::new());
        let mut splitter =
            Self { dialect, text, delimiters, separators, position: 0, line, special: 0, cells, fields: 0, unescaped };
        splitter.special = splitter.find_special(0);
        splitter
    }

    /// Splits the next row. Empty lines are no rows.
    #[inline]
    pub fn next_row(&mut self) -> Option<Row> {
        self.advance(true)
    }

    /// Finds the next row's end, and its fields only if that takes it.
    pub(super) fn pass_row(&mut self) -> Option<Row> {
        self.advance(false)
    }

    pub(super) fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The fields of the last row.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|cell| match (cell.range(), self.text.len()) {
            (range, length) if range.end <= length => &self.text[range],
            (range, length) => &self.unescaped[range.start - length..range.end - length],
        })
    }

    pub(super) fn into_unescaped(self) -> Vec<u8> {
        self.unescaped
    }

    #[inline]
    fn advance(&mut self, split: bool) -> Option<Row> {
        let mut end = self.line_end(self.position);
        while end.at == self.position {
            // A last carriage return stays unread, since its line feed may be yet to come.
            if end.ending != Ending::Delimiter {
                return None;
            }
            (self.position, self.line) = (end.next, self.line + 1);
            end = self.line_end(self.position);
        }
        let (start, line) = (self.position, self.line);
        self.cells.clear();
        self.fields = 0;
        if self.special < start {
            self.special = self.find_special(start);
        }
        let mut has_stray_text = false;
        if self.special < end.at {
            has_stray_text = self.split_general(&mut end);
        } else if split {
            self.split_plain(start..end.at);
        }
        if split && (self.dialect.trim_space || self.dialect.trim_quotes) {
            self.trim();
        }
        self.position = end.next;
        self.line += u64::from(end.ending == Ending::Delimiter);
        Some(Row { line, range: start..end.at, fields: self.fields, ending: end.ending, has_stray_text })
    }

    #[inline]
    fn line_end(&self, from: usize) -> LineEnd {
        let delimiter = self.delimiters.needle();
        let (at, next, ending) = match self.delimiters.find(&self.text[from..]) {
            Some(offset) => (from + offset, from + offset + delimiter.len(), Ending::Delimiter),
            None => (self.text.len(), self.text.len(), Ending::Text),
        };
        let has_return = delimiter == b"\n" && at > from && self.text[at - 1] == b'\r';
        LineEnd { at: at - usize::from(has_return), next, ending }
    }

    fn find_special(&self, from: usize) -> usize {
        let found = match (self.dialect.quote, self.dialect.escape) {
            (Some(quote), Some(escape)) => memchr2(quote, escape, &self.text[from..]),
            (Some(only), None) | (None, Some(only)) => memchr(only, &self.text[from..]),
            (None, None) => None,
        };
        found.map_or(self.text.len(), |offset| from + offset)
    }

    #[inline]
    fn push(&mut self, range: Range<usize>, kind: CellKind) {
        self.fields += 1;
        if self.fields <= MAX_FIELDS {
            self.cells.push(Cell::new(range, kind));
        }
    }

    #[inline]
    fn split_plain(&mut self, line: Range<usize>) {
        let text = self.text;
        let mut start = line.start;
        if let [separator] = *self.separators.needle() {
            let (words, tail) = text[line.clone()].as_chunks::<8>();
            let mut last = [!separator; 8];
            last[..tail.len()].copy_from_slice(tail);
            for (index, word) in words.iter().chain([&last]).enumerate() {
                let mut matches = matching_bytes(u64::from_le_bytes(*word), separator);
                while matches != 0 {
                    let at = line.start + 8 * index + matches.trailing_zeros() as usize / 8;
                    self.push(start..at, CellKind::Bare);
                    start = at + 1;
                    matches &= matches - 1;
                }
            }
        } else {
            while let Some(length) = self.separators.find(&text[start..line.end]) {
                self.push(start..start + length, CellKind::Bare);
                start += length + self.dialect.separator.len();
            }
        }
        self.push(start..line.end, CellKind::Bare);
    }

    /// Moves `end` on past line ends that are quoted or escaped. Says whether text followed a closing quote.
    fn split_general(&mut self, end: &mut LineEnd) -> bool {
        let mut has_stray_text = false;
        let mut at = self.position;
        loop {
            let opening = self.skip_spaces(at, end.at);
            if opening < end.at && Some(self.text[opening]) == self.dialect.quote {
                let closing = self.quoted_field(opening + 1);
                self.follow_lines(end, closing);
                if closing == self.text.len() {
                    end.ending = Ending::OpenQuote;
                    return has_stray_text;
                }
                let after = self.skip_spaces(closing + 1, end.at);
                at = self.bare_field(after, end).0;
                has_stray_text |= at > after;
            } else {
                let (stop, value) = self.bare_field(at, end);
                let kind = if value.end > self.text.len() { CellKind::Quoted } else { CellKind::Bare };
                self.push(value, kind);
                at = stop;
            }
            if at >= end.at {
                return has_stray_text;
            }
            at += self.dialect.separator.len();
        }
    }

    /// Moves `end` to the line that holds `position`.
    fn follow_lines(&mut self, end: &mut LineEnd, position: usize) {
        while end.ending == Ending::Delimiter && end.next <= position {
            self.line += 1;
            *end = self.line_end(end.next);
        }
    }

    fn skip_spaces(&self, from: usize, limit: usize) -> usize {
        let trims = self.dialect.trim_space && self.dialect.separator[0] != b' ';
        from + self.text[from..limit].iter().take_while(|&&byte| trims && byte == b' ').count()
    }

    /// How many bytes the escape at `at` protects. Before anything else it is plain text, as in `\N`.
    fn escaped_length(&self, at: usize) -> Option<usize> {
        let Dialect { quote, escape, separator, row_delimiter, .. } = self.dialect;
        let rest = &self.text[at + 1..];
        if *escape != Some(self.text[at]) || escape == quote {
            None
        } else if rest.first().is_some_and(|&next| Some(next) == *quote || Some(next) == *escape) {
            Some(1)
        } else {
            [row_delimiter, separator].into_iter().find(|mark| rest.starts_with(mark)).map(Vec::len)
        }
    }

    /// Reads a field whose text starts at `start`. Gives the place of its closing quote, or the end of the text.
    fn quoted_field(&mut self, start: usize) -> usize {
        let quote = self.dialect.quote;
        let (mut at, mut copied, first) = (start, start, self.unescaped.len());
        loop {
            at = self.find_special(at);
            let Some(&byte) = self.text.get(at) else { break };
            let protected = match Some(byte) == quote {
                true if self.text.get(at + 1) == Some(&byte) => Some(1),
                true => break,
                false => self.escaped_length(at),
            };
            if protected.is_some() {
                self.unescaped.extend_from_slice(&self.text[copied..at]);
                copied = at + 1;
            }
            at += 1 + protected.unwrap_or(0);
        }
        let value = self.finish_value(start..at, copied, first);
        self.push(value, CellKind::Quoted);
        at
    }

    /// Reads up to the next separator or the row's end. Gives that place and the value.
    fn bare_field(&mut self, start: usize, end: &mut LineEnd) -> (usize, Range<usize>) {
        let separator = &self.dialect.separator;
        let (mut at, mut copied, first) = (start, start, self.unescaped.len());
        while at < end.at {
            let byte = self.text[at];
            if byte == separator[0] && (separator.len() == 1 || self.text[at..end.at].starts_with(separator)) {
                break;
            }
            if Some(byte) == self.dialect.escape
                && let Some(length) = self.escaped_length(at)
            {
                self.unescaped.extend_from_slice(&self.text[copied..at]);
                copied = at + 1;
                at += length;
                self.follow_lines(end, at + 1);
            }
            at += 1;
        }
        (at, self.finish_value(start..at, copied, first))
    }

    /// A field whose text up to `copied` went to `unescaped`, from `first` on.
    fn finish_value(&mut self, field: Range<usize>, copied: usize, first: usize) -> Range<usize> {
        if copied == field.start {
            return field;
        }
        self.unescaped.extend_from_slice(&self.text[copied..field.end]);
        self.text.len() + first..self.text.len() + self.unescaped.len()
    }

    fn trim(&mut self) {
        for cell in self.cells.iter_mut().filter(|cell| cell.kind == CellKind::Bare) {
            let Range { mut start, mut end } = cell.range();
            if self.dialect.trim_space {
                start += self.text[start..end].iter().take_while(|&&byte| byte == b' ').count();
                end -= self.text[start..end].iter().rev().take_while(|&&byte| byte == b' ').count();
            }
            *cell = match self.text[start..end] {
                [b'"', .., b'"'] if self.dialect.trim_quotes => Cell::new(start + 1..end - 1, CellKind::Quoted),
                _ => Cell::new(start..end, CellKind::Bare),
            };
        }
    }
}

/// Sets the top bit of each byte of `word` that equals `byte`, and no other bit.
#[inline]
fn matching_bytes(word: u64, byte: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let difference = word ^ u64::from_le_bytes([byte; 8]);
    !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS)
}
