//! Converts arrays between SQL types.

use arrow::array::ArrayRef;

use crate::{DataType, Error, Result};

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
pub fn cast_or_null(_array: &ArrayRef, _to: DataType) -> Result<ArrayRef> {
    Err(Error::unsupported("CAST"))
}

/// Assignment to a column: a value that cannot be stored faithfully is reported.
pub fn cast_exact(_array: &ArrayRef, _to: DataType) -> Result<Result<ArrayRef, Misfit>> {
    Err(Error::unsupported("assignment"))
}
