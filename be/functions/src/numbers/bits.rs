//! Bit operators, on two's complement integers. Other numbers are first cut to BIGINT.

use staffa_common::DataType::{BigInt, LargeInt};
use staffa_common::{DataType, Result};

use super::operand_type;
use super::operators::on_bigints;
use crate::bind::{Bound, Call, Function, function};

pub static FUNCTIONS: &[Function] = &[
    function(&["bitand"], 2..=2, |call| combine(call, |left, right| left & right)),
    function(&["bitor"], 2..=2, |call| combine(call, |left, right| left | right)),
    function(&["bitxor"], 2..=2, |call| combine(call, |left, right| left ^ right)),
    function(&["bitnot"], 1..=1, |call| {
        let integer = integer_type(call, 0)?;
        call.strict(&[integer], integer, |input| input.map(input.unscaled(0), |value| !value))
    }),
    function(&["bit_shift_left", "shift_left"], 2..=2, |call| {
        shift(call, |value, count, _| value.unbounded_shl(count))
    }),
    function(&["bit_shift_right", "shift_right"], 2..=2, |call| {
        shift(call, |value, count, _| value.unbounded_shr(count))
    }),
    function(&["bit_shift_right_logical"], 2..=2, |call| {
        shift(call, |value, count, unused| ((value as u128) << unused >> unused).unbounded_shr(count) as i128)
    }),
];

fn integer_type(call: &Call, index: usize) -> Result<DataType> {
    operand_type(call, index).map(|number| if number.is_integer() { number } else { BigInt })
}

fn combine(call: &Call, operate: impl Fn(i128, i128) -> i128 + Send + Sync + 'static) -> Result<Bound> {
    match integer_type(call, 0)?.max(integer_type(call, 1)?) {
        LargeInt => call.strict(&[LargeInt], LargeInt, move |input| {
            input.zip((input.unscaled(0), input.unscaled(1)), |left, right| Ok(Some(operate(left, right))))
        }),
        common => on_bigints(call, common, move |left, right| Ok(Some(operate(left.into(), right.into()) as i64))),
    }
}

/// `operate` also learns how many of its 128 bits lie above the result's type. A negative count shifts every bit out.
fn shift(call: &Call, operate: impl Fn(i128, u32, u32) -> i128 + Send + Sync + 'static) -> Result<Bound> {
    let count = |count: i64| u32::try_from(count).unwrap_or(u32::MAX);
    if integer_type(call, 0)? != LargeInt {
        return on_bigints(call, BigInt, move |value, by| Ok(Some(operate(value.into(), count(by), 64) as i64)));
    }
    call.strict(&[LargeInt, BigInt], LargeInt, move |input| {
        let (values, counts) = (input.unscaled(0), input.bigints(1));
        input.each(|row| Ok(Some(operate(values.at(row), count(counts.at(row)), 0))))
    })
}
