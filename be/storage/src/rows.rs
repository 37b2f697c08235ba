//! Decoded rows on their way into a segment.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::{concat, take};
use staffa_common::ids::ColumnId;
use staffa_common::rows::plain_bytes;
use staffa_common::schema::{Column, TableSchema};
use staffa_common::{DataType, Result, Value};
use staffa_segment::encode_each;

use crate::order::SortKey;

/// A hidden column: the row deletes its key. A segment has it only if some row does.
pub(crate) static DELETES: LazyLock<Column> = LazyLock::new(|| flag(u32::MAX, "deletes"));
/// A hidden column: the load deleted this key before it wrote it, so the row starts afresh.
pub(crate) static RESETS: LazyLock<Column> = LazyLock::new(|| flag(u32::MAX - 1, "resets"));

fn flag(id: u32, name: &str) -> Column {
    Column { backfill: Value::Int(0), ..Column::new(ColumnId(id), name, DataType::Boolean) }
}

pub(crate) struct Rows {
    /// The table's columns, then any flags.
    pub arrays: Vec<ArrayRef>,
    flags: Vec<&'static Column>,
}

pub(crate) struct Encoded {
    pub bytes: Vec<u8>,
    pub rows: u32,
    pub plain_bytes: u64,
}

impl Rows {
    pub fn new(arrays: Vec<ArrayRef>) -> Self {
        Self { arrays, flags: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.arrays[0].len()
    }

    pub fn flagged(mut self, flag: &'static Column, values: BooleanArray) -> Self {
        if values.true_count() > 0 {
            self.arrays.push(Arc::new(values));
            self.flags.push(flag);
        }
        self
    }

    pub fn key(&self, schema: &TableSchema, columns: &[ColumnId]) -> SortKey {
        SortKey::new(self.len(), columns.iter().map(|&id| &self.arrays[schema.position_of(id)]))
    }

    /// A stable sort by the table's sort key. Each column is freed as its copy is made.
    pub fn sorted(mut self, schema: &TableSchema) -> Result<Self> {
        if let Some(order) = self.key(schema, &schema.sort_key).order().map(UInt32Array::from) {
            for array in &mut self.arrays {
                *array = take(array, &order, None)?;
            }
        }
        Ok(self)
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        Self { arrays: self.arrays.iter().map(|array| array.slice(start, rows)).collect(), flags: self.flags.clone() }
    }

    pub fn encode(self, schema: &TableSchema) -> Result<Encoded> {
        let (rows, plain_bytes) = (self.len() as u32, plain_bytes(&self.arrays) as u64);
        let columns: Vec<Column> = schema.columns.iter().chain(self.flags).cloned().collect();
        Ok(Encoded { bytes: encode_each(&columns, rows as usize, self.arrays.into_iter().map(Ok))?, rows, plain_bytes })
    }
}

/// Joins the pieces of one column, and frees them.
pub(crate) fn join(pieces: Vec<ArrayRef>) -> Result<ArrayRef> {
    Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
