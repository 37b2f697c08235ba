//! Columns: from their definitions, from a query's result, and as `ALTER TABLE` changes them.

use std::collections::HashMap;

use staffa_catalog::state::Table;
use staffa_common::ids::ColumnId;
use staffa_common::partition::Distribution;
use staffa_common::schema::{Column, ColumnDefault, Fold, KeyModel, TableSchema};
use staffa_common::session::ResultColumn;
use staffa_common::text::parse_value;
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_parser::definition::{ColumnChange, ColumnDefinition, ColumnPlace, DefaultClause, Literal};

use crate::names::check_name;

const MAX_COLUMNS: usize = 4096;

/// Finds columns by name, in any letter case.
pub(crate) struct ColumnFinder<'a>(HashMap<String, &'a Column>);

impl<'a> ColumnFinder<'a> {
    /// Fails if there are too many columns, or if a name is bad or repeated.
    pub fn new(columns: &'a [Column]) -> Result<Self> {
        check_count(columns.len())?;
        let mut by_name = HashMap::new();
        for column in columns {
            check_name("column", &column.name)?;
            if by_name.insert(column.name.to_lowercase(), column).is_some() {
                return Err(duplicate(&column.name));
            }
        }
        Ok(Self(by_name))
    }

    pub fn find(&self, name: &str, clause: &str) -> Result<&'a Column> {
        self.0.get(&name.to_lowercase()).copied().ok_or_else(|| unknown(name, clause))
    }

    /// The columns of a key of some kind, which must be distinct and comparable.
    pub fn key(&self, names: &[String], clause: &str) -> Result<Vec<ColumnId>> {
        let mut ids = Vec::new();
        for name in names {
            let column = self.find(name, clause)?;
            if !can_be_key(column.data_type) {
                return Err(Error::invalid(format!(
                    "column '{name}' is {}, so it cannot be in {clause}",
                    column.data_type
                )));
            }
            if ids.contains(&column.id) {
                return Err(duplicate(name).at(clause));
            }
            ids.push(column.id);
        }
        Ok(ids)
    }
}

fn check_count(columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS {
        return Err(Error::new(ErrorKind::LimitExceeded, format!("a table has at most {MAX_COLUMNS} columns")));
    }
    Ok(())
}

fn duplicate(name: &str) -> Error {
    Error::invalid(format!("Duplicate column name '{name}'"))
}

fn unknown(name: &str, clause: &str) -> Error {
    Error::new(ErrorKind::UnknownColumn, format!("Unknown column '{name}' in {clause}"))
}

pub(crate) fn can_be_key(data_type: DataType) -> bool {
    !data_type.is_float() && !data_type.is_sketch() && !matches!(data_type, DataType::Json | DataType::Varbinary(_))
}

/// How many of the key's columns open the table, in key order.
pub(crate) fn leading_key_length(schema: &TableSchema) -> usize {
    schema.columns.iter().zip(&schema.key).take_while(|(column, id)| column.id == **id).count()
}

pub(crate) fn value_of(literal: &Literal, column: &Column, zone: TimeZone) -> Result<Value> {
    let unfit = |value: &str, reason: &str| {
        Error::new(ErrorKind::BadValue, format!("column '{}': value {value} {reason}", column.name))
    };
    match literal {
        Literal::Null if column.nullable => Ok(Value::Null),
        Literal::Null => Err(unfit("NULL", "does not fit, since the column is NOT NULL")),
        Literal::MaxValue => Err(unfit("MAXVALUE", "is only for the upper bound of a range")),
        Literal::Text(text) => parse_value(text, column.data_type, zone)
            .map_err(|error| unfit(&format!("'{}'", String::from_utf8_lossy(text)), &error.message)),
    }
}

pub(crate) fn column_of(definition: &ColumnDefinition, id: ColumnId, zone: TimeZone) -> Result<Column> {
    let ColumnDefinition { name, data_type, nullable, default, fold, comment, key: _ } = definition;
    let mut column = Column::new(id, name, *data_type);
    (column.nullable, column.fold, column.comment) = (nullable.unwrap_or(true), *fold, comment.clone());
    column.default = match default {
        None => None,
        Some(DefaultClause::Literal(literal)) => {
            let value = value_of(literal, &column, zone).map_err(|error| error.at("Invalid default value"))?;
            (value != Value::Null).then_some(ColumnDefault::Value(value))
        }
        Some(DefaultClause::CurrentTimestamp) if data_type.is_temporal() => Some(ColumnDefault::CurrentTimestamp),
        Some(DefaultClause::CurrentDate) if *data_type == DataType::Date => Some(ColumnDefault::CurrentTimestamp),
        Some(_) => return Err(Error::invalid(format!("Invalid default value: column '{name}' is {data_type}"))),
    };
    Ok(column)
}

