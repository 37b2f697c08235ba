//! Moving, subtracting and rounding dates.

use arrow::array::ArrayRef;
use staffa_common::DataType::{BigInt, Date, DateTime, Int};
use staffa_common::time_zone::TimeZone;
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::{DataType, Error, Result};

use super::calendar::in_range;
use super::temporal;
use super::unit::Unit;
use crate::bind::{Bound, Call, Function, function};
use crate::input::Input;
use crate::pattern::Pattern;

const TEXT: DataType = DataType::STRING;

pub static FUNCTIONS: &[Function] = &[
    function(&["date_add", "adddate"], 2..=3, |call| shift(call, Unit::of_argument(call, 2)?, 1)),
    function(&["date_sub", "subdate"], 2..=3, |call| shift(call, Unit::of_argument(call, 2)?, -1)),
    function(&["years_add"], 2..=2, |call| shift(call, Unit::YEAR, 1)),
    function(&["years_sub"], 2..=2, |call| shift(call, Unit::YEAR, -1)),
    function(&["years_diff"], 2..=2, |call| difference(call, Unit::YEAR)),
    function(&["quarters_add"], 2..=2, |call| shift(call, Unit::QUARTER, 1)),
    function(&["quarters_sub"], 2..=2, |call| shift(call, Unit::QUARTER, -1)),
    function(&["quarters_diff"], 2..=2, |call| difference(call, Unit::QUARTER)),
    function(&["months_add", "add_months"], 2..=2, |call| shift(call, Unit::MONTH, 1)),
    function(&["months_sub"], 2..=2, |call| shift(call, Unit::MONTH, -1)),
    function(&["months_diff"], 2..=2, |call| difference(call, Unit::MONTH)),
    function(&["weeks_add"], 2..=2, |call| shift(call, Unit::WEEK, 1)),
    function(&["weeks_sub"], 2..=2, |call| shift(call, Unit::WEEK, -1)),
    function(&["weeks_diff"], 2..=2, |call| difference(call, Unit::WEEK)),
    function(&["days_add"], 2..=2, |call| shift(call, Unit::DAY, 1)),
    function(&["days_sub"], 2..=2, |call| shift(call, Unit::DAY, -1)),
    function(&["days_diff"], 2..=2, |call| difference(call, Unit::DAY)),
    function(&["hours_add"], 2..=2, |call| shift(call, Unit::HOUR, 1)),
    function(&["hours_sub"], 2..=2, |call| shift(call, Unit::HOUR, -1)),
    function(&["hours_diff"], 2..=2, |call| difference(call, Unit::HOUR)),
    function(&["minutes_add"], 2..=2, |call| shift(call, Unit::MINUTE, 1)),
    function(&["minutes_sub"], 2..=2, |call| shift(call, Unit::MINUTE, -1)),
    function(&["minutes_diff"], 2..=2, |call| difference(call, Unit::MINUTE)),
    function(&["seconds_add"], 2..=2, |call| shift(call, Unit::SECOND, 1)),
    function(&["seconds_sub"], 2..=2, |call| shift(call, Unit::SECOND, -1)),
    function(&["seconds_diff"], 2..=2, |call| difference(call, Unit::SECOND)),
    function(&["timestampadd"], 3..=3, |call| {
        let unit = Unit::of_argument(call, 0)?;
        call.strict(&[TEXT, BigInt, temporal(call, 2)], DateTime, move |input| shifted(input, 2, unit, 1))
    }),
    function(&["timestampdiff"], 3..=3, |call| {
        let unit = Unit::of_argument(call, 0)?;
        call.strict(&[TEXT, temporal(call, 1), temporal(call, 2)], BigInt, move |input| between(input, 1, 2, unit))
    }),
    function(&["datediff"], 2..=2, |call| {
        call.strict(&[temporal(call, 0), temporal(call, 1)], Int, |input| {
            input.zip((input.days(0), input.days(1)), |end, start| Ok(Some(end.wrapping_sub(start))))
        })
    }),
    function(&["date_trunc"], 2..=2, truncate),
    function(&["time_slice"], 3..=4, slice),
    function(&["convert_tz"], 3..=3, convert_zone),
];

