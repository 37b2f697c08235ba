//! Units of time, and stepping by them.

use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{Error, Result};

use super::calendar::{from_month_and_day, in_range, month_and_day, split};
use crate::bind::Call;

/// 0001-01-01, a Monday, from which slices of time are counted.
const ORIGIN_MICROS: i64 = -719_162 * MICROS_PER_DAY;
const ORIGIN_MONTH: i64 = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Months(i64),
    Micros(i64),
}

impl Unit {
    pub const YEAR: Self = Self::Months(12);
    pub const QUARTER: Self = Self::Months(3);
    pub const MONTH: Self = Self::Months(1);
    pub const WEEK: Self = Self::Micros(7 * MICROS_PER_DAY);
    pub const DAY: Self = Self::Micros(MICROS_PER_DAY);
    pub const HOUR: Self = Self::Micros(3600 * MICROS_PER_SECOND);
    pub const MINUTE: Self = Self::Micros(60 * MICROS_PER_SECOND);
    pub const SECOND: Self = Self::Micros(MICROS_PER_SECOND);
    pub const MILLISECOND: Self = Self::Micros(1000);
    pub const MICROSECOND: Self = Self::Micros(1);

    const NAMED: [(&str, Self); 10] = [
        ("year", Self::YEAR),
        ("quarter", Self::QUARTER),
        ("month", Self::MONTH),
        ("week", Self::WEEK),
        ("day", Self::DAY),
        ("hour", Self::HOUR),
        ("minute", Self::MINUTE),
        ("second", Self::SECOND),
        ("millisecond", Self::MILLISECOND),
        ("microsecond", Self::MICROSECOND),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
        Self::NAMED.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(singular)).map(|(_, unit)| unit)
    }

    /// The unit that a constant argument names. An absent one means days; NULL makes every result NULL anyway.
    pub fn of_argument(call: &Call, index: usize) -> Result<Self> {
        if index >= call.arguments.len() || call.is_null(index) {
            return Ok(Self::DAY);
        }
        let name =
            call.constant_text(index).ok_or_else(|| Error::invalid("the unit must be a constant, such as 'day'"))?;
        Self::named(&name).ok_or_else(|| {
            let known = Self::NAMED.map(|(known, _)| known).join(", ");
            Error::invalid(format!("unknown unit '{name}'; the units are {known}"))
        })
    }

    #[inline]
    pub fn add(self, micros: i64, count: i64) -> Option<i64> {
        match self {
            Self::Micros(size) => in_range(micros.checked_add(count.checked_mul(size)?)?),
            Self::Months(size) => {
                let (days, time) = split(micros);
                let (months, day) = month_and_day(days);
                let days = from_month_and_day(months.checked_add(count.checked_mul(size)?)?, day)?;
                Some(i64::from(days) * MICROS_PER_DAY + time)
            }
        }
    }

    /// Whole units from `start` to `end`, cut toward zero.
    #[inline]
    pub fn between(self, start: i64, end: i64) -> i64 {
        match self {
            Self::Micros(size) => end.wrapping_sub(start) / size,
            Self::Months(size) => {
                let [(start_month, start_rest), (end_month, end_rest)] = [start, end].map(|micros| {
                    let (days, time) = split(micros);
                    let (months, day) = month_and_day(days);
                    (months, (day, time))
                });
                let months = end_month - start_month;
                (months - i64::from(months > 0 && end_rest < start_rest)
                    + i64::from(months < 0 && end_rest > start_rest))
                    / size
            }
        }
    }

    /// The start of the slice, `count` units long, in which `micros` lies.
    #[inline(always)]
    pub fn floor(self, micros: i64, count: i64) -> Option<i64> {
        match self {
            Self::Micros(size) => {
                in_range(micros.checked_sub(micros.checked_sub(ORIGIN_MICROS)?.rem_euclid(size.checked_mul(count)?))?)
            }
            Self::Months(size) => {
                let months = month_and_day(split(micros).0).0;
                let first = months - (months - ORIGIN_MONTH).rem_euclid(size.checked_mul(count)?);
                Some(i64::from(from_month_and_day(first, 1)?) * MICROS_PER_DAY)
            }
        }
    }
}
