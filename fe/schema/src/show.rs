//! `SHOW` and `DESCRIBE`. The rows are made here, and the query engine filters and orders them.

use arrow::array::RecordBatch;
use staffa_catalog::state::{CatalogState, Table};
use staffa_common::schema::Column;
use staffa_common::{Error, Result};
use staffa_parser::sqlparser::ast::{BinaryOperator, Expr, Ident, Query, SetExpr, Value};
use staffa_parser::{DEFAULT_CATALOG, Show, ShowSubject, TableName, database_or, parse_query, quote_name};

use crate::group_listings::{WORKLOAD_COLUMNS, resource_groups, workload_groups};
use crate::information_schema::{character_sets, collations, engines, index_status, key_rows, processes, table_status};
use crate::relations::{Body, Listed, Sizes, database_names};
use crate::rows::{NULL, Row, batch_of, columns_named, row, yes_or_no};
use crate::variable_list::{CHARACTER_SET, COLLATION};
use crate::views::{FoundView, find_view};
use crate::{Survey, SystemContext, Variables, job_listings, members, render, replicas, view_listings};

/// The name by which a [`ShowPlan`]'s query reads its rows.
pub const SHOW_TABLE: &str = "__show";
/// How much of a statement `SHOW PROCESSLIST` gives without `FULL`.
const BRIEF_STATEMENT_CHARACTERS: usize = 100;

pub struct ShowPlan {
    pub rows: RecordBatch,
    /// If present, the result is this query over `rows`.
    pub query: Option<Query>,
}

pub fn show(statement: Show, context: &SystemContext, survey: &Survey) -> Result<ShowPlan> {
    let Show { subject, like, selection, order_by, limit } = statement;
    let (columns, rows) = listing(&subject, context, survey)?;
    let rows = batch_of(&columns, &rows);
    let like = like.map(|pattern| {
        let pattern = if matches!(subject, ShowSubject::Variables { .. }) { pattern.to_lowercase() } else { pattern };
        let first_text = columns.iter().find(|column| column.data_type.is_text()).expect("each listing has text");
        let name = &columns.iter().find(|column| column.name == "name").unwrap_or(first_text).name;
        Expr::Like {
            negated: false,
            any: false,
            expr: Box::new(Expr::Identifier(Ident::with_quote('`', name))),
            pattern: Box::new(Expr::value(Value::SingleQuotedString(pattern))),
            escape_char: None,
        }
    });
    let both = |left, right| Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) };
    let selection = like.into_iter().chain(selection).reduce(both);
    if selection.is_none() && order_by.is_none() && limit.is_none() {
        return Ok(ShowPlan { rows, query: None });
    }
    let mut query = Query { order_by, limit_clause: limit, ..parse_query(&format!("SELECT * FROM {SHOW_TABLE}"))? };
    if let SetExpr::Select(select) = &mut *query.body {
        select.selection = selection;
    }
    Ok(ShowPlan { rows, query: Some(query) })
}

