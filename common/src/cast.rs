//! Converts arrays between SQL types.
//!
//! `CAST` and assignment share one conversion. They differ where a value would be bent: `CAST` drops a number's
//! fraction and a text's time of day and ignores declared lengths; assignment rounds the first and refuses the rest.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, BooleanBufferBuilder, Float32Array, Float64Array,
    new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Decimal128Type, Decimal256Type, Float32Type, Float64Type};

use crate::text::{
    ColumnText, POWERS_OF_TEN, Unfit, byte_limit, check_bytes, check_range, civil_from_days, format_value, parse_float,
    parse_integer, parse_scaled,
};
use crate::time_zone::TimeZone;
use crate::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::value::{byte_views, integer_array, map_integers};
use crate::{DataType, Error, ErrorKind, Result, Value};

/// The first value of an array that does not fit the wanted type.
#[derive(Debug)]
pub struct Misfit {
    pub row: usize,
    /// The value as a user would write it.
    pub value: String,
    /// Completes "value X ...", as in "is out of range for TINYINT".
    pub reason: String,
}

/// `CAST`: a value that cannot be converted becomes NULL. Types with no conversion between them are an error.
pub fn cast_or_null(array: &ArrayRef, to: DataType) -> Result<ArrayRef> {
    cast_or_null_in(array, to, TimeZone::UTC)
}

/// Assignment to a column: a value that cannot be stored faithfully is reported.
pub fn cast_exact(array: &ArrayRef, to: DataType) -> Result<Result<ArrayRef, Misfit>> {
    cast_exact_in(array, to, TimeZone::UTC)
}

/// [`cast_or_null`], moving date-time text that carries an offset into `zone`.
pub fn cast_or_null_in(array: &ArrayRef, to: DataType, zone: TimeZone) -> Result<ArrayRef> {
    Conversion::new(array, to, zone, false)?.run()
}

/// [`cast_exact`], moving date-time text that carries an offset into `zone`.
pub fn cast_exact_in(array: &ArrayRef, to: DataType, zone: TimeZone) -> Result<Result<ArrayRef, Misfit>> {
    let mut conversion = Conversion::new(array, to, zone, true)?;
    let converted = conversion.run()?;
    let Some(&(row, unfit)) = conversion.rejected.first() else { return Ok(Ok(converted)) };
    let value = format_value(&Value::from_array(&conversion.source, row), conversion.from);
    Ok(Err(Misfit { row, value, reason: unfit.reason(to) }))
}

/// Divides by a positive `divisor`, rounding half away from zero.
#[inline]
pub fn divide_rounding(value: i128, divisor: i128) -> i128 {
    let quotient = value / divisor;
    let remainder = (value - quotient * divisor).abs();
    quotient + if remainder >= divisor - remainder { value.signum() } else { 0 }
}

/// The DOUBLE nearest to a decimal.
#[inline]
pub fn decimal_to_float(unscaled: i128, scale: u8) -> f64 {
    if unscaled.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 18 {
        return unscaled as i64 as f64 / POWERS_OF_TEN[usize::from(scale)] as i64 as f64;
    }
    // Larger operands would each be rounded before the division is; reading the digits rounds once.
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled).as_bytes();
    let mut text = [b' '; 44];
    text[..digits.len()].copy_from_slice(digits);
    text[digits.len()..][..4].copy_from_slice(&[b'e', b'-', b'0' + scale / 10, b'0' + scale % 10]);
    parse_float(&text, DataType::Double).expect("38 digits make a finite number")
}

/// Gives an array the Arrow type of its SQL type.
fn normalize(array: &ArrayRef, data_type: DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let arrow = data_type.arrow();
    let array = if *array.data_type() == arrow { array.clone() } else { cast_with_options(array, &arrow, &strict)? };
    let wide = array.as_primitive_opt::<Decimal256Type>();
    match wide.and_then(|wide| wide.iter().flatten().find(|value| value.to_i128().is_none())) {
        Some(value) => Err(Error::new(ErrorKind::Overflow, format!("value {value} is out of range for LARGEINT"))),
        None => Ok(array),
    }
}

fn no_conversion(from: DataType, to: DataType) -> Error {
    let advice = match to {
        DataType::Bitmap => "; build one with to_bitmap or bitmap_hash",
        DataType::Hll => "; build one with hll_hash",
        DataType::Percentile => "; build one with percentile_hash",
        _ => "",
    };
    Error::new(ErrorKind::Unsupported, format!("converting {from} to {to} is not supported{advice}"))
}

fn is_bytes(data_type: DataType) -> bool {
    data_type.is_text() || matches!(data_type, DataType::Varbinary(_))
}

/// A date as the number `YYYYMMDD`, or a date-time as `YYYYMMDDhhmmss`.
fn temporal_digits(value: i64, from: DataType) -> i128 {
    let days = if from == DataType::Date { value } else { value.div_euclid(MICROS_PER_DAY) };
    let (year, month, day) = civil_from_days(days as i32);
    let date = i64::from(year) * 10_000 + i64::from(month * 100 + day);
    let seconds = value.rem_euclid(MICROS_PER_DAY) / MICROS_PER_SECOND;
    let time = seconds / 3600 * 10_000 + seconds / 60 % 60 * 100 + seconds % 60;
    if from == DataType::Date { date.into() } else { (date * 1_000_000 + time).into() }
}

