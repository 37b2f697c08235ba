//! Bytes to typed rows, for every format.

mod arrow_stream;
mod compression;
mod csv;
mod json;
mod parquet_file;
mod quick_paths;
mod splitter;

use std::sync::Arc;

use staffa_common::ids::ColumnId;
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::text::format_value;
use staffa_common::{DataType, Result, Value};
use staffa_load::csv::Dialect;
use staffa_load::{Format, ReadOptions};

fn table(columns: &[(&str, DataType)]) -> TableSchema {
    let column =
        |(id, &(name, data_type)): (usize, &(&str, DataType))| Column::new(ColumnId(id as u32), name, data_type);
    let columns = columns.iter().enumerate().map(column).collect();
    TableSchema { version: 1, columns, model: KeyModel::Duplicate, key: vec![], sort_key: vec![], sequence: None }
}

fn id_and_name() -> TableSchema {
    table(&[("id", DataType::Int), ("name", DataType::Varchar(20))])
}

fn csv_in(dialect: Dialect) -> ReadOptions {
    ReadOptions::new(Format::Csv { dialect, skip_lines: 0, has_names: false })
}

fn commas() -> ReadOptions {
    csv_in(Dialect::new(b","))
}

#[derive(Debug, Default, PartialEq)]
struct Loaded {
    /// Values joined by `|`.
    rows: Vec<String>,
    rejected: u64,
    nulled: u64,
    first_rejection: String,
}

fn load_once(body: &[u8], schema: &TableSchema, options: ReadOptions) -> Result<Loaded> {
    let mut loaded = Loaded::default();
    for rows in staffa_load::read(body, Arc::new(schema.clone()), options)? {
        let rows = rows?;
        assert_eq!(rows.batch.schema(), schema.arrow());
        for row in 0..rows.batch.num_rows() {
            let arrays = rows.batch.columns().iter().zip(&schema.columns);
            let values = arrays.map(|(array, column)| format_value(&Value::from_array(array, row), column.data_type));
            loaded.rows.push(values.collect::<Vec<_>>().join("|"));
        }
        loaded.nulled += rows.nulled_rows();
        if loaded.rejected == 0 {
            loaded.first_rejection = rows.rejections.first().map(|first| first.message.clone()).unwrap_or_default();
        }
        loaded.rejected += rows.rejections.0.len() as u64;
    }
    Ok(loaded)
}

/// Loads `body` whole and in chunks of every small size, which must all agree.
fn load(body: impl AsRef<[u8]>, schema: &TableSchema, options: ReadOptions) -> Loaded {
    let whole = load_once(body.as_ref(), schema, options.clone()).unwrap();
    for chunk_bytes in 1..body.as_ref().len().min(40) {
        let cut = load_once(body.as_ref(), schema, ReadOptions { chunk_bytes, ..options.clone() }).unwrap();
        assert_eq!(cut, whole, "in chunks of {chunk_bytes} bytes");
    }
    whole
}

/// The rows of a load that rejects none.
fn rows(body: impl AsRef<[u8]>, schema: &TableSchema, options: ReadOptions) -> Vec<String> {
    let loaded = load(body, schema, options);
    assert_eq!(loaded.first_rejection, "");
    loaded.rows
}

/// The message of a load that fails whatever its error budget.
fn failure(body: impl AsRef<[u8]>, schema: &TableSchema, options: ReadOptions) -> String {
    load_once(body.as_ref(), schema, options).unwrap_err().message
}

#[track_caller]
fn assert_mentions(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not mention {part:?}");
}
