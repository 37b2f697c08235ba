//! What a column's values can be read as. Each way to read them gets a tally over the whole column.

use staffa_common::DataType;
use staffa_common::text::parse_integer;
use staffa_common::time_zone::TimeZone;
use staffa_load::cells::{Cell, CellKind, TextRows, show};

use super::date::read_date;
use super::number::Number;
use crate::{DateOrder, DecimalMark};

/// A reading is given up for the rest of a chunk when its misfits outnumber its fits by this much.
const HOPELESS_MISFITS: u64 = 16;
const BIGINT_DIGITS: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Number(DecimalMark),
    Date(DateOrder),
    Boolean,
}

impl Reading {
    pub const NUMBERS: [Self; 2] = [Self::Number(DecimalMark::Point), Self::Number(DecimalMark::Comma)];
    pub const DATES: [Self; 3] = [Self::Date(DateOrder::Dmy), Self::Date(DateOrder::Mdy), Self::Date(DateOrder::Ymd)];
    pub const FAMILIES: [&'static [Self]; 3] = [&Self::NUMBERS, &Self::DATES, &[Self::Boolean]];

    fn index(self) -> usize {
        match self {
            Self::Number(mark) => mark as usize,
            Self::Date(order) => Self::NUMBERS.len() + order as usize,
            Self::Boolean => Self::NUMBERS.len() + Self::DATES.len(),
        }
    }
}

pub(super) fn is_number(text: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| Number::read(text.as_bytes(), mark).is_some())
}

pub(super) fn is_number_or_date(text: &str) -> bool {
    let is_date = |order| read_date(text.as_bytes(), order, &mut Vec::new()).is_some();
    is_number(text) || [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd].into_iter().any(is_date)
}

/// A value for a message.
#[derive(Clone, Debug)]
pub(super) struct Example {
    pub line: u64,
    /// In quotes.
    pub value: String,
}

/// What a type must hold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Extent {
    pub whole_digits: usize,
    pub scale: usize,
    pub beyond_bigint: bool,
    pub beyond_largeint: bool,
    pub beyond_double: bool,
    pub has_time: bool,
}

impl Extent {
    pub fn widen(&mut self, other: Self) {
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.beyond_bigint |= other.beyond_bigint;
        self.beyond_largeint |= other.beyond_largeint;
        self.beyond_double |= other.beyond_double;
        self.has_time |= other.has_time;
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub fits: u64,
    pub misfits: u64,
    pub first_misfit: Option<Example>,
    /// The first value that fits, but may well be a code.
    pub first_doubtful: Option<Example>,
    /// The first value that means something else under another reading of its family.
    pub first_dependent: Option<Example>,
    pub needs_respelling: bool,
    pub extent: Extent,
}

/// What one value that fits adds to a tally, besides its extent.
#[derive(Default)]
struct Fit {
    needs_respelling: bool,
    is_dependent: bool,
    is_doubtful: bool,
}

impl Tally {
    fn append(&mut self, later: Self) {
        self.fits += later.fits;
        self.misfits += later.misfits;
        self.first_misfit = self.first_misfit.take().or(later.first_misfit);
        self.first_doubtful = self.first_doubtful.take().or(later.first_doubtful);
        self.first_dependent = self.first_dependent.take().or(later.first_dependent);
        self.needs_respelling |= later.needs_respelling;
        self.extent.widen(later.extent);
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Profile {
    /// How many values are neither NULL nor empty.
    pub values: u64,
    pub first_value: Option<Example>,
    /// Whether it has quoted values, JSON objects or arrays, bare values, and the NULL text in quotes.
    pub has_quoted: bool,
    pub has_nested: bool,
    pub has_bare: bool,
    pub has_quoted_null: bool,
    tallies: [Tally; 6],
}

/// A value that is neither NULL nor empty, without the spaces around it.
struct Entry<'a> {
    text: &'a [u8],
    row: u32,
    kind: CellKind,
}

impl Profile {
    /// With `for_new_table`, also finds what only choosing a type needs.
    pub fn of(rows: &TextRows, cells: &[Cell], null_text: Option<&[u8]>, for_new_table: bool) -> Self {
        let mut profile = Self::default();
        let mut entries = Vec::with_capacity(cells.len());
        for (row, &cell) in cells.iter().enumerate() {
            let (text, kind) = (rows.text(cell), cell.kind);
            profile.has_bare |= kind == CellKind::Bare && !text.is_empty();
            if null_text.is_some_and(|null| null.first() == text.first() && null == text) {
                profile.has_quoted_null |= kind == CellKind::Quoted;
            } else if kind != CellKind::Null
                && let text @ [first, ..] = text.trim_ascii()
            {
                profile.has_quoted |= kind == CellKind::Quoted;
                profile.has_nested |= kind == CellKind::Json && matches!(first, b'{' | b'[');
                entries.push(Entry { text, row: row as u32, kind });
            }
        }
        profile.values = entries.len() as u64;
        profile.first_value = entries.first().map(|entry| example(entry, &rows.lines));
        for family in Reading::FAMILIES {
            for &reading in family {
                let first = &profile.tallies[family[0].index()];
                // Plain integers and ISO dates are the same under every reading, so one pass does.
                profile.tallies[reading.index()] = match first.fits == profile.values && first.first_dependent.is_none()
                {
                    true => first.clone(),
                    false => tally(reading, &entries, &rows.lines, for_new_table),
                };
            }
        }
        profile
    }

