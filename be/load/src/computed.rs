//! Columns that a load works out from its fields. SQL is bound elsewhere, and comes here as functions on arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::concat;
use staffa_common::cast::cast_exact_in;
use staffa_common::schema::Column;
use staffa_common::time_zone::TimeZone;
use staffa_common::value::byte_views;
use staffa_common::{Error, Result};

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

/// Takes an array for each field, and the number of rows.
pub type Evaluate = Box<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync>;

pub struct Computation {
    /// The fields whose arrays it looks at.
    pub reads: Vec<usize>,
    pub evaluate: Evaluate,
    pub readings: Vec<Reading>,
}

/// A text field that an expression reads as something else. A query would let bad text pass as NULL; a load must not.
pub struct Reading {
    pub field: usize,
    /// Completes "value X ...".
    pub complaint: String,
    /// Gives NULL for text that does not fit.
    pub evaluate: Evaluate,
}

impl Computation {
    pub(crate) fn run(
        &self,
        fields: &[ArrayRef],
        column: &Column,
        zone: TimeZone,
        verdicts: &mut Verdicts,
    ) -> Result<ArrayRef> {
        let rows = verdicts.rows();
        for Reading { field, complaint, evaluate } in &self.readings {
            // An error is reported below, with its row.
            let Some(nulls) = evaluate(fields, rows).ok().and_then(|read| read.logical_nulls()) else { continue };
            let texts = byte_views(&fields[*field]);
            for row in (!nulls.inner()).set_indices() {
                if texts.is_valid(row) && !texts.value(row).trim_ascii().is_empty() {
                    verdicts.misfit(row, column, || format!("value {} {complaint}", show(texts.value(row))));
                }
            }
        }
        if let Ok(values) = (self.evaluate)(fields, rows) {
            return assign(&values, column, zone, verdicts);
        }
        // An error does not say which row raised it.
        row_by_row(rows, column, verdicts, |row| {
            let slice = |field: &ArrayRef| field.slice(row, 1);
            match (self.evaluate)(&fields.iter().map(slice).collect::<Vec<_>>(), 1) {
                Ok(value) => assign_one(&value, column, zone),
                Err(error) => Ok(Err(error.message)),
            }
        })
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
