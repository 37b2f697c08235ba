//! Which of a load's rows are taken, and which delete their key.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int8Type;
use staffa_common::ids::ColumnId;
use staffa_common::schema::{Column, ColumnDefault};
use staffa_common::{DataType, Value};

use crate::computed::Bind;
use crate::rows::Verdicts;

pub const STARROCKS_OPERATION: &str = "__op";
pub const DORIS_DELETE_SIGN: &str = "__DORIS_DELETE_SIGN__";

/// Ends the JSON object that deletes an update's old row. It holds only if the new row, which comes next, is not bad.
/// The mark is in the text so that the two, once rejected, are replayed as a pair.
pub(crate) const OLD_ROW_END: &str = r#","__old_row":true}"#;

pub(crate) fn is_old_row(text: &[u8]) -> bool {
    text.trim_ascii_end().ends_with(OLD_ROW_END.as_bytes())
}

/// Any load may fill these beside its table's columns. In both, 1 deletes.
pub(crate) static SIGNS: LazyLock<[Column; 2]> = LazyLock::new(|| {
    let sign = |name, data_type| Column {
        nullable: false,
        default: Some(ColumnDefault::Value(Value::Int(0))),
        ..Column::new(ColumnId(u32::MAX), name, data_type)
    };
    [sign(STARROCKS_OPERATION, DataType::TinyInt), sign(DORIS_DELETE_SIGN, DataType::Boolean)]
});

/// SQL over a row's finished columns, and then over its scratch values.
#[derive(Clone)]
pub struct Conditions {
    pub selects: Option<String>,
    pub deletes: Option<String>,
    pub bind: Bind,
}

pub(crate) fn true_rows(flags: &ArrayRef) -> BooleanBuffer {
    let values = flags.as_boolean().values();
    flags.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner())
}

/// The rows that the arrays of [`SIGNS`] ask to delete.
pub(crate) fn signed_deletes(signs: &[ArrayRef], verdicts: &mut Verdicts) -> BooleanBuffer {
    SIGNS.iter().zip(signs).for_each(|(column, array)| verdicts.refuse_nulls(column, array, |_| false));
    let operations = signs[0].as_primitive::<Int8Type>().values();
    for (row, operation) in operations.iter().enumerate().filter(|(_, operation)| !matches!(operation, 0 | 1)) {
        verdicts.reject(row, &SIGNS[0], || format!("value {operation} is neither 0, to write, nor 1, to delete"));
    }
    &BooleanBuffer::collect_bool(operations.len(), |row| operations[row] == 1) | &true_rows(&signs[1])
}
