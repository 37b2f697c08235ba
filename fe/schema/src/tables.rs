//! Turns `CREATE TABLE` into a definition: fills in what was left out and checks the rules of the key models.

use std::collections::HashSet;
use std::sync::Arc;

use staffa_catalog::ddl::NewTable;
use staffa_catalog::state::TableDefinition;
use staffa_common::ids::ColumnId;
use staffa_common::partition::{Distribution, Partitioning};
use staffa_common::schema::{Column, KeyModel, TableSchema};
use staffa_common::time_zone::TimeZone;
use staffa_common::{DataType, Error, Result};
use staffa_parser::CreateTable;
use staffa_parser::definition::{ColumnDefinition, DistributionClause, KeyClause};

use crate::columns::{ColumnFinder, can_be_key, check_fold, column_of, leading_key_length};
use crate::partitions::{PartitionPlanner, partitioning_of};
use crate::properties::{SEQUENCE_COLUMN, check_table_properties};

/// StarRocks' bounds on the sort key that it picks.
const DEFAULT_KEY_COLUMNS: usize = 3;
const DEFAULT_KEY_BYTES: usize = 36;

pub(crate) fn new_table(database: String, mut statement: CreateTable, zone: TimeZone) -> Result<NewTable> {
    let key = statement.key.take().unwrap_or_else(|| implied_key(&statement));
    let columns = columns_of(&mut statement.columns, &key, zone)?;
    let finder = ColumnFinder::new(&columns)?;
    for name in &statement.indexed {
        finder.find(name, "an index")?;
    }

    let (sequence, properties): (Vec<_>, Vec<_>) =
        statement.properties.into_iter().partition(|(name, _)| name.eq_ignore_ascii_case(SEQUENCE_COLUMN));
    check_table_properties(&properties)?;
    let schema = TableSchema {
        version: 0,
        columns: columns.clone(),
        model: key.model,
        key: finder.key(&key.columns, "the key")?,
        sort_key: finder.key(statement.sort_key.as_ref().unwrap_or(&key.columns), "ORDER BY")?,
        sequence: sequence
            .last()
            .map(|(_, name)| finder.find(name, SEQUENCE_COLUMN))
            .transpose()?
            .map(|column| column.id),
    };
    check_model(&schema, key.inline)?;

    let distribution = match statement.distribution {
        Some(DistributionClause::Hash(names)) => Distribution::Hash(finder.key(&names, "DISTRIBUTED BY")?),
        _ if schema.model == KeyModel::Duplicate => Distribution::Random,
        None => Distribution::Hash(schema.key.clone()),
        Some(DistributionClause::Random) => {
            return Err(Error::invalid("DISTRIBUTED BY RANDOM is only for DUPLICATE KEY tables"));
        }
    };
    if let Distribution::Hash(columns) = &distribution {
        check_within_key(&schema, columns, "DISTRIBUTED BY")?;
    }
    let partitioning = match &statement.partitioning {
        Some(clause) => partitioning_of(clause, &finder)?,
        None => Partitioning::None,
    };
    check_within_key(&schema, partitioning.columns(), "PARTITION BY")?;

    let definition = TableDefinition {
        schema: Arc::new(schema),
        partitioning,
        distribution,
        comment: statement.comment,
        properties,
    };
    let listed = statement.partitioning.map(|clause| clause.partitions).unwrap_or_default();
    let partitions = PartitionPlanner::new(&definition, &[], zone).plan(&listed)?;
    Ok(NewTable { database, name: statement.name.name, definition, partitions, buckets: statement.buckets })
}

/// The key of a table that has no key clause.
fn implied_key(statement: &CreateTable) -> KeyClause {
    let columns = &statement.columns;
    let names = |wanted: fn(&ColumnDefinition) -> bool| {
        columns.iter().filter(|column| wanted(column)).map(|column| column.name.clone()).collect::<Vec<_>>()
    };
    let marked = names(|column| column.key);
    let (model, columns) = if columns.iter().any(|column| column.fold.is_some()) {
        (KeyModel::Aggregate, names(|column| column.fold.is_none()))
    } else if !marked.is_empty() || statement.sort_key.is_some() {
        (KeyModel::Duplicate, marked)
    } else {
        (KeyModel::Duplicate, first_columns(columns))
    };
    KeyClause { model, columns, inline: false }
}

/// The leading columns that fit a short key. Text ends it.
fn first_columns(columns: &[ColumnDefinition]) -> Vec<String> {
    let mut names = Vec::new();
    let mut bytes = 0;
    for column in columns.iter().take(DEFAULT_KEY_COLUMNS).take_while(|column| can_be_key(column.data_type)) {
        bytes += match column.data_type {
            DataType::LargeInt => size_of::<i128>(),
            other => other.arrow().primitive_width().unwrap_or(1),
        };
        if bytes > DEFAULT_KEY_BYTES {
            break;
        }
        names.push(column.name.clone());
        if column.data_type.is_text() {
            break;
        }
    }
    names
}

fn columns_of(definitions: &mut [ColumnDefinition], key: &KeyClause, zone: TimeZone) -> Result<Vec<Column>> {
    let key_names: HashSet<_> = key.columns.iter().map(|name| name.to_lowercase()).collect();
    let mut columns = Vec::new();
    for (id, definition) in (0..).map(ColumnId).zip(definitions) {
        let is_key = key_names.contains(&definition.name.to_lowercase());
        if definition.key && !is_key {
            return Err(Error::invalid(format!("column '{}' is marked KEY, but is not in the key", definition.name)));
        }
        if is_key && key.model == KeyModel::Primary && definition.nullable.replace(false) == Some(true) {
            return Err(Error::invalid(format!(
                "column '{}' is in the primary key, so it cannot be NULL",
                definition.name
            )));
        }
        columns.push(column_of(definition, id, zone)?);
    }
    Ok(columns)
}

fn check_model(schema: &TableSchema, key_is_inline: bool) -> Result<()> {
    if schema.model != KeyModel::Duplicate && schema.key.is_empty() {
        return Err(Error::invalid("an aggregate table needs a key column, which is one without an aggregate"));
    }
    if let Some(&misplaced) = schema.key.get(leading_key_length(schema)).filter(|_| !key_is_inline) {
        let name = &schema.column(misplaced).name;
        return Err(Error::invalid(format!("key columns must come first and in key order, but '{name}' does not")));
    }
    for column in &schema.columns {
        check_fold(column, schema.model, schema.key.contains(&column.id))?;
    }
    if schema.model == KeyModel::Aggregate {
        check_within_key(schema, &schema.sort_key, "ORDER BY")?;
    }
    let Some(sequence) = schema.sequence.map(|id| schema.column(id)) else { return Ok(()) };
    let fault = if !matches!(schema.model, KeyModel::Unique | KeyModel::Primary) {
        "needs a UNIQUE KEY or PRIMARY KEY table"
    } else if schema.key.contains(&sequence.id) {
        "cannot be in the key"
    } else if !sequence.data_type.is_integer() && !sequence.data_type.is_temporal() {
        "must be an integer, a DATE or a DATETIME"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the sequence column '{}' {fault}", sequence.name)))
}

/// Rows with equal keys must meet in one tablet to be merged.
fn check_within_key(schema: &TableSchema, columns: &[ColumnId], clause: &str) -> Result<()> {
    match columns.iter().find(|id| schema.model != KeyModel::Duplicate && !schema.key.contains(id)) {
        Some(&id) => {
            Err(Error::invalid(format!("column '{}' in {clause} must be a key column", schema.column(id).name)))
        }
        None => Ok(()),
    }
}
