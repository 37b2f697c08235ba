//! A table's columns and key model: all that storage needs to know about it.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::ids::ColumnId;
use crate::{DataType, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    /// As it was declared. Lookups ignore case.
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    pub default: Option<ColumnDefault>,
    /// What rows written before the column was added hold.
    pub backfill: Value,
    /// Set on every value column of an aggregate table, and nowhere else.
    pub fold: Option<Fold>,
    pub comment: String,
}

impl Column {
    /// The fold as `CREATE TABLE` spells it.
    pub fn fold_name(&self) -> Option<&'static str> {
        self.fold.map(|fold| match fold {
            Fold::Sum => "SUM",
            Fold::Min => "MIN",
            Fold::Max => "MAX",
            Fold::Replace => "REPLACE",
            Fold::ReplaceIfNotNull => "REPLACE_IF_NOT_NULL",
            Fold::Union if self.data_type == DataType::Bitmap => "BITMAP_UNION",
            Fold::Union if self.data_type == DataType::Hll => "HLL_UNION",
            Fold::Union => "PERCENTILE_UNION",
        })
    }

    /// A nullable column with no default.
    pub fn new(id: ColumnId, name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            id,
            name: name.into(),
            data_type,
            nullable: true,
            default: None,
            backfill: Value::Null,
            fold: None,
            comment: String::new(),
        }
    }

    /// What a row gets when a write leaves this column out. `None` if it may not be left out.
    pub fn default_value(&self, local_now_micros: i64) -> Option<Value> {
        use crate::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
        match &self.default {
            Some(ColumnDefault::Value(value)) => Some(value.clone()),
            Some(ColumnDefault::CurrentTimestamp) => Some(Value::Int(i128::from(match self.data_type {
                DataType::Date => local_now_micros.div_euclid(MICROS_PER_DAY),
                _ => local_now_micros - local_now_micros.rem_euclid(MICROS_PER_SECOND),
            }))),
            None => self.nullable.then_some(Value::Null),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    Value(Value),
    CurrentTimestamp,
}

/// How an aggregate table merges a value column when keys are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fold {
    Sum,
    Min,
    Max,
    Replace,
    ReplaceIfNotNull,
    /// Of BITMAP, HLL or PERCENTILE values.
    Union,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyModel {
    Duplicate,
    Aggregate,
    Unique,
    /// As `Unique`, with key columns that cannot be NULL.
    Primary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    /// Rises with each change to the columns.
    pub version: u32,
    pub columns: Vec<Column>,
    pub model: KeyModel,
    /// The declared key. It identifies a row in every model but `Duplicate`.
    pub key: Vec<ColumnId>,
    /// The order of rows within a segment. May be empty.
    pub sort_key: Vec<ColumnId>,
    /// Of two rows with one key, the one with the greater value here wins.
    pub sequence: Option<ColumnId>,
}

impl TableSchema {
    pub fn position_of(&self, id: ColumnId) -> usize {
        self.columns.iter().position(|column| column.id == id).expect("the schema holds every column that it names")
    }

    pub fn column(&self, id: ColumnId) -> &Column {
        &self.columns[self.position_of(id)]
    }

    pub fn position_named(&self, name: &str) -> Option<usize> {
        let wanted = name.to_lowercase();
        self.columns.iter().position(|column| column.name.to_lowercase() == wanted)
    }

    /// The shape of every batch of whole rows. All fields are nullable, since a deleting row holds only its key.
    pub fn arrow(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| Field::new(&column.name, column.data_type.arrow(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}
