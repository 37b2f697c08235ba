//! The arithmetic operators. A result that does not fit its type is an error; division by zero is NULL.

use std::ops::{Add, Rem};

use arrow::datatypes::i256;
use staffa_common::DataType::{BigInt, Decimal, Double, LargeInt};
use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_common::{DataType, Error, Result};

use super::decimal::{Alignment, decimal_quotient_scale, product, quotient, within_precision};
use super::{finite, operand_type, or_overflow, whole_to_bigint, widened};
use crate::bind::{Bound, Call, Function, function};
use crate::coercion::{decimal, whole_digits};
use crate::input::{Checked, Output};

pub static FUNCTIONS: &[Function] = &[
    function(&["add"], 2..=2, sum::<false>),
    function(&["subtract"], 2..=2, sum::<true>),
    function(&["multiply"], 2..=2, multiply),
    function(&["divide"], 2..=2, divide),
    function(&["int_divide"], 2..=2, int_divide),
    function(&["mod", "fmod"], 2..=2, modulo::<false>),
    function(&["pmod"], 2..=2, modulo::<true>),
    function(&["negate", "negative"], 1..=1, change_sign::<false>),
    function(&["abs"], 1..=1, change_sign::<true>),
];

/// The kind of arithmetic that two arguments call for.
enum Operands {
    /// Both fit this type, which is BIGINT or narrower.
    Integers(DataType),
    LargeIntegers,
    /// At least one is a decimal, and the other a decimal or an integer.
    Decimals(DataType, DataType),
    Doubles,
}

fn operands(call: &Call) -> Result<Operands> {
    Ok(match (operand_type(call, 0)?, operand_type(call, 1)?) {
        (Double, _) | (_, Double) => Operands::Doubles,
        (left @ Decimal { .. }, right) | (left, right @ Decimal { .. }) => Operands::Decimals(left, right),
        (LargeInt, _) | (_, LargeInt) => Operands::LargeIntegers,
        (left, right) => Operands::Integers(left.max(right)),
    })
}

pub(super) fn on_bigints(
    call: &Call,
    result: DataType,
    compute: impl Fn(i64, i64) -> Checked<i64> + Send + Sync + 'static,
) -> Result<Bound> {
    call.strict(&[BigInt], result, move |input| input.zip((input.bigints(0), input.bigints(1)), &compute))
}

fn on_unscaled(
    call: &Call,
    result: DataType,
    compute: impl Fn(i128, i128) -> Checked<i128> + Send + Sync + 'static,
) -> Result<Bound> {
    let parameters = [operand_type(call, 0)?, operand_type(call, 1)?];
    call.strict(&parameters, result, move |input| input.zip((input.unscaled(0), input.unscaled(1)), &compute))
}

pub(super) fn on_doubles<R: Output>(
    call: &Call,
    result: DataType,
    compute: impl Fn(f64, f64) -> Checked<R> + Send + Sync + 'static,
) -> Result<Bound> {
    call.strict(&[Double], result, move |input| input.zip((input.doubles(0), input.doubles(1)), &compute))
}

fn sum<const SUBTRACT: bool>(call: &Call) -> Result<Bound> {
    let narrow = |left: i128, right| if SUBTRACT { left.checked_sub(right) } else { left.checked_add(right) };
    match operands(call)? {
        Operands::Integers(common) => on_bigints(call, widened(common), |left, right| {
            or_overflow(if SUBTRACT { left.checked_sub(right) } else { left.checked_add(right) })
        }),
        Operands::LargeIntegers => on_unscaled(call, LargeInt, move |left, right| or_overflow(narrow(left, right))),
        Operands::Doubles => on_doubles(call, Double, |left, right| {
            finite(if SUBTRACT { left - right } else { left + right }, left, right)
        }),
        Operands::Decimals(left, right) => {
            let (digits, scale) = (whole_digits(left).max(whole_digits(right)) + 1, left.scale().max(right.scale()));
            let (result, factors) = (decimal(digits, scale), Alignment::new(left.scale(), right.scale()));
            if digits + scale <= MAX_DECIMAL_PRECISION {
                let right_factor = if SUBTRACT { -factors.right } else { factors.right };
                return on_unscaled(call, result, move |left, right| {
                    Ok(Some(left.wrapping_mul(factors.left).wrapping_add(right.wrapping_mul(right_factor))))
                });
            }
            let wide = |left: i256, right| if SUBTRACT { left.checked_sub(right) } else { left.checked_add(right) };
            on_unscaled(call, result, move |left, right| within_precision(factors.apply(left, right, narrow, wide)))
        }
    }
}

