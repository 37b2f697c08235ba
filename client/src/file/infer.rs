//! The columns of a new table: types that hold every value of every file without loss.

use std::collections::HashMap;

use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_common::{DataType, Error, ErrorKind, Result};

use super::layout::Layout;
use super::profile::{Extent, Reading, is_number_or_date};
use super::survey::{Field, Survey};
use super::{TableColumn, is_null_word, loosely};
use crate::ReadingOptions;

/// Numbers with more decimals than this were printed from floats, if a DOUBLE gives their digits back.
const MAX_HANDWRITTEN_SCALE: usize = 9;
/// The most digits that 64 bits hold.
const NARROW_PRECISION: u8 = 18;
/// Digits left free for the larger values of later files.
const SPARE_DIGITS: usize = 2;

#[derive(Clone, Copy)]
enum Need {
    /// No value has been seen.
    Nothing,
    Number(Extent),
    Inferred(DataType),
    Declared(DataType),
}

impl Need {
    fn data_type(self) -> DataType {
        match self {
            Self::Nothing => DataType::STRING,
            Self::Number(extent) => number_type(extent),
            Self::Inferred(data_type) | Self::Declared(data_type) => data_type,
        }
    }

    /// `None` if a declared type is at odds with another.
    fn with(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Nothing, need) | (need, Self::Nothing) => need,
            (Self::Number(mut extent), Self::Number(other)) => {
                extent.widen(other);
                Self::Number(extent)
            }
            _ if self.data_type() == other.data_type() => self,
            _ if self.data_type().is_temporal() && other.data_type().is_temporal() => {
                Self::Inferred(DataType::DateTime)
            }
            (Self::Declared(_), _) | (_, Self::Declared(_)) => return None,
            _ => Self::Inferred(DataType::STRING),
        })
    }
}

fn number_type(extent: Extent) -> DataType {
    let Extent { whole_digits, scale, .. } = extent;
    let holds = |precision: u8, spare: usize| whole_digits + spare + scale <= usize::from(precision);
    let decimal = |precision| DataType::Decimal { precision, scale: scale as u8 };
    match scale {
        0 if !extent.beyond_bigint => DataType::BigInt,
        0 if !extent.beyond_largeint => DataType::LargeInt,
        _ if !extent.beyond_double && (scale > MAX_HANDWRITTEN_SCALE || !holds(MAX_DECIMAL_PRECISION, 0)) => {
            DataType::Double
        }
        _ if holds(NARROW_PRECISION, SPARE_DIGITS) => decimal(NARROW_PRECISION),
        _ if holds(MAX_DECIMAL_PRECISION, 0) => decimal(MAX_DECIMAL_PRECISION),
        _ => DataType::STRING,
    }
}

/// `note` hears of each column that holds text although its values look like something else.
pub fn infer_columns(
    surveys: &[&Survey],
    options: &ReadingOptions,
    note: &mut dyn FnMut(String),
) -> Result<Vec<TableColumn>> {
    let mut columns: Vec<(&str, Need)> = Vec::new();
    let mut places = HashMap::new();
    let wants_text = |name: &str| options.text.iter().any(|wanted| loosely(wanted) == loosely(name));
    for survey in surveys {
        refuse_second_header(survey, &wants_text)?;
        for field in kept_fields(survey) {
            let need = match wants_text(&field.name) {
                true => Need::Inferred(DataType::STRING),
                false => need_of(survey, field, options, &mut |text| note(format!("{}: {text}", survey.name())))?,
            };
            let place = *places.entry(field.name.to_lowercase()).or_insert_with(|| {
                columns.push((&field.name, Need::Nothing));
                columns.len() - 1
            });
            let earlier = columns[place].1;
            columns[place].1 = earlier.with(need).ok_or_else(|| {
                let (name, here, there) = (&field.name, need.data_type(), earlier.data_type());
                Error::invalid(format!(
                    "column `{name}` is {here}, but {there} in an earlier file; create the table first"
                ))
                .at(survey.name())
            })?;
        }
    }
    if let Some(unknown) =
        options.text.iter().find(|wanted| columns.iter().all(|(name, _)| loosely(name) != loosely(wanted)))
    {
        return Err(Error::new(
            ErrorKind::UnknownColumn,
            format!("--text names `{unknown}`, but there is no such column"),
        ));
    }
    if columns.is_empty() || surveys.iter().all(|survey| survey.rows == 0 && !matches!(survey.layout, Layout::Parquet))
    {
        return Err(Error::invalid("there are no rows of data, so the table's types cannot be inferred"));
    }
    Ok(columns
        .into_iter()
        .map(|(name, need)| TableColumn { name: name.to_owned(), data_type: need.data_type() })
        .collect())
}

