//! The type in which two values meet, and the conversions that nobody wrote.

use arrow::array::ArrayRef;
use staffa_common::DataType::{
    BigInt, Boolean, Char, DateTime, Decimal, Double, Int, LargeInt, Null, SmallInt, TinyInt, Varbinary, Varchar,
};
use staffa_common::cast::{cast_exact, cast_or_null_in};
use staffa_common::time_zone::TimeZone;
use staffa_common::types::{MAX_DECIMAL_PRECISION, MAX_STRING_BYTES};
use staffa_common::{DataType, Error, ErrorKind, Result};

pub(crate) const BINARY: DataType = Varbinary(MAX_STRING_BYTES);
/// Text that is tested for equality with an exact number keeps this many more decimals than the number has.
const TEXT_EXTRA_SCALE: u8 = 9;

/// An implicit conversion. As in `CAST`, bad text gives NULL; but a number too large for a decimal is an error, and
/// so is a whole decimal too large for an integer.
pub fn coerce(array: &ArrayRef, to: DataType, zone: TimeZone) -> Result<ArrayRef> {
    let must_fit = |from: DataType| match to {
        Decimal { .. } => from.is_numeric(),
        _ => to.is_integer() && matches!(from, Decimal { scale: 0, .. }),
    };
    if *array.data_type() == to.arrow() {
        Ok(array.clone())
    } else if DataType::from_arrow(array.data_type()).is_some_and(must_fit) {
        cast_exact(array, to)?.map_err(|misfit| {
            Error::new(ErrorKind::Overflow, format!("overflow: value {} {}", misfit.value, misfit.reason))
        })
    } else {
        cast_or_null_in(array, to, zone)
    }
}

/// Digits before the point, for a boolean, an integer or a decimal.
pub(crate) fn whole_digits(data_type: DataType) -> u8 {
    match data_type {
        Decimal { precision, scale } => precision.saturating_sub(scale),
        SmallInt => 5,
        Int => 10,
        BigInt => 19,
        LargeInt => 39,
        Boolean => 1,
        _ => 3,
    }
}

/// A decimal with room for those digits, as far as the greatest precision allows.
pub(crate) fn decimal(whole_digits: u8, scale: u8) -> DataType {
    Decimal { precision: (whole_digits + scale).clamp(1, MAX_DECIMAL_PRECISION), scale }
}

fn is_number(data_type: DataType) -> bool {
    data_type.is_numeric() || data_type == Boolean
}

/// The type that holds every value of two booleans, integers or decimals, if there is one.
fn exact_type(left: DataType, right: DataType) -> Option<DataType> {
    let (digits, scale) = (whole_digits(left).max(whole_digits(right)), left.scale().max(right.scale()));
    match (left, right) {
        (LargeInt, _) | (_, LargeInt) if scale == 0 => Some(LargeInt),
        (Decimal { .. }, _) | (_, Decimal { .. }) => {
            (digits + scale <= MAX_DECIMAL_PRECISION).then(|| decimal(digits, scale))
        }
        _ => Some(left.max(right).max(TinyInt)),
    }
}

/// The type of a result that may come from either side, as in `CASE`, `coalesce` and `UNION`.
/// Where no decimal holds both sides it keeps the larger scale, and [`coerce`] reports a value that does not fit.
pub fn common_type(left: DataType, right: DataType) -> Result<DataType> {
    Ok(match (left, right) {
        _ if left == right => left,
        (Null, other) | (other, Null) => other,
        (Char(left) | Varchar(left), Char(right) | Varchar(right)) => Varchar(left.max(right)),
        (Varbinary(left), Varbinary(right)) => Varbinary(left.max(right)),
        (Varbinary(_), other) | (other, Varbinary(_)) if other.is_text() => BINARY,
        _ if (left.is_text() || right.is_text()) && !left.is_sketch() && !right.is_sketch() => DataType::STRING,
        _ if left.is_temporal() && right.is_temporal() => DateTime,
        _ if !is_number(left) || !is_number(right) => {
            return Err(Error::invalid(format!("{left} and {right} have no common type; CAST one of them")));
        }
        _ if left.is_float() || right.is_float() => Double,
        _ => exact_type(left, right).unwrap_or(decimal(MAX_DECIMAL_PRECISION, left.scale().max(right.scale()))),
    })
}

/// The type in which two values are compared. `equality` is for `=`, `!=`, `<=>` and `IN`.
pub fn comparison_type(left: DataType, right: DataType, equality: bool) -> Result<DataType> {
    let is_exact = |data_type: DataType| is_number(data_type) && !data_type.is_float();
    for (one, other) in [(left, right), (right, left)] {
        if one.is_sketch() {
            return Err(Error::invalid(format!("a {one} cannot be compared")));
        }
        if one.is_temporal() && (other.is_text() || other.is_numeric()) {
            return Ok(DateTime);
        }
        if one.is_text() && is_number(other) {
            return Ok(match other {
                _ if !equality || other.is_float() => Double,
                LargeInt => LargeInt,
                _ => {
                    let scale = (other.scale() + TEXT_EXTRA_SCALE).min(MAX_DECIMAL_PRECISION - whole_digits(other));
                    decimal(MAX_DECIMAL_PRECISION, scale)
                }
            });
        }
    }
    if left != right && is_exact(left) && is_exact(right) {
        return Ok(exact_type(left, right).unwrap_or(Double));
    }
    common_type(left, right).map_err(|_| Error::invalid(format!("{left} cannot be compared with {right}")))
}
