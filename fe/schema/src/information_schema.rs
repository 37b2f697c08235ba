//! The tables of information_schema, built from the catalog each time they are read.

use arrow::array::RecordBatch;
use staffa_catalog::state::Table;
use staffa_common::DataType;
use staffa_common::partition::Distribution;
use staffa_common::schema::{Column, KeyModel};
use staffa_parser::may_hold_password;
use staffa_parser::sqlparser::keywords::ALL_KEYWORDS;

use crate::group_listings::workload_groups;
use crate::job_listings::{job_progress, jobs};
use crate::load_listings::loads;
use crate::relations::{Body, Listed, Sizes, database_names};
use crate::replicas::replicas;
use crate::rows::{NULL, Row, batch_of, columns_named, row, yes_or_no};
use crate::variable_list::{CHARACTER_SET, COLLATION};
use crate::view_listings::{materialized_views, view_proposals};
use crate::{SystemContext, Variables, render};

/// What MySQL calls its one catalog.
const CATALOG: &str = "def";
const ENGINE: &str = "OLAP";

pub(crate) struct SystemTable {
    pub name: &'static str,
    /// In the form that `columns_named` reads.
    pub columns: &'static str,
    rows: fn(&SystemContext) -> Vec<Row>,
}

const fn table(name: &'static str, rows: fn(&SystemContext) -> Vec<Row>, columns: &'static str) -> SystemTable {
    SystemTable { name, columns, rows }
}

/// A table that tools ask for, about something that Staffa does not have.
const fn empty(name: &'static str, columns: &'static str) -> SystemTable {
    table(name, |_| Vec::new(), columns)
}

