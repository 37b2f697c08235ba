//! Type names, as columns and `CAST` write them.

use sqlparser::ast;
use staffa_common::types::{MAX_DECIMAL_PRECISION, MAX_STRING_BYTES};
use staffa_common::{DataType, Error, Result};

const MAX_CHAR_BYTES: u32 = 255;

/// `CHAR` and `VARCHAR` with no length are unbounded.
pub fn data_type_of(written: &ast::DataType) -> Result<DataType> {
    // sqlparser has a variant for some spellings and keeps others as text. Printing gives them one form.
    let text = written.to_string().to_uppercase();
    let unsupported = || Error::unsupported(format_args!("the type {text}"));
    let (name, sizes) = match text.split_once('(') {
        None => (text.as_str(), Vec::new()),
        Some((name, rest)) => {
            let sizes = rest.strip_suffix(')').ok_or_else(unsupported)?.split(',');
            (name, sizes.map(|size| size.trim().parse().map_err(|_| unsupported())).collect::<Result<Vec<u32>>>()?)
        }
    };
    let within = |what: &str, size: u32, least: u32, most: u32| {
        if (least..=most).contains(&size) {
            return Ok(size);
        }
        Err(Error::invalid(format!("the {what} of {text} must be from {least} to {most}")))
    };
    let decimal = |precision: u32, scale: u32| {
        let precision = within("precision", precision, 1, MAX_DECIMAL_PRECISION.into())?;
        Ok(DataType::Decimal { precision: precision as u8, scale: within("scale", scale, 0, precision)? as u8 })
    };
    let is_decimal = matches!(name, "DECIMAL" | "DEC" | "NUMERIC" | "DECIMALV2" | "DECIMALV3");
    let is_sized_decimal = is_decimal || matches!(name, "DECIMAL32" | "DECIMAL64" | "DECIMAL128");
    Ok(match (name, sizes.as_slice()) {
        ("BOOLEAN" | "BOOL", []) => DataType::Boolean,
        // The size of an integer is only a display width.
        ("TINYINT", [] | [_]) => DataType::TinyInt,
        ("SMALLINT", [] | [_]) => DataType::SmallInt,
        ("INT" | "INTEGER" | "MEDIUMINT", [] | [_]) => DataType::Int,
        ("BIGINT" | "SIGNED" | "SIGNED INTEGER" | "UNSIGNED" | "UNSIGNED INTEGER", [] | [_]) => DataType::BigInt,
        ("LARGEINT", [] | [_]) => DataType::LargeInt,
        ("FLOAT", [] | [..=24]) => DataType::Float,
        ("DOUBLE" | "DOUBLE PRECISION" | "REAL", []) | ("FLOAT", [..=53]) => DataType::Double,
        (_, []) if is_decimal => return decimal(10, 0),
        (_, &[precision]) if is_sized_decimal => return decimal(precision, 0),
        (_, &[precision, scale]) if is_sized_decimal => return decimal(precision, scale),
        ("CHAR" | "CHARACTER" | "VARCHAR" | "STRING" | "TEXT" | "TINYTEXT" | "MEDIUMTEXT" | "LONGTEXT", []) => {
            DataType::STRING
        }
        ("CHAR" | "CHARACTER", &[length]) => DataType::Char(within("length", length, 1, MAX_CHAR_BYTES)?),
        ("VARCHAR" | "CHARACTER VARYING", &[length]) => {
            DataType::Varchar(within("length", length, 1, MAX_STRING_BYTES)?)
        }
        ("BINARY" | "VARBINARY" | "BLOB" | "TINYBLOB" | "MEDIUMBLOB" | "LONGBLOB", []) => {
            DataType::Varbinary(MAX_STRING_BYTES)
        }
        ("BINARY" | "VARBINARY", &[length]) => DataType::Varbinary(within("length", length, 1, MAX_STRING_BYTES)?),
        ("JSON" | "JSONB", []) => DataType::Json,
        ("BITMAP", []) => DataType::Bitmap,
        ("HLL", []) => DataType::Hll,
        ("PERCENTILE" | "QUANTILE_STATE", []) => DataType::Percentile,
        ("DATE" | "DATEV2", []) => DataType::Date,
        ("DATETIME" | "DATETIMEV2" | "TIMESTAMP", [] | [..=6]) => DataType::DateTime,
        _ => return Err(unsupported()),
    })
}

/// Whether a MySQL character set or collation is one of UTF-8.
pub fn is_utf8(name: &str) -> bool {
    matches!(name.to_lowercase().split('_').next(), Some("utf8" | "utf8mb3" | "utf8mb4"))
}
