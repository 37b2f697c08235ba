//! Writes a file's rows again with values that the server reads, each on the line that it came from.

use std::collections::HashMap;
use std::io::{self, Cursor, Read};

use staffa_common::Result;
use staffa_load::cells::{Cell, CellKind, TextRows};
use staffa_load::csv::Dialect;

use super::date::read_date;
use super::layout::Layout;
use super::number::Number;
use super::profile::Reading;
use super::survey::{Survey, is_blank};

#[derive(Clone, Default)]
pub(super) struct Rewrite {
    /// For each field, its name in lower case and the reading that respells it.
    pub readings: Vec<(String, Option<Reading>)>,
    pub dropped_line: Option<u64>,
    /// The NULL text, if it is to lose its quotes.
    pub quoted_null: Option<Vec<u8>>,
}

/// Rows from `first_line` to `last_line`, with no line end after the last.
#[derive(Default)]
struct Piece {
    text: Vec<u8>,
    first_line: u64,
    last_line: u64,
}

impl Rewrite {
    pub fn apply(&self, survey: &Survey) -> Result<Box<dyn Read>> {
        let dialect =
            if let Layout::Delimited(delimited) = &survey.layout { Some(delimited.dialect.clone()) } else { None };
        let line_end = dialect.as_ref().map_or(b'\n', |dialect| dialect.row_delimiter[0]);
        let (rewrite, null_text) = (self.clone(), survey.null_text.clone());
        let by_key: HashMap<_, _> = self.readings.iter().cloned().collect();
        let pieces = survey.each_chunk("Loading", move |rows, keys| {
            let readings = match &dialect {
                Some(_) => rewrite.readings.iter().map(|(_, reading)| *reading).collect(),
                None => keys.iter().map(|key| by_key.get(&key.to_lowercase()).copied().flatten()).collect(),
            };
            let mut writer = RowWriter { rows, readings, null_text: null_text.as_deref(), respelled: Vec::new() };
            let first_line = rows.lines.first().copied().unwrap_or(0);
            let mut piece = Piece { text: Vec::new(), first_line, last_line: first_line };
            for (row, &line) in rows.lines.iter().enumerate() {
                piece.text.extend(std::iter::repeat_n(line_end, line.saturating_sub(piece.last_line) as usize));
                let start = piece.text.len();
                match &dialect {
                    Some(_) if rewrite.dropped_line == Some(line) || is_blank(rows, row) => {}
                    Some(dialect) => writer.csv(row, dialect, rewrite.quoted_null.as_deref(), &mut piece.text),
                    None => writer.json(row, keys, &mut piece.text),
                }
                piece.last_line = line + piece.text[start..].iter().filter(|&&byte| byte == line_end).count() as u64;
            }
            piece
        })?;
        Ok(Box::new(Rewritten { pieces, line_end, line: 1, current: Box::new(io::empty()) }))
    }
}

struct RowWriter<'a> {
    rows: &'a TextRows,
    readings: Vec<Option<Reading>>,
    null_text: Option<&'a [u8]>,
    respelled: Vec<u8>,
}

impl RowWriter<'_> {
    /// A cell's text, respelled if its column needs that.
    fn value(&mut self, column: usize, cell: Cell) -> &[u8] {
        let text = self.rows.text(cell);
        self.respelled.clear();
        let is_respelled = match self.readings[column].filter(|_| self.null_text != Some(text)) {
            Some(Reading::Number(mark)) => {
                Number::read(text.trim_ascii(), mark).map(|number| number.write(&mut self.respelled)).is_some()
            }
            Some(Reading::Date(order)) => {
                read_date(text.trim_ascii(), order, &mut self.respelled).is_some_and(|date| date.needs_respelling)
            }
            _ => false,
        };
        if is_respelled { &self.respelled } else { text }
    }

    fn csv(&mut self, row: usize, dialect: &Dialect, quoted_null: Option<&[u8]>, output: &mut Vec<u8>) {
        for (column, cells) in self.rows.columns.iter().enumerate() {
            if column > 0 {
                output.extend_from_slice(&dialect.separator);
            }
            let value = self.value(column, cells[row]);
            if cells[row].kind == CellKind::Bare || quoted_null == Some(value) {
                output.extend_from_slice(value);
                continue;
            }
            output.push(b'"');
            for part in value.split_inclusive(|&byte| byte == b'"') {
                output.extend_from_slice(part);
                output.extend(part.last().filter(|&&byte| byte == b'"'));
            }
            output.push(b'"');
        }
    }

    fn json(&mut self, row: usize, keys: &[String], output: &mut Vec<u8>) {
        let write_string =
            |text: &str, output: &mut Vec<u8>| serde_json::to_writer(output, text).expect("memory takes any string");
        output.push(b'{');
        let present = self.rows.columns.iter().enumerate().filter(|(_, cells)| cells[row].kind != CellKind::Absent);
        for (written, (column, cells)) in present.enumerate() {
            if written > 0 {
                output.push(b',');
            }
            write_string(&keys[column], output);
            output.push(b':');
            match (cells[row].kind, self.value(column, cells[row])) {
                (CellKind::Quoted, value) => write_string(&String::from_utf8_lossy(value), output),
                (_, value) => output.extend_from_slice(value),
            }
        }
        output.push(b'}');
    }
}

struct Rewritten {
    pieces: Box<dyn Iterator<Item = Result<Piece>>>,
    line_end: u8,
    /// The line on which `current` ends.
    line: u64,
    current: Box<dyn Read>,
}

impl Read for Rewritten {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(piece) = self.pieces.next().transpose().map_err(io::Error::other)? else { return Ok(0) };
            let gap = io::repeat(self.line_end).take(piece.first_line.saturating_sub(self.line));
            self.line = self.line.max(piece.last_line);
            self.current = Box::new(gap.chain(Cursor::new(piece.text)));
        }
    }
}
