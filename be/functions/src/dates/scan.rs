//! Reads a date by a format of `%` codes.

use staffa_common::text::{DateReader, days_from_civil, micros_from_clock};
use staffa_common::types::MICROS_PER_DAY;

use super::calendar::{DAY_NAMES, MONTH_NAMES, WeekMode, from_day_of_year, in_range};
use super::format::{Item, week_mode};

#[derive(Default)]
struct Fields {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    week: Option<(WeekMode, u32)>,
    /// Monday is 0.
    weekday: Option<u32>,
    hour: u32,
    is_twelve_hour: bool,
    is_afternoon: Option<bool>,
    minute: u32,
    second: u32,
    micros: i64,
}

/// Microseconds since 1970. Blanks between fields and text after the last are skipped; the time may be left out.
pub fn scan(format: &[Item], text: &str) -> Option<i64> {
    let (mut reader, mut fields) = (DateReader(text.as_bytes()), Fields::default());
    for (index, &item) in format.iter().enumerate() {
        reader.0 = reader.0.trim_ascii_start();
        match item {
            _ if reader.0.is_empty() => {
                return if format[index..].iter().any(|item| item.is_date()) { None } else { fields.finish() };
            }
            Item::Literal(byte) if byte.is_ascii_whitespace() => {}
            Item::Literal(byte) => _ = reader.take(&[byte])?,
            Item::Code(code) => fields.read(code, &mut reader)?,
        }
    }
    fields.finish()
}

/// Takes one of `names`, or its first `letters`, in any case, and gives its position.
fn take_name(reader: &mut DateReader, names: &[&str], letters: usize) -> Option<u32> {
    names.iter().zip(0..).find_map(|(name, position)| {
        let name = &name.as_bytes()[..name.len().min(letters)];
        let (_, rest) = reader.0.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name))?;
        reader.0 = rest;
        Some(position)
    })
}

impl Fields {
    fn read(&mut self, code: u8, reader: &mut DateReader) -> Option<()> {
        match code {
            b'Y' | b'X' | b'x' | b'y' => {
                let before = reader.0.len();
                let year = reader.number(1, if code == b'y' { 2 } else { 4 })?;
                let is_short = before - reader.0.len() <= 2;
                self.year = Some(if is_short { 1970 + (year + 30) % 100 } else { year });
            }
            b'm' | b'c' => self.month = Some(reader.number(1, 2)?),
            b'M' => self.month = Some(take_name(reader, &MONTH_NAMES, usize::MAX)? + 1),
            b'b' => self.month = Some(take_name(reader, &MONTH_NAMES, 3)? + 1),
            b'd' | b'e' => self.day = Some(reader.number(1, 2)?),
            b'D' => {
                self.day = Some(reader.number(1, 2)?);
                take_name(reader, &["st", "nd", "rd", "th"], 2)?;
            }
            b'j' => self.day_of_year = Some(reader.number(1, 3)?),
            b'W' => self.weekday = Some(take_name(reader, &DAY_NAMES, usize::MAX)?),
            b'a' => self.weekday = Some(take_name(reader, &DAY_NAMES, 3)?),
            b'w' => self.weekday = Some((reader.number(1, 1).filter(|&day| day < 7)? + 6) % 7),
            b'U' | b'u' | b'V' | b'v' => {
                self.week = Some((week_mode(code), reader.number(1, 2).filter(|&week| week <= 53)?))
            }
            b'H' | b'k' | b'h' | b'I' | b'l' => {
                self.hour = reader.number(1, 2)?;
                self.is_twelve_hour = !matches!(code, b'H' | b'k');
            }
            b'p' => self.is_afternoon = Some(take_name(reader, &["AM", "PM"], 2)? == 1),
            b'i' => self.minute = reader.number(1, 2)?,
            b'S' | b's' => self.second = reader.number(1, 2)?,
            _ => self.micros = reader.fraction()?,
        }
        Some(())
    }

    fn finish(self) -> Option<i64> {
        let year = self.year? as i32;
        let days = match (self.day_of_year, self.week) {
            (Some(day), _) => from_day_of_year(year.into(), day.into())?,
            (_, Some((mode, week))) if self.day.is_none() => {
                mode.first_week_start(year) + (week as i32 - 1) * 7 + mode.position(self.weekday? as i32)
            }
            _ => days_from_civil(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        let hour = match (self.is_twelve_hour, self.is_afternoon) {
            (false, None) => self.hour,
            (true, afternoon) if (1..=12).contains(&self.hour) => {
                self.hour % 12 + 12 * u32::from(afternoon == Some(true))
            }
            _ => return None,
        };
        in_range(i64::from(days) * MICROS_PER_DAY + micros_from_clock(hour, self.minute, self.second)? + self.micros)
    }
}