fn multiply(call: &Call) -> Result<Bound> {
    match operands(call)? {
        Operands::Integers(common) => {
            on_bigints(call, widened(common), |left, right| or_overflow(left.checked_mul(right)))
        }
        Operands::LargeIntegers => on_unscaled(call, LargeInt, |left, right| or_overflow(product(left, right))),
        Operands::Doubles => on_doubles(call, Double, |left, right| finite(left * right, left, right)),
        Operands::Decimals(left, right) => {
            let (digits, scale) = (whole_digits(left) + whole_digits(right), left.scale() + right.scale());
            if scale > MAX_DECIMAL_PRECISION {
                Err(Error::invalid(format!(
                    "the product of {left} and {right} needs {scale} decimals, and the most is \
                     {MAX_DECIMAL_PRECISION}; round or CAST a factor first"
                )))
            } else if digits + scale <= MAX_DECIMAL_PRECISION {
                on_unscaled(call, decimal(digits, scale), |left, right| Ok(Some(left.wrapping_mul(right))))
            } else {
                on_unscaled(call, decimal(digits, scale), |left, right| within_precision(product(left, right)))
            }
        }
    }
}

#[inline]
fn unless_zero<N: Default + PartialEq, R>(divisor: N, divide: impl FnOnce() -> Checked<R>) -> Checked<R> {
    if divisor == N::default() { Ok(None) } else { divide() }
}

fn divide(call: &Call) -> Result<Bound> {
    let Operands::Decimals(left, right) = operands(call)? else {
        return on_doubles(call, Double, |left, right| unless_zero(right, || finite(left / right, left, right)));
    };
    let scale = decimal_quotient_scale(left.scale());
    let shift = i32::from(scale + right.scale() - left.scale());
    on_unscaled(call, decimal(MAX_DECIMAL_PRECISION, scale), move |left, right| quotient(left, right, shift))
}

fn int_divide(call: &Call) -> Result<Bound> {
    match operands(call)? {
        Operands::Integers(common) => {
            on_bigints(call, widened(common), |left, right| unless_zero(right, || or_overflow(left.checked_div(right))))
        }
        Operands::LargeIntegers => {
            on_unscaled(call, LargeInt, |left, right| unless_zero(right, || or_overflow(left.checked_div(right))))
        }
        Operands::Doubles => {
            on_doubles(call, BigInt, |left, right| unless_zero(right, || whole_to_bigint((left / right).trunc())))
        }
        Operands::Decimals(left, right) => {
            let result = if left == LargeInt { LargeInt } else { BigInt };
            let factors = Alignment::new(left.scale(), right.scale());
            on_unscaled(call, result, move |left, right| {
                let whole = factors.apply(left, right, i128::checked_div, i256::checked_div);
                unless_zero(right, || {
                    or_overflow(whole.filter(|&whole| result == LargeInt || i64::try_from(whole).is_ok()))
                })
            })
        }
    }
}

/// The remainder has the sign of the dividend, or with `FLOORED` that of the divisor, which is not zero.
#[inline]
fn remainder<const FLOORED: bool, N>(left: N, right: N, truncated: impl Fn(N, N) -> N) -> N
where
    N: Copy + Default + PartialOrd + Add<Output = N>,
{
    let (rest, zero) = (truncated(left, right), N::default());
    if FLOORED && rest != zero && (rest < zero) != (right < zero) { rest + right } else { rest + zero }
}

fn modulo<const FLOORED: bool>(call: &Call) -> Result<Bound> {
    let narrow = |left, right| Some(remainder::<FLOORED, _>(left, right, i128::wrapping_rem));
    match operands(call)? {
        Operands::Integers(common) => on_bigints(call, common, |left, right| {
            unless_zero(right, || Ok(Some(remainder::<FLOORED, _>(left, right, i64::wrapping_rem))))
        }),
        Operands::LargeIntegers => {
            on_unscaled(call, LargeInt, move |left, right| unless_zero(right, || Ok(narrow(left, right))))
        }
        Operands::Doubles => on_doubles(call, Double, |left, right| {
            unless_zero(right, || Ok(Some(remainder::<FLOORED, _>(left, right, f64::rem))))
        }),
        Operands::Decimals(left, right) => {
            let result = decimal(whole_digits(left).max(whole_digits(right)), left.scale().max(right.scale()));
            let factors = Alignment::new(left.scale(), right.scale());
            let wide = |left, right| Some(remainder::<FLOORED, _>(left, right, i256::wrapping_rem));
            on_unscaled(call, result, move |left, right| {
                unless_zero(right, || within_precision(factors.apply(left, right, narrow, wide)))
            })
        }
    }
}

fn change_sign<const ABSOLUTE: bool>(call: &Call) -> Result<Bound> {
    match operand_type(call, 0)? {
        // Subtracting from zero never gives -0.
        Double => call.strict(&[Double], Double, |input| {
            input.map(input.doubles(0), |value| if ABSOLUTE { value.abs() } else { 0.0 - value })
        }),
        exact @ (Decimal { .. } | LargeInt) => call.strict(&[exact], exact, |input| {
            let values = input.unscaled(0);
            input.each_checked(|row| {
                or_overflow(if ABSOLUTE { values.at(row).checked_abs() } else { values.at(row).checked_neg() })
            })
        }),
        integer => call.strict(&[BigInt], widened(integer), |input| {
            let values = input.bigints(0);
            input.each_checked(|row| {
                or_overflow(if ABSOLUTE { values.at(row).checked_abs() } else { values.at(row).checked_neg() })
            })
        }),
    }
}
