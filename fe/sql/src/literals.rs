//! Takes the literals out of a statement's text, so that the rest can key a cache of plans.
//!
//! This is no lexer, and need not be. A literal becomes a parameter only where the parser has found one too, and all
//! others must be the same for a plan to be used again.

use staffa_common::session::Parameter;
use staffa_common::text::{check_range, parse_integer};
use staffa_common::time_zone::TimeZone;
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::{DataType, Value};

/// Stands where a literal was. UTF-8 never has it.
pub const GAP: u8 = 0xFF;

#[derive(Clone, Copy)]
pub enum Literal<'a> {
    /// Digits, perhaps with a fraction.
    Number(&'a str),
    /// With no quote or escape in it.
    Text(&'a str),
    /// What a prepared statement was given.
    Bound(&'a Parameter),
}

/// A statement's literals in the order of its text, then its bound parameters.
pub struct Literals<'a> {
    pub list: Vec<Literal<'a>>,
    /// Where each of the text's starts.
    pub offsets: Vec<usize>,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.' | b'@') || !byte.is_ascii()
}

/// Appends what is left of `text` to `shape`.
pub fn take_literals<'a>(text: &'a str, parameters: &'a [Parameter], shape: &mut Vec<u8>) -> Literals<'a> {
    const USUAL_COUNT: usize = 8;
    let mut literals = Literals { list: Vec::with_capacity(USUAL_COUNT), offsets: Vec::with_capacity(USUAL_COUNT) };
    let (bytes, mut copied) = (text.as_bytes(), leading_comment(text));
    let past =
        |from: usize, is_part: fn(u8) -> bool| from + bytes[from..].iter().take_while(|&&byte| is_part(byte)).count();
    let mut at = copied;
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        let literal = match byte {
            b'\'' | b'"' | b'`' => {
                let is_plain;
                (at, is_plain) = end_of_quoted(bytes, start);
                (is_plain && byte != b'`').then(|| Literal::Text(&text[start + 1..at - 1]))
            }
            _ if is_name_byte(byte) => {
                at = past(start, is_name_byte);
                let is_number = byte.is_ascii_digit() && {
                    let whole = past(start, |byte| byte.is_ascii_digit());
                    whole == at || (bytes[whole] == b'.' && past(whole + 1, |byte| byte.is_ascii_digit()) == at)
                };
                is_number.then(|| Literal::Number(&text[start..at]))
            }
            _ => {
                at += 1;
                None
            }
        };
        if let Some(literal) = literal {
            shape.extend_from_slice(&bytes[copied..start]);
            shape.extend([GAP, if byte.is_ascii_digit() { b'0' } else { byte }]);
            literals.list.push(literal);
            literals.offsets.push(start);
            copied = at;
        }
    }
    shape.extend_from_slice(&bytes[copied..]);
    literals.list.extend(parameters.iter().map(Literal::Bound));
    literals
}

/// The length of a comment that opens the text and means nothing. Tracers put a new id in each.
fn leading_comment(text: &str) -> usize {
    let inside = text.strip_prefix("/*").filter(|inside| !inside.starts_with(['!', '+']));
    inside.and_then(|inside| inside.find("*/")).map_or(0, |length| length + "/**/".len())
}

/// Also says whether it is closed and has nothing escaped.
fn end_of_quoted(bytes: &[u8], start: usize) -> (usize, bool) {
    let (quote, mut at, mut is_plain) = (bytes[start], start + 1, true);
    while let Some(&byte) = bytes.get(at) {
        let is_escape = (byte == b'\\' && quote != b'`') || (byte == quote && bytes.get(at + 1) == Some(&quote));
        if byte == quote && !is_escape {
            return (at + 1, is_plain);
        }
        (at, is_plain) = (at + 1 + usize::from(is_escape), is_plain && !is_escape);
    }
    (bytes.len(), false)
}

impl Literal<'_> {
    /// Appends what tells it from any other literal in its place.
    pub fn write(self, key: &mut Vec<u8>) {
        match self {
            Self::Number(text) | Self::Text(text) => key.extend(text.bytes().chain([GAP])),
            Self::Bound(given) => {
                *key = postcard::to_extend(&(given.data_type, &given.value), std::mem::take(key)).unwrap_or_default()
            }
        }
    }

    /// Its value as `to`, where that is exact and a column of that type is compared with it just so.
    pub fn as_type(self, to: DataType, is_negated: bool) -> Option<Value> {
        let number = match self {
            Self::Text(text) if !is_negated => return text_as(text.as_bytes(), to),
            Self::Bound(Parameter { data_type, value: Value::Bytes(text) }) if data_type.is_text() && !is_negated => {
                return text_as(text, to);
            }
            Self::Bound(&Parameter { data_type, value: Value::Int(time) })
                if data_type.is_temporal() && !is_negated =>
            {
                let micros = if data_type == DataType::Date { time * i128::from(MICROS_PER_DAY) } else { time };
                return time_as(micros, to);
            }
            Self::Bound(&Parameter { data_type, value: Value::Int(number) }) if data_type.is_numeric() => {
                (number, data_type.scale())
            }
            Self::Number(digits) => digits_of(digits.as_bytes())?,
            _ => return None,
        };
        number_as(if is_negated { number.0.checked_neg()? } else { number.0 }, number.1, to)
    }
}

/// The number without its point, and how many digits follow that.
fn digits_of(text: &[u8]) -> Option<(i128, u8)> {
    const MAX_DIGITS: usize = 19;
    let scale = text.iter().position(|&byte| byte == b'.').map_or(0, |point| text.len() - point - 1);
    let digits = text.iter().filter(|&&byte| byte != b'.').map(|byte| i128::from(byte - b'0'));
    (text.len() <= MAX_DIGITS).then(|| (digits.fold(0, |number, digit| number * 10 + digit), scale as u8))
}

fn number_as(number: i128, scale: u8, to: DataType) -> Option<Value> {
    let factor =
        10i128.checked_pow(to.scale().checked_sub(scale).filter(|_| to.is_numeric() && !to.is_float())?.into())?;
    check_range(number.checked_mul(factor)?, to).ok().map(Value::Int)
}

fn time_as(micros: i128, to: DataType) -> Option<Value> {
    let day = i128::from(MICROS_PER_DAY);
    match to {
        DataType::DateTime => Some(Value::Int(micros)),
        DataType::Date if micros % day == 0 => Some(Value::Int(micros / day)),
        _ => None,
    }
}

fn text_as(text: &[u8], to: DataType) -> Option<Value> {
    /// Text is ordered against a number as a double, which holds so many digits exactly.
    const EXACT_DIGITS: usize = 15;
    const TIME: &[u8] = b"0000-00-00 00:00:00.000000";
    let fits = |pattern: &[u8]| {
        text.iter().zip(pattern).all(|(byte, own)| byte == own || (*own == b'0' && byte.is_ascii_digit()))
    };
    match text.len() {
        _ if to.is_text() => Some(Value::Bytes(text.to_vec())),
        10 | 19 | 21..=26 if to.is_temporal() && fits(TIME) => {
            time_as(parse_integer(text, DataType::DateTime, TimeZone::UTC).ok()?, to)
        }
        1..=EXACT_DIGITS if to.is_integer() && fits(&[b'0'; EXACT_DIGITS]) => number_as(digits_of(text)?.0, 0, to),
        _ => None,
    }
}
