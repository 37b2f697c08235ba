//! Cuts and splits regular text 64 bytes at a time. Anything else is left to the [`Splitter`](super::Splitter).
//!
//! In regular text a quote only encloses a whole field, or is doubled inside one. So a byte is quoted if an odd number
//! of quotes come before it.

use memchr::{memchr, memchr_iter};
use staffa_common::bits::{self, equal_to};

use super::Dialect;
use crate::cells::{Cell, CellKind, TextRows};
use crate::chunks::{Chunk, Cut};

/// Masks of 64 bytes.
struct Marks {
    /// Separators and line feeds outside quotes.
    field_ends: u64,
    row_ends: u64,
    line_feeds: u64,
}

#[derive(Default)]
struct Marker {
    separator: u8,
    quote: Option<u8>,
    /// All ones within quotes.
    inside: u64,
    /// 1 if the last byte ended a field, or was a quote.
    ended: u64,
    quoted: u64,
    has_quotes: bool,
    has_doubled_quotes: bool,
}

impl Marker {
    fn new(dialect: &Dialect) -> Option<Self> {
        let &[separator] = &dialect.separator[..] else { return None };
        let is_plain = dialect.escape.is_none() && !dialect.trim_space && !dialect.trim_quotes;
        let is_plain =
            is_plain && dialect.row_delimiter == b"\n" && ![Some(separator), dialect.quote].contains(&Some(b'\r'));
        is_plain.then(|| Self { separator, quote: dialect.quote, ended: 1, ..Self::default() })
    }

    /// `None` if a quote opens within a field.
    #[inline(always)]
    fn mark(&mut self, bytes: &[u8; 64]) -> Option<Marks> {
        let quotes = self.quote.map_or(0, |quote| equal_to(bytes, quote));
        let inside = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |odd, shift| odd ^ odd << shift) ^ self.inside;
        let line_feeds = equal_to(bytes, b'\n');
        let field_ends = (equal_to(bytes, self.separator) | line_feeds) & !inside;
        let opening_within = quotes & inside & !(field_ends << 1 | self.ended);
        let is_regular = opening_within & !(quotes << 1 | self.quoted) == 0;
        self.has_quotes |= quotes != 0;
        self.has_doubled_quotes |= opening_within != 0;
        (self.inside, self.ended, self.quoted) = ((inside as i64 >> 63) as u64, field_ends >> 63, quotes >> 63);
        is_regular.then_some(Marks { field_ends, row_ends: line_feeds & !inside, line_feeds })
    }
}

/// Most of the whole rows at the start of `text`. Empty lines count among them.
pub(super) fn cut(dialect: &Dialect, text: &[u8], max_rows: usize) -> Option<Cut> {
    let (mut marker, max_rows) = (Marker::new(dialect)?, max_rows.checked_sub(64)?);
    let (mut length, mut rows, mut lines) = (0, 0, 0);
    let (blocks, mut read) = (text.as_chunks().0, 0);
    while read < blocks.len() && rows <= max_rows {
        let Marks { row_ends, line_feeds, .. } = marker.mark(&blocks[read])?;
        read += 1;
        length = std::hint::select_unpredictable(row_ends != 0, 64 * read - row_ends.leading_zeros() as usize, length);
        rows += row_ends.count_ones() as usize;
        lines += u64::from(line_feeds.count_ones());
    }
    lines -= memchr_iter(b'\n', &text[length..64 * read]).count() as u64;
    (rows > 0).then(|| Cut { length, lines, rows, ..Cut::default() })
}

