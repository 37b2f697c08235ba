//! `round`, `truncate`, `floor` and `ceil`.

use staffa_common::DataType::{BigInt, Decimal, Double, LargeInt};
use staffa_common::cast::divide_rounding;
use staffa_common::text::{POWERS_OF_TEN, check_range, parse_float};
use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_common::{DataType, Result};

use super::{finite, operand_type, or_overflow, whole_to_bigint};
use crate::bind::{Bound, Call, Function, function};
use crate::coercion::{decimal, whole_digits};

pub static FUNCTIONS: &[Function] = &[
    function(&["round", "dround"], 1..=2, |call| bind(call, Rounding::Nearest)),
    function(&["truncate"], 1..=2, |call| bind(call, Rounding::TowardZero)),
    function(&["floor", "dfloor"], 1..=1, |call| bind(call, Rounding::Down)),
    function(&["ceil", "ceiling", "dceil"], 1..=1, |call| bind(call, Rounding::Up)),
];

/// No number has a digit further than this from its point.
const FARTHEST_DIGIT: i64 = 400;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// Halves go away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    fn whole(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round(),
            Self::TowardZero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    pub fn double(self, value: f64, digits: i64) -> f64 {
        let power = 10f64.powi(digits.unsigned_abs().min(FARTHEST_DIGIT as u64) as i32);
        let rounded = match value * power {
            _ if digits < 0 && power.is_infinite() => 0.0,
            _ if digits < 0 => self.whole(value / power) * power,
            // 0.29 times 100 is just under 29, yet it has no third decimal to drop.
            scaled if !scaled.is_finite() || scaled.round() / power == value => value,
            scaled => self.whole(scaled) / power,
        };
        // Adding zero turns -0 into 0.
        rounded + 0.0
    }

    /// Rounds a decimal of scale `from` to `digits` decimals, and gives it the scale `to`, which can show them.
    pub fn exact(self, value: i128, from: u8, digits: i64, to: u8) -> Option<i128> {
        let kept = digits.clamp(-FARTHEST_DIGIT, from.min(to).into());
        let Some(&divisor) = POWERS_OF_TEN.get((i64::from(from) - kept) as usize) else { return Some(0) };
        let rounded = match self {
            Self::Nearest => divide_rounding(value, divisor),
            Self::TowardZero => value / divisor,
            Self::Down => value.div_euclid(divisor),
            Self::Up => value.div_euclid(divisor) + i128::from(value % divisor != 0),
        };
        if rounded == 0 { Some(0) } else { rounded.checked_mul(*POWERS_OF_TEN.get((i64::from(to) - kept) as usize)?) }
    }
}

fn bind(call: &Call, rounding: Rounding) -> Result<Bound> {
    match operand_type(call, 0)? {
        Double if call.arguments.len() == 1 => call.strict(&[Double], BigInt, move |input| {
            let values = input.doubles(0);
            input.each_checked(|row| whole_to_bigint(rounding.whole(values.at(row))))
        }),
        Double => call.strict(&[Double, BigInt], Double, move |input| {
            let (values, digits) = (input.doubles(0), input.bigints(1));
            input.each_checked(|row| finite(rounding.double(values.at(row), digits.at(row)), values.at(row), 0.0))
        }),
        exact => {
            let result = exact_result_type(call, exact, rounding);
            call.strict(&[exact, BigInt], result, move |input| {
                let (values, digits) = (input.unscaled(0), input.bigints_or(1, 0));
                input.each_checked(|row| {
                    let rounded = rounding.exact(values.at(row), exact.scale(), digits.at(row), result.scale());
                    or_overflow(rounded.and_then(|rounded| check_range(rounded, result).ok()))
                })
            })
        }
    }
}

/// A decimal shows as many decimals as were asked for, if that is a constant; otherwise as many as it had.
fn exact_result_type(call: &Call, argument: DataType, rounding: Rounding) -> DataType {
    let digits = whole_digits(argument) + 1;
    match argument {
        Decimal { .. } if matches!(rounding, Rounding::Down | Rounding::Up) && digits < whole_digits(BigInt) => BigInt,
        Decimal { .. } if call.arguments.len() == 1 => decimal(digits, 0),
        Decimal { scale, .. } => {
            let asked = call.constant_text(1).and_then(|text| parse_float(text.as_bytes(), Double).ok());
            decimal(digits, asked.map_or(scale, |asked| (asked as u8).min(MAX_DECIMAL_PRECISION)))
        }
        LargeInt => LargeInt,
        _ => BigInt,
    }
}
