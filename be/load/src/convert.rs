//! Converts cells of text to a table's types, a column at a time.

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

pub(crate) fn convert(mapping: &Mapping, mut input: TextRows, null_text: NullText) -> Result<Rows> {
    let places = Places { unit: "line", numbers: std::mem::take(&mut input.lines) };
    let verdicts = Verdicts::new(places, std::mem::take(&mut input.rejections), mapping.strict);
    let utf8 = str::from_utf8(&input.text).unwrap_or_default();
    mapping.rows(verdicts, |field, verdicts| {
        let (column, cells) = (&mapping.fields[field], &input.columns[field]);
        let default = column.default_value(mapping.local_now_micros);
        ColumnReader { input: &input, cells, column, default: default.as_ref(), null_text, verdicts }
            .read(utf8, mapping.zone)
    })
}

/// The text that stands for NULL.
#[derive(Clone, Copy)]
pub(crate) struct NullText<'a> {
    pub text: Option<&'a [u8]>,
    /// Whether it also does so in quotes in a text column. In CSV, quotes are how to write that very text.
    pub in_quotes: bool,
}

struct ColumnReader<'a> {
    input: &'a TextRows,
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
                let (values, nulls) = self.numbers(default, |text| parse_float(text, data_type));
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
            _ => {
                let (values, nulls) = self.numbers(default.as_int(), |text| parse_integer(text, data_type, zone));
                integer_array(data_type, values.into_iter(), nulls)
            }
        })
    }

    #[inline]
    fn numbers<T: Copy + Default>(
        &mut self,
        default: Option<T>,
        parse: impl Fn(&[u8]) -> Result<T, Unfit>,
    ) -> (Vec<T>, Option<NullBuffer>) {
        let (mut values, mut nulls) = (Vec::with_capacity(self.cells.len()), NullBufferBuilder::new(self.cells.len()));
        let append = |value: Option<T>| {
            values.push(value.unwrap_or_default());
            nulls.append(value.is_some());
        };
        self.each(default, |_, text| parse(text), append);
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
            let text = input.text(cell);
            // Comparing a byte first spares most values a call to memcmp.
            let is_null_text = || self.null_text.text.is_some_and(|null| null.first() == text.first() && null == text);
            append(match cell.kind {
                CellKind::Null => None,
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
