//! Builds the small results of `SHOW` and information_schema.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use staffa_common::ids::ColumnId;
use staffa_common::schema::Column;
use staffa_common::value::array_of;
use staffa_common::{DataType, Value};

pub(crate) type Row = Vec<Value>;
pub(crate) const NULL: Option<&str> = None;

pub(crate) trait Cell {
    fn cell(self) -> Value;
}

macro_rules! cells {
    ($convert:expr => $($type:ty),*) => {$(
        impl Cell for $type {
            fn cell(self) -> Value {
                $convert(self)
            }
        }
    )*};
}

cells!(Value::text => &str, String, &String);
cells!(|number| Value::Int(number as i128) => u8, u16, i32, u32, i64, u64, usize);
cells!(|flag: bool| Value::text(flag.to_string()) => bool);

impl<T: Cell> Cell for Option<T> {
    fn cell(self) -> Value {
        self.map_or(Value::Null, Cell::cell)
    }
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => {
        vec![$($crate::rows::Cell::cell($cell)),*]
    };
}
pub(crate) use row;

/// Reads a list such as `Name, Rows:int, Created:time`. A column with no type is text.
pub(crate) fn columns_named(list: &str) -> Vec<Column> {
    let column = |(id, entry): (u32, &str)| match entry.split_once(':') {
        None => Column::new(ColumnId(id), entry, DataType::STRING),
        Some((name, "time")) => Column::new(ColumnId(id), name, DataType::DateTime),
        Some((name, _)) => Column::new(ColumnId(id), name, DataType::BigInt),
    };
    (0..).zip(list.split(", ")).map(column).collect()
}

/// A row that stops short has NULL in its last columns.
pub(crate) fn batch_of(columns: &[Column], rows: &[Row]) -> RecordBatch {
    let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.arrow(), true));
    let arrays = columns.iter().enumerate().map(|(position, column)| {
        array_of(column.data_type, rows.iter().map(|row| row.get(position).unwrap_or(&Value::Null)))
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    RecordBatch::try_new(schema, arrays.collect()).expect("each array is built for its field")
}

pub(crate) fn yes_or_no(condition: bool) -> &'static str {
    if condition { "YES" } else { "NO" }
}
