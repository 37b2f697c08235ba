//! Chooses how to read a column, or says which flag would settle it.

use staffa_common::{Error, ErrorKind, Result};

use super::layout::Layout;
use super::profile::{Example, Reading};
use super::survey::{Field, Survey};
use crate::{DateOrder, DecimalMark, ReadingOptions};

impl Reading {
    /// Completes "value X is not ...".
    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Number(DecimalMark::Point) => "a number",
            Self::Number(DecimalMark::Comma) => "a number with a decimal comma",
            Self::Date(_) => "a date like the others",
            Self::Boolean => "true or false",
        }
    }

    /// The flag that asks for it.
    pub(super) fn flag(self) -> &'static str {
        match self {
            Self::Number(DecimalMark::Point) => "--decimal-mark point",
            Self::Number(DecimalMark::Comma) => "--decimal-mark comma",
            Self::Date(DateOrder::Dmy) => "--date-order dmy",
            Self::Date(DateOrder::Mdy) => "--date-order mdy",
            Self::Date(DateOrder::Ymd) => "--date-order ymd",
            Self::Boolean => unreachable!("truth values have one reading"),
        }
    }

    fn is_allowed(self, options: &ReadingOptions) -> bool {
        match self {
            Self::Number(mark) => options.decimal_mark.is_none_or(|stated| stated == mark),
            Self::Date(order) => options.date_order.is_none_or(|stated| stated == order),
            Self::Boolean => true,
        }
    }
}

impl Field {
    /// Starts a message about one of its values.
    pub fn cite(&self, example: &Example) -> String {
        format!("line {}, column `{}`: value {}", example.line, self.name, example.value)
    }

    /// The readings of `family` that the flags allow.
    pub fn allowed(family: &[Reading], options: &ReadingOptions) -> Vec<Reading> {
        family.iter().copied().filter(|reading| reading.is_allowed(options)).collect()
    }

    /// Those of them that every value bears.
    pub fn fitting(&self, family: &[Reading], options: &ReadingOptions) -> Vec<Reading> {
        let mut readings = Self::allowed(family, options);
        readings.retain(|&reading| self.profile.tally(reading).misfits == 0);
        readings
    }
}

impl Survey {
    /// `None` if no reading of `family` fits all of `field`. `is_integer` says that its column holds no fractions.
    pub(super) fn choose(
        &self,
        field: &Field,
        family: &[Reading],
        is_integer: bool,
        options: &ReadingOptions,
    ) -> Result<Option<Reading>> {
        let fitting = field.fitting(family, options);
        let Some(&first) = fitting.first() else { return Ok(None) };
        let tally = field.profile.tally(first);
        let Some(example) = tally.first_dependent.as_ref().filter(|_| fitting.len() > 1) else {
            return Ok(Some(first));
        };

        let separator =
            if let Layout::Delimited(delimited) = &self.layout { &delimited.dialect.separator[..] } else { b"," };
        let is_plain_number = matches!(first, Reading::Number(_)) && !tally.needs_respelling;
        // Programs write 1.234 for a fraction. Semicolons, or a column of integers, make that less than sure.
        if is_plain_number && separator == b"," && !is_integer {
            return Ok(Some(first));
        } else if let Some(settled) =
            self.settled_elsewhere(family, options).filter(|settled| fitting.contains(settled))
        {
            return Ok(Some(settled));
        } else if is_plain_number && (separator == b"," || (separator != b";" && !is_integer)) {
            return Ok(Some(first));
        }
        let flags: Vec<_> = fitting.iter().map(|reading| reading.flag()).collect();
        let message = format!("{} can be read in more than one way; pass {}", field.cite(example), flags.join(" or "));
        Err(Error::new(ErrorKind::BadValue, message).at(self.name()))
    }

    /// The reading that the file's other columns need, if they agree.
    fn settled_elsewhere(&self, family: &[Reading], options: &ReadingOptions) -> Option<Reading> {
        let mut needed = self.fields.iter().filter_map(|field| match field.fitting(family, options)[..] {
            [only] => Some((only, field.profile.tally(only))),
            _ => None,
        });
        let mut needed =
            needed.by_ref().filter(|(_, tally)| tally.first_doubtful.is_none()).map(|(reading, _)| reading);
        needed.next().filter(|&first| needed.all(|other| other == first))
    }
}