/// With no header, fields go by position, so only a spare one at the end can be left out.
fn kept_fields(survey: &Survey) -> impl Iterator<Item = &Field> {
    let has_names = survey.fields.iter().any(|field| field.is_named);
    let is_kept =
        move |(index, field): &(usize, &Field)| !field.is_spare() || (!has_names && index + 1 < survey.fields.len());
    survey.fields.iter().enumerate().filter(is_kept).map(|(_, field)| field)
}

/// A row of units below the header would turn every column into text.
fn refuse_second_header(survey: &Survey, wants_text: &dyn Fn(&str) -> bool) -> Result<()> {
    let (Layout::Delimited(_), Some(first)) = (&survey.layout, &survey.first_row) else { return Ok(()) };
    let spoiled = survey.fields.iter().zip(&first.values).filter_map(|(field, value)| {
        let tallies = Reading::NUMBERS.into_iter().chain(Reading::DATES).map(|reading| field.profile.tally(reading));
        let mut misfits =
            tallies.filter(|tally| tally.misfits == 1 && tally.fits > 0).flat_map(|tally| &tally.first_misfit);
        let misfit = misfits.find(|misfit| misfit.line == first.line && !wants_text(&field.name))?;
        Some((field.cite(misfit), is_null_word(value)))
    });
    let spoiled: Vec<_> = spoiled.collect();
    let has_only_misfits =
        first.values.len() > 1 && first.values.iter().filter(|value| !value.is_empty()).count() == spoiled.len();
    let has_words = spoiled.iter().filter(|(_, is_null)| !is_null).count() > 1;
    match spoiled.first() {
        Some((value, _))
            if has_only_misfits || (has_words && !first.values.iter().any(|value| is_number_or_date(value))) =>
        {
            let message = format!(
                "{value} is unlike the values below it, so the row may hold units or a second header; remove it, or \
                 pass --null or --text"
            );
            Err(Error::new(ErrorKind::BadValue, message).at(survey.name()))
        }
        _ => Ok(()),
    }
}

fn need_of(survey: &Survey, field: &Field, options: &ReadingOptions, note: &mut dyn FnMut(String)) -> Result<Need> {
    let profile = &field.profile;
    match field.declared.clone().transpose().map_err(|error| error.at(survey.name()))? {
        Some(DataType::Null) => return Ok(Need::Nothing),
        Some(declared) => return Ok(Need::Declared(declared)),
        None if profile.values == 0 => return Ok(Need::Nothing),
        None if profile.has_nested => return Ok(Need::Inferred(DataType::Json)),
        None => {}
    }
    // JSON says which values are numbers, but has no way to write a date.
    let is_json_text = matches!(survey.layout, Layout::Json) && profile.has_quoted;
    for family in Reading::FAMILIES.into_iter().filter(|&family| !is_json_text || family == Reading::DATES) {
        let closest = profile.closest(&Field::allowed(family, options));
        let tally = profile.tally(closest);
        if let Some(misfit) = &tally.first_misfit {
            if 2 * tally.fits >= profile.values {
                let hint = if is_null_word(misfit.value.trim_matches('\'')) {
                    format!("; if it means NULL, pass --null {}", misfit.value)
                } else {
                    String::new()
                };
                note(format!(
                    "{} is not {}, so the column holds text{hint}",
                    field.cite(misfit),
                    closest.description()
                ));
                return Ok(Need::Inferred(DataType::STRING));
            }
        } else if let Some(doubtful) = &tally.first_doubtful
            && (family == Reading::NUMBERS || options.date_order.is_none())
        {
            let hint = if family == Reading::DATES { "; --date-order makes it hold dates" } else { "" };
            note(format!("{} would not stay as written, so the column holds text{hint}", field.cite(doubtful)));
            return Ok(Need::Inferred(DataType::STRING));
        } else if let Some(reading) = survey.choose(field, family, false, options)? {
            let extent = profile.tally(reading).extent;
            return Ok(match reading {
                Reading::Number(_) => Need::Number(extent),
                Reading::Date(_) => Need::Inferred(if extent.has_time { DataType::DateTime } else { DataType::Date }),
                Reading::Boolean => Need::Inferred(DataType::Boolean),
            });
        }
    }
    if let Some(first) = profile.first_value.as_ref().filter(|first| is_amount(first.value.trim_matches('\''))) {
        note(format!("{} is not a plain number, so the column holds text", field.cite(first)));
    }
    Ok(Need::Inferred(DataType::STRING))
}

/// A number with a currency or a unit, or in a JSON string.
fn is_amount(text: &str) -> bool {
    let number = text.split_once(' ').filter(|(_, unit)| unit.len() <= 4).map_or(text, |(number, _)| number);
    super::profile::is_number(number.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}']))
}