struct Conversion {
    source: ArrayRef,
    from: DataType,
    to: DataType,
    zone: TimeZone,
    exact: bool,
    /// Rows that are not NULL and do not convert.
    rejected: Vec<(usize, Unfit)>,
}

impl Conversion {
    fn new(array: &ArrayRef, to: DataType, zone: TimeZone, exact: bool) -> Result<Self> {
        let from = DataType::from_arrow(array.data_type())
            .ok_or_else(|| Error::unsupported(format!("converting {} to {to}", array.data_type())))?;
        Ok(Self { source: normalize(array, from)?, from, to, zone, exact, rejected: Vec::new() })
    }

    fn run(&mut self) -> Result<ArrayRef> {
        use DataType::{BigInt, Boolean, Date, DateTime, Decimal, Double, Float, Null};
        let (from, to, exact) = (self.from, self.to, self.exact);
        Ok(match (from, to) {
            (Null, _) => new_null_array(&to.arrow(), self.source.len()),
            _ if from.is_sketch() || to.is_sketch() => {
                (from == to).then(|| self.source.clone()).ok_or_else(|| no_conversion(from, to))?
            }
            _ if is_bytes(to) => self.build_bytes()?,
            (_, Null) | (Boolean, Date | DateTime) | (Date | DateTime, Boolean) => return Err(no_conversion(from, to)),
            _ if is_bytes(from) => self.read_text(byte_views(&self.source)),
            // Files can hold dates and decimals beyond what their type allows.
            (Date | DateTime | Decimal { .. }, _) if from == to && exact => self.convert_integers(Ok),
            _ if from == to => self.source.clone(),
            (Date, DateTime) => self.convert_integers(|days| Ok(days * i128::from(MICROS_PER_DAY))),
            (DateTime, Date) => self.convert_integers(|micros| Ok((micros as i64).div_euclid(MICROS_PER_DAY).into())),
            (_, Date | DateTime) => self.read_text(self.source_text()),
            (Float | Double, _) => self.convert_floats(),
            (Date | DateTime, _) => {
                let digits = map_integers(&self.source, |value| temporal_digits(value as i64, from));
                let digits = integer_array(BigInt, digits.into_iter(), self.nulls());
                let mut number = Self::new(&digits, to, self.zone, exact)?;
                let converted = number.run()?;
                self.rejected = number.rejected;
                converted
            }
            (Decimal { scale, precision }, Decimal { scale: to_scale, precision: to_precision })
                if scale == to_scale && precision <= to_precision =>
            {
                Arc::new(self.source.as_primitive::<Decimal128Type>().clone().with_data_type(to.arrow()))
            }
            _ if from <= BigInt && (to.is_float() || (from < to && to <= BigInt)) => {
                arrow::compute::cast(&self.source, &to.arrow())?
            }
            (_, Float | Double) => {
                self.float_array(map_integers(&self.source, |value| decimal_to_float(value, from.scale())))
            }
            (_, Boolean) if !exact => self.convert_integers(|value| Ok((value != 0).into())),
            _ => self.rescale(),
        })
    }

    #[inline]
    fn accept<T: Default>(&mut self, row: usize, outcome: Result<T, Unfit>) -> T {
        outcome.unwrap_or_else(|unfit| {
            if self.source.is_valid(row) {
                self.rejected.push((row, unfit));
            }
            T::default()
        })
    }

    fn accept_all<T: Default>(&mut self, outcomes: impl Iterator<Item = Result<T, Unfit>>) -> Vec<T> {
        outcomes.enumerate().map(|(row, outcome)| self.accept(row, outcome)).collect()
    }

    /// The source's NULLs and the rejected rows.
    fn nulls(&self) -> Option<NullBuffer> {
        if self.rejected.is_empty() {
            return self.source.nulls().cloned();
        }
        let mut accepted = BooleanBufferBuilder::new(self.source.len());
        accepted.append_n(self.source.len(), true);
        self.rejected.iter().for_each(|&(row, _)| accepted.set_bit(row, false));
        NullBuffer::union(self.source.nulls(), Some(&NullBuffer::new(accepted.finish())))
    }

    fn float_array(&self, values: Vec<f64>) -> ArrayRef {
        match self.to {
            DataType::Float => {
                Arc::new(Float32Array::new(values.into_iter().map(|value| value as f32).collect(), self.nulls()))
            }
            _ => Arc::new(Float64Array::new(values.into(), self.nulls())),
        }
    }

    fn integer_array(&mut self, outcomes: impl Iterator<Item = Result<i128, Unfit>>) -> ArrayRef {
        let to = self.to;
        let values = self.accept_all(outcomes.map(|outcome| check_range(outcome?, to)));
        integer_array(to, values.into_iter(), self.nulls())
    }

