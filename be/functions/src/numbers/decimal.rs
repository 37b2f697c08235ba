//! Exact decimal arithmetic: in 128 bits where the values allow it, else in 256.

use arrow::datatypes::i256;
use staffa_common::cast::divide_rounding;
use staffa_common::text::POWERS_OF_TEN;
use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_common::{Error, ErrorKind, Result};

use super::or_overflow;
use crate::input::{Checked, Overflow};

/// The scale of a decimal quotient, and of an average.
pub fn decimal_quotient_scale(left_scale: u8) -> u8 {
    match left_scale {
        0..=6 => left_scale + 6,
        _ => left_scale.max(12),
    }
}

/// Divides, rounding half away from zero. Division by zero gives `None`; a quotient past 38 digits is an error.
pub fn divide_decimal(
    numerator: i128,
    numerator_scale: u8,
    denominator: i128,
    denominator_scale: u8,
    result_scale: u8,
) -> Result<Option<i128>> {
    let shift = i32::from(result_scale) + i32::from(denominator_scale) - i32::from(numerator_scale);
    quotient(numerator, denominator, shift).map_err(|Overflow| {
        let message =
            format!("overflow: a quotient is out of range for DECIMAL({MAX_DECIMAL_PRECISION},{result_scale})");
        Error::new(ErrorKind::Overflow, message)
    })
}

/// Passes a value of at most 38 digits.
#[inline]
pub(super) fn within_precision(value: Option<i128>) -> Checked<i128> {
    or_overflow(value.filter(|value| value.unsigned_abs() < POWERS_OF_TEN[usize::from(MAX_DECIMAL_PRECISION)] as u128))
}

/// `checked_mul`, with a short cut for the usual case of two small factors.
#[inline]
pub(super) fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// `numerator` times ten to the power of `shift`, divided by `denominator`.
#[inline]
pub(super) fn quotient(numerator: i128, denominator: i128, shift: i32) -> Checked<i128> {
    if denominator == 0 {
        return Ok(None);
    }
    let power = usize::try_from(shift).ok().and_then(|shift| POWERS_OF_TEN.get(shift));
    match (power.and_then(|&power| product(numerator, power * denominator.signum())), denominator.checked_abs()) {
        (Some(numerator), Some(denominator)) => within_precision(Some(divide_rounding(numerator, denominator))),
        _ => within_precision(wide_quotient(numerator, denominator, shift)),
    }
}

fn wide_quotient(numerator: i128, denominator: i128, shift: i32) -> Option<i128> {
    let shifted =
        |value, shift: i32| i256::from_i128(value).checked_mul(i256::from_i128(10).checked_pow(shift.max(0) as u32)?);
    let (numerator, denominator) = (shifted(numerator, shift)?, shifted(denominator, -shift)?);
    let (remainder, size) = ((numerator % denominator).checked_abs()?, denominator.checked_abs()?);
    let away = if remainder >= size - remainder { numerator.signum() * denominator.signum() } else { i256::ZERO };
    (numerator / denominator).checked_add(away)?.to_i128()
}

/// The factors that bring two operands to the larger of their scales.
#[derive(Clone, Copy)]
pub(super) struct Alignment {
    pub left: i128,
    pub right: i128,
}

impl Alignment {
    pub fn new(left_scale: u8, right_scale: u8) -> Self {
        let factor = |from: u8, to: u8| POWERS_OF_TEN[usize::from(to.saturating_sub(from))];
        Self { left: factor(left_scale, right_scale), right: factor(right_scale, left_scale) }
    }

    /// Applies an operation to aligned operands: `narrow` if it can, else `wide`.
    #[inline]
    pub fn apply(
        self,
        left: i128,
        right: i128,
        narrow: impl Fn(i128, i128) -> Option<i128>,
        wide: impl Fn(i256, i256) -> Option<i256>,
    ) -> Option<i128> {
        let aligned = product(left, self.left).zip(product(right, self.right));
        aligned.and_then(|(left, right)| narrow(left, right)).or_else(|| {
            let align = |value, factor| i256::from_i128(value).wrapping_mul(i256::from_i128(factor));
            wide(align(left, self.left), align(right, self.right))?.to_i128()
        })
    }
}
