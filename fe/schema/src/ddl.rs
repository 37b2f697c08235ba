//! Runs DDL. Each statement is one catalog entry, and is finished when it returns.

use std::sync::Arc;

use staffa_catalog::Catalog;
use staffa_catalog::ddl::{Ddl, NewPartition, NewTable, ViewChange};
use staffa_catalog::state::{Table, TableDefinition, View};
use staffa_common::ids::{ColumnId, ViewId};
use staffa_common::partition::Partitioning;
use staffa_common::schema::Column;
use staffa_common::session::ResultColumn;
use staffa_common::time_zone::TimeZone;
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_parser::definition::{TableChange, ViewName};
use staffa_parser::{CreateTable, CreateView, DdlStatement, TableName};

use crate::Variables;
use crate::columns::{ColumnFinder, altered_schema, column_of, definitions_of_result};
use crate::names::{check_name, check_writable, writable_database};
use crate::partitions::{PartitionPlanner, is_automatic};
use crate::properties::{check_properties, set_properties};
use crate::resource_groups::change_group;
use crate::tables::new_table;
use crate::views::{find_view, view_of_table};

/// `query_columns` describes the result of the statement's query, if it has one.
pub fn define_table(
    catalog: &Catalog,
    mut statement: CreateTable,
    query_columns: Option<Vec<ResultColumn>>,
    current_database: Option<&str>,
) -> Result<NewTable> {
    let database = writable_database(&statement.name, current_database)?;
    if let Some(result) = query_columns {
        statement.columns = definitions_of_result(result, std::mem::take(&mut statement.column_names))?;
    }
    new_table(database, statement, cluster_zone(catalog))
}

pub async fn create_table(catalog: &Catalog, table: NewTable, if_not_exists: bool) -> Result<()> {
    create(catalog, Ddl::CreateTable(table), if_not_exists).await
}

/// `columns` describes the result of the view's query.
pub async fn create_view(
    catalog: &Catalog,
    statement: CreateView,
    columns: Vec<ResultColumn>,
    current_database: Option<&str>,
) -> Result<()> {
    let database = writable_database(&statement.name, current_database)?;
    let name = statement.name.name;
    if statement.alter {
        catalog.snapshot().await?.relation(&database, &name)?;
    }
    let (names, comments): (Vec<_>, Vec<_>) = statement.columns.into_iter().unzip();
    let mut comments = comments.into_iter();
    let query_columns = columns.iter().map(|column| column.name.clone()).collect();
    let mut view_columns = Vec::new();
    for (id, definition) in (0..).map(ColumnId).zip(definitions_of_result(columns, names)?) {
        let column = column_of(&definition, id, TimeZone::UTC)?;
        view_columns.push(Column { comment: comments.next().unwrap_or_default(), ..column });
    }
    ColumnFinder::new(&view_columns)?;
    let view = View {
        query: statement.query_text,
        default_database: current_database.map(str::to_owned),
        query_columns,
        columns: view_columns,
        comment: statement.comment,
    };
    let ddl = Ddl::CreateView { database, name, view, replace: statement.or_replace };
    create(catalog, ddl, statement.if_not_exists).await
}

pub async fn run_ddl(
    catalog: &Catalog,
    statement: DdlStatement,
    current_database: Option<&str>,
    current_user: &str,
) -> Result<()> {
    let database_of = |table: &TableName| writable_database(table, current_database);
    match statement {
        DdlStatement::CreateDatabase { name, if_not_exists, properties } => {
            check_name("database", &name)?;
            check_writable(&name)?;
            check_properties(&properties)?;
            // A client that logs in to `a.b` means catalog `a`.
            if name.contains('.') {
                return Err(Error::invalid(format!("Incorrect database name '{name}': it cannot hold a period")));
            }
            create(catalog, Ddl::CreateDatabase { name }, if_not_exists).await
        }
        DdlStatement::DropDatabase { name, if_exists } => {
            check_writable(&name)?;
            unless_missing(catalog.alter(Ddl::DropDatabase { name }).await, if_exists)
        }
        DdlStatement::CreateTableLike { name, if_not_exists, source } => {
            let source = find_table(catalog, source.database_or(current_database)?, &source.name).await?;
            let table = table_like(&source, database_of(&name)?, name.name);
            create_table(catalog, table, if_not_exists).await
        }
        DdlStatement::DropTable { name, if_exists } => {
            let ddl = Ddl::DropTable { database: database_of(&name)?, name: name.name };
            unless_missing(catalog.alter(ddl).await, if_exists)
        }
        DdlStatement::DropView { name, if_exists } => {
            let ddl = Ddl::DropView { database: database_of(&name)?, name: name.name };
            unless_missing(catalog.alter(ddl).await, if_exists)
        }
        DdlStatement::DropMaterializedView { name, if_exists } => {
            let dropped = change_view(catalog, &name, current_database, |id| ViewChange::Drop(vec![id])).await;
            unless_missing(dropped, if_exists)
        }
        DdlStatement::RenameMaterializedView { name, to } => {
            check_name("view", &to)?;
            change_view(catalog, &name, current_database, |id| ViewChange::Rename(id, to)).await
        }
        DdlStatement::Truncate { table, partitions } => {
            let table = find_table(catalog, &database_of(&table)?, &table.name).await?.id;
            catalog.alter(Ddl::Truncate { table, partitions }).await
        }
        DdlStatement::AlterTable { table, change } => {
            alter_table(catalog, database_of(&table)?, table.name, change).await
        }
        DdlStatement::ResourceGroup { name, change } => change_group(catalog, name, change).await,
        DdlStatement::SetPassword { user, password } => {
            catalog.alter(Ddl::SetPassword { user: user.unwrap_or_else(|| current_user.to_owned()), password }).await
        }
    }
}