    fn convert_integers(&mut self, convert: impl Fn(i128) -> Result<i128, Unfit>) -> ArrayRef {
        let (source, to) = (self.source.clone(), self.to);
        let mut row = 0;
        let values = map_integers(&source, |value| {
            row += 1;
            self.accept(row - 1, convert(value).and_then(|value| check_range(value, to)))
        });
        integer_array(to, values.into_iter(), self.nulls())
    }

    fn rescale(&mut self) -> ArrayRef {
        let power = POWERS_OF_TEN[usize::from(self.from.scale().abs_diff(self.to.scale()))];
        if self.to.scale() >= self.from.scale() {
            self.convert_integers(|value| value.checked_mul(power).ok_or(Unfit::OutOfRange))
        } else if self.exact || !self.to.is_integer() {
            self.convert_integers(|value| Ok(divide_rounding(value, power)))
        } else {
            self.convert_integers(|value| Ok(value / power))
        }
    }

    fn convert_floats(&mut self) -> ArrayRef {
        let (to, exact) = (self.to, self.exact);
        let values = match self.source.as_primitive_opt::<Float32Type>() {
            Some(floats) => floats.values().iter().map(|&value| f64::from(value)).collect(),
            None => self.source.as_primitive::<Float64Type>().values().clone(),
        };
        let values = values.iter().copied();
        match to {
            DataType::Float | DataType::Double => {
                let overflows = |value: f64| to == DataType::Float && value.is_finite() && (value as f32).is_infinite();
                let values = values.map(|value| if overflows(value) { Err(Unfit::OutOfRange) } else { Ok(value) });
                let values = self.accept_all(values);
                self.float_array(values)
            }
            // The digits that a user sees decide the rounding, so 1.005 gives 1.01.
            DataType::Decimal { scale, .. } => {
                let is_single = self.from == DataType::Float;
                let mut buffer = ryu::Buffer::new();
                self.integer_array(values.map(|value| {
                    let digits = if is_single { buffer.format(value as f32) } else { buffer.format(value) };
                    Ok(parse_scaled(digits.as_bytes(), scale)?.value)
                }))
            }
            DataType::Boolean if !exact => self.integer_array(values.map(|value| Ok((value != 0.0).into()))),
            _ => self.integer_array(values.map(|value| {
                let whole = if exact { value.round() } else { value.trunc() };
                if (i128::MIN as f64..i128::MAX as f64).contains(&whole) {
                    Ok(whole as i128)
                } else {
                    Err(Unfit::OutOfRange)
                }
            })),
        }
    }

    fn read_text(&mut self, text: BinaryViewArray) -> ArrayRef {
        let (to, zone) = (self.to, self.zone);
        let texts = text.bytes_iter();
        match to {
            DataType::Float | DataType::Double => {
                let values = self.accept_all(texts.map(|text| parse_float(text, to)));
                self.float_array(values)
            }
            DataType::Date if !self.exact || self.from.is_numeric() => self.integer_array(texts.map(|text| {
                Ok((parse_integer(text, DataType::DateTime, zone)? as i64).div_euclid(MICROS_PER_DAY).into())
            })),
            DataType::Boolean if !self.exact => self.integer_array(texts.map(|text| {
                parse_integer(text, to, zone).or_else(|_| Ok((parse_float(text, DataType::Double)? != 0.0).into()))
            })),
            _ => self.integer_array(texts.map(|text| parse_integer(text, to, zone))),
        }
    }

    fn source_text(&self) -> BinaryViewArray {
        if is_bytes(self.from) {
            return byte_views(&self.source);
        }
        let column = ColumnText::new(&self.source, self.from);
        let mut builder = BinaryViewBuilder::with_capacity(self.source.len());
        let mut text = Vec::new();
        for row in 0..self.source.len() {
            text.clear();
            builder.append_option(self.source.is_valid(row).then(|| {
                column.write(row, &mut text);
                &text
            }));
        }
        builder.finish()
    }

    fn build_bytes(&mut self) -> Result<ArrayRef> {
        let (from, to) = (self.from, self.to);
        let bytes = self.source_text();
        let limit = if self.exact { byte_limit(to) } else { usize::MAX };
        if to == DataType::Json || (to.is_text() && matches!(from, DataType::Varbinary(_))) {
            let checked = if self.exact || to == DataType::Json { to } else { DataType::Varchar(u32::MAX) };
            self.accept_all(bytes.bytes_iter().map(|bytes| check_bytes(bytes, checked)));
            let nulls = self.nulls();
            let is_kept = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            let views = bytes.views().iter().enumerate().map(|(row, &view)| if is_kept(row) { view } else { 0 });
            let kept = BinaryViewArray::try_new(views.collect(), bytes.data_buffers().to_vec(), nulls.clone())?;
            return Ok(Arc::new(kept.to_string_view()?));
        }
        if self.exact {
            self.accept_all(
                bytes.lengths().map(|length| if length as usize > limit { Err(Unfit::TooLong) } else { Ok(()) }),
            );
        }
        Ok(match to {
            DataType::Varbinary(_) => Arc::new(bytes),
            _ if from.is_text() => self.source.clone(),
            _ => Arc::new(bytes.to_string_view()?),
        })
    }
}
