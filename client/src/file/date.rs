//! Dates and times as people write them.

use staffa_common::DataType;
use staffa_common::text::{DateReader, parse_integer, write_padded};
use staffa_common::time_zone::TimeZone;

use crate::DateOrder;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// Two-digit years from this one on are in the 1900s.
const CENTURY_PIVOT: u32 = 70;

#[derive(Clone, Copy, Default)]
pub(super) struct Date {
    pub has_time: bool,
    /// Whether the server would not read it as it stands.
    pub needs_respelling: bool,
    /// Whether another order of day, month and year would give another date.
    pub depends_on_order: bool,
    /// Whether it may be something else, or says more or less than a DATETIME holds.
    pub is_doubtful: bool,
}

#[derive(Clone, Copy)]
enum Part {
    Short(u32),
    Year(u32),
    Month(u32),
}

/// If it needs respelling, `respelled` then holds it as the server reads it.
#[inline]
pub(super) fn read_date(text: &[u8], order: DateOrder, respelled: &mut Vec<u8>) -> Option<Date> {
    let is_valid = |text: &[u8]| parse_integer(text, DataType::DateTime, TimeZone::UTC).is_ok();
    if matches!(text.get(4), Some(b'-' | b'/' | b'.')) && is_valid(text) {
        let is_version = text[4] == b'.' && text.len() < 10;
        let has_time = text.len() > 10 || text.contains(&b' ');
        return Some(Date { has_time, is_doubtful: is_version || has_nanoseconds(text), ..Date::default() });
    }
    respelled.clear();
    let mut reader = DateReader(text);
    let mut date = respell_day(&mut reader, order, respelled)?;
    if !reader.0.is_empty() {
        date.has_time = true;
        respell_time(reader, respelled)?;
    }
    date.is_doubtful |= has_nanoseconds(respelled);
    is_valid(respelled).then_some(date)
}

fn has_nanoseconds(text: &[u8]) -> bool {
    let fraction =
        || text.iter().skip(11).skip_while(|&&byte| byte != b'.').skip(1).take_while(|byte| byte.is_ascii_digit());
    text.len() > 23 && fraction().skip(6).any(|&digit| digit != b'0')
}

fn read_part(reader: &mut DateReader) -> Option<Part> {
    let digits = reader.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let letters = reader.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    match (digits, letters) {
        (1 | 2, _) => reader.number(1, 2).map(Part::Short),
        (4, _) => reader.number(4, 4).map(Part::Year),
        (0, 3..) => {
            let word;
            (word, reader.0) = reader.0.split_at(letters);
            let starts =
                |month: &&str| month.as_bytes().get(..letters).is_some_and(|start| start.eq_ignore_ascii_case(word));
            MONTHS.iter().position(starts).map(|month| Part::Month(month as u32 + 1))
        }
        _ => None,
    }
}

fn read_gap<'a>(reader: &mut DateReader<'a>) -> &'a [u8] {
    let gap;
    (gap, reader.0) = reader.0.split_at(reader.0.iter().take(2).take_while(|byte| b"-/., ".contains(byte)).count());
    gap
}

fn respell_day(reader: &mut DateReader, order: DateOrder, respelled: &mut Vec<u8>) -> Option<Date> {
    use Part::{Month, Short, Year};
    let (first, first_gap, second, second_gap) =
        (read_part(reader)?, read_gap(reader), read_part(reader)?, read_gap(reader));
    let is_numeric_form = first_gap == second_gap && matches!(first_gap, b"-" | b"/" | b"." | b". ");
    let (year, month, day, depends_on_order) = match (first, second, read_part(reader)?, order) {
        (Year(_), Month(month), Short(day), _) | (Short(_), Month(month), Short(day), DateOrder::Ymd) => {
            (first, month, day, false)
        }
        (Short(day), Month(month), year, _) | (Month(month), Short(day), year, _) => (year, month, day, false),
        _ if !is_numeric_form => return None,
        (Year(_), Short(month), Short(day), _) => (first, month, day, false),
        (Short(_), Short(month), Short(day), DateOrder::Ymd) => (first, month, day, true),
        (Short(day), Short(month), year, DateOrder::Dmy) | (Short(month), Short(day), year, DateOrder::Mdy) => {
            (year, month, day, day != month)
        }
        _ => return None,
    };
    let (year, lacks_century) = match year {
        Year(year) => (year, false),
        Short(year) => (year + if year < CENTURY_PIVOT { 2000 } else { 1900 }, true),
        Month(_) => return None,
    };
    write_padded(year, 4, respelled);
    for part in [month, day] {
        respelled.push(b'-');
        write_padded(part, 2, respelled);
    }
    let depends_on_order = depends_on_order || (lacks_century && !matches!(first, Month(_)));
    Some(Date { has_time: false, needs_respelling: true, depends_on_order, is_doubtful: lacks_century })
}

fn respell_time(mut reader: DateReader, respelled: &mut Vec<u8>) -> Option<()> {
    reader.take(b",");
    reader.take(b"T ")?;
    let mut hour = reader.number(1, 2)?;
    let (minutes, rest) = reader.0.split_at(reader.0.iter().take_while(|byte| b"0123456789:.".contains(byte)).count());
    let zone = match rest.trim_ascii_start() {
        [half @ (b'A' | b'a' | b'P' | b'p'), b'M' | b'm', zone @ ..] if (1..=12).contains(&hour) => {
            hour = hour % 12 + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            zone
        }
        _ if minutes.is_empty() => return None,
        zone => zone,
    };
    respelled.push(b'T');
    write_padded(hour, 2, respelled);
    respelled.extend_from_slice(minutes);
    respelled.extend_from_slice(zone.trim_ascii_start());
    Some(())
}
