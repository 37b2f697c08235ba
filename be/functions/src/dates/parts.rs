//! The parts of a date, and dates made from parts.

use staffa_common::DataType::{BigInt, Date, DateTime, Int};
use staffa_common::text::{check_range, civil_from_days};
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Error, Result};

use super::calendar::{
    DAY_NAMES, DAYS_FROM_YEAR_ZERO, MONTH_NAMES, WeekMode, day_of_year, from_day_of_year, from_month_and_day,
    month_and_day, weekday,
};
use super::temporal;
use super::unit::Unit;
use crate::bind::{Bound, Call, Function, function};

pub static FUNCTIONS: &[Function] = &[
    function(&["year"], 1..=1, |call| of_date(call, Int, |days| civil_from_days(days).0)),
    function(&["quarter"], 1..=1, |call| of_date(call, Int, |days| civil_from_days(days).1.div_ceil(3) as i32)),
    function(&["month"], 1..=1, |call| of_date(call, Int, |days| civil_from_days(days).1 as i32)),
    function(&["day", "dayofmonth"], 1..=1, |call| of_date(call, Int, |days| civil_from_days(days).2 as i32)),
    function(&["dayofyear"], 1..=1, |call| of_date(call, Int, day_of_year)),
    function(&["dayofweek"], 1..=1, |call| of_date(call, Int, |days| (weekday(days) + 1) % 7 + 1)),
    function(&["dayofweek_iso"], 1..=1, |call| of_date(call, Int, |days| weekday(days) + 1)),
    function(&["weekday"], 1..=1, |call| of_date(call, Int, weekday)),
    function(&["to_days"], 1..=1, |call| of_date(call, Int, |days| days.wrapping_add(DAYS_FROM_YEAR_ZERO))),
    function(&["date", "to_date"], 1..=1, |call| of_date(call, Date, |days| days)),
    function(&["timestamp"], 1..=1, |call| call.strict(&[DateTime], DateTime, |input| input.full(0))),
    function(&["hour"], 1..=1, |call| of_time(call, |micros| micros / (3600 * MICROS_PER_SECOND))),
    function(&["minute"], 1..=1, |call| of_time(call, |micros| micros / (60 * MICROS_PER_SECOND) % 60)),
    function(&["second"], 1..=1, |call| of_time(call, |micros| micros / MICROS_PER_SECOND % 60)),
    function(&["microsecond"], 1..=1, |call| of_time(call, |micros| micros % MICROS_PER_SECOND)),
    function(&["week"], 1..=2, |call| of_week(call, |days, mode| WeekMode(mode).year_and_week(days).1)),
    function(&["weekofyear", "week_iso"], 1..=1, |call| of_week(call, |days, _| WeekMode::ISO.year_and_week(days).1)),
    function(&["yearweek"], 1..=2, |call| {
        of_week(call, |days, mode| {
            let (year, week) = WeekMode(mode | 2).year_and_week(days);
            year * 100 + week
        })
    }),
    function(&["dayname"], 1..=1, |call| name(call, |days| DAY_NAMES[weekday(days) as usize])),
    function(&["monthname"], 1..=1, |call| name(call, |days| MONTH_NAMES[civil_from_days(days).1 as usize - 1])),
    function(&["last_day"], 1..=2, last_day),
    function(&["from_days"], 1..=1, |call| {
        call.strict(&[BigInt], Date, |input| {
            let counts = input.bigints(0);
            input.each(|row| Ok(check_range(i128::from(counts.at(row)) - i128::from(DAYS_FROM_YEAR_ZERO), Date).ok()))
        })
    }),
    function(&["makedate"], 2..=2, |call| {
        call.strict(&[BigInt], Date, |input| {
            let (years, days) = (input.bigints(0), input.bigints(1));
            input.each(|row| Ok(from_day_of_year(years.at(row), days.at(row))))
        })
    }),
];

fn of_date(call: &Call, result: DataType, part: impl Fn(i32) -> i32 + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[temporal(call, 0)], result, move |input| input.map(input.days(0), &part))
}

fn of_time(call: &Call, part: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[temporal(call, 0)], Int, move |input| {
        input.map(input.micros(0), |micros| part(micros.rem_euclid(MICROS_PER_DAY)) as i32)
    })
}

fn of_week(call: &Call, part: impl Fn(i32, i64) -> i32 + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[temporal(call, 0), BigInt], Int, move |input| {
        let (days, modes) = (input.days(0), input.bigints_or(1, 0));
        input.each(|row| Ok(Some(part(days.at(row), modes.at(row)))))
    })
}

fn name(call: &Call, name_of: impl Fn(i32) -> &'static str + Send + Sync + 'static) -> Result<Bound> {
    call.strict(&[temporal(call, 0)], DataType::STRING, move |input| {
        let days = input.days(0);
        input.build(|row, text| {
            text.extend_from_slice(name_of(days.at(row)).as_bytes());
            Ok(true)
        })
    })
}

fn last_day(call: &Call) -> Result<Bound> {
    let size = match Unit::of_argument(call, 1)? {
        Unit::Months(size) => size,
        Unit::Micros(_) if call.constant_text(1).is_none() => 1,
        Unit::Micros(_) => return Err(Error::invalid("the unit must be month, quarter or year")),
    };
    call.strict(&[temporal(call, 0), DataType::STRING], Date, move |input| {
        let days = input.days(0);
        input.each(|row| Ok(from_month_and_day((month_and_day(days.at(row)).0 / size + 1) * size - 1, 31)))
    })
}
