//! Column definitions: how each SQL type is described to a driver.

use bytes::BufMut;
use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::io::BufMutExt;
use staffa_common::DataType;
use staffa_common::session::ResultColumn;
use staffa_common::types::MAX_STRING_BYTES;

/// `utf8mb4_general_ci`, which every driver knows as text.
pub const UTF8MB4: u8 = 45;
const BINARY: u8 = 63;
/// Drivers divide a text column's length by its character set's widest character.
const WIDEST_CHARACTER_BYTES: u32 = 4;
/// The scale of a floating-point column.
const SCALE_NOT_FIXED: u8 = 31;

/// The wire type, the length of the longest value as text, and the digits after the point.
fn shape(data_type: DataType) -> (ColumnType, u32, u8) {
    match data_type {
        DataType::Null => (ColumnType::MYSQL_TYPE_NULL, 0, 0),
        DataType::Boolean => (ColumnType::MYSQL_TYPE_TINY, 1, 0),
        DataType::TinyInt => (ColumnType::MYSQL_TYPE_TINY, 4, 0),
        DataType::SmallInt => (ColumnType::MYSQL_TYPE_SHORT, 6, 0),
        DataType::Int => (ColumnType::MYSQL_TYPE_LONG, 11, 0),
        DataType::BigInt => (ColumnType::MYSQL_TYPE_LONGLONG, 20, 0),
        DataType::LargeInt => (ColumnType::MYSQL_TYPE_STRING, 40, 0),
        DataType::Float => (ColumnType::MYSQL_TYPE_FLOAT, 12, SCALE_NOT_FIXED),
        DataType::Double => (ColumnType::MYSQL_TYPE_DOUBLE, 22, SCALE_NOT_FIXED),
        DataType::Decimal { precision, scale } => {
            let sign_and_point = 1 + u32::from(scale > 0);
            (ColumnType::MYSQL_TYPE_NEWDECIMAL, u32::from(precision) + sign_and_point, scale)
        }
        DataType::Char(length) => (ColumnType::MYSQL_TYPE_STRING, length, 0),
        DataType::Varchar(length) => (ColumnType::MYSQL_TYPE_VAR_STRING, length, 0),
        DataType::Varbinary(length) => (ColumnType::MYSQL_TYPE_BLOB, length, 0),
        DataType::Json | DataType::Bitmap | DataType::Hll | DataType::Percentile => {
            (ColumnType::MYSQL_TYPE_STRING, MAX_STRING_BYTES, 0)
        }
        DataType::Date => (ColumnType::MYSQL_TYPE_DATE, 10, 0),
        DataType::DateTime => (ColumnType::MYSQL_TYPE_DATETIME, 26, 6),
    }
}

pub fn write_definition(column: &ResultColumn, payload: &mut Vec<u8>) {
    let (wire_type, length, scale) = shape(column.data_type);
    let is_text = matches!(wire_type, ColumnType::MYSQL_TYPE_STRING | ColumnType::MYSQL_TYPE_VAR_STRING);
    let (collation, length) =
        if is_text { (UTF8MB4, length.saturating_mul(WIDEST_CHARACTER_BYTES)) } else { (BINARY, length) };
    let mut flags = ColumnFlags::empty();
    flags.set(ColumnFlags::NOT_NULL_FLAG, !column.nullable);
    flags.set(ColumnFlags::BINARY_FLAG, !is_text);
    flags.set(ColumnFlags::BLOB_FLAG, wire_type == ColumnType::MYSQL_TYPE_BLOB);

    let (database, table) = column.origin.as_ref().map_or(("", ""), |origin| (&origin.database, &origin.table));
    // The Flink connector finds a column by its original name, so that is the alias too.
    for name in ["def", database, table, table, &column.name, &column.name] {
        payload.put_lenenc_str(name.as_bytes());
    }
    payload.put_lenenc_int(12); // the length of the fields below
    payload.put_u16_le(collation.into());
    payload.put_u32_le(length);
    payload.put_u8(wire_type as u8);
    payload.put_u16_le(flags.bits());
    payload.put_u8(scale);
    payload.put_u16_le(0);
}
