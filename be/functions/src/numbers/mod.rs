//! Arithmetic and mathematical functions.

pub mod bits;
pub mod decimal;
pub mod maths;
pub mod operators;
pub mod rounding;

use staffa_common::{DataType, Error, Result};

use crate::bind::Call;
use crate::input::{Checked, Overflow};

/// The type in which an argument takes part in arithmetic: an integer type, a decimal or DOUBLE.
pub fn operand_type(call: &Call, index: usize) -> Result<DataType> {
    Ok(match call.data_type(index) {
        DataType::Null | DataType::Boolean => DataType::TinyInt,
        date @ (DataType::Date | DataType::DateTime) => {
            let position = index + 1;
            return Err(Error::invalid(format!(
                "argument {position} must be a number, not {date}; use INTERVAL, datediff or CAST"
            )));
        }
        exact if exact.is_numeric() && !exact.is_float() => exact,
        _ => DataType::Double,
    })
}

/// The next wider integer type, up to BIGINT.
fn widened(integer: DataType) -> DataType {
    match integer {
        DataType::TinyInt => DataType::SmallInt,
        DataType::SmallInt => DataType::Int,
        DataType::Int => DataType::BigInt,
        other => other,
    }
}

#[inline]
fn or_overflow<N>(value: Option<N>) -> Checked<N> {
    value.map(Some).ok_or(Overflow)
}

/// An infinite result of finite operands has overflowed.
#[inline]
fn finite(result: f64, left: f64, right: f64) -> Checked<f64> {
    if result.is_infinite() && left.is_finite() && right.is_finite() { Err(Overflow) } else { Ok(Some(result)) }
}

/// A DOUBLE that has no fraction, as a BIGINT.
#[inline]
fn whole_to_bigint(whole: f64) -> Checked<i64> {
    if whole.is_nan() {
        Ok(None)
    } else {
        or_overflow((i64::MIN as f64..i64::MAX as f64).contains(&whole).then_some(whole as i64))
    }
}