fn listing<'a>(
    subject: &'a ShowSubject,
    context: &SystemContext<'a>,
    survey: &Survey,
) -> Result<(Vec<Column>, Vec<Row>)> {
    let catalog = context.catalog;
    let stored = |table: &TableName| catalog.table(table.database_or(context.database)?, &table.name);
    let within = |database: &'a Option<String>| {
        Listed::in_database(catalog, database_or(database.as_deref(), context.database)?)
    };
    let (columns, rows) = match subject {
        ShowSubject::Databases => ("Database", database_names(catalog).into_iter().map(|name| row![name]).collect()),
        ShowSubject::Tables { database, full } => {
            let database = database_or(database.as_deref(), context.database)?;
            let mut columns = columns_named(if *full { "Tables_in_, Table_type" } else { "Tables_in_" });
            columns[0].name.push_str(database);
            let relations = Listed::in_database(catalog, database)?;
            return Ok((columns, relations.iter().map(|listed| row![listed.name, listed.kind()]).collect()));
        }
        ShowSubject::TableStatus { database } => {
            let relations = within(database)?;
            let columns = "Name, Engine, Version:int, Row_format, Rows:int, Avg_row_length:int, Data_length:int, \
                Max_data_length:int, Index_length:int, Data_free:int, Auto_increment:int, Create_time:time, \
                Update_time:time, Check_time:time, Collation, Checksum:int, Create_options, Comment";
            (
                columns,
                relations.iter().map(|listed| [row![listed.name], table_status(listed, context)].concat()).collect(),
            )
        }
        ShowSubject::Columns { table, full } => describe(&find(table, context)?, *full),
        ShowSubject::Create(name) => definition(&find(name, context)?, catalog)?,
        ShowSubject::CreateDatabase(name) => {
            Listed::in_database(catalog, name)?;
            ("Database, Create Database", vec![row![name, format!("CREATE DATABASE {}", quote_name(name))]])
        }
        ShowSubject::Partitions(table) => partitions(stored(table)?),
        ShowSubject::Tablets(table) => replicas::tablets(stored(table)?, context),
        ShowSubject::Tablet(id) => replicas::tablet(*id, context)?,
        ShowSubject::Frontends => members::frontends(context, survey),
        ShowSubject::Backends => members::backends(context, survey),
        ShowSubject::Index(table) => {
            let listed = find(table, context)?;
            let columns = "Table, Non_unique:int, Key_name, Seq_in_index:int, Column_name, Collation, Cardinality:int, \
                Sub_part:int, Packed, Null, Index_type, Comment, Index_comment, Visible, Expression";
            let describe = |key: &str, position, column: &Column| {
                [row![listed.name, 0], index_status(key, position, column)].concat()
            };
            (columns, key_rows(&listed, describe))
        }
        ShowSubject::Variables { global: true } => ("Variable_name, Value", Variables::new(catalog).rows()),
        ShowSubject::Variables { global: false } => ("Variable_name, Value", context.variables.rows()),
        ShowSubject::Status => {
            let processes = (context.processes)();
            let running = processes.iter().filter(|process| process.statement.is_some()).count();
            let counts = [("Threads_connected", processes.len()), ("Threads_running", running)];
            ("Variable_name, Value", counts.map(|(name, count)| row![name, count.to_string()]).into())
        }
        ShowSubject::ProcessList { full } => {
            let characters = if *full { usize::MAX } else { BRIEF_STATEMENT_CHARACTERS };
            ("Id:int, User, Host, Db, Command, Time:int, State, Info, ResourceGroup", processes(context, characters))
        }
        // What would be a warning in MySQL is an error here.
        ShowSubject::Warnings => ("Level, Code:int, Message", Vec::new()),
        ShowSubject::Catalogs => {
            ("Catalog, Type, Comment", vec![row![DEFAULT_CATALOG, "Internal", "Staffa's own tables"]])
        }
        ShowSubject::Engines => ("Engine, Support, Comment, Transactions, XA, Savepoints", engines()),
        ShowSubject::Charset => {
            let mut rows = character_sets();
            rows.iter_mut().for_each(|row| row.swap(1, 2));
            ("Charset, Description, Default collation, Maxlen:int", rows)
        }
        ShowSubject::Collation => ("Collation, Charset, Id:int, Default, Compiled, Sortlen:int", collations()),
        ShowSubject::Plugins => ("Name, Status, Type, Library, License", Vec::new()),
        ShowSubject::AlterColumn { database } => column_jobs(&within(database)?),
        ShowSubject::ResourceGroups(name) => resource_groups(name.as_deref(), context)?,
        ShowSubject::WorkloadGroups => (WORKLOAD_COLUMNS, workload_groups(context)),
        ShowSubject::Jobs { kind, database, name, with_stopped } => {
            let database = database_or(database.as_deref(), context.database)?;
            job_listings::shown(*kind, database, name.as_deref(), *with_stopped, context)?
        }
        ShowSubject::ViewJobs { database } => view_listings::view_jobs(within(database)?),
        ShowSubject::MaterializedViews { database } => {
            let columns = "id:int, database_name, name, refresh_type, is_active, inactive_reason, partition_type, \
                task_id:int, task_name, last_refresh_start_time:time, last_refresh_finished_time:time, \
                last_refresh_duration, last_refresh_state, last_refresh_error_code, last_refresh_error_message, \
                rows:int, text, base_table_name, state, data_length:int";
            (columns, view_listings::view_rows(catalog, within(database)?))
        }
        ShowSubject::CreateMaterializedView(name) => {
            view_definition(&find_view(catalog, name, context.database)?, catalog)
        }
        ShowSubject::ColumnsWithViews(table) => view_listings::columns_with_views(&table.name, stored(table)?),
    };
    Ok((columns_named(columns), rows))
}

