//! Reads one bound parameter from its binary form.

use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::ParseBuf;
use staffa_common::session::Parameter;
use staffa_common::text::{days_from_civil, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::types::{MAX_DECIMAL_PRECISION, MAX_STRING_BYTES, MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Value};

pub const NULL: Parameter = Parameter { data_type: DataType::Null, value: Value::Null };
const UNSIGNED_FLAG: u8 = 0x80;
const CUT_SHORT: &str = "is cut short";

/// The error completes "parameter N ...".
type Decoded = Result<Parameter, String>;

/// `bound_type` is the type code and the flags that the client gave.
pub fn read(bound_type: [u8; 2], values: &mut ParseBuf) -> Decoded {
    let unsigned = bound_type[1] & UNSIGNED_FLAG != 0;
    match wire_type(bound_type)? {
        MYSQL_TYPE_NULL => Ok(NULL),
        MYSQL_TYPE_TINY => integer(values, 1, unsigned, [DataType::TinyInt, DataType::SmallInt]),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => integer(values, 2, unsigned, [DataType::SmallInt, DataType::Int]),
        MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => integer(values, 4, unsigned, [DataType::Int, DataType::BigInt]),
        MYSQL_TYPE_LONGLONG => integer(values, 8, unsigned, [DataType::BigInt, DataType::LargeInt]),
        MYSQL_TYPE_FLOAT => float(values.checked_eat_f32_le().ok_or(CUT_SHORT)?.into(), DataType::Float),
        MYSQL_TYPE_DOUBLE => float(values.checked_eat_f64_le().ok_or(CUT_SHORT)?, DataType::Double),
        MYSQL_TYPE_DATE => date_time(values, DataType::Date),
        MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => date_time(values, DataType::DateTime),
        MYSQL_TYPE_TIME => time(values),
        _ => from_bytes(bound_type, values.checked_eat_lenenc_str().ok_or(CUT_SHORT)?.to_vec()),
    }
}

/// Reads a value of a type that is sent as a string, inline or as long data.
pub fn from_bytes(bound_type: [u8; 2], bytes: Vec<u8>) -> Decoded {
    const BINARY: DataType = DataType::Varbinary(MAX_STRING_BYTES);
    let data_type = match wire_type(bound_type)? {
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => return decimal(&bytes),
        // Several drivers send binary data under a text type.
        MYSQL_TYPE_VARCHAR
        | MYSQL_TYPE_VAR_STRING
        | MYSQL_TYPE_STRING
        | MYSQL_TYPE_JSON
        | MYSQL_TYPE_ENUM
        | MYSQL_TYPE_SET => str::from_utf8(&bytes).map_or(BINARY, |_| DataType::STRING),
        MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB => BINARY,
        other => return Err(format!("cannot be a string of type {other:?}")),
    };
    Ok(Parameter { data_type, value: Value::Bytes(bytes) })
}

fn wire_type([code, _]: [u8; 2]) -> Result<ColumnType, String> {
    ColumnType::try_from(code).map_err(|_| format!("has the unknown type {code}"))
}

/// An unsigned value takes the wider type only if it needs it.
fn integer(values: &mut ParseBuf, width: usize, unsigned: bool, [same, wider]: [DataType; 2]) -> Decoded {
    let bytes = values.checked_eat(width).ok_or(CUT_SHORT)?;
    let top_bit = bytes[width - 1] >= 0x80;
    let mut extended = [if top_bit && !unsigned { 0xFF } else { 0 }; 16];
    extended[..width].copy_from_slice(bytes);
    let data_type = if top_bit && unsigned { wider } else { same };
    Ok(Parameter { data_type, value: Value::Int(i128::from_le_bytes(extended)) })
}

fn float(value: f64, data_type: DataType) -> Decoded {
    if !value.is_finite() {
        return Err(format!("is {value}, not a finite number"));
    }
    Ok(Parameter { data_type, value: Value::Float(value) })
}

/// Takes the precision and scale that the digits show, as a literal does.
fn decimal(bytes: &[u8]) -> Decoded {
    let text = String::from_utf8_lossy(bytes);
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let exponent: i16 = exponent.parse().map_err(|_| "is not a decimal number")?;
    let fraction_digits = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let scale = (fraction_digits as i64 - i64::from(exponent)).max(0);
    if scale > MAX_DECIMAL_PRECISION.into() {
        return Err(format!("has more than {MAX_DECIMAL_PRECISION} digits after the point"));
    }
    let scale = scale as u8;
    let widest = DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale };
    let value = parse_value(bytes, widest, TimeZone::UTC).map_err(|error| error.message)?;
    let digits = value.as_int().and_then(|value| value.unsigned_abs().checked_ilog10()).unwrap_or(0) as u8 + 1;
    Ok(Parameter { data_type: DataType::Decimal { precision: digits.max(scale), scale }, value })
}

/// Dates and times leave out trailing fields that are zero.
fn padded<const N: usize>(values: &mut ParseBuf, lengths: &[usize]) -> Result<[u8; N], String> {
    let bytes = values.checked_eat_u8_str().ok_or(CUT_SHORT)?;
    if !lengths.contains(&bytes.len()) {
        return Err(format!("is a date or time of {} bytes", bytes.len()));
    }
    let mut fields = [0; N];
    fields[..bytes.len()].copy_from_slice(bytes);
    Ok(fields)
}

/// A date that the calendar lacks, such as the zero date, goes on as the text that its literal would have.
fn date_time(values: &mut ParseBuf, data_type: DataType) -> Decoded {
    let [year_low, year_high, month, day, hour, minute, second, fraction @ ..] = padded::<11>(values, &[0, 4, 7, 11])?;
    let (year, micros) = (u16::from_le_bytes([year_low, year_high]), i64::from(u32::from_le_bytes(fraction)));
    let in_range = year <= 9999 && hour < 24 && minute < 60 && second < 60 && micros < MICROS_PER_SECOND;
    let value = match days_from_civil(year.into(), month.into(), day.into()).filter(|_| in_range) {
        Some(days) if data_type == DataType::Date => days.into(),
        Some(days) => {
            let seconds = (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second);
            i64::from(days) * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + micros
        }
        None if data_type == DataType::Date => return text(format!("{year:04}-{month:02}-{day:02}")),
        None => {
            return text(format!("{year:04}-{month:02}-{day:02} {}", clock(hour.into(), minute, second, fraction)?));
        }
    };
    Ok(Parameter { data_type, value: Value::Int(value.into()) })
}

/// There is no TIME type, so a time is its text.
fn time(values: &mut ParseBuf) -> Decoded {
    let [negative, days @ .., hour, minute, second, f0, f1, f2, f3] = padded::<12>(values, &[0, 8, 12])?;
    let hours = u64::from(u32::from_le_bytes(days)) * 24 + u64::from(hour);
    text(format!("{}{}", if negative == 0 { "" } else { "-" }, clock(hours, minute, second, [f0, f1, f2, f3])?))
}

fn clock(hours: u64, minute: u8, second: u8, fraction: [u8; 4]) -> Result<String, String> {
    match u32::from_le_bytes(fraction) {
        0 => Ok(format!("{hours:02}:{minute:02}:{second:02}")),
        micros @ ..1_000_000 => Ok(format!("{hours:02}:{minute:02}:{second:02}.{micros:06}")),
        micros => Err(format!("has {micros} microseconds")),
    }
}

fn text(text: String) -> Decoded {
    Ok(Parameter { data_type: DataType::STRING, value: Value::text(text) })
}