/// Columns to hold a query's result, under `names` if there are any.
pub(crate) fn definitions_of_result(result: Vec<ResultColumn>, names: Vec<String>) -> Result<Vec<ColumnDefinition>> {
    if !names.is_empty() && names.len() != result.len() {
        return Err(Error::invalid(format!(
            "{} column names are given, but the query has {}",
            names.len(),
            result.len()
        )));
    }
    let mut names = names.into_iter();
    let definitions = result.into_iter().map(|column| ColumnDefinition {
        name: names.next().unwrap_or(column.name),
        data_type: if column.data_type == DataType::Null { DataType::STRING } else { column.data_type },
        key: false,
        // A computed column that happens to hold no NULL should still accept one later.
        nullable: (!column.nullable && column.origin.is_some()).then_some(false),
        default: None,
        fold: None,
        comment: String::new(),
    });
    Ok(definitions.collect())
}

/// Every value column of an aggregate table has an aggregate that suits its type, and no other column has one.
pub(crate) fn check_fold(column: &Column, model: KeyModel, is_key: bool) -> Result<()> {
    let fault = match column.fold {
        None if model == KeyModel::Aggregate && !is_key => "is not in the key, so it needs an aggregate such as SUM",
        Some(_) if model != KeyModel::Aggregate => "has an aggregate, which only an AGGREGATE KEY table allows",
        Some(_) if is_key => "is in the key, so it cannot have an aggregate",
        Some(Fold::Sum) if !column.data_type.is_numeric() => "is not a number, so it cannot have SUM",
        Some(Fold::Min | Fold::Max) if column.data_type == DataType::Json => "is JSON, so it cannot have MIN or MAX",
        Some(Fold::Min | Fold::Max) if column.data_type.is_sketch() => "has no order, so it cannot have MIN or MAX",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("column '{}' {fault}", column.name)))
}

/// The table's next schema. No stored row changes: an added column reads as its default of this moment.
pub(crate) fn altered_schema(
    table: &Table,
    changes: &[ColumnChange],
    zone: TimeZone,
    now_micros: i64,
) -> Result<TableSchema> {
    check_count(changes.len())?;
    let mut schema = TableSchema::clone(&table.definition.schema);
    schema.version += 1;
    let position =
        |schema: &TableSchema, name: &str| schema.position_named(name).ok_or_else(|| unknown(name, "ALTER TABLE"));
    for (id, change) in (table.next_column_id.0..).map(ColumnId).zip(changes) {
        match change {
            ColumnChange::Add { column: definition, place } => {
                if definition.key {
                    return Err(Error::unsupported("adding a key column"));
                }
                let mut column = column_of(definition, id, zone)?;
                column.backfill = column.default_value(zone.to_local(now_micros)).ok_or_else(|| {
                    Error::invalid(format!(
                        "column '{}' is NOT NULL, so the rows that exist need a DEFAULT",
                        column.name
                    ))
                })?;
                let position = match place {
                    ColumnPlace::First => 0,
                    ColumnPlace::After(name) => position(&schema, name)? + 1,
                    ColumnPlace::Last => schema.columns.len(),
                };
                add_column(&mut schema, column, position)?;
            }
            ColumnChange::Drop(name) => {
                let position = position(&schema, name)?;
                drop_column(&mut schema, position, table)?;
            }
            ColumnChange::Rename { from, to } => {
                let position = position(&schema, from)?;
                schema.columns[position].name.clone_from(to);
            }
        }
    }
    ColumnFinder::new(&schema.columns)?;
    Ok(schema)
}

fn add_column(schema: &mut TableSchema, column: Column, position: usize) -> Result<()> {
    check_fold(&column, schema.model, false)?;
    if position < leading_key_length(schema) {
        if schema.model != KeyModel::Duplicate {
            return Err(Error::invalid(format!("column '{}' must come after the key columns", column.name)));
        }
        // Here the key only names the leading columns. The sort key keeps the order of the rows.
        schema.key.truncate(position);
    }
    schema.columns.insert(position, column);
    Ok(())
}

fn drop_column(schema: &mut TableSchema, position: usize, table: &Table) -> Result<()> {
    let Column { id, name, .. } = schema.columns.remove(position);
    let roles = [
        (schema.columns.is_empty(), "the table's only column"),
        (schema.model != KeyModel::Duplicate && schema.key.contains(&id), "in the key"),
        (schema.sequence == Some(id), "the sequence column"),
        (table.definition.partitioning.columns().contains(&id), "a partition column"),
        (matches!(&table.definition.distribution, Distribution::Hash(key) if key.contains(&id)), "a bucket column"),
    ];
    if let Some((_, role)) = roles.iter().find(|(applies, _)| *applies) {
        return Err(Error::invalid(format!("column '{name}' cannot be dropped, since it is {role}")));
    }
    // Stored rows stay in order only by the columns before the dropped one.
    for key in [&mut schema.key, &mut schema.sort_key] {
        key.truncate(key.iter().position(|&other| other == id).unwrap_or(key.len()));
    }
    Ok(())
}