fn find<'a>(table: &'a TableName, context: &SystemContext<'a>) -> Result<Listed<'a>> {
    Listed::find(context.catalog, table.database_or(context.database)?, &table.name)
}

fn describe(listed: &Listed, full: bool) -> (&'static str, Vec<Row>) {
    let describe_column = |column: &Column| {
        let collation = if full { row![column.data_type.is_text().then_some(COLLATION)] } else { Vec::new() };
        let is_key = listed.key_model_of(column).is_some().to_string();
        let fold = column.fold_name().unwrap_or_default();
        let rest = row![yes_or_no(column.nullable), is_key, render::default_text(column), fold, "", &column.comment];
        [row![&column.name, render::type_name(column.data_type)], collation, rest].concat()
    };
    let columns = match full {
        true => "Field, Type, Collation, Null, Key, Default, Extra, Privileges, Comment",
        false => "Field, Type, Null, Key, Default, Extra",
    };
    (columns, listed.columns().iter().map(describe_column).collect())
}

fn view_definition(found: &FoundView, catalog: &CatalogState) -> (&'static str, Vec<Row>) {
    let rows = vec![row![&found.view.name, view_listings::definition(catalog, found)]];
    ("Materialized View, Create Materialized View", rows)
}

fn definition(listed: &Listed, catalog: &CatalogState) -> Result<(&'static str, Vec<Row>)> {
    let name = listed.name;
    match listed.body {
        Body::Table(table) => Ok(("Table, Create Table", vec![row![name, render::create_table_text(name, table)]])),
        Body::View(view) => {
            let rows = vec![row![name, render::create_view_text(name, view), CHARACTER_SET, COLLATION]];
            Ok(("View, Create View, character_set_client, collation_connection", rows))
        }
        Body::Materialized(table, view) => {
            Ok(view_definition(&FoundView { database: listed.database, table, view }, catalog))
        }
        Body::System(_) => Err(Error::unsupported("SHOW CREATE TABLE of a system table")),
    }
}

#[rustfmt::skip]
fn partitions(table: &Table) -> (&'static str, Vec<Row>) {
    let (definition, sizes) = (&table.definition, Sizes::of(table));
    let version = table.shards.iter().map(|shard| shard.manifest.version().0).max();
    let replicas = table.shards.iter().map(|shard| shard.replicas.len()).min();
    let (key, bucket_key) = (render::partition_expression(definition), render::bucket_columns(definition));
    let rows = table.partitions.iter().map(|partition| {
        let (values, size) = (render::partition_values(definition, &partition.bounds), sizes.partition(partition.id));
        row![
            partition.id.0, &partition.name, version, "NORMAL", &key, values, &bucket_key, table.shards.len(), replicas,
            size.bytes, size.rows,
        ]
    });
    let columns = "PartitionId:int, PartitionName, VisibleVersion:int, State, PartitionKey, Range, DistributionKey, \
        Buckets:int, ReplicationNum:int, DataSize:int, RowCount:int";
    (columns, rows.collect())
}

/// A column change is finished when its statement returns. Scripts that poll find each table's latest one.
#[rustfmt::skip]
fn column_jobs(relations: &[Listed]) -> (&'static str, Vec<Row>) {
    let rows = relations.iter().filter_map(|listed| {
        let table = listed.table().filter(|table| table.definition.schema.version > 0)?;
        let (id, name, version) = (table.id.0, listed.name, table.definition.schema.version);
        Some(row![id, name, NULL, NULL, name, id, id, version, NULL, "FINISHED", ""])
    });
    let columns = "JobId:int, TableName, CreateTime:time, FinishTime:time, IndexName, IndexId:int, OriginIndexId:int, \
        SchemaVersion:int, TransactionId:int, State, Msg, Progress, Timeout:int";
    (columns, rows.collect())
}
