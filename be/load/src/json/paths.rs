//! JSON paths, which say where a row and its fields lie in an object.

use std::ops::Range;
use std::str::FromStr;

use serde::de::IgnoredAny;
use staffa_common::schema::Column;
use staffa_common::{DataType, Error, ErrorKind, Result};

use super::object::ObjectParser;
use crate::MAX_NESTING;
use crate::cells::{Cell, CellKind, TextRows, show};
use crate::chunks::Chunk;

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    Index(usize),
}

/// As `$.order.lines[0]."unit price"`.
#[derive(Clone, Debug)]
pub struct Path(Vec<Step>);

impl FromStr for Path {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong =
            || Error::invalid(format!("the JSON path {} is not of the form $.key[0].key", show(text.as_bytes())));
        let (mut rest, mut steps) = (text.trim().strip_prefix('$').ok_or_else(wrong)?, Vec::new());
        while !rest.is_empty() {
            let (step, after) = step_of(rest).filter(|_| steps.len() < MAX_NESTING).ok_or_else(wrong)?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }
}

fn step_of(text: &str) -> Option<(Step, &str)> {
    if let Some((index, rest)) = text.strip_prefix('[').and_then(|inside| inside.split_once(']')) {
        return Some((Step::Index(index.parse().ok()?), rest));
    }
    let text = text.strip_prefix('.')?;
    let (key, rest) = match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => Some(text.split_at(text.find(['.', '[']).unwrap_or(text.len())))
            .filter(|(key, _)| !["", "*"].contains(key))?,
    };
    Some((Step::Key(key.to_owned()), rest))
}

/// Paths with their common steps merged, so that each value is parsed once.
#[derive(Default)]
pub(crate) struct Paths {
    /// The paths that end here.
    fields: Vec<usize>,
    below: Vec<(Step, Self)>,
}

impl Paths {
    pub fn new(paths: &[Path]) -> Self {
        let mut root = Self::default();
        for (field, Path(steps)) in paths.iter().enumerate() {
            steps.iter().fold(&mut root, Self::child).fields.push(field);
        }
        root
    }

    fn child(&mut self, step: &Step) -> &mut Self {
        let place = self.below.iter().position(|(own, _)| own == step).unwrap_or_else(|| {
            self.below.push((step.clone(), Self::default()));
            self.below.len() - 1
        });
        &mut self.below[place].1
    }

    /// As `find`, for text that nothing has checked yet.
    fn find_in_row(
        &self,
        text: &[u8],
        at: Range<usize>,
        parser: &mut ObjectParser,
        found: &mut [Option<Range<usize>>],
    ) -> Result<()> {
        if self.below.is_empty() || text[at.start] != b'{' {
            parser.parse(&text[at.clone()], |_| Ok(()))?;
        }
        self.find(text, at, parser, found)
    }

    /// Notes where each path's value lies, given where this one's does.
    fn find(
        &self,
        text: &[u8],
        at: Range<usize>,
        parser: &mut ObjectParser,
        found: &mut [Option<Range<usize>>],
    ) -> Result<()> {
        self.fields.iter().for_each(|&field| found[field] = Some(at.clone()));
        let mut children = Vec::new();
        match text[at.start] {
            b'{' if !self.below.is_empty() => parser.parse(&text[at.clone()], |member| {
                let child = self.below.iter().find(|(step, _)| matches!(step, Step::Key(key) if key == member.key));
                children.extend(
                    child.map(|(_, child)| (child, at.start + member.written.start..at.start + member.written.end)),
                );
                Ok(())
            })?,
            b'[' if !self.below.is_empty() => {
                let elements = elements(text, at);
                for (step, child) in &self.below {
                    let element = if let Step::Index(index) = step { elements.get(*index) } else { None };
                    children.extend(element.map(|element| (child, element.clone())));
                }
            }
            _ => {}
        }
        children.into_iter().try_for_each(|(child, at)| child.find(text, at, parser, found))
    }

    /// A path that leads nowhere gives an absent value.
    pub fn split(&self, chunk: Chunk, columns: &[Column]) -> Result<TextRows> {
        let (mut rows, mut parser, mut unescaped) =
            (TextRows::new(columns.len(), chunk.cut.rows), ObjectParser::new(), Vec::new());
        rows.rejections = chunk.cut.rejections;
        for (range, line) in chunk.cut.objects {
            let (mut found, object) = (vec![None; columns.len()], &chunk.text[range.clone()]);
            let mut cell = |(at, column): (Option<Range<usize>>, &Column)| {
                let Some(at) = at else { return Ok(Cell::ABSENT) };
                Ok(match chunk.text[at.start] {
                    b'n' => Cell::new(at, CellKind::Null),
                    b'"' if column.data_type != DataType::Json => {
                        let string: String =
                            serde_json::from_slice(&chunk.text[at]).map_err(|error| bad_row(&error.to_string()))?;
                        let start = chunk.text.len() + unescaped.len();
                        unescaped.extend_from_slice(string.as_bytes());
                        Cell::new(start..start + string.len(), CellKind::Quoted)
                    }
                    _ => Cell::new(at, CellKind::Json),
                })
            };
            let cells = self.find_in_row(&chunk.text, range.clone(), &mut parser, &mut found).and_then(|()| {
                found.iter().find(|at| at.is_some()).ok_or_else(|| bad_row("no JSON path leads to a value"))?;
                found.into_iter().zip(columns).map(&mut cell).collect::<Result<Vec<_>>>()
            });
            match cells {
                Ok(cells) => rows.push(line, range, &cells),
                Err(error) => rows.rejections.add(line, object, format!("line {line}: {error} in {}", show(object))),
            }
        }
        rows.text = chunk.text;
        rows.text.extend(unescaped);
        Ok(rows)
    }
}

fn bad_row(reason: &str) -> Error {
    Error::new(ErrorKind::BadValue, reason)
}

/// Of a valid array.
fn elements(text: &[u8], array: Range<usize>) -> Vec<Range<usize>> {
    let (mut elements, mut start) = (Vec::new(), array.start + 1);
    loop {
        start += text[start..array.end].iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',').count();
        let mut values = serde_json::Deserializer::from_slice(&text[start..array.end]).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { return elements };
        elements.push(start..start + values.byte_offset());
        start += values.byte_offset();
    }
}

/// Puts the value at `root`, or its elements if it is an array, in place of each of the chunk's objects.
pub(crate) fn take_roots(chunk: &mut Chunk, root: &Path) {
    let (paths, mut parser) = (Paths::new(std::slice::from_ref(root)), ObjectParser::new());
    for (range, line) in std::mem::take(&mut chunk.cut.objects) {
        let (mut found, object) = ([None], &chunk.text[range.clone()]);
        let searched = paths.find_in_row(&chunk.text, range, &mut parser, &mut found);
        match searched.and_then(|()| found[0].take().ok_or_else(|| bad_row("json_root leads to no value"))) {
            Ok(at) if chunk.text[at.start] == b'[' => {
                chunk.cut.objects.extend(elements(&chunk.text, at).into_iter().map(|at| (at, line)))
            }
            Ok(at) => chunk.cut.objects.push((at, line)),
            Err(error) => {
                chunk.cut.rejections.add_outer(line, object, format!("line {line}: {error} in {}", show(object)))
            }
        }
    }
}
