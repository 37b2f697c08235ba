//! MySQL's types, and their values as Staffa holds them. A copy and the binlog give the same value for the same cell.

use encoding_rs::Encoding;
use mysql_async::Value as Raw;
use staffa_catalog::jobs::SourceColumn;
use staffa_common::text::{days_from_civil, micros_from_clock, parse_integer};
use staffa_common::time_zone::TimeZone;
use staffa_common::types::{MAX_DECIMAL_PRECISION, MAX_STRING_BYTES, MICROS_PER_DAY};
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_parser::quote_name;
use staffa_parser::sqlparser::tokenizer::Token;

use super::statements::tokens;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Integer {
        bits: u32,
        is_unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: usize,
    },
    Year,
    Date,
    DateTime,
    Timestamp,
    Time {
        decimals: usize,
    },
    Text(&'static Encoding),
    /// The binlog drops the zeros that pad a `BINARY`. A key cannot be binary, so it is held in hex.
    Binary {
        least_bytes: usize,
        in_hex: bool,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
}

fn encoding(charset: &str) -> Option<&'static Encoding> {
    Encoding::for_label(match charset {
        "utf8" | "utf8mb3" | "utf8mb4" => b"utf-8",
        "ucs2" | "utf16" => b"utf-16be",
        "utf16le" => b"utf-16le",
        "cp932" => b"sjis",
        "euckr" => b"euc-kr",
        "koi8r" => b"koi8-r",
        "ascii" | "latin1" | "latin2" | "cp1250" | "cp1251" | "gbk" | "gb2312" | "gb18030" | "big5" | "sjis" => {
            charset.as_bytes()
        }
        _ => return None,
    })
}

