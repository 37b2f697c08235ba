//! Definitions as SQL text, which parses back to the same definition.

use staffa_catalog::state::{Table, TableDefinition, View};
use staffa_common::ids::ColumnId;
use staffa_common::partition::{Distribution, PartitionBounds, Partitioning, TimeSlice};
use staffa_common::schema::{Column, ColumnDefault, KeyModel, TableSchema};
use staffa_common::text::format_value;
use staffa_common::{DataType, Value};
use staffa_parser::{quote_name, quote_text};

use crate::columns::leading_key_length;
use crate::partitions::is_automatic;
use crate::properties::SEQUENCE_COLUMN;

fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

fn literal(value: &Value, data_type: DataType) -> String {
    match (value, data_type) {
        (Value::Null, _) => "NULL".to_owned(),
        (Value::Bytes(bytes), DataType::Varbinary(_)) => format!("X'{}'", hex::encode_upper(bytes)),
        _ => quote_text(&format_value(value, data_type)),
    }
}

pub(crate) fn type_name(data_type: DataType) -> String {
    data_type.to_string().to_lowercase()
}

pub(crate) fn model_name(model: KeyModel) -> String {
    format!("{model:?}").to_uppercase()
}

/// A default as `DESC` shows it, without quotes.
pub(crate) fn default_text(column: &Column) -> Option<String> {
    Some(match column.default.as_ref()? {
        ColumnDefault::Value(value) => format_value(value, column.data_type),
        ColumnDefault::CurrentTimestamp => "CURRENT_TIMESTAMP".to_owned(),
    })
}

pub(crate) fn column_list(schema: &TableSchema, ids: &[ColumnId]) -> String {
    join(ids.iter().map(|&id| quote_name(&schema.column(id).name)), ", ")
}

pub(crate) fn bucket_columns(table: &TableDefinition) -> String {
    match &table.distribution {
        Distribution::Hash(columns) => column_list(&table.schema, columns),
        Distribution::Random => String::new(),
    }
}

pub(crate) fn properties(table: &TableDefinition) -> impl Iterator<Item = (&str, &str)> {
    let sequence = table.schema.sequence.map(|id| (SEQUENCE_COLUMN, table.schema.column(id).name.as_str()));
    table.properties.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(sequence)
}

/// What follows `VALUES` in a partition's definition.
pub(crate) fn partition_values(table: &TableDefinition, bounds: &PartitionBounds) -> String {
    let values = |values: &[Value]| {
        let types = table.partitioning.columns().iter().map(|&id| table.schema.column(id).data_type);
        join(values.iter().zip(types).map(|(value, data_type)| literal(value, data_type)), ", ")
    };
    let upper_bound = |upper: &Option<Vec<Value>>| upper.as_deref().map_or("MAXVALUE".to_owned(), values);
    let list_key = |key: &Vec<Value>| if key.len() == 1 { values(key) } else { format!("({})", values(key)) };
    match bounds {
        PartitionBounds::All => String::new(),
        PartitionBounds::Range { lower: None, upper } => format!("LESS THAN ({})", upper_bound(upper)),
        PartitionBounds::Range { lower: Some(lower), upper } => {
            format!("[({}), ({}))", values(lower), upper_bound(upper))
        }
        PartitionBounds::List(keys) => format!("IN ({})", join(keys.iter().map(list_key), ", ")),
    }
}

/// The partition columns, or the function of one that makes automatic ranges.
pub(crate) fn partition_expression(table: &TableDefinition) -> String {
    let columns = column_list(&table.schema, table.partitioning.columns());
    let Partitioning::Range { automatic: Some(TimeSlice { count, unit }), .. } = table.partitioning else {
        return columns;
    };
    let unit = format!("{unit:?}").to_lowercase();
    match count {
        1 => format!("date_trunc('{unit}', {columns})"),
        _ => format!("time_slice({columns}, INTERVAL {count} {unit})"),
    }
}

pub(crate) fn partition_method(partitioning: &Partitioning) -> Option<&'static str> {
    match partitioning {
        Partitioning::None => None,
        Partitioning::Range { .. } => Some("RANGE"),
        Partitioning::List { .. } => Some("LIST"),
    }
}

/// Automatic partitions come and go with the data, so they are left out.
fn partition_clause(table: &Table) -> Option<String> {
    let definition = &table.definition;
    let (method, expression) = (partition_method(&definition.partitioning)?, partition_expression(definition));
    if is_automatic(&definition.partitioning) {
        return Some(match definition.partitioning {
            Partitioning::List { .. } => format!("PARTITION BY ({expression})"),
            _ => format!("PARTITION BY {expression}"),
        });
    }
    let partitions = table.partitions.iter().map(|partition| {
        format!("PARTITION {} VALUES {}", quote_name(&partition.name), partition_values(definition, &partition.bounds))
    });
    Some(format!("PARTITION BY {method}({expression})\n({})", join(partitions, ",\n")))
}

pub(crate) fn comment_clause(comment: &str) -> Option<String> {
    (!comment.is_empty()).then(|| format!("COMMENT {}", quote_text(comment)))
}

fn column_definition(column: &Column) -> String {
    let default = match &column.default {
        Some(ColumnDefault::Value(value)) => Some(literal(value, column.data_type)),
        _ => default_text(column),
    };
    let parts = [
        Some(format!("  {} {}", quote_name(&column.name), type_name(column.data_type))),
        column.fold_name().map(str::to_owned),
        Some(if column.nullable { "NULL" } else { "NOT NULL" }.to_owned()),
        default.map(|default| format!("DEFAULT {default}")),
        comment_clause(&column.comment),
    ];
    join(parts.into_iter().flatten(), " ")
}

pub(crate) fn create_table_text(name: &str, table: &Table) -> String {
    let definition = &table.definition;
    let schema = &definition.schema;
    let key = format!("{} KEY({})", model_name(schema.model), column_list(schema, &schema.key));
    // Only MySQL's form of a primary key lets its columns stand anywhere.
    let is_inline = leading_key_length(schema) < schema.key.len();
    let elements = schema.columns.iter().map(column_definition).chain(is_inline.then(|| format!("  {key}")));
    let distribution = match definition.distribution {
        Distribution::Hash(_) => format!("HASH({})", bucket_columns(definition)),
        Distribution::Random => "RANDOM".to_owned(),
    };
    let has_own_order = schema.sort_key != schema.key || schema.key.is_empty();
    let properties =
        properties(definition).map(|(name, value)| format!("{} = {}", quote_text(name), quote_text(value)));
    let properties = join(properties, ",\n");
    let clauses = [
        Some(format!("CREATE TABLE {} (\n{}\n) ENGINE=OLAP", quote_name(name), join(elements, ",\n"))),
        (!is_inline && !schema.key.is_empty()).then_some(key),
        comment_clause(&definition.comment),
        partition_clause(table),
        Some(format!("DISTRIBUTED BY {distribution} BUCKETS {}", table.shards.len())),
        has_own_order.then(|| format!("ORDER BY({})", column_list(schema, &schema.sort_key))),
        (!properties.is_empty()).then(|| format!("PROPERTIES (\n{properties}\n)")),
    ];
    join(clauses.into_iter().flatten(), "\n")
}

pub(crate) fn create_view_text(name: &str, view: &View) -> String {
    let commented = |text: String, comment: &str| join(std::iter::once(text).chain(comment_clause(comment)), " ");
    let columns = view.columns.iter().map(|column| commented(quote_name(&column.name), &column.comment));
    let head = format!("CREATE VIEW {} ({})", quote_name(name), join(columns, ", "));
    format!("{} AS {}", commented(head, &view.comment), view.query)
}
