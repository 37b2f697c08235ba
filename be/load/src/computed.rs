//! Columns that a load works out from its fields. SQL is bound elsewhere, and comes here as functions on arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::{concat, nullif};
use staffa_common::cast::cast_exact_in;
use staffa_common::schema::Column;
use staffa_common::time_zone::TimeZone;
use staffa_common::value::byte_views;
use staffa_common::{DataType, Error, Result};

use crate::cells::show;
use crate::rows::Verdicts;

/// `name = expression`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub expression: String,
}

/// Gives one computation for each assignment. Expressions read these fields, and the assignments before them.
pub type Bind = Arc<dyn Fn(&[Column], &[Assignment]) -> Result<Vec<Computation>> + Send + Sync>;

#[derive(Clone)]
pub struct Expressions {
    pub assignments: Vec<Assignment>,
    pub bind: Bind,
}

/// Takes an array for each field and each earlier assignment, and the number of rows.
pub type Evaluate = Box<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync>;

pub struct Computation {
    pub data_type: DataType,
    /// The places of the arrays that it looks at.
    pub reads: Vec<usize>,
    pub evaluate: Evaluate,
    pub readings: Vec<Reading>,
}

/// A call that may be unable to read a value. A query would let that pass as NULL; a load must not.
pub struct Reading {
    /// Completes "value X ...".
    pub complaint: String,
    /// Gives the value as text where the call could not read it, and else NULL.
    pub unread: Evaluate,
}

impl Computation {
    /// What goes wrong is charged to `column`.
    pub(crate) fn run(&self, values: &[ArrayRef], column: &Column, verdicts: &mut Verdicts) -> Result<ArrayRef> {
        let rows = verdicts.rows();
        for Reading { complaint, unread } in &self.readings {
            // An error is reported below, with its row.
            let Ok(texts) = unread(values, rows).map(|texts| byte_views(&texts)) else { continue };
            for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
                if !text.trim_ascii().is_empty() {
                    verdicts.misfit(row, column, || format!("value {} {complaint}", show(text)));
                }
            }
        }
        // An error does not say which row raised it.
        (self.evaluate)(values, rows).or_else(|_| {
            row_by_row(rows, &Column { data_type: self.data_type, ..column.clone() }, verdicts, |row| {
                let slice = |value: &ArrayRef| value.slice(row, 1);
                Ok((self.evaluate)(&values.iter().map(slice).collect::<Vec<_>>(), 1).map_err(|error| error.message))
            })
        })
    }
}

/// Blank text is NULL in a column that holds no text, as an empty field is.
pub(crate) fn without_blanks(values: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let holds_any_text = matches!(column.data_type, DataType::Char(_) | DataType::Varchar(_) | DataType::Varbinary(_));
    match values.as_string_view_opt().filter(|_| !holds_any_text) {
        Some(texts) => Ok(nullif(values, &BooleanArray::from_unary(texts, |text| text.trim_ascii().is_empty()))?),
        None => Ok(values.clone()),
    }
}

/// Converts typed values to a column's type.
pub(crate) fn assign(values: &ArrayRef, column: &Column, zone: TimeZone, verdicts: &mut Verdicts) -> Result<ArrayRef> {
    let in_column = |error: Error| error.at(format!("column `{}`", column.name));
    if let Ok(converted) = cast_exact_in(values, column.data_type, zone).map_err(in_column)? {
        return Ok(converted);
    }
    // A cast reports only its first misfit.
    row_by_row(values.len(), column, verdicts, |row| assign_one(&values.slice(row, 1), column, zone))
}

fn assign_one(value: &ArrayRef, column: &Column, zone: TimeZone) -> Result<Result<ArrayRef, String>> {
    let converted = cast_exact_in(value, column.data_type, zone)?;
    Ok(converted.map_err(|misfit| format!("value {} {}", show(misfit.value.as_bytes()), misfit.reason)))
}

/// `value_of` gives a row's value, or why it has none.
fn row_by_row(
    rows: usize,
    column: &Column,
    verdicts: &mut Verdicts,
    value_of: impl Fn(usize) -> Result<Result<ArrayRef, String>>,
) -> Result<ArrayRef> {
    let mut values = vec![new_null_array(&column.data_type.arrow(), 0)];
    for row in 0..rows {
        values.push(value_of(row)?.unwrap_or_else(|reason| {
            verdicts.misfit(row, column, || reason);
            new_null_array(&column.data_type.arrow(), 1)
        }));
    }
    Ok(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
}