    pub fn append(&mut self, later: Self) {
        self.values += later.values;
        self.first_value = self.first_value.take().or(later.first_value);
        self.has_quoted |= later.has_quoted;
        self.has_nested |= later.has_nested;
        self.has_bare |= later.has_bare;
        self.has_quoted_null |= later.has_quoted_null;
        self.tallies.iter_mut().zip(later.tallies).for_each(|(tally, later)| tally.append(later));
    }

    pub fn tally(&self, reading: Reading) -> &Tally {
        &self.tallies[reading.index()]
    }

    /// The one of `readings` that fits the most values; on a tie, the earliest.
    pub fn closest(&self, readings: &[Reading]) -> Reading {
        let closest = readings.iter().rev().max_by_key(|&&reading| self.tally(reading).fits);
        *closest.expect("a family has readings")
    }
}

#[cold]
fn example(entry: &Entry, lines: &[u64]) -> Example {
    Example { line: lines[entry.row as usize], value: show(entry.text) }
}

fn tally(reading: Reading, entries: &[Entry], lines: &[u64], for_new_table: bool) -> Tally {
    let mut scratch = (Vec::new(), String::new());
    match reading {
        Reading::Boolean => count(entries, lines, |entry, _| {
            (entry.text.eq_ignore_ascii_case(b"true") || entry.text.eq_ignore_ascii_case(b"false")).then(Fit::default)
        }),
        Reading::Date(order) => count(entries, lines, |entry, extent| {
            let date = read_date(entry.text, order, &mut scratch.0)?;
            extent.has_time |= date.has_time;
            Some(Fit {
                needs_respelling: date.needs_respelling,
                is_dependent: date.depends_on_order,
                is_doubtful: date.is_doubtful,
            })
        }),
        Reading::Number(mark) => count(entries, lines, |entry, extent| {
            if matches!(entry.text, [b'1'..=b'9', ..] | [b'0'])
                && entry.text.len() < 16
                && entry.text.iter().all(u8::is_ascii_digit)
            {
                extent.whole_digits = extent.whole_digits.max(entry.text.len());
                return Some(Fit::default());
            }
            let number = Number::read(entry.text, mark)?;
            let is_json = entry.kind == CellKind::Json;
            if is_json && number.needs_respelling {
                return None;
            }
            if for_new_table {
                measure(&number, extent, &mut scratch);
            }
            let is_doubtful = number.is_doubtful && !is_json;
            Some(Fit { needs_respelling: number.needs_respelling, is_dependent: number.depends_on_mark, is_doubtful })
        }),
    }
}

#[inline]
fn measure(number: &Number, extent: &mut Extent, scratch: &mut (Vec<u8>, String)) {
    extent.whole_digits = extent.whole_digits.max(number.whole_digits());
    extent.scale = extent.scale.max(number.scale());
    extent.beyond_double = extent.beyond_double || !number.fits_double(scratch);
    if number.whole_digits() > BIGINT_DIGITS {
        scratch.0.clear();
        number.write(&mut scratch.0);
        let integer = parse_integer(&scratch.0, DataType::LargeInt, TimeZone::UTC);
        extent.beyond_largeint |= integer.is_err();
        extent.beyond_bigint |= !integer.is_ok_and(|integer| i64::try_from(integer).is_ok());
    }
}

#[inline]
fn count(entries: &[Entry], lines: &[u64], mut read: impl FnMut(&Entry, &mut Extent) -> Option<Fit>) -> Tally {
    let mut tally = Tally::default();
    for entry in entries {
        let note = |first: &mut Option<Example>, applies: bool| {
            if applies && first.is_none() {
                *first = Some(example(entry, lines));
            }
        };
        if let Some(fit) = read(entry, &mut tally.extent) {
            tally.fits += 1;
            tally.needs_respelling |= fit.needs_respelling;
            note(&mut tally.first_dependent, fit.is_dependent);
            note(&mut tally.first_doubtful, fit.is_doubtful);
        } else {
            tally.misfits += 1;
            note(&mut tally.first_misfit, true);
            if tally.misfits > tally.fits + HOPELESS_MISFITS {
                break;
            }
        }
    }
    tally
}
