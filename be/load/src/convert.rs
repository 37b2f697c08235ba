//! Converts cells of text to a table's types, a column at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, Float64Array, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use staffa_common::byte_view::{INLINE_BYTES, nulls_at, view_in};
use staffa_common::schema::Column;
use staffa_common::text::{Unfit, byte_limit, check_bytes, parse_float, parse_integer};
use staffa_common::time_zone::TimeZone;
use staffa_common::value::integer_array;
use staffa_common::{DataType, Result, Value};

use crate::cells::{Cell, CellKind, TextRows, show};
use crate::mapping::{MISSING, Mapping};
use crate::rows::{Places, Rows, Verdicts};

pub(crate) fn convert(mapping: &Mapping, input: TextRows, null_text: NullText) -> Result<Rows> {
    let TextRows { text, columns, lines, spans, rejections } = input;
    let text = Arc::new(text);
    let places = Places { unit: "line", numbers: lines, text: text.clone(), spans };
    let utf8 = simdutf8::basic::from_utf8(&text).unwrap_or_default();
    mapping.rows(Verdicts::new(places, rejections, mapping.strict), |field, verdicts| {
        let (column, cells) = (&mapping.fields[field], &columns[field]);
        let default = column.default_value(mapping.local_now_micros);
        ColumnReader { input: &text, cells, column, default: default.as_ref(), null_text, verdicts }
            .read(utf8, mapping.zone)
    })
}

/// Reads 1 to 19 plain digits, with no branch on how many there are below or above 8.
#[inline]
fn digits_value(input: &[u8], Range { start, end }: Range<usize>) -> Option<u64> {
    let last_digits = |end: usize, count: usize| {
        let digits =
            (u64::from_le_bytes(*input[..end].last_chunk()?) ^ 0x3030_3030_3030_3030) & u64::MAX << (64 - 8 * count);
        let are_digits = (digits | digits.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080 == 0;
        let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
        are_digits.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
    };
    match end - start {
        count @ 1..=8 => last_digits(end, count),
        count @ 9..=16 => Some(last_digits(end - 8, count - 8)? * 100_000_000 + last_digits(end, 8)?),
        count @ 17..=19 => {
            let upper = last_digits(end - 16, count - 16)? * 100_000_000 + last_digits(end - 8, 8)?;
            Some(upper * 100_000_000 + last_digits(end, 8)?)
        }
        _ => None,
    }
}

/// The text that stands for NULL.
#[derive(Clone, Copy)]
pub(crate) struct NullText<'a> {
    pub text: Option<&'a [u8]>,
    /// Whether it also does so in quotes in a text column. In CSV, quotes are how to write that very text.
    pub in_quotes: bool,
    /// Whether a field with no text and no quotes does too.
    pub when_empty: bool,
}

impl NullText<'_> {
    #[inline]
    fn is(self, text: &[u8]) -> bool {
        // Comparing a byte first spares most values a call to memcmp.
        self.text.is_some_and(|null| null.len() == text.len() && null.first() == text.first() && null == text)
    }
}

struct ColumnReader<'a> {
    input: &'a [u8],
    cells: &'a [Cell],
    column: &'a Column,
    default: Option<&'a Value>,
    null_text: NullText<'a>,
    verdicts: &'a mut Verdicts,
}

impl<'a> ColumnReader<'a> {
    /// `utf8` is the input's text if all of it is valid, which spares checking each value.
    fn read(mut self, utf8: &'a str, zone: TimeZone) -> Result<ArrayRef> {
        let (data_type, rows) = (self.column.data_type, self.cells.len());
        let default = self.default.unwrap_or(&Value::Null);
        let default_bytes = if let Value::Bytes(bytes) = default { Some(bytes.as_slice()) } else { None };
        Ok(match data_type {
            DataType::Float | DataType::Double => {
                let default = if let Value::Float(float) = default { Some(*float) } else { None };
                let (values, nulls) = self.numbers(default, |_, text| parse_float(text, data_type));
                arrow::compute::cast(&Float64Array::new(values.into(), nulls), &data_type.arrow())?
            }
            DataType::Varbinary(_) => {
                let mut builder = BinaryViewBuilder::with_capacity(rows);
                let parse = |_, text| check_bytes(text, data_type).map(|()| text);
                (0..rows).for_each(|row| builder.append_option(self.value(row, default_bytes, parse)));
                Arc::new(builder.finish())
            }
            DataType::Char(_) | DataType::Varchar(_) | DataType::Json => Arc::new(self.texts(utf8, default_bytes)),
            DataType::TinyInt | DataType::SmallInt | DataType::Int | DataType::BigInt => {
                let (input, most) = (self.input, data_type.integer_range().map_or(0, |(_, most)| most as u64));
                let parse = |cell: Cell, text| match digits_value(input, cell.range()).filter(|&value| value <= most) {
                    Some(value) => Ok(value as i64),
                    None => parse_integer(text, data_type, zone).map(|value| value as i64),
                };
                let (values, nulls) = self.numbers(default.as_int().map(|value| value as i64), parse);
                integer_array(data_type, values.into_iter().map(i128::from), nulls)
            }
            DataType::Date => self.times(DataType::Date, zone),
            DataType::DateTime => self.times(DataType::DateTime, zone),
            _ => {
                let (values, nulls) = self.numbers(default.as_int(), |_, text| parse_integer(text, data_type, zone));
                integer_array(data_type, values.into_iter(), nulls)
            }
        })
    }