fn shift(call: &Call, unit: Unit, direction: i64) -> Result<Bound> {
    call.strict(&[temporal(call, 0), BigInt, TEXT], DateTime, move |input| shifted(input, 0, unit, direction))
}

fn shifted(input: &Input, index: usize, unit: Unit, direction: i64) -> Result<ArrayRef> {
    input.zip((input.micros(index), input.bigints(1)), |micros, count| {
        Ok(unit.add(micros, count.saturating_mul(direction)))
    })
}

fn difference(call: &Call, unit: Unit) -> Result<Bound> {
    call.strict(&[temporal(call, 0), temporal(call, 1)], BigInt, move |input| between(input, 1, 0, unit))
}

fn between(input: &Input, start: usize, end: usize, unit: Unit) -> Result<ArrayRef> {
    input.zip((input.micros(start), input.micros(end)), |start, end| Ok(Some(unit.between(start, end))))
}

/// StarRocks puts the unit first, and Doris takes either order.
fn truncate(call: &Call) -> Result<Bound> {
    let names_unit = |index| call.constant_text(index).is_some_and(|name| Unit::named(&name).is_some());
    let date_is_first = call.data_type(0).is_temporal() || (!names_unit(0) && (names_unit(1) || call.is_null(1)));
    let index = usize::from(!date_is_first);
    let (unit, result) = (Unit::of_argument(call, 1 - index)?, temporal(call, index));
    let parameters = if date_is_first { [result, TEXT] } else { [TEXT, result] };
    // Each common unit gets a loop of its own, in which the divisions are by constants.
    call.strict(&parameters, result, move |input| match unit {
        Unit::YEAR => floors(input, index, |micros| Unit::YEAR.floor(micros, 1)),
        Unit::MONTH => floors(input, index, |micros| Unit::MONTH.floor(micros, 1)),
        Unit::WEEK => floors(input, index, |micros| Unit::WEEK.floor(micros, 1)),
        Unit::DAY => floors(input, index, |micros| Unit::DAY.floor(micros, 1)),
        Unit::HOUR => floors(input, index, |micros| Unit::HOUR.floor(micros, 1)),
        Unit::MINUTE => floors(input, index, |micros| Unit::MINUTE.floor(micros, 1)),
        _ => floors(input, index, |micros| unit.floor(micros, 1)),
    })
}

fn floors(input: &Input, index: usize, floor: impl Fn(i64) -> Option<i64>) -> Result<ArrayRef> {
    let micros = input.micros(index);
    match input.return_type {
        Date => input.each(|row| Ok(floor(micros.at(row)).map(|start| (start / MICROS_PER_DAY) as i32))),
        _ => input.each(|row| Ok(floor(micros.at(row)))),
    }
}

fn slice(call: &Call) -> Result<Bound> {
    let unit = Unit::of_argument(call, 2)?;
    let gives_end = Pattern::with_default(call, 3, "floor", |boundary| match boundary.to_ascii_lowercase().as_str() {
        "floor" => Ok(false),
        "ceil" => Ok(true),
        _ => Err(Error::invalid(format!("the boundary must be FLOOR or CEIL, not '{boundary}'"))),
    })?;
    call.strict(&[temporal(call, 0), BigInt, TEXT], DateTime, move |input| {
        let (micros, counts, mut gives_end) = (input.micros(0), input.bigints(1), gives_end.read(input));
        input.each(|row| match counts.at(row) {
            count @ 1.. => {
                let start = unit.floor(micros.at(row), count);
                Ok(if *gives_end.at(row)? { start.and_then(|start| unit.add(start, count)) } else { start })
            }
            count => Err(Error::invalid(format!("the interval must be positive, not {count}"))),
        })
    })
}

/// An unknown zone gives NULL.
fn convert_zone(call: &Call) -> Result<Bound> {
    let zone = |index| Pattern::new(call, index, |name| Ok(name.parse::<TimeZone>().ok()));
    let (from, to) = (zone(1)?, zone(2)?);
    call.strict(&[temporal(call, 0), TEXT], DateTime, move |input| {
        let (micros, mut from, mut to) = (input.micros(0), from.read(input), to.read(input));
        input.each(|row| {
            Ok(from
                .at(row)?
                .zip(*to.at(row)?)
                .and_then(|(from, to)| in_range(to.to_local(from.to_utc(micros.at(row))))))
        })
    })
}