#[rustfmt::skip]
pub(crate) const SYSTEM_TABLES: &[SystemTable] = &[
    table("character_sets", |_| character_sets(), "CHARACTER_SET_NAME, DEFAULT_COLLATE_NAME, DESCRIPTION, MAXLEN:int"),
    empty("check_constraints", "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, CHECK_CLAUSE"),
    table("collations", |_| collations(),
        "COLLATION_NAME, CHARACTER_SET_NAME, ID:int, IS_DEFAULT, IS_COMPILED, SORTLEN:int"),
    empty("column_privileges",
        "GRANTEE, TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, PRIVILEGE_TYPE, IS_GRANTABLE"),
    table("columns", columns,
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION:int, COLUMN_DEFAULT, IS_NULLABLE, \
         DATA_TYPE, CHARACTER_MAXIMUM_LENGTH:int, CHARACTER_OCTET_LENGTH:int, NUMERIC_PRECISION:int, \
         NUMERIC_SCALE:int, DATETIME_PRECISION:int, CHARACTER_SET_NAME, COLLATION_NAME, COLUMN_TYPE, COLUMN_KEY, \
         EXTRA, PRIVILEGES, COLUMN_COMMENT, COLUMN_SIZE:int, DECIMAL_DIGITS:int, GENERATION_EXPRESSION, SRS_ID:int"),
    table("engines", |_| engines(), "ENGINE, SUPPORT, COMMENT, TRANSACTIONS, XA, SAVEPOINTS"),
    empty("events",
        "EVENT_CATALOG, EVENT_SCHEMA, EVENT_NAME, DEFINER, TIME_ZONE, EVENT_BODY, EVENT_DEFINITION, EVENT_TYPE, \
         EXECUTE_AT:time, INTERVAL_VALUE, INTERVAL_FIELD, STATUS, CREATED:time, LAST_ALTERED:time, EVENT_COMMENT"),
    table("global_variables", |context| Variables::new(context.catalog).rows(), "VARIABLE_NAME, VARIABLE_VALUE"),
    table("job_progress", job_progress,
        "DB_NAME, JOB_NAME, TABLE_NAME, STATE, KAFKA_PARTITION:int, NEXT_OFFSET:int, END_OFFSET:int, LAG_MESSAGES:int, \
         SOURCE_TABLES"),
    table("jobs", jobs,
        "ID:int, DB_NAME, JOB_NAME, TYPE, STATE, REASON, USER, CREATE_TIME:time, STATE_TIME:time, COMMIT_TIME:time, \
         COMMITS:int, LOADED_ROWS:int, REJECTED_ROWS:int, UNSELECTED_ROWS:int, RECEIVED_BYTES:int, LAG_MESSAGES:int, \
         LAG_SECONDS:int, POSITION, PROPERTIES, SOURCE_PROPERTIES"),
    table("key_column_usage", key_column_usage,
        "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, \
         COLUMN_NAME, ORDINAL_POSITION:int, POSITION_IN_UNIQUE_CONSTRAINT:int, REFERENCED_TABLE_SCHEMA, \
         REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME"),
    // Tools quote the reserved words, and quoting one too many does no harm.
    table("keywords", |_| ALL_KEYWORDS.iter().map(|&word| row![word, 1]).collect(), "WORD, RESERVED:int"),
    table("loads", loads,
        "ID:int, LABEL, DB_NAME, TABLE_NAME, USER, TYPE, STATE, CREATE_TIME:time, LOAD_FINISH_TIME:time, SCAN_ROWS:int, \
         SINK_ROWS:int, FILTERED_ROWS:int, UNSELECTED_ROWS:int, SCAN_BYTES:int, ERROR_MSG"),
    table("materialized_views", materialized_views,
        "MATERIALIZED_VIEW_ID:int, TABLE_SCHEMA, TABLE_NAME, REFRESH_TYPE, IS_ACTIVE, INACTIVE_REASON, \
         PARTITION_TYPE, TASK_ID:int, TASK_NAME, LAST_REFRESH_START_TIME:time, LAST_REFRESH_FINISHED_TIME:time, \
         LAST_REFRESH_DURATION, LAST_REFRESH_STATE, LAST_REFRESH_ERROR_CODE, LAST_REFRESH_ERROR_MESSAGE, \
         TABLE_ROWS:int, MATERIALIZED_VIEW_DEFINITION, BASE_TABLE_NAME, STATE, DATA_LENGTH:int"),
    empty("parameters",
        "SPECIFIC_CATALOG, SPECIFIC_SCHEMA, SPECIFIC_NAME, ORDINAL_POSITION:int, PARAMETER_MODE, PARAMETER_NAME, \
         DATA_TYPE, CHARACTER_MAXIMUM_LENGTH:int, CHARACTER_OCTET_LENGTH:int, NUMERIC_PRECISION:int, \
         NUMERIC_SCALE:int, DATETIME_PRECISION:int, CHARACTER_SET_NAME, COLLATION_NAME, DTD_IDENTIFIER, ROUTINE_TYPE"),
    table("partitions", partitions,
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, PARTITION_NAME, SUBPARTITION_NAME, PARTITION_ORDINAL_POSITION:int, \
         SUBPARTITION_ORDINAL_POSITION:int, PARTITION_METHOD, SUBPARTITION_METHOD, PARTITION_EXPRESSION, \
         SUBPARTITION_EXPRESSION, PARTITION_DESCRIPTION, TABLE_ROWS:int, AVG_ROW_LENGTH:int, DATA_LENGTH:int, \
         MAX_DATA_LENGTH:int, INDEX_LENGTH:int, DATA_FREE:int, CREATE_TIME:time, UPDATE_TIME:time, CHECK_TIME:time, \
         CHECKSUM:int, PARTITION_COMMENT, NODEGROUP, TABLESPACE_NAME"),
    table("processlist", |context| processes(context, usize::MAX),
        "ID:int, USER, HOST, DB, COMMAND, TIME:int, STATE, INFO, RESOURCE_GROUP"),
    empty("referential_constraints",
        "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, UNIQUE_CONSTRAINT_CATALOG, UNIQUE_CONSTRAINT_SCHEMA, \
         UNIQUE_CONSTRAINT_NAME, MATCH_OPTION, UPDATE_RULE, DELETE_RULE, TABLE_NAME, REFERENCED_TABLE_NAME"),
    table("replicas", replicas,
        "TABLE_SCHEMA, TABLE_NAME, BUCKET:int, TABLET_ID:int, BACKEND_ID:int, ZONE, STATE, VERSION:int, \
         TABLE_ROWS:int, DATA_LENGTH:int"),
    empty("routines",
        "SPECIFIC_NAME, ROUTINE_CATALOG, ROUTINE_SCHEMA, ROUTINE_NAME, ROUTINE_TYPE, DATA_TYPE, DTD_IDENTIFIER, \
         ROUTINE_BODY, ROUTINE_DEFINITION, EXTERNAL_NAME, EXTERNAL_LANGUAGE, PARAMETER_STYLE, IS_DETERMINISTIC, \
         SQL_DATA_ACCESS, SQL_PATH, SECURITY_TYPE, CREATED:time, LAST_ALTERED:time, SQL_MODE, ROUTINE_COMMENT, \
         DEFINER, CHARACTER_SET_CLIENT, COLLATION_CONNECTION, DATABASE_COLLATION"),
    empty("schema_privileges", "GRANTEE, TABLE_CATALOG, TABLE_SCHEMA, PRIVILEGE_TYPE, IS_GRANTABLE"),
    table("schemata", schemata,
        "CATALOG_NAME, SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME, SQL_PATH"),
    table("session_variables", |context| context.variables.rows(), "VARIABLE_NAME, VARIABLE_VALUE"),
    table("statistics", statistics,
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, NON_UNIQUE:int, INDEX_SCHEMA, INDEX_NAME, SEQ_IN_INDEX:int, \
         COLUMN_NAME, COLLATION, CARDINALITY:int, SUB_PART:int, PACKED, NULLABLE, INDEX_TYPE, COMMENT, INDEX_COMMENT, \
         IS_VISIBLE, EXPRESSION"),
    table("table_constraints", table_constraints,
        "CONSTRAINT_CATALOG, CONSTRAINT_SCHEMA, CONSTRAINT_NAME, TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_TYPE"),
    empty("table_privileges", "GRANTEE, TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, PRIVILEGE_TYPE, IS_GRANTABLE"),
    table("tables", tables,
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE, VERSION:int, ROW_FORMAT, TABLE_ROWS:int, \
         AVG_ROW_LENGTH:int, DATA_LENGTH:int, MAX_DATA_LENGTH:int, INDEX_LENGTH:int, DATA_FREE:int, \
         AUTO_INCREMENT:int, CREATE_TIME:time, UPDATE_TIME:time, CHECK_TIME:time, TABLE_COLLATION, CHECKSUM:int, \
         CREATE_OPTIONS, TABLE_COMMENT"),
    table("tables_config", tables_config,
        "TABLE_SCHEMA, TABLE_NAME, TABLE_ENGINE, TABLE_MODEL, PRIMARY_KEY, PARTITION_KEY, DISTRIBUTE_KEY, \
         DISTRIBUTE_TYPE, DISTRIBUTE_BUCKET:int, SORT_KEY, PROPERTIES, TABLE_ID:int"),
    empty("triggers",
        "TRIGGER_CATALOG, TRIGGER_SCHEMA, TRIGGER_NAME, EVENT_MANIPULATION, EVENT_OBJECT_CATALOG, \
         EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_ORDER:int, ACTION_CONDITION, ACTION_STATEMENT, \
         ACTION_ORIENTATION, ACTION_TIMING, CREATED:time, SQL_MODE, DEFINER"),
    empty("user_privileges", "GRANTEE, TABLE_CATALOG, PRIVILEGE_TYPE, IS_GRANTABLE"),
    table("view_proposals", view_proposals,
        "TABLE_SCHEMA, TABLE_NAME, DDL, RUNS:int, TIME_SPENT_MS:int, TABLE_ROWS:int, ESTIMATED_VIEW_ROWS:int, \
         ESTIMATED_SAVING_MS:int"),
    table("views", views,
        "TABLE_CATALOG, TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION, CHECK_OPTION, IS_UPDATABLE, DEFINER, \
         SECURITY_TYPE, CHARACTER_SET_CLIENT, COLLATION_CONNECTION"),
    table("workload_groups", workload_groups,
        "ID:int, NAME, CPU_WEIGHT:int, CPU_SHARE:int, MEMORY_LIMIT, BIG_QUERY_MEM_LIMIT:int, MAX_CONCURRENCY:int, \
         MAX_QUEUE_SIZE:int, QUEUE_TIMEOUT:int, RUNNING_QUERY_NUM:int, WAITING_QUERY_NUM:int"),
];

pub(crate) fn find_system_table(name: &str) -> Option<&'static SystemTable> {
    SYSTEM_TABLES.iter().find(|table| table.name.eq_ignore_ascii_case(name))
}

/// The rows of the information_schema table `name`, in any letter case.
pub fn system_table(name: &str, context: &SystemContext) -> Option<RecordBatch> {
    let table = find_system_table(name)?;
    Some(batch_of(&columns_named(table.columns), &(table.rows)(context)))
}

pub(crate) fn character_sets() -> Vec<Row> {
    vec![row![CHARACTER_SET, COLLATION, "UTF-8 Unicode", 4], row!["utf8mb4", "utf8mb4_general_ci", "UTF-8 Unicode", 4]]
}

pub(crate) fn collations() -> Vec<Row> {
    vec![
        row![COLLATION, CHARACTER_SET, 33, "Yes", "Yes", 1],
        row!["utf8mb4_general_ci", "utf8mb4", 45, "Yes", "Yes", 1],
    ]
}

pub(crate) fn engines() -> Vec<Row> {
    vec![row![ENGINE, "DEFAULT", "Columnar storage", "NO", "NO", "NO"]]
}

pub(crate) fn processes(context: &SystemContext, statement_characters: usize) -> Vec<Row> {
    let shown = |sql: &String| match may_hold_password(sql) {
        true => "(hidden, since it may hold a password)".to_owned(),
        false => sql.chars().take(statement_characters).collect(),
    };
    let mut processes = (context.processes)();
    processes.sort_by_key(|process| process.id);
    let rows = processes.into_iter().map(|process| {
        let (command, state) = match process.statement {
            Some(_) => ("Query", if process.is_queued { "queued" } else { "running" }),
            None => ("Sleep", ""),
        };
        let statement = process.statement.as_ref().map(shown);
        row![
            process.id,
            process.user,
            process.host,
            process.database,
            command,
            process.elapsed.as_secs(),
            state,
            statement,
            process.resource_group
        ]
    });
    rows.collect()
}

fn schemata(context: &SystemContext) -> Vec<Row> {
    database_names(context.catalog).into_iter().map(|name| row![CATALOG, name, CHARACTER_SET, COLLATION]).collect()
}

/// The columns from `ENGINE` on, which `SHOW TABLE STATUS` shares.
#[rustfmt::skip]
pub(crate) fn table_status(listed: &Listed, context: &SystemContext) -> Row {
    let table = listed.table();
    let size = listed.size();
    let created = table.map(|table| context.shown_time(table.created_micros));
    row![
        table.map(|_| ENGINE), NULL, NULL,
        size.map(|size| size.rows), size.map(|size| size.bytes / size.rows.max(1)), size.map(|size| size.bytes),
        NULL, table.map(|_| 0), NULL, NULL, created, NULL, NULL, COLLATION, NULL, "", listed.comment(),
    ]
}

fn tables(context: &SystemContext) -> Vec<Row> {
    let describe = |listed: Listed| {
        [row![CATALOG, listed.database, listed.name, listed.kind()], table_status(&listed, context)].concat()
    };
    Listed::all(context.catalog).map(describe).collect()
}

fn views(context: &SystemContext) -> Vec<Row> {
    let describe = |listed: Listed| {
        let Body::View(view) = listed.body else { return None };
        Some(row![
            CATALOG,
            listed.database,
            listed.name,
            &view.query,
            "NONE",
            "NO",
            NULL,
            "INVOKER",
            CHARACTER_SET,
            COLLATION
        ])
    };
    Listed::all(context.catalog).filter_map(describe).collect()
}

fn columns(context: &SystemContext) -> Vec<Row> {
    let mut rows = Vec::new();
    for listed in Listed::all(context.catalog) {
        rows.extend((1..).zip(listed.columns().iter()).map(|(position, column)| column_row(&listed, position, column)));
    }
    rows
}

#[rustfmt::skip]
fn column_row(listed: &Listed, position: u32, column: &Column) -> Row {
    let data_type = column.data_type;
    // Drivers know a boolean by MySQL's spelling of it.
    let full_type = if data_type == DataType::Boolean { "tinyint(1)".to_owned() } else { render::type_name(data_type) };
    let length = match data_type {
        DataType::Char(length) | DataType::Varchar(length) | DataType::Varbinary(length) => Some(length),
        _ => None,
    };
    let digits = data_type.integer_range().filter(|_| !data_type.is_temporal()).map(|(_, most)| most.ilog10() + 1);
    let scale = digits.map(|_| data_type.scale());
    let is_text = data_type.is_text();
    let key = listed.key_model_of(column).map(short_model_name).unwrap_or_default();
    row![
        CATALOG, listed.database, listed.name, &column.name, position, render::default_text(column),
        yes_or_no(column.nullable), full_type.split('(').next(), length, length, digits, scale,
        (data_type == DataType::DateTime).then_some(6), is_text.then_some(CHARACTER_SET), is_text.then_some(COLLATION),
        &full_type, key, column.fold_name().unwrap_or_default(), "", &column.comment, length.or(digits), scale,
    ]
}

/// `DUP`, `AGG`, `UNI` or `PRI`.
fn short_model_name(model: KeyModel) -> String {
    render::model_name(model)[..3].to_owned()
}

pub(crate) fn keys_type(model: KeyModel) -> &'static str {
    match model {
        KeyModel::Duplicate => "DUP_KEYS",
        KeyModel::Aggregate => "AGG_KEYS",
        KeyModel::Unique => "UNIQUE_KEYS",
        KeyModel::Primary => "PRIMARY_KEYS",
    }
}

pub(crate) fn stored_tables<'a>(context: &SystemContext<'a>) -> impl Iterator<Item = (Listed<'a>, &'a Table)> {
    Listed::all(context.catalog).filter_map(|listed| Some((listed, listed.table()?)))
}

#[rustfmt::skip]
fn partitions(context: &SystemContext) -> Vec<Row> {
    let mut rows = Vec::new();
    for (listed, table) in stored_tables(context) {
        let (definition, sizes) = (&table.definition, Sizes::of(table));
        let method = render::partition_method(&definition.partitioning);
        let expression = method.map(|_| render::partition_expression(definition));
        for (position, partition) in (1..).zip(table.partitions.iter()) {
            let size = sizes.partition(partition.id);
            rows.push(row![
                CATALOG, listed.database, listed.name, &partition.name, NULL, position, NULL, method, NULL,
                expression.as_ref(), NULL, method.map(|_| render::partition_values(definition, &partition.bounds)),
                size.rows, size.bytes / size.rows.max(1), size.bytes,
            ]);
        }
    }
    rows
}

#[rustfmt::skip]
fn tables_config(context: &SystemContext) -> Vec<Row> {
    let describe = |(listed, table): (Listed, &Table)| {
        let definition = &table.definition;
        let schema = &definition.schema;
        let model = keys_type(schema.model);
        let primary_key = if matches!(schema.model, KeyModel::Unique | KeyModel::Primary) { &schema.key[..] } else { &[] };
        let properties: serde_json::Value = render::properties(definition).collect();
        row![
            listed.database, listed.name, ENGINE, model, render::column_list(schema, primary_key),
            render::column_list(schema, definition.partitioning.columns()), render::bucket_columns(definition),
            if definition.distribution == Distribution::Random { "RANDOM" } else { "HASH" }, table.shards.len(),
            render::column_list(schema, &schema.sort_key), properties.to_string(), table.id.0,
        ]
    };
    stored_tables(context).map(describe).collect()
}

/// One row for each column of the key that identifies a row.
pub(crate) fn key_rows(listed: &Listed, describe: impl Fn(&str, u32, &Column) -> Row) -> Vec<Row> {
    let Some((key, columns)) = listed.unique_key() else { return Vec::new() };
    (1..).zip(columns).map(|(position, column)| describe(key, position, column)).collect()
}

/// The columns from `INDEX_NAME` on, which `SHOW INDEX` shares.
pub(crate) fn index_status(key: &str, position: u32, column: &Column) -> Row {
    row![
        key,
        position,
        &column.name,
        "A",
        NULL,
        NULL,
        NULL,
        if column.nullable { "YES" } else { "" },
        "",
        "",
        "",
        "YES"
    ]
}

fn statistics(context: &SystemContext) -> Vec<Row> {
    let describe = |listed: Listed| {
        let place = row![CATALOG, listed.database, listed.name, 0, listed.database];
        key_rows(&listed, |key, position, column| [place.clone(), index_status(key, position, column)].concat())
    };
    Listed::all(context.catalog).flat_map(describe).collect()
}

fn key_column_usage(context: &SystemContext) -> Vec<Row> {
    let describe = |listed @ Listed { database, name, .. }: Listed| {
        key_rows(&listed, |key, position, column| {
            row![CATALOG, database, key, CATALOG, database, name, &column.name, position]
        })
    };
    Listed::all(context.catalog).flat_map(describe).collect()
}

fn table_constraints(context: &SystemContext) -> Vec<Row> {
    let describe = |listed: Listed| {
        let (key, _) = listed.unique_key()?;
        Some(row![CATALOG, listed.database, key, listed.database, listed.name, key.replace("PRIMARY", "PRIMARY KEY")])
    };
    Listed::all(context.catalog).filter_map(describe).collect()
}
