//! The text that a client sees for a value.

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType, i256,
};

use super::civil_from_days;
use crate::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::value::byte_views;
use crate::{DataType, Value};

/// The text that a client sees for `value`; `NULL` for NULL.
pub fn format_value(value: &Value, data_type: DataType) -> String {
    let mut text = Vec::new();
    match (value, data_type) {
        (Value::Null, _) => text.extend_from_slice(b"NULL"),
        _ if data_type.is_sketch() => text.extend_from_slice(b"NULL"),
        (Value::Int(days), DataType::Date) => write_date(*days as i32, &mut text),
        (Value::Int(micros), DataType::DateTime) => write_date_time(*micros as i64, &mut text),
        (Value::Int(number), _) => write_decimal(*number, data_type.scale(), &mut text),
        (Value::Float(number), DataType::Float) => write_float(*number as f32, &mut text),
        (Value::Float(number), _) => write_float(*number, &mut text),
        (Value::Bytes(bytes), _) => text.extend_from_slice(bytes),
    }
    String::from_utf8_lossy(&text).into_owned()
}

/// Writes the rows of one array as text.
pub struct ColumnText(Values);

enum Values {
    Null,
    Boolean(BooleanBuffer),
    TinyInt(ScalarBuffer<i8>),
    SmallInt(ScalarBuffer<i16>),
    Int(ScalarBuffer<i32>),
    BigInt(ScalarBuffer<i64>),
    LargeInt(ScalarBuffer<i256>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, u8),
    Bytes(BinaryViewArray),
    Date(ScalarBuffer<i32>),
    DateTime(ScalarBuffer<i64>),
}

impl ColumnText {
    /// `array` must have the Arrow type of `data_type`.
    pub fn new(array: &ArrayRef, data_type: DataType) -> Self {
        macro_rules! values {
            ($type:ty) => {
                array.as_primitive::<$type>().values().clone()
            };
        }
        Self(match data_type {
            DataType::Null | DataType::Bitmap | DataType::Hll | DataType::Percentile => Values::Null,
            DataType::Boolean => Values::Boolean(array.as_boolean().values().clone()),
            DataType::TinyInt => Values::TinyInt(values!(Int8Type)),
            DataType::SmallInt => Values::SmallInt(values!(Int16Type)),
            DataType::Int => Values::Int(values!(Int32Type)),
            DataType::BigInt => Values::BigInt(values!(Int64Type)),
            DataType::LargeInt => Values::LargeInt(values!(Decimal256Type)),
            DataType::Float => Values::Float(values!(Float32Type)),
            DataType::Double => Values::Double(values!(Float64Type)),
            DataType::Decimal { scale, .. } => Values::Decimal(values!(Decimal128Type), scale),
            DataType::Char(_) | DataType::Varchar(_) | DataType::Varbinary(_) | DataType::Json => {
                Values::Bytes(byte_views(array.as_ref()))
            }
            DataType::Date => Values::Date(values!(Date32Type)),
            DataType::DateTime => Values::DateTime(values!(TimestampMicrosecondType)),
        })
    }

    /// Appends the text of a row that is not NULL.
    pub fn write(&self, row: usize, text: &mut Vec<u8>) {
        match &self.0 {
            Values::Null => {}
            Values::Boolean(values) => text.push(b'0' + u8::from(values.value(row))),
            Values::TinyInt(values) => write_integer(values[row], text),
            Values::SmallInt(values) => write_integer(values[row], text),
            Values::Int(values) => write_integer(values[row], text),
            Values::BigInt(values) => write_integer(values[row], text),
            Values::LargeInt(values) => write_integer(values[row].as_i128(), text),
            Values::Float(values) => write_float(values[row], text),
            Values::Double(values) => write_float(values[row], text),
            Values::Decimal(values, scale) => write_decimal(values[row], *scale, text),
            Values::Bytes(values) => text.extend_from_slice(values.value(row)),
            Values::Date(values) => write_date(values[row], text),
            Values::DateTime(values) => write_date_time(values[row], text),
        }
    }
}

fn write_integer(number: impl itoa::Integer, text: &mut Vec<u8>) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends `number`, with zeros before it to fill `width`.
pub fn write_padded(number: u32, width: usize, text: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    text.resize(text.len() + width.saturating_sub(digits.len()), b'0');
    text.extend_from_slice(digits);
}

/// Appends `unscaled` with a point before its last `scale` digits.
pub fn write_decimal(unscaled: i128, scale: u8, text: &mut Vec<u8>) {
    if unscaled < 0 {
        text.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    text.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        text.push(b'.');
        text.resize(text.len() + usize::from(scale) - fraction.len(), b'0');
        text.extend_from_slice(fraction);
    }
}

/// The shortest text that reads back as the same number.
fn write_float(number: impl ryu::Float, text: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format(number);
    let Some((mantissa, exponent)) = shortest.split_once('e') else {
        return text.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
    };
    let (sign, digits) = exponent.strip_prefix('-').map_or(("e+", exponent), |digits| ("e-", digits));
    for part in [mantissa, sign, if digits.len() < 2 { "0" } else { "" }, digits] {
        text.extend_from_slice(part.as_bytes());
    }
}

fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

fn write_date(days: i32, text: &mut Vec<u8>) {
    let (year, month, day) = civil_from_days(days);
    let ([m0, m1], [d0, d1]) = (pair(month), pair(day));
    if year < 0 {
        text.push(b'-');
    }
    write_padded(year.unsigned_abs(), 4, text);
    text.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
}

fn write_date_time(micros: i64, text: &mut Vec<u8>) {
    write_date(micros.div_euclid(MICROS_PER_DAY) as i32, text);
    let time = micros.rem_euclid(MICROS_PER_DAY);
    let (seconds, fraction) = ((time / MICROS_PER_SECOND) as u32, (time % MICROS_PER_SECOND) as u32);
    let ([h0, h1], [m0, m1], [s0, s1]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
    text.extend_from_slice(&[b' ', h0, h1, b':', m0, m1, b':', s0, s1]);
    if fraction != 0 {
        text.push(b'.');
        write_padded(fraction, 6, text);
    }
}
