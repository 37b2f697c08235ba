//! Values as text: the one reader behind loads, `CAST` and literals, and the one writer behind every result.

mod calendar;
mod number;
mod write;

pub use calendar::{DateReader, civil_from_days, days_from_civil, days_in_month, micros_from_clock};
pub use number::POWERS_OF_TEN;
pub(crate) use number::parse_scaled;
pub use write::{ColumnText, format_value, write_decimal, write_padded};

use crate::time_zone::TimeZone;
use crate::types::MICROS_PER_DAY;
use crate::{DataType, Error, ErrorKind, Result, Value};

/// Why a value cannot be held by a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    Malformed,
    OutOfRange,
    HasFraction,
    HasTimeOfDay,
    TooLong,
    NotUtf8,
}

impl Unfit {
    /// Completes "value X ...".
    pub fn reason(self, data_type: DataType) -> String {
        match self {
            Self::Malformed => format!("is not a valid {data_type}"),
            Self::OutOfRange => format!("is out of range for {data_type}"),
            Self::HasFraction => format!("has a fraction, which {data_type} cannot hold"),
            Self::HasTimeOfDay => format!("has a time of day, which {data_type} cannot hold"),
            Self::TooLong => format!("is too long for {data_type}, whose length counts bytes"),
            Self::NotUtf8 => "is not valid UTF-8".to_owned(),
        }
    }
}

/// Reads `text` as `data_type`, exactly or not at all. A date-time that carries an offset is moved into `zone`.
/// The error's message completes "value X ...", as in "is out of range for TINYINT".
pub fn parse_value(text: &[u8], data_type: DataType, zone: TimeZone) -> Result<Value> {
    let value = match data_type {
        DataType::Null | DataType::Bitmap | DataType::Hll | DataType::Percentile => Err(Unfit::Malformed),
        DataType::Float | DataType::Double => parse_float(text, data_type).map(Value::Float),
        DataType::Char(_) | DataType::Varchar(_) | DataType::Varbinary(_) | DataType::Json => {
            check_bytes(text, data_type).map(|()| Value::Bytes(text.to_vec()))
        }
        _ => parse_integer(text, data_type, zone).map(Value::Int),
    };
    value.map_err(|unfit| Error::new(ErrorKind::BadValue, unfit.reason(data_type)))
}

/// Reads any type that is held as an integer. Only a decimal rounds, half away from zero.
#[inline(always)]
pub fn parse_integer(text: &[u8], data_type: DataType, zone: TimeZone) -> Result<i128, Unfit> {
    let text = text.trim_ascii();
    let value = match data_type {
        DataType::Decimal { scale, .. } => parse_scaled(text, scale)?.value,
        DataType::DateTime => calendar::parse_date_time(text, zone)?.into(),
        DataType::Date => match calendar::parse_date_time(text, zone)? {
            micros if micros % MICROS_PER_DAY == 0 => (micros / MICROS_PER_DAY).into(),
            _ => return Err(Unfit::HasTimeOfDay),
        },
        DataType::Boolean if text.eq_ignore_ascii_case(b"true") => 1,
        DataType::Boolean if text.eq_ignore_ascii_case(b"false") => 0,
        _ => match parse_scaled(text, 0)? {
            number if number.rounded => return Err(Unfit::HasFraction),
            number => number.value,
        },
    };
    check_range(value, data_type)
}

/// Passes a stored value that `data_type`, which is held as an integer, can hold.
#[inline(always)]
pub fn check_range(value: i128, data_type: DataType) -> Result<i128, Unfit> {
    let fits = match data_type {
        DataType::Decimal { precision, .. } => value.unsigned_abs() < POWERS_OF_TEN[usize::from(precision)] as u128,
        _ => data_type.integer_range().is_some_and(|(least, greatest)| (least..=greatest).contains(&value)),
    };
    if fits { Ok(value) } else { Err(Unfit::OutOfRange) }
}

/// Reads a finite FLOAT or DOUBLE.
#[inline]
pub fn parse_float(text: &[u8], data_type: DataType) -> Result<f64, Unfit> {
    let text = str::from_utf8(text.trim_ascii()).map_err(|_| Unfit::Malformed)?;
    match if data_type == DataType::Float { text.parse::<f32>().map(f64::from) } else { text.parse() } {
        Ok(number) if number.is_finite() => Ok(number),
        Ok(_) if text.ends_with(|last: char| last.is_ascii_digit()) => Err(Unfit::OutOfRange),
        _ => Err(Unfit::Malformed),
    }
}

/// Whether a text, JSON or binary type can hold `bytes`.
#[inline]
pub fn check_bytes(bytes: &[u8], data_type: DataType) -> Result<(), Unfit> {
    if bytes.len() > byte_limit(data_type) {
        return Err(Unfit::TooLong);
    }
    if data_type.is_text() {
        let text = str::from_utf8(bytes).map_err(|_| Unfit::NotUtf8)?;
        if data_type == DataType::Json {
            serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|_| Unfit::Malformed)?;
        }
    }
    Ok(())
}

/// The most bytes that a value of a text, JSON or binary type may have.
#[inline]
pub fn byte_limit(data_type: DataType) -> usize {
    match data_type {
        DataType::Char(length) | DataType::Varchar(length) | DataType::Varbinary(length) => length as usize,
        _ => crate::types::MAX_STRING_BYTES as usize,
    }
}
