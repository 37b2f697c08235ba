//! Date and time functions. Text that is not a date, and a result outside the years 0000 to 9999, give NULL.

pub mod arithmetic;
mod calendar;
pub mod format;
pub mod parts;
mod scan;
mod unit;

use staffa_common::DataType;

use crate::bind::Call;

/// The type in which an argument is read: a DATE stays one, and anything else becomes a DATETIME.
fn temporal(call: &Call, index: usize) -> DataType {
    if call.data_type(index) == DataType::Date { DataType::Date } else { DataType::DateTime }
}