/// `None` unless every row has `width` fields and ends in a line feed. Also gives the values that were unescaped.
pub(super) fn split(dialect: &Dialect, chunk: &Chunk, width: usize) -> Option<(TextRows, Vec<u8>)> {
    let (mut marker, text) = (Marker::new(dialect)?, &chunk.text[..]);
    // With one field, an empty line would pass for a row.
    if width < 2 || text.last() != Some(&b'\n') {
        return None;
    }
    let (blocks, tail) = text.as_chunks();
    let padding = (b'a'..).find(|&byte| byte != marker.separator && Some(byte) != marker.quote)?;
    let last = std::array::from_fn(|at| tail.get(at).copied().unwrap_or(padding));
    let (mut ends, mut rows, mut lines) = (Vec::with_capacity(blocks.len() + 1), 0, 0);
    for bytes in blocks.iter().chain([&last]) {
        let marks = marker.mark(bytes)?;
        ends.push(marks.field_ends);
        rows += marks.row_ends.count_ones() as usize;
        lines += marks.line_feeds.count_ones() as usize;
    }
    // Where each field starts, and then where another would.
    let mut starts = vec![0];
    bits::append_positions(&ends, 1, &mut starts);
    let ends_row = |&next: &u32| text[next as usize - 1] == b'\n';
    if marker.inside != 0 || starts.len() != rows * width + 1 || !starts[width..].iter().step_by(width).all(ends_row) {
        return None;
    }
    // The text between two starts. Only a row's last field has a line feed after it.
    let between = |start: u32, next: u32| start as usize..next as usize - 1;
    let to_row_end = |start: u32, next: u32| {
        let field = between(start, next);
        field.start..field.end - usize::from(!field.is_empty() && text[field.end - 1] == b'\r')
    };
    let by_row = || starts.windows(width + 1).step_by(width);
    let mut split = TextRows::default();
    split.spans.extend(by_row().map(|row| Cell::new(to_row_end(row[0], row[width]), CellKind::Bare)));
    let mut line = chunk.first_line;
    split.lines.extend(split.spans.iter().map(|span| {
        let quoted_lines = if lines > rows { memchr_iter(b'\n', &text[span.range()]).count() } else { 0 };
        line += 1 + quoted_lines as u64;
        line - 1 - quoted_lines as u64
    }));
    let mut unescaped = Vec::new();
    for field in 0..width {
        let mut cells: Vec<Cell> = match field + 1 < width {
            true => by_row().map(|row| Cell::new(between(row[field], row[field + 1]), CellKind::Bare)).collect(),
            false => by_row().map(|row| Cell::new(to_row_end(row[field], row[width]), CellKind::Bare)).collect(),
        };
        if let Some(quote) = marker.quote.filter(|_| marker.has_quotes) {
            take_off_quotes(text, quote, &mut cells)?;
            if marker.has_doubled_quotes {
                cells.iter_mut().for_each(|cell| undouble(text, quote, cell, &mut unescaped));
            }
        }
        split.columns.push(cells);
    }
    Some((split, unescaped))
}

/// `None` if text follows a closing quote.
fn take_off_quotes(text: &[u8], quote: u8, cells: &mut [Cell]) -> Option<()> {
    let mut are_closed = true;
    let first = cells.iter().position(|cell| text[cell.range().start] == quote).unwrap_or(cells.len());
    for cell in &mut cells[first..] {
        let field = cell.range();
        let is_quoted = text[field.start] == quote;
        are_closed &= !is_quoted | (text[field.end.saturating_sub(1)] == quote);
        let kind = std::hint::select_unpredictable(is_quoted, CellKind::Quoted, CellKind::Bare);
        *cell = Cell::new(field.start + usize::from(is_quoted)..field.end - usize::from(is_quoted), kind);
    }
    are_closed.then_some(())
}

fn undouble(text: &[u8], quote: u8, cell: &mut Cell, unescaped: &mut Vec<u8>) {
    let value = &text[cell.range()];
    if cell.kind == CellKind::Quoted && memchr(quote, value).is_some() {
        let start = text.len() + unescaped.len();
        // Every other piece is the second quote of a pair.
        value.split_inclusive(|&byte| byte == quote).step_by(2).for_each(|piece| unescaped.extend_from_slice(piece));
        *cell = Cell::new(start..text.len() + unescaped.len(), CellKind::Quoted);
    }
}
