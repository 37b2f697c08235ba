//! Rows that are split into fields and still text.

use std::ops::Range;

use crate::rows::Rejections;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellKind {
    /// A CSV field with no quotes or escapes.
    Bare,
    /// A quoted or escaped CSV field, or a JSON string.
    Quoted,
    /// A JSON value as it was written.
    Json,
    /// JSON's `null`.
    Null,
    /// A key that a JSON object lacks.
    Absent,
}

/// Where a field's text lies.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    start: u32,
    end: u32,
    pub kind: CellKind,
}

impl Cell {
    pub(crate) const ABSENT: Self = Self { start: 0, end: 0, kind: CellKind::Absent };

    /// Offsets fit 32 bits, since a chunk is never much longer than the longest row.
    #[inline]
    pub(crate) fn new(range: Range<usize>, kind: CellKind) -> Self {
        Self { start: range.start as u32, end: range.end as u32, kind }
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// One chunk's rows, a column at a time.
#[derive(Default)]
pub struct TextRows {
    /// The chunk, followed by the values that had to be unescaped.
    pub(crate) text: Vec<u8>,
    pub columns: Vec<Vec<Cell>>,
    /// The line on which each row starts.
    pub lines: Vec<u64>,
    /// Where each row lies in the chunk.
    pub(crate) spans: Vec<Cell>,
    /// Rows that could not be split. They are in neither `columns` nor `lines`.
    pub rejections: Rejections,
}

impl TextRows {
    pub(crate) fn new(columns: usize, rows: usize) -> Self {
        let columns = (0..columns).map(|_| Vec::with_capacity(rows)).collect();
        Self { columns, lines: Vec::with_capacity(rows), ..Self::default() }
    }

    #[inline]
    pub(crate) fn push(&mut self, line: u64, span: Range<usize>, cells: &[Cell]) {
        self.spans.push(Cell::new(span, CellKind::Bare));
        self.lines.push(line);
        self.columns.iter_mut().zip(cells).for_each(|(column, &cell)| column.push(cell));
    }

    #[inline]
    pub fn text(&self, cell: Cell) -> &[u8] {
        &self.text[cell.range()]
    }
}

/// A value as a message shows it: quoted, short, on one line, and with no control characters.
pub fn show(value: &[u8]) -> String {
    const MAX_CHARACTERS: usize = 100;
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * MAX_CHARACTERS + 4)]);
    let mut shown = String::from("'");
    for (index, character) in text.chars().enumerate() {
        if index == MAX_CHARACTERS {
            shown.push_str("...");
            break;
        } else if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown + "'"
}