impl Kind {
    pub fn of(column: &SourceColumn, is_key: bool) -> Result<Self> {
        let SourceColumn { name, column_type, charset } = column;
        let refused = |what: String| Error::unsupported(format!("{what} of the source's column `{name}`"));
        let (words, mut sizes, mut labels) = (tokens(column_type), Vec::<usize>::new(), Vec::new());
        for token in &words {
            match token {
                Token::Number(digits, _) => sizes.extend(digits.parse::<usize>()),
                Token::SingleQuotedString(label) => labels.push(label.clone()),
                _ => {}
            }
        }
        let size = |place: usize| sizes.get(place).copied().unwrap_or(0);
        let integer = |bits| Self::Integer { bits, is_unsigned: column_type.contains(" unsigned") };
        let binary = |least_bytes| Self::Binary { least_bytes, in_hex: is_key };
        Ok(match column_type.split(['(', ' ']).next().unwrap_or_default() {
            _ if labels.is_empty() && column_type.contains("/*") => {
                return Err(refused(format!("the type {column_type}")));
            }
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "float" => Self::Float,
            "double" => Self::Double,
            "decimal" if size(0) > MAX_DECIMAL_PRECISION.into() => Self::Text(encoding_rs::UTF_8),
            "decimal" => Self::Decimal { precision: size(0) as u8, scale: size(1) as u8 },
            "bit" => Self::Bit { bits: size(0) },
            "year" => Self::Year,
            "date" => Self::Date,
            "datetime" => Self::DateTime,
            "timestamp" => Self::Timestamp,
            "time" => Self::Time { decimals: size(0) },
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                let charset = charset.as_deref().unwrap_or_default();
                Self::Text(encoding(charset).ok_or_else(|| refused(format!("the character set {charset}")))?)
            }
            "binary" => binary(size(0)),
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" | "geometry" | "point"
            | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon" | "geomcollection"
            | "geometrycollection" => binary(0),
            "enum" => Self::Enum(labels),
            "set" => Self::Set(labels),
            "json" => Self::Json,
            _ => return Err(refused(format!("the type {column_type}"))),
        })
    }

    pub fn data_type(&self) -> DataType {
        match *self {
            Self::Integer { bits, is_unsigned } => match bits + u32::from(is_unsigned) {
                ..=8 => DataType::TinyInt,
                9..=16 => DataType::SmallInt,
                17..=32 => DataType::Int,
                33..=64 => DataType::BigInt,
                _ => DataType::LargeInt,
            },
            Self::Float => DataType::Float,
            Self::Double => DataType::Double,
            Self::Decimal { precision, scale } => DataType::Decimal { precision, scale },
            Self::Bit { bits: ..64 } => DataType::BigInt,
            Self::Bit { .. } => DataType::LargeInt,
            Self::Year => DataType::SmallInt,
            Self::Date => DataType::Date,
            Self::DateTime | Self::Timestamp => DataType::DateTime,
            Self::Binary { in_hex: false, .. } => DataType::Varbinary(MAX_STRING_BYTES),
            Self::Json => DataType::Json,
            Self::Time { .. } | Self::Text(_) | Self::Binary { .. } | Self::Enum(_) | Self::Set(_) => DataType::STRING,
        }
    }

    /// What a copy selects, to get the value in the binlog's form.
    pub fn selected(&self, name: &str) -> String {
        let name = quote_name(name);
        match self {
            Self::Enum(_) | Self::Set(_) => format!("CAST({name} AS UNSIGNED)"),
            Self::Timestamp => format!("CAST(UNIX_TIMESTAMP({name}) AS CHAR)"),
            _ => name,
        }
    }

    /// A date that no calendar has becomes NULL. A key cannot, so there the zero date becomes the earliest one.
    pub fn value(&self, raw: Raw, is_key: bool, zone: TimeZone) -> Result<Value> {
        let unfit = |reason: &str| Error::new(ErrorKind::BadValue, format!("a value {reason}"));
        let number = |text: &[u8], data_type| {
            parse_integer(text, data_type, zone).map_err(|fault| unfit(&fault.reason(data_type)))
        };
        let days = |year, month, day| days_from_civil(year, month, day).map(i64::from);
        let zero = || days(0, 1, 1).filter(|_| is_key);
        let raw = if let Raw::UInt(number) = raw { Raw::Int(number as i64) } else { raw };
        let integer = |value: Option<i64>| value.map_or(Value::Null, |value| Value::Int(value.into()));
        Ok(match (self, raw) {
            (_, Raw::NULL) => Value::Null,
            (&Self::Integer { bits, is_unsigned: true }, Raw::Int(own)) => {
                Value::Int(((own as u64) << (64 - bits) >> (64 - bits)).into())
            }
            (&Self::Integer { bits, .. }, Raw::Int(own)) => Value::Int((own << (64 - bits) >> (64 - bits)).into()),
            (Self::Float, Raw::Float(own)) => Value::Float(own.into()),
            (Self::Double, Raw::Double(own)) => Value::Float(own),
            (Self::Decimal { .. }, Raw::Bytes(text)) => Value::Int(number(&text, self.data_type())?),
            (Self::Bit { .. }, Raw::Bytes(bytes)) => {
                Value::Int(bytes.iter().fold(0, |all, &byte| all << 8 | i128::from(byte)))
            }
            (Self::Year, Raw::Int(year)) => Value::Int(year.into()),
            (Self::Year, Raw::Bytes(text)) => {
                Value::Int(if text == b"1900" { 0 } else { number(&text, DataType::SmallInt)? })
            }
            (Self::Date | Self::DateTime, Raw::Date(year, month, day, hour, minute, second, micros)) => {
                let days =
                    if (year, month, day) == (0, 0, 0) { zero() } else { days(year.into(), month.into(), day.into()) };
                let clock = micros_from_clock(hour.into(), minute.into(), second.into());
                let instant = days.zip(clock).map(|(days, clock)| days * MICROS_PER_DAY + clock + i64::from(micros));
                integer(if *self == Self::Date { days } else { instant })
            }
            (Self::Timestamp, Raw::Bytes(seconds)) => {
                integer(match number(&seconds, DataType::Decimal { precision: 18, scale: 6 })? {
                    0 => zero().map(|days| days * MICROS_PER_DAY),
                    micros => Some(zone.to_local(micros as i64)),
                })
            }
            (&Self::Time { decimals }, Raw::Time(is_negative, days, hours, minutes, seconds, micros)) => {
                let (sign, hours, fraction) =
                    (if is_negative { "-" } else { "" }, 24 * days + u32::from(hours), format!(".{micros:06}"));
                Value::text(format!(
                    "{sign}{hours:02}:{minutes:02}:{seconds:02}{}",
                    &fraction[..decimals + decimals.min(1)]
                ))
            }
            (Self::Text(encoding), Raw::Bytes(bytes)) if *encoding != encoding_rs::UTF_8 => {
                let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
                Value::text(text.ok_or_else(|| unfit(&format!("is not valid {}", encoding.name())))?)
            }
            (Self::Text(_) | Self::Json, Raw::Bytes(bytes)) => Value::Bytes(bytes),
            (&Self::Binary { least_bytes, in_hex }, Raw::Bytes(mut bytes)) => {
                bytes.resize(bytes.len().max(least_bytes), 0);
                if in_hex { Value::text(hex::encode_upper(bytes)) } else { Value::Bytes(bytes) }
            }
            (Self::Enum(_), Raw::Int(0)) => Value::text(""),
            (Self::Enum(labels), Raw::Int(place)) => {
                Value::text(labels.get(place as usize - 1).ok_or_else(|| unfit("is not in its ENUM"))?)
            }
            (Self::Set(_), Raw::Bytes(bytes)) => {
                return self.value(
                    Raw::Int(bytes.iter().rfold(0, |all, &byte| all << 8 | i64::from(byte))),
                    is_key,
                    zone,
                );
            }
            (Self::Set(labels), Raw::Int(bits)) => {
                let chosen = labels.iter().enumerate().filter(|(place, _)| bits >> place & 1 == 1);
                Value::text(Vec::from_iter(chosen.map(|(_, label)| label.as_str())).join(","))
            }
            _ => return Err(unfit("is not of the type that the column had when it was copied")),
        })
    }
}
