//! Values as text: the one reader behind loads, `CAST` and literals, and the one writer behind every result.

use crate::time_zone::TimeZone;
use crate::{DataType, Error, Result, Value};

/// Reads `text` as `data_type`, exactly or not at all. A date-time that carries an offset is moved into `zone`.
/// The error's message completes "value X ...", as in "is out of range for TINYINT".
pub fn parse_value(_text: &[u8], _data_type: DataType, _zone: TimeZone) -> Result<Value> {
    Err(Error::unsupported("parsing"))
}

/// The text that a client sees for `value`; `NULL` for NULL.
pub fn format_value(_value: &Value, _data_type: DataType) -> String {
    String::new()
}
