//! SQL types, and the one Arrow type that holds each in memory.

use std::fmt;
use std::sync::LazyLock;

use arrow::datatypes::{DataType as ArrowType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

pub const MAX_DECIMAL_PRECISION: u8 = 38;
pub const MAX_STRING_BYTES: u32 = 1_048_576;
pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// LARGEINT has 39 digits, one more than `Decimal128` holds.
pub const LARGEINT_ARROW_TYPE: ArrowType = ArrowType::Decimal256(39, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DataType {
    /// The type of a bare `NULL`. No column has it.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    LargeInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Lengths count bytes.
    Char(u32),
    Varchar(u32),
    Varbinary(u32),
    /// Held as its text.
    Json,
    /// Days since 1970-01-01.
    Date,
    /// Microseconds since 1970-01-01 00:00:00, with no time zone.
    DateTime,
    /// These three are the sketches of [`crate::sketch`].
    Bitmap,
    Hll,
    Percentile,
}

/// A sketch is its bytes inside a struct, whose one field is named for its type. So no other bytes can pass for one.
static SKETCHES: LazyLock<[(DataType, Fields); 3]> = LazyLock::new(|| {
    [DataType::Bitmap, DataType::Hll, DataType::Percentile]
        .map(|data_type| (data_type, vec![Field::new(data_type.to_string(), ArrowType::BinaryView, true)].into()))
});

impl DataType {
    /// `STRING`, and the type of computed text.
    pub const STRING: Self = Self::Varchar(MAX_STRING_BYTES);

    pub fn arrow(self) -> ArrowType {
        match self {
            Self::Null => ArrowType::Null,
            Self::Boolean => ArrowType::Boolean,
            Self::TinyInt => ArrowType::Int8,
            Self::SmallInt => ArrowType::Int16,
            Self::Int => ArrowType::Int32,
            Self::BigInt => ArrowType::Int64,
            Self::LargeInt => LARGEINT_ARROW_TYPE,
            Self::Float => ArrowType::Float32,
            Self::Double => ArrowType::Float64,
            Self::Decimal { precision, scale } => ArrowType::Decimal128(precision, scale as i8),
            Self::Char(_) | Self::Varchar(_) | Self::Json => ArrowType::Utf8View,
            Self::Varbinary(_) => ArrowType::BinaryView,
            Self::Date => ArrowType::Date32,
            Self::DateTime => ArrowType::Timestamp(TimeUnit::Microsecond, None),
            Self::Bitmap => ArrowType::Struct(SKETCHES[0].1.clone()),
            Self::Hll => ArrowType::Struct(SKETCHES[1].1.clone()),
            Self::Percentile => ArrowType::Struct(SKETCHES[2].1.clone()),
        }
    }

    /// The SQL type that can hold every value of `arrow`. Its own Arrow type may differ, as for `Utf8` or `UInt32`.
    pub fn from_arrow(arrow: &ArrowType) -> Option<Self> {
        Some(match arrow {
            ArrowType::Null => Self::Null,
            ArrowType::Boolean => Self::Boolean,
            ArrowType::Int8 => Self::TinyInt,
            ArrowType::Int16 | ArrowType::UInt8 => Self::SmallInt,
            ArrowType::Int32 | ArrowType::UInt16 => Self::Int,
            ArrowType::Int64 | ArrowType::UInt32 => Self::BigInt,
            ArrowType::UInt64 | ArrowType::Decimal256(39.., 0) => Self::LargeInt,
            ArrowType::Float16 | ArrowType::Float32 => Self::Float,
            ArrowType::Float64 => Self::Double,
            ArrowType::Decimal32(precision, scale @ 0..)
            | ArrowType::Decimal64(precision, scale @ 0..)
            | ArrowType::Decimal128(precision, scale @ 0..)
            | ArrowType::Decimal256(precision, scale @ 0..=38) => {
                Self::Decimal { precision: MAX_DECIMAL_PRECISION.min(*precision), scale: *scale as u8 }
            }
            ArrowType::Utf8 | ArrowType::LargeUtf8 | ArrowType::Utf8View => Self::STRING,
            ArrowType::Binary | ArrowType::LargeBinary | ArrowType::BinaryView | ArrowType::FixedSizeBinary(_) => {
                Self::Varbinary(MAX_STRING_BYTES)
            }
            ArrowType::Date32 | ArrowType::Date64 => Self::Date,
            ArrowType::Timestamp(..) => Self::DateTime,
            ArrowType::Struct(fields) => SKETCHES.iter().find(|(_, own)| own == fields)?.0,
            ArrowType::Dictionary(_, values) => return Self::from_arrow(values),
            _ => return None,
        })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt | Self::LargeInt)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Decimal { .. })
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_) | Self::Json)
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::DateTime)
    }

    pub fn is_sketch(self) -> bool {
        matches!(self, Self::Bitmap | Self::Hll | Self::Percentile)
    }

    /// Digits after the decimal point; 0 for anything but a decimal.
    pub fn scale(self) -> u8 {
        if let Self::Decimal { scale, .. } = self { scale } else { 0 }
    }

    /// The least and greatest stored value of a type that is held as an integer.
    #[inline]
    pub fn integer_range(self) -> Option<(i128, i128)> {
        const FIRST_DAY: i128 = -719_528; // 0000-01-01
        const LAST_DAY: i128 = 2_932_896; // 9999-12-31
        let day = MICROS_PER_DAY as i128;
        Some(match self {
            Self::Boolean => (0, 1),
            Self::TinyInt => (i8::MIN.into(), i8::MAX.into()),
            Self::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Self::Int => (i32::MIN.into(), i32::MAX.into()),
            Self::BigInt => (i64::MIN.into(), i64::MAX.into()),
            Self::LargeInt => (i128::MIN, i128::MAX),
            Self::Decimal { precision, .. } => {
                let max = 10i128.pow(precision.into()) - 1;
                (-max, max)
            }
            Self::Date => (FIRST_DAY, LAST_DAY),
            Self::DateTime => (FIRST_DAY * day, (LAST_DAY + 1) * day - 1),
            _ => return None,
        })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(formatter, "DECIMAL({precision},{scale})"),
            Self::Char(length) => write!(formatter, "CHAR({length})"),
            Self::Varchar(length) => write!(formatter, "VARCHAR({length})"),
            Self::Varbinary(length) => write!(formatter, "VARBINARY({length})"),
            plain => formatter.write_str(&format!("{plain:?}").to_uppercase()),
        }
    }
}