    /// Inlined, so that the parser is compiled for the one type.
    #[inline(always)]
    fn times(&mut self, data_type: DataType, zone: TimeZone) -> ArrayRef {
        let default = self.default.and_then(Value::as_int).map(|value| value as i64);
        let (values, nulls) = self.numbers(default, |_, text| Ok(parse_integer(text, data_type, zone)? as i64));
        integer_array(data_type, values.into_iter().map(i128::from), nulls)
    }

    /// Reads the values that parse in one tight loop, and then looks at the others.
    #[inline(always)]
    fn numbers<T: Copy + Default>(
        &mut self,
        default: Option<T>,
        parse: impl Fn(Cell, &'a [u8]) -> Result<T, Unfit>,
    ) -> (Vec<T>, Option<NullBuffer>) {
        let (input, mut others) = (self.input, Vec::new());
        let null_parses = self.null_text.text.is_some_and(|null| parse(Cell::ABSENT, null).is_ok());
        let quick = |(row, &cell): (usize, &Cell)| {
            let text = &input[cell.range()];
            let value = if text.is_empty() || null_parses { None } else { parse(cell, text).ok() };
            value.unwrap_or_else(|| {
                others.push(row);
                T::default()
            })
        };
        let mut values: Vec<T> = self.cells.iter().enumerate().map(quick).collect();
        others.retain(|&row| self.value(row, default, &parse).map(|own| values[row] = own).is_none());
        let nulls = nulls_at(values.len(), others);
        (values, nulls)
    }

    fn texts(&mut self, utf8: &'a str, default: Option<&'a [u8]>) -> StringViewArray {
        let (input, data_type, null_text) = (self.input, self.column.data_type, self.null_text);
        let (limit, mut others) = (byte_limit(data_type), Vec::new());
        let long_lengths = self.cells.iter().map(|cell| cell.range().len()).filter(|&length| length > INLINE_BYTES);
        let mut long = Vec::with_capacity(long_lengths.sum());
        let quick = |(row, &cell): (usize, &Cell)| {
            let is_given = !matches!(cell.kind, CellKind::Null | CellKind::Absent);
            let is_typed = data_type != DataType::Json || cell.kind == CellKind::Json;
            let text = utf8.get(cell.range()).map(str::as_bytes).filter(|text| {
                let may_be_null = null_text.is(text) || null_text.when_empty && text.is_empty();
                is_given & is_typed & (text.len() <= limit) & !may_be_null
            });
            match (text, input[cell.range().start..].first_chunk()) {
                (Some(text), Some(&ahead)) if text.len() <= INLINE_BYTES => {
                    (u128::from_le_bytes(ahead) & !(u128::MAX << (8 * text.len()))) << 32 | text.len() as u128
                }
                (Some(text), _) => view_in(text, &mut long),
                _ => {
                    others.push(row);
                    0
                }
            }
        };
        let mut views: Vec<u128> = self.cells.iter().enumerate().map(quick).collect();
        let parse = |_, text| check_bytes(text, data_type).map(|()| text);
        let default = default.filter(|bytes| str::from_utf8(bytes).is_ok());
        let mut default_view = None;
        others.retain(|&row| {
            let Some(text) = self.value(row, default, parse) else { return true };
            views[row] = match self.cells[row].kind {
                // One copy serves every row, so that a long default cannot outgrow a buffer.
                CellKind::Absent => *default_view.get_or_insert_with(|| view_in(text, &mut long)),
                _ => view_in(text, &mut long),
            };
            false
        });
        let nulls = nulls_at(views.len(), others);
        let buffers = Vec::from_iter((!long.is_empty()).then(|| Buffer::from_vec(long)));
        // SAFETY: each view is of text that was found to be UTF-8. Checking again takes as long as all the above.
        unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) }
    }

    /// Any cell's value, or `None` for NULL.
    #[inline]
    fn value<T>(
        &mut self,
        row: usize,
        default: Option<T>,
        parse: impl Fn(Cell, &'a [u8]) -> Result<T, Unfit>,
    ) -> Option<T> {
        let (cell, column) = (self.cells[row], self.column);
        let text = &self.input[cell.range()];
        let holds_any_text =
            matches!(column.data_type, DataType::Char(_) | DataType::Varchar(_) | DataType::Varbinary(_));
        match cell.kind {
            CellKind::Null => None,
            CellKind::Bare if self.null_text.when_empty && text.is_empty() => None,
            CellKind::Absent => {
                if self.default.is_none() {
                    self.verdicts.reject(row, column, || MISSING.to_owned());
                }
                default
            }
            _ if !holds_any_text && text.trim_ascii().is_empty() => None,
            kind if (kind == CellKind::Bare || self.null_text.in_quotes || !holds_any_text)
                && self.null_text.is(text) =>
            {
                None
            }
            _ => {
                let reason = |unfit: &Unfit| format!("value {} {}", show(text), unfit.reason(column.data_type));
                parse(cell, text).inspect_err(|unfit| self.verdicts.misfit(row, column, || reason(unfit))).ok()
            }
        }
    }
}
