//! Short ways to write table definitions and rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use staffa_catalog::ddl::{NewPartition, NewTable};
use staffa_catalog::state::TableDefinition;
use staffa_common::ids::ColumnId;
use staffa_common::partition::{Distribution, PartitionBounds, Partitioning};
use staffa_common::schema::{Column, Fold, KeyModel, TableSchema};
use staffa_common::value::array_of;
use staffa_common::{DataType, Value};

pub type Row = Vec<Value>;

pub const NULL: Value = Value::Null;

pub fn int(value: impl Into<i128>) -> Value {
    Value::Int(value.into())
}

pub fn ints<const N: usize>(rows: impl IntoIterator<Item = [i64; N]>) -> Vec<Row> {
    rows.into_iter().map(|row| row.map(int).to_vec()).collect()
}

pub fn ids(positions: &[u32]) -> Vec<ColumnId> {
    positions.iter().copied().map(ColumnId).collect()
}

/// Columns are named `c0`, `c1` and so on. The first `keys` are the key and the sort key.
pub fn schema(model: KeyModel, keys: u32, types: &[DataType]) -> TableSchema {
    let columns = types.iter().zip(0..).map(|(&data_type, id)| Column::new(ColumnId(id), format!("c{id}"), data_type));
    let key: Vec<_> = (0..keys).map(ColumnId).collect();
    TableSchema { version: 0, columns: columns.collect(), model, sort_key: key.clone(), key, sequence: None }
}

/// Two BIGINT columns, the first of them the key.
pub fn pairs(model: KeyModel) -> TableSchema {
    schema(model, 1, &[DataType::BigInt; 2])
}

pub fn sums(data_type: DataType) -> TableSchema {
    let mut schema = schema(KeyModel::Aggregate, 1, &[DataType::Int, data_type]);
    schema.columns[1].fold = Some(Fold::Sum);
    schema
}

/// The table `db.t`, hashed on its first column.
pub fn table(schema: TableSchema, buckets: u32) -> NewTable {
    partitioned(schema, Partitioning::None, Vec::new(), Distribution::Hash(ids(&[0])), buckets)
}

pub fn with(mut table: NewTable, properties: &[(&str, &str)]) -> NewTable {
    table.definition.properties = properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    table
}

/// The rows `(key, key)` of a table of [`pairs`].
pub fn keys(keys: std::ops::Range<i64>) -> Vec<Row> {
    ints(keys.map(|key| [key, key]))
}

pub fn partitioned(
    schema: TableSchema,
    partitioning: Partitioning,
    partitions: Vec<NewPartition>,
    distribution: Distribution,
    buckets: u32,
) -> NewTable {
    let (schema, comment, properties) = (Arc::new(schema), String::new(), Vec::new());
    let definition = TableDefinition { schema, partitioning, distribution, comment, properties };
    NewTable { database: "db".into(), name: "t".into(), definition, partitions, buckets: Some(buckets) }
}

pub fn range(name: &str, lower: Option<Value>, upper: Option<Value>) -> NewPartition {
    let bounds =
        PartitionBounds::Range { lower: lower.map(|value| vec![value]), upper: upper.map(|value| vec![value]) };
    NewPartition { name: name.into(), bounds }
}

pub fn batch(schema: &TableSchema, rows: &[Row]) -> RecordBatch {
    let columns = schema.columns.iter().enumerate();
    let arrays = columns.map(|(place, column)| array_of(column.data_type, rows.iter().map(|row| &row[place])));
    RecordBatch::try_new(schema.arrow(), arrays.collect()).unwrap()
}

pub fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let row = |row| batch.columns().iter().map(|array| Value::from_array(array, row)).collect();
    (0..batch.num_rows()).map(row).collect()
}

pub fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}
