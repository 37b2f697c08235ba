//! JSON rows: objects, whose keys name columns.

mod cutter;
mod envelope;
mod object;
mod paths;
mod pattern;

use std::collections::HashMap;

pub use cutter::JsonCutter;
pub use envelope::{Envelope, EnvelopeKind};
use object::{Member, ObjectParser};
pub use paths::Path;
pub(crate) use paths::{Paths, take_roots};
use pattern::{BLOCK_BYTES, Pattern};
use staffa_common::schema::Column;
use staffa_common::{DataType, Error, ErrorKind, Result};

use crate::MAX_FIELDS;
use crate::cells::{Cell, CellKind, TextRows, show};
use crate::chunks::Chunk;

/// Keys and fields by which connectors ask for deletes and ordering. Ignoring one would change a load's meaning.
const OPERATION_NAMES: [&str; 3] = ["__op", "__DORIS_DELETE_SIGN__", "__DORIS_SEQUENCE_COL__"];

pub(crate) fn refuse_operation(name: &str) -> Result<()> {
    match OPERATION_NAMES.iter().find(|operation| operation.eq_ignore_ascii_case(name)) {
        Some(operation) => Err(Error::unsupported(format!("the load column {operation}"))),
        None => Ok(()),
    }
}

/// The keys that a split keeps, one for each column of its result. They match in any letter case.
#[derive(Clone, Default)]
pub struct Keys {
    names: Vec<String>,
    /// Whether the column holds JSON, so that a string keeps its quotes.
    verbatim: Vec<bool>,
    by_lower_case: HashMap<String, usize>,
    /// Whether a new key gets a column. Otherwise it is ignored.
    open: bool,
    /// The key last seen at each place in an object, and its column. Objects mostly repeat the one before.
    recent: Vec<(String, Option<usize>)>,
}

impl Keys {
    pub(crate) fn of<'a>(columns: impl Iterator<Item = &'a Column>) -> Self {
        let mut keys = Self::default();
        columns.for_each(|column| keys.add(&column.name, column.data_type == DataType::Json));
        keys
    }

    /// Keeps every key that a chunk has.
    pub fn all() -> Self {
        Self { open: true, ..Self::default() }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    fn add(&mut self, name: &str, verbatim: bool) {
        self.by_lower_case.insert(name.to_lowercase(), self.names.len());
        self.names.push(name.to_owned());
        self.verbatim.push(verbatim);
    }

    #[inline]
    fn column_of(&mut self, key: &str, place: usize) -> Result<Option<usize>> {
        match self.recent.get(place) {
            Some((recent, column)) if recent == key => Ok(*column),
            _ => self.look_up(key, place),
        }
    }

    fn look_up(&mut self, key: &str, place: usize) -> Result<Option<usize>> {
        let is_lower_case = key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        let known =
            if is_lower_case { self.by_lower_case.get(key) } else { self.by_lower_case.get(&key.to_lowercase()) };
        let mut column = known.copied();
        if column.is_none() {
            refuse_operation(key).map_err(|error| Error::new(ErrorKind::BadValue, error.message))?;
            if self.open {
                if self.names.len() == MAX_FIELDS {
                    return Err(Error::new(
                        ErrorKind::LimitExceeded,
                        format!("there are over {MAX_FIELDS} different keys"),
                    ));
                }
                column = Some(self.names.len());
                self.add(key, false);
            }
        }
        if let Some(recent) = self.recent.get_mut(place) {
            key.clone_into(&mut recent.0);
            recent.1 = column;
        } else if place == self.recent.len() && place < MAX_FIELDS {
            self.recent.push((key.to_owned(), column));
        }
        Ok(column)
    }

    pub fn split(&mut self, chunk: Chunk) -> Result<TextRows> {
        let mut rows = TextRows::new(self.names.len(), chunk.cut.rows);
        rows.rejections = chunk.cut.rejections;
        let (mut parser, mut cells, mut unescaped) = (ObjectParser::new(), Vec::new(), Vec::new());
        let (mut pattern, is_utf8) = (Pattern::default(), simdutf8::basic::from_utf8(&chunk.text).is_ok());
        let (mut objects, mut streak) = (&chunk.cut.objects[..], 0);
        while let Some((range, line)) = objects.first().cloned() {
            // Where objects often differ, little is read in vain.
            let alike = pattern.read(&chunk.text, &objects[..objects.len().min(streak + 1)], &self.verbatim, &mut rows);
            (objects, streak) = if alike > 0 { (&objects[alike..], streak + alike) } else { (&objects[1..], 0) };
            if alike > 0 {
                continue;
            }
            pattern.start(range.start);
            cells.clear();
            cells.resize(self.names.len(), Cell::ABSENT);
            let (mut members, mut matched) = (0, false);
            let object = &chunk.text[range.clone()];
            let parsed = parser.parse(object, |Member { key, kind, written, string }| {
                members += 1;
                let (column, written) =
                    (self.column_of(key, members - 1)?, range.start + written.start..range.start + written.end);
                pattern.add(&chunk.text, written.clone(), column);
                let Some(column) = column else { return Ok(()) };
                matched = true;
                cells.resize(self.names.len(), Cell::ABSENT);
                if cells[column].kind != CellKind::Absent {
                    return Err(Error::new(ErrorKind::BadValue, format!("the key {} repeats", show(key.as_bytes()))));
                }
                cells[column] = match kind {
                    CellKind::Quoted if self.verbatim[column] => Cell::new(written, CellKind::Json),
                    // Every escape is longer than what it stands for.
                    CellKind::Quoted if string.len() + 2 == written.len() => {
                        Cell::new(written.start + 1..written.end - 1, kind)
                    }
                    CellKind::Quoted => {
                        let start = chunk.text.len() + unescaped.len();
                        unescaped.extend_from_slice(string.as_bytes());
                        Cell::new(start..start + string.len(), kind)
                    }
                    _ => Cell::new(written, kind),
                };
                Ok(())
            });
            let earlier_rows = rows.lines.len();
            rows.columns.resize_with(self.names.len(), || vec![Cell::ABSENT; earlier_rows]);
            match parsed {
                Ok(()) if matched || members == 0 => {
                    // A gap near the end of the text was not read whole.
                    if is_utf8 && range.end + BLOCK_BYTES <= chunk.text.len() {
                        pattern.finish(range.end);
                    }
                    rows.push(line, range, &cells);
                }
                Ok(()) => {
                    rows.rejections.add(line, object, format!("line {line}: no key names a column in {}", show(object)))
                }
                Err(error) if error.kind == ErrorKind::BadValue => {
                    rows.rejections.add(line, object, format!("line {line}: {error} in {}", show(object)));
                }
                Err(error) => return Err(error.at(format!("line {line}"))),
            }
        }
        rows.text = chunk.text;
        rows.text.extend(unescaped);
        Ok(rows)
    }
}
