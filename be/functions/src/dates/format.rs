//! Dates to and from text, by MySQL's `%` codes, and to and from Unix time.

use staffa_common::DataType::{BigInt, Date, DateTime};
use staffa_common::text::{civil_from_days, write_padded};
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Result};

use super::calendar::{DAY_NAMES, MONTH_NAMES, WeekMode, day_of_year, in_range, split, weekday};
use super::scan::scan;
use super::temporal;
use crate::bind::{Bound, Call, Function, function};
use crate::pattern::Pattern;

const TEXT: DataType = DataType::STRING;
const DATE_TIME_FORMAT: &str = "%Y-%m-%d %H:%i:%s";

pub static FUNCTIONS: &[Function] = &[
    function(&["date_format"], 2..=2, date_format),
    function(&["from_unixtime"], 1..=2, from_unix_time),
    function(&["unix_timestamp"], 1..=2, unix_time),
    function(&["str_to_date"], 2..=2, |call| from_text(call, false)),
    function(&["str2date"], 2..=2, |call| from_text(call, true)),
];

#[derive(Clone, Copy)]
pub enum Item {
    Literal(u8),
    /// The letter after a `%`.
    Code(u8),
}

impl Item {
    pub fn is_date(self) -> bool {
        matches!(self, Self::Code(code) if b"abcDdejMmUuVvWwXxYy".contains(&code))
    }

    fn is_time(self) -> bool {
        matches!(self, Self::Code(code) if b"fHhIiklpSs".contains(&code))
    }
}

fn compile(format: &str) -> Result<Vec<Item>> {
    let format = match format {
        "yyyy-MM-dd HH:mm:ss" => DATE_TIME_FORMAT,
        "yyyy-MM-dd" => "%Y-%m-%d",
        "yyyyMMdd" => "%Y%m%d",
        other => other,
    };
    let (mut bytes, mut items) = (format.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        match if byte == b'%' { bytes.next() } else { None } {
            None => items.push(Item::Literal(byte)),
            Some(b'T') => items.extend(compile("%H:%i:%s")?),
            Some(b'r') => items.extend(compile("%h:%i:%s %p")?),
            Some(code) if Item::Code(code).is_date() || Item::Code(code).is_time() => items.push(Item::Code(code)),
            Some(other) => items.push(Item::Literal(other)),
        }
    }
    Ok(items)
}

/// The way of numbering weeks that a week or week-year code uses.
pub fn week_mode(code: u8) -> WeekMode {
    match code {
        b'U' => WeekMode(0),
        b'u' => WeekMode(1),
        b'V' | b'X' => WeekMode(2),
        _ => WeekMode::ISO,
    }
}

fn write(format: &[Item], micros: i64, text: &mut Vec<u8>) {
    let (days, time) = split(micros);
    let (year, month, day) = civil_from_days(days);
    let seconds = (time / MICROS_PER_SECOND) as u32;
    let (hour, month_name) = (seconds / 3600, MONTH_NAMES[month as usize - 1].as_bytes());
    for &item in format {
        let code = match item {
            Item::Code(code) => code,
            Item::Literal(byte) => {
                text.push(byte);
                continue;
            }
        };
        match code {
            b'Y' => write_padded(year as u32, 4, text),
            b'y' => write_padded(year as u32 % 100, 2, text),
            b'm' => write_padded(month, 2, text),
            b'c' => write_padded(month, 1, text),
            b'M' => text.extend_from_slice(month_name),
            b'b' => text.extend_from_slice(&month_name[..3]),
            b'd' => write_padded(day, 2, text),
            b'e' => write_padded(day, 1, text),
            b'D' => {
                write_padded(day, 1, text);
                text.extend_from_slice(match day {
                    1 | 21 | 31 => b"st",
                    2 | 22 => b"nd",
                    3 | 23 => b"rd",
                    _ => b"th",
                });
            }
            b'j' => write_padded(day_of_year(days) as u32, 3, text),
            b'W' => text.extend_from_slice(DAY_NAMES[weekday(days) as usize].as_bytes()),
            b'a' => text.extend_from_slice(&DAY_NAMES[weekday(days) as usize].as_bytes()[..3]),
            b'w' => write_padded((weekday(days) as u32 + 1) % 7, 1, text),
            b'U' | b'u' | b'V' | b'v' => write_padded(week_mode(code).year_and_week(days).1 as u32, 2, text),
            b'X' | b'x' => write_padded(week_mode(code).year_and_week(days).0.max(0) as u32, 4, text),
            b'H' => write_padded(hour, 2, text),
            b'k' => write_padded(hour, 1, text),
            b'h' | b'I' => write_padded((hour + 11) % 12 + 1, 2, text),
            b'l' => write_padded((hour + 11) % 12 + 1, 1, text),
            b'p' => text.extend_from_slice(if hour < 12 { b"AM" } else { b"PM" }),
            b'i' => write_padded(seconds / 60 % 60, 2, text),
            b'S' | b's' => write_padded(seconds % 60, 2, text),
            _ => write_padded((time % MICROS_PER_SECOND) as u32, 6, text),
        }
    }
}

fn date_format(call: &Call) -> Result<Bound> {
    let format = Pattern::new(call, 1, compile)?;
    call.strict(&[temporal(call, 0), TEXT], TEXT, move |input| {
        let (micros, mut formats) = (input.micros(0), format.read(input));
        input.build(|row, text| {
            write(formats.at(row)?, micros.at(row), text);
            Ok(true)
        })
    })
}

fn from_unix_time(call: &Call) -> Result<Bound> {
    let format = Pattern::with_default(call, 1, DATE_TIME_FORMAT, compile)?;
    call.strict(&[BigInt, TEXT], TEXT, move |input| {
        let (seconds, mut formats) = (input.bigints(0), format.read(input));
        input.build(|row, text| {
            let instant =
                seconds.at(row).checked_mul(MICROS_PER_SECOND).filter(|&micros| micros >= 0).and_then(in_range);
            let Some(local) = instant.and_then(|instant| in_range(input.zone.to_local(instant))) else {
                return Ok(false);
            };
            write(formats.at(row)?, local, text);
            Ok(true)
        })
    })
}

/// As in StarRocks and MySQL, a time before 1970 gives 0.
fn unix_time(call: &Call) -> Result<Bound> {
    let zone = call.zone;
    let seconds = move |local| zone.to_utc(local).max(0) / MICROS_PER_SECOND;
    if call.arguments.len() == 1 {
        return call.strict(&[temporal(call, 0)], BigInt, move |input| {
            let micros = input.micros(0);
            input.each(|row| Ok(Some(seconds(micros.at(row)))))
        });
    }
    scanned(call, Pattern::new(call, 1, compile)?, BigInt, seconds)
}

/// The result is a DATE if the format is a constant without a time of day.
fn from_text(call: &Call, date_only: bool) -> Result<Bound> {
    let format = Pattern::new(call, 1, compile)?;
    if date_only || format.constant.as_ref().is_some_and(|items| !items.iter().any(|item| item.is_time())) {
        scanned(call, format, Date, |micros| micros.div_euclid(MICROS_PER_DAY))
    } else {
        scanned(call, format, DateTime, |micros| micros)
    }
}

fn scanned(
    call: &Call,
    format: Pattern<Vec<Item>>,
    result: DataType,
    convert: impl Fn(i64) -> i64 + Send + Sync + 'static,
) -> Result<Bound> {
    call.strict(&[TEXT], result, move |input| {
        let (texts, mut formats) = (input.texts(0), format.read(input));
        input.each(|row| Ok(scan(formats.at(row)?, texts.at(row)).map(&convert)))
    })
}
