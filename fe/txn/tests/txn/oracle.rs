//! The key models, a row at a time, as simply as they can be written.

use std::sync::Arc;

use staffa_common::Value;
use staffa_common::schema::{Fold, KeyModel, TableSchema};

use crate::tables::{Row, sorted};

#[derive(Clone)]
pub struct Oracle {
    schema: Arc<TableSchema>,
    /// Each row, and whether it is only a tombstone.
    rows: Vec<(Row, bool)>,
}

impl Oracle {
    pub fn new(schema: Arc<TableSchema>) -> Self {
        Self { schema, rows: Vec::new() }
    }

    pub fn rows(&self) -> Vec<Row> {
        sorted(self.rows.iter().filter(|(_, is_tombstone)| !is_tombstone).map(|(row, _)| row.clone()).collect())
    }

    pub fn write(&mut self, new: Row, deletes: bool) {
        let (schema, keys) = (&self.schema, self.schema.key.len());
        let same_key = self.rows.iter_mut().find(|(old, _)| old[..keys] == new[..keys]);
        let Some((old, is_tombstone)) = same_key.filter(|_| schema.model != KeyModel::Duplicate) else {
            return self.rows.push((new, deletes));
        };
        if schema.sequence.map(|id| schema.position_of(id)).is_some_and(|place| new[place] < old[place]) {
            return;
        }
        if schema.model == KeyModel::Aggregate && !deletes && !*is_tombstone {
            for ((old, new), column) in old.iter_mut().zip(new).zip(&schema.columns) {
                *old = fold(column.fold.unwrap_or(Fold::Replace), old.clone(), new);
            }
        } else {
            (*old, *is_tombstone) = (new, deletes);
        }
    }

    pub fn delete_where(&mut self, doomed: impl Fn(&Row) -> bool) {
        self.rows.retain(|(row, is_tombstone)| *is_tombstone || !doomed(row));
    }

    /// Tombstones go too.
    pub fn clear_where(&mut self, doomed: impl Fn(&Row) -> bool) {
        self.rows.retain(|(row, _)| !doomed(row));
    }
}

fn fold(fold: Fold, old: Value, new: Value) -> Value {
    match (fold, old, new) {
        (Fold::Replace, _, new) | (_, Value::Null, new) => new,
        (_, old, Value::Null) => old,
        (Fold::ReplaceIfNotNull, _, new) => new,
        (Fold::Min, old, new) => old.min(new),
        (Fold::Max, old, new) => old.max(new),
        (Fold::Union, ..) => unreachable!("the model has no sketches"),
        (Fold::Sum, Value::Float(old), Value::Float(new)) => Value::Float(old + new),
        (Fold::Sum, old, new) => Value::Int(old.as_int().unwrap() + new.as_int().unwrap()),
    }
}
