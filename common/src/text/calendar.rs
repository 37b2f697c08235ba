//! The proleptic Gregorian calendar, and dates read from text.

use super::Unfit;
use crate::time_zone::TimeZone;
use crate::types::{MICROS_PER_DAY, MICROS_PER_SECOND};

const DAYS_PER_ERA: u32 = 146_097;
/// Both conversions count from 1 March, this many 400-year eras before year 0, so that they need no signed division.
const ERAS_BEFORE_YEAR_ZERO: u32 = 82;
const EPOCH_DAY: u32 = 719_468 + DAYS_PER_ERA * ERAS_BEFORE_YEAR_ZERO;
const YEAR_ZERO: i32 = 400 * ERAS_BEFORE_YEAR_ZERO as i32;

/// The year, month and day of a count of days since 1970-01-01, by Neri and Schneider's method.
/// A count far outside the years 0000 to 9999, as a NULL slot may hold, gives some date and no panic.
#[inline]
pub fn civil_from_days(days: i32) -> (i32, u32, u32) {
    let quarter_days = (days as u32).wrapping_add(EPOCH_DAY).wrapping_mul(4) | 3;
    let century = quarter_days / DAYS_PER_ERA;
    let years = 2_939_745 * u64::from((quarter_days % DAYS_PER_ERA) | 3);
    let day_from_march = years as u32 / 2_939_745 / 4;
    let months = 2141 * day_from_march + 197_913;
    let next_year = u32::from(day_from_march >= 306);
    let year = (100 * century + (years >> 32) as u32 + next_year) as i32 - YEAR_ZERO;
    (year, (months >> 16) - 12 * next_year, (months & 0xffff) / 2141 + 1)
}

/// Days since 1970-01-01, if the date exists and lies in the years 0000 to 9999.
#[inline(always)]
pub fn days_from_civil(year: i32, month: u32, day: u32) -> Option<i32> {
    if !(0..=9999).contains(&year) || !(1..=12).contains(&month) || day == 0 || day > days_in_month(year, month) {
        return None;
    }
    let previous_year = u32::from(month <= 2);
    let years = (year + YEAR_ZERO) as u32 - previous_year;
    let day_from_march = (979 * (month + 12 * previous_year) - 2919) / 32 + day - 1;
    Some((years * 1461 / 4 - years / 100 + years / 400 + day_from_march) as i32 - EPOCH_DAY as i32)
}

#[inline]
pub fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Microseconds since midnight, if a clock can show that time.
#[inline]
pub fn micros_from_clock(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then(|| i64::from(hour * 3600 + minute * 60 + second) * MICROS_PER_SECOND)
}

/// Reads trimmed text as microseconds since 1970.
#[inline(always)]
pub(super) fn parse_date_time(text: &[u8], zone: TimeZone) -> Result<i64, Unfit> {
    parse_canonical(text).or_else(|| DateReader(text).date_time(zone)).ok_or(Unfit::Malformed)
}

/// `YYYY-MM-DD` and `YYYY-MM-DD hh:mm:ss`, which nearly all loads use.
#[inline(always)]
fn parse_canonical(text: &[u8]) -> Option<i64> {
    let pair = |tens: u8, ones: u8| {
        (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| u32::from(tens - b'0') * 10 + u32::from(ones - b'0'))
    };
    let (&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1], time) = text.split_first_chunk::<10>()? else { return None };
    let time = match *time {
        [] => 0,
        [b' ' | b'T', h0, h1, b':', i0, i1, b':', s0, s1] => {
            micros_from_clock(pair(h0, h1)?, pair(i0, i1)?, pair(s0, s1)?)?
        }
        _ => return None,
    };
    let days = days_from_civil((pair(y0, y1)? * 100 + pair(y2, y3)?) as i32, pair(m0, m1)?, pair(d0, d1)?)?;
    Some(i64::from(days) * MICROS_PER_DAY + time)
}

/// The unread rest of a date's text.
pub struct DateReader<'a>(pub &'a [u8]);

impl DateReader<'_> {
    /// Takes the next byte if it is one of `choices`.
    pub fn take(&mut self, choices: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| choices.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    /// Takes as many digits as there are, from `least` up to `most`, which is at most 9.
    pub fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count >= least).then(|| digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }

    /// Takes the digits after a second's decimal point, as microseconds. Finer digits are dropped.
    pub fn fraction(&mut self) -> Option<i64> {
        let before = self.0.len();
        let micros = self.number(1, 6)? * 10u32.pow((6 + self.0.len() - before) as u32);
        while self.number(1, 9).is_some() {}
        Some(micros.into())
    }

    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn date_time(&mut self, zone: TimeZone) -> Option<i64> {
        let time_is_joined = self.digits_ahead() == 14;
        let midnight = i64::from(self.date()?) * MICROS_PER_DAY;
        if self.0.is_empty() {
            return Some(midnight);
        }
        if !time_is_joined {
            self.take(b"Tt ")?;
            self.0 = self.0.trim_ascii_start();
        }
        let micros = midnight + self.time()?;
        match self.0.trim_ascii_start() {
            [] => Some(micros),
            b"Z" | b"z" | b"UTC" => Some(zone.to_local(micros)),
            offset => Some(zone.to_local(micros - DateReader(offset).offset()?)),
        }
    }

    fn date(&mut self) -> Option<i32> {
        let year = self.number(4, 4)? as i32;
        let Some(separator) = self.take(b"-/.") else {
            return days_from_civil(year, self.number(2, 2)?, self.number(2, 2)?);
        };
        let month = self.number(1, 2)?;
        self.take(&[separator])?;
        days_from_civil(year, month, self.number(1, 2)?)
    }

    fn time(&mut self) -> Option<i64> {
        let whole = if self.digits_ahead() == 6 {
            micros_from_clock(self.number(2, 2)?, self.number(2, 2)?, self.number(2, 2)?)?
        } else {
            let mut clock = [self.number(1, 2)?, 0, 0];
            for part in 1..3 {
                if self.take(b":").is_none() {
                    return micros_from_clock(clock[0], clock[1], 0);
                }
                clock[part] = self.number(1, 2)?;
            }
            micros_from_clock(clock[0], clock[1], clock[2])?
        };
        Some(whole + if self.take(b".").is_some() { self.fraction()? } else { 0 })
    }

    fn offset(&mut self) -> Option<i64> {
        let sign = if self.take(b"+-")? == b'-' { -1 } else { 1 };
        let hours = self.number(1, 2)?;
        let minutes = if self.take(b":").is_some() || !self.0.is_empty() { self.number(2, 2)? } else { 0 };
        self.0.is_empty().then_some(sign * micros_from_clock(hours, minutes, 0)?)
    }
}
