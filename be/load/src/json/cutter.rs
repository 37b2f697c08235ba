//! Finds the objects in a stream of JSON, without parsing them.

use memchr::{memchr, memchr3};
use staffa_common::{Error, ErrorKind, Result};

use crate::cells::show;
use crate::chunks::{Cut, Cutter};

/// Takes objects that follow one another, and arrays of objects.
pub struct JsonCutter {
    /// Each line is one row, so that a broken one spoils no other.
    by_line: bool,
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outside,
    ArrayStart,
    AfterObject,
    AfterComma,
}

impl JsonCutter {
    pub fn new(by_line: bool) -> Self {
        Self { by_line, place: Place::Outside }
    }

    fn cut_objects(&mut self, text: &[u8], first_line: u64, is_last: bool, max_rows: usize) -> Result<Cut> {
        let mut cut = Cut::default();
        while cut.length < text.len() && cut.objects.len() < max_rows {
            let (rest, line) = (&text[cut.length..], first_line + cut.lines);
            let mut length = 1;
            match (self.place, rest[0]) {
                (_, b'\n') => cut.lines += 1,
                (_, b' ' | b'\t' | b'\r') => {}
                (Place::Outside, b'[') => self.place = Place::ArrayStart,
                (Place::ArrayStart | Place::AfterObject, b']') => self.place = Place::Outside,
                (Place::AfterObject, b',') => self.place = Place::AfterComma,
                (Place::Outside | Place::ArrayStart | Place::AfterComma, b'{') => {
                    let Some((object_length, lines)) = measure_object(rest, line)? else {
                        return if is_last { Err(malformed(line, "an object never ends:", rest)) } else { Ok(cut) };
                    };
                    length = object_length;
                    cut.objects.push((cut.length..cut.length + length, line));
                    cut.lines += lines;
                    if self.place != Place::Outside {
                        self.place = Place::AfterObject;
                    }
                }
                (Place::AfterObject, _) => return Err(malformed(line, "expected ',' or ']' but found", rest)),
                (Place::AfterComma, _) => {
                    return Err(malformed(line, "expected an object after the comma but found", rest));
                }
                _ => return Err(malformed(line, "expected an object but found", rest)),
            }
            cut.length += length;
        }
        if is_last && cut.length == text.len() && self.place != Place::Outside {
            let message = format!("line {}: invalid JSON: the outer array never ends", first_line + cut.lines);
            return Err(Error::new(ErrorKind::BadValue, message));
        }
        Ok(cut)
    }
}

impl Cutter for JsonCutter {
    fn cut(&mut self, text: &[u8], line: u64, is_last: bool, max_rows: usize) -> Result<Cut> {
        let cut = match self.by_line {
            true => cut_lines(text, line, is_last, max_rows),
            false => self.cut_objects(text, line, is_last, max_rows)?,
        };
        Ok(Cut { rows: cut.objects.len(), ..cut })
    }
}

fn cut_lines(text: &[u8], first_line: u64, is_last: bool, max_rows: usize) -> Cut {
    let mut cut = Cut::default();
    while cut.length < text.len() && cut.objects.len() < max_rows {
        let end = match memchr(b'\n', &text[cut.length..]) {
            Some(offset) => cut.length + offset + 1,
            None if is_last => text.len(),
            None => break,
        };
        let length = text[cut.length..end].trim_ascii_end().len();
        if length > 0 {
            cut.objects.push((cut.length..cut.length + length, first_line + cut.lines));
        }
        cut.length = end;
        cut.lines += 1;
    }
    cut
}

/// The bytes and line ends of the object that starts `text`, or `None` if it goes on.
fn measure_object(text: &[u8], line: u64) -> Result<Option<(usize, u64)>> {
    // Most objects end at their first brace, which is outside strings if the quotes before it pair up.
    if let Some(end) = memchr3(b'{', b'}', b'\n', &text[1..]).map(|at| at + 1).filter(|&end| text[end] == b'}') {
        let marks = text[..end].iter().fold((0, 0), |(quotes, escapes), &byte| {
            (quotes ^ u8::from(byte == b'"'), escapes | u8::from(byte == b'\\'))
        });
        if marks == (0, 0) {
            return Ok(Some((end + 1, 0)));
        }
    }
    let (mut at, mut depth, mut lines) = (0, 0usize, 0);
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Ok(Some((at, lines))),
            b'}' => depth -= 1,
            b'\n' => lines += 1,
            b'"' => {
                let start = at - 1;
                while let Some(&byte) = text.get(at) {
                    at += 1;
                    match byte {
                        b'"' => break,
                        b'\\' => at += 1,
                        b'\n' => {
                            return Err(malformed(line + lines, "a string does not end on its line:", &text[start..]));
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    Ok(None)
}

fn malformed(line: u64, fault: &str, text: &[u8]) -> Error {
    let first_line = &text[..memchr(b'\n', text).unwrap_or(text.len())];
    Error::new(ErrorKind::BadValue, format!("line {line}: invalid JSON: {fault} {}", show(first_line)))
}