async fn change_view(
    catalog: &Catalog,
    name: &ViewName,
    current_database: Option<&str>,
    change: impl FnOnce(ViewId) -> ViewChange,
) -> Result<()> {
    let snapshot = catalog.snapshot().await?;
    let found = find_view(&snapshot, name, current_database)?;
    catalog.alter(found.change(change(found.view.derivation.id))).await
}

async fn alter_table(catalog: &Catalog, database: String, name: String, change: TableChange) -> Result<()> {
    let current = || find_table(catalog, &database, &name);
    match change {
        TableChange::Rename(to) => {
            if writable_database(&to, Some(&database))? != database {
                return Err(Error::unsupported("moving a table to another database"));
            }
            catalog.alter(Ddl::Rename { database, from: name, to: to.name }).await
        }
        // A conflict means that another change came first, so this one is made again on top of it.
        TableChange::Columns(changes) => loop {
            let table = current().await?;
            let schema = altered_schema(&table, &changes, cluster_zone(catalog), catalog.now_micros())?;
            match catalog.alter(Ddl::SetSchema { table: table.id, schema }).await {
                Err(error) if error.kind == ErrorKind::Conflict => {}
                outcome => return outcome,
            }
        },
        TableChange::AddPartitions(definition) => {
            let table = current().await?;
            let planner = PartitionPlanner::new(&table.definition, &table.partitions, cluster_zone(catalog));
            let added =
                catalog.alter(Ddl::AddPartitions { table: table.id, partitions: planner.plan(&[definition])? }).await;
            // Bounds that are taken stay taken, so the client must not be told to try again.
            added.map_err(|error| if error.kind == ErrorKind::Conflict { Error::invalid(error) } else { error })
        }
        TableChange::DropPartition { name: partition, if_exists } => {
            let table = current().await?;
            if if_exists && table.partitions_named(std::slice::from_ref(&partition)).is_err() {
                return Ok(());
            }
            catalog.alter(Ddl::DropPartition { table: table.id, name: partition }).await
        }
        TableChange::DropRollups(names) => {
            let table = current().await?;
            let ids = names.iter().map(|name| Ok(view_of_table(&table, name)?.derivation.id));
            let change = ViewChange::Drop(ids.collect::<Result<_>>()?);
            catalog.alter(Ddl::ChangeViews { database, table: table.id, change }).await
        }
        TableChange::SetProperties(properties) => set_properties(catalog, current().await?.id, properties).await,
        TableChange::IndexHint(columns) => {
            let table = current().await?;
            let finder = ColumnFinder::new(&table.definition.schema.columns)?;
            columns.iter().try_for_each(|column| finder.find(column, "an index").map(drop))
        }
    }
}

fn table_like(source: &Table, database: String, name: String) -> NewTable {
    let mut definition = TableDefinition::clone(&source.definition);
    Arc::make_mut(&mut definition.schema).columns.iter_mut().for_each(|column| column.backfill = Value::Null);
    let is_declared = definition.partitioning != Partitioning::None && !is_automatic(&definition.partitioning);
    let partitions = source.partitions.iter().filter(|_| is_declared);
    let partitions =
        partitions.map(|old| NewPartition { name: old.name.clone(), bounds: old.bounds.clone() }).collect();
    NewTable { database, name, definition, partitions, buckets: Some(source.shards.len() as u32) }
}

async fn find_table(catalog: &Catalog, database: &str, name: &str) -> Result<Arc<Table>> {
    catalog.snapshot().await?.table(database, name).cloned()
}

/// Definitions mean the same whoever makes them, so they never use the session's zone.
fn cluster_zone(catalog: &Catalog) -> TimeZone {
    Variables::new(&catalog.current()).time_zone()
}

async fn create(catalog: &Catalog, ddl: Ddl, if_not_exists: bool) -> Result<()> {
    match catalog.alter(ddl).await {
        Err(Error { kind: ErrorKind::DatabaseExists | ErrorKind::TableExists, .. }) if if_not_exists => Ok(()),
        outcome => outcome,
    }
}

fn unless_missing(outcome: Result<()>, if_exists: bool) -> Result<()> {
    match outcome {
        Err(Error { kind: ErrorKind::UnknownDatabase | ErrorKind::UnknownTable, .. }) if if_exists => Ok(()),
        outcome => outcome,
    }
}
