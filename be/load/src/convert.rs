//! Converts cells of text to a table's types, a column at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewBuilder, Float64Array, NullBufferBuilder, StringViewBuilder};
use arrow::buffer::NullBuffer;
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

/// Reads 1 to 16 plain digits, with no branch on how many there are below or above 8.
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
                self.each(default_bytes, parse, |value| builder.append_option(value));
                Arc::new(builder.finish())
            }
            DataType::Char(_) | DataType::Varchar(_) | DataType::Json => {
                let mut builder = StringViewBuilder::with_capacity(rows);
                let limit = byte_limit(data_type);
                let parse = |cell: Cell, text| match utf8.get(cell.range()) {
                    Some(valid)
                        if valid.len() <= limit && (data_type != DataType::Json || cell.kind == CellKind::Json) =>
                    {
                        Ok(valid)
                    }
                    _ => check_bytes(text, data_type).and_then(|()| str::from_utf8(text).map_err(|_| Unfit::NotUtf8)),
                };
                let default = default_bytes.and_then(|bytes| str::from_utf8(bytes).ok());
                self.each(default, parse, |value| builder.append_option(value));
                Arc::new(builder.finish())
            }
            DataType::TinyInt | DataType::SmallInt | DataType::Int | DataType::BigInt => {
                let (input, most) = (self.input, data_type.integer_range().map_or(0, |(_, most)| most as u64));
                let parse = |cell: Cell, text| match digits_value(input, cell.range()).filter(|&value| value <= most) {
                    Some(value) => Ok(value as i64),
                    None => parse_integer(text, data_type, zone).map(|value| value as i64),
                };
                let (values, nulls) = self.numbers(default.as_int().map(|value| value as i64), parse);
                integer_array(data_type, values.into_iter().map(i128::from), nulls)
            }
            _ => {
                let (values, nulls) = self.numbers(default.as_int(), |_, text| parse_integer(text, data_type, zone));
                integer_array(data_type, values.into_iter(), nulls)
            }
        })
    }

    #[inline]
    fn numbers<T: Copy + Default>(
        &mut self,
        default: Option<T>,
        parse: impl Fn(Cell, &'a [u8]) -> Result<T, Unfit>,
    ) -> (Vec<T>, Option<NullBuffer>) {
        let (mut values, mut nulls) = (Vec::with_capacity(self.cells.len()), NullBufferBuilder::new(self.cells.len()));
        let append = |value: Option<T>| {
            values.push(value.unwrap_or_default());
            nulls.append(value.is_some());
        };
        self.each(default, parse, append);
        (values, nulls.finish())
    }

    #[inline]
    fn each<T: Copy>(
        &mut self,
        default: Option<T>,
        parse: impl Fn(Cell, &'a [u8]) -> Result<T, Unfit>,
        mut append: impl FnMut(Option<T>),
    ) {
        let (input, column) = (self.input, self.column);
        let holds_any_text =
            matches!(column.data_type, DataType::Char(_) | DataType::Varchar(_) | DataType::Varbinary(_));
        let null_in_quotes = self.null_text.in_quotes || !holds_any_text;
        for (row, &cell) in self.cells.iter().enumerate() {
            let text = &input[cell.range()];
            // Comparing a byte first spares most values a call to memcmp.
            let is_null_text = || self.null_text.text.is_some_and(|null| null.first() == text.first() && null == text);
            append(match cell.kind {
                CellKind::Null => None,
                CellKind::Bare if self.null_text.when_empty && text.is_empty() => None,
                CellKind::Absent => {
                    if self.default.is_none() {
                        self.verdicts.reject(row, column, || MISSING.to_owned());
                    }
                    default
                }
                kind if (kind == CellKind::Bare || null_in_quotes) && is_null_text() => None,
                _ => match parse(cell, text) {
                    Ok(value) => Some(value),
                    Err(_) if !holds_any_text && text.trim_ascii().is_empty() => None,
                    Err(unfit) => {
                        self.verdicts
                            .misfit(row, column, || format!("value {} {}", show(text), unfit.reason(column.data_type)));
                        None
                    }
                },
            });
        }
    }
}
