//! Defines materialized views and rollups, and finds them by name. A rollup is a view whose query is written here.

use std::sync::Arc;

use staffa_catalog::ddl::{Ddl, ViewChange};
use staffa_catalog::state::{CatalogState, Table};
use staffa_common::ids::ColumnId;
use staffa_common::schema::{Column, Fold, KeyModel, TableSchema};
use staffa_common::session::ResultColumn;
use staffa_common::view::{Derivation, MaterializedView};
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::definition::{CreateMaterializedView, Rollup, ViewName};
use staffa_parser::sqlparser::ast::Query;
use staffa_parser::{parse_query, quote_name, with_table_named};

use crate::columns::ColumnFinder;
use crate::names::{check_name, writable_database};
use crate::properties::check_properties;

/// A view whose query has not been looked into yet.
pub struct NewView {
    pub database: String,
    pub name: String,
    pub query: Query,
    query_text: String,
    comment: String,
    is_rollup: bool,
}

impl NewView {
    pub fn of(statement: CreateMaterializedView, current_database: Option<&str>) -> Result<Self> {
        let CreateMaterializedView { name, comment, properties, query, query_text, .. } = statement;
        check_properties(&properties)?;
        let database = writable_database(&name, current_database)?;
        Ok(Self { database, name: name.name, query: *query, query_text, comment, is_rollup: false })
    }

    /// The query names the table without its database.
    pub fn of_rollup(rollup: Rollup, database: &str, table_name: &str, table: &Table) -> Result<Self> {
        let Rollup { name, columns, source, mut properties } = rollup;
        check_name("rollup", &name)?;
        if name == table_name {
            return Err(Error::invalid(format!("rollup '{name}' cannot have the name of its table")));
        }
        // It bounds a job in StarRocks and Doris. Here `query_timeout` does.
        properties.retain(|(name, _)| !name.eq_ignore_ascii_case("timeout"));
        check_properties(&properties)?;
        if let Some(source) = source.filter(|source| source != table_name) {
            view_of_table(table, &source)?;
        }
        let query_text = rollup_query(table_name, &table.definition.schema, &columns)
            .map_err(|error| error.at(format_args!("rollup '{name}'")))?;
        let (database, query) = (database.to_owned(), parse_query(&query_text)?);
        Ok(Self { database, name, query, query_text, comment: String::new(), is_rollup: true })
    }

    /// `result` describes the query's columns.
    pub fn derived_by(self, derivation: Derivation, result: Vec<ResultColumn>) -> Result<MaterializedView> {
        let column = |(id, own): (u32, ResultColumn)| Column {
            nullable: own.nullable,
            ..Column::new(ColumnId(id), own.name, own.data_type)
        };
        let columns: Vec<_> = (0..).zip(result).map(column).collect();
        ColumnFinder::new(&columns)?;
        let Self { name, query_text: query, comment, is_rollup, .. } = self;
        Ok(MaterializedView { name, is_rollup, query, columns, comment, derivation: Arc::new(derivation) })
    }
}

fn rollup_query(table: &str, schema: &TableSchema, names: &[String]) -> Result<String> {
    let finder = ColumnFinder::new(&schema.columns)?;
    let columns = names.iter().map(|name| finder.find(name, "ROLLUP")).collect::<Result<Vec<_>>>()?;
    let list = |item: &dyn Fn(&Column) -> Option<String>| {
        columns.iter().filter_map(|column| item(column)).collect::<Vec<_>>().join(", ")
    };
    let table = quote_name(table);
    let keys = list(&|column| column.fold.is_none().then(|| quote_name(&column.name)));
    let replaced = columns.iter().find(|column| matches!(column.fold, Some(Fold::Replace | Fold::ReplaceIfNotNull)));
    if keys.is_empty() {
        return Err(Error::invalid("it needs at least one key column"));
    }
    if let Some(column) = replaced.filter(|_| !schema.key.iter().all(|id| columns.iter().any(|own| own.id == *id))) {
        return Err(Error::invalid(format!("column '{}' is replaced, so every key column is needed", column.name)));
    }
    if schema.model != KeyModel::Aggregate || replaced.is_some() {
        return Ok(format!("SELECT {} FROM {table}", list(&|column| Some(quote_name(&column.name)))));
    }
    let folded = |column: &Column| {
        let name = quote_name(&column.name);
        Some(column.fold_name().map_or(name.clone(), |fold| format!("{}({name}) AS {name}", fold.to_lowercase())))
    };
    Ok(format!("SELECT {} FROM {table} GROUP BY {keys}", list(&folded)))
}

fn unknown_view(name: &str) -> Error {
    Error::new(ErrorKind::UnknownTable, format!("Unknown materialized view or rollup '{name}'"))
}

pub(crate) fn view_of_table<'a>(table: &'a Table, name: &str) -> Result<&'a MaterializedView> {
    table.view_named(name).ok_or_else(|| unknown_view(name))
}

pub struct FoundView<'a> {
    pub database: &'a str,
    pub table: &'a Table,
    pub view: &'a MaterializedView,
}

impl FoundView<'_> {
    pub fn change(&self, change: ViewChange) -> Ddl {
        Ddl::ChangeViews { database: self.database.to_owned(), table: self.table.id, change }
    }
}

pub fn find_view<'a>(catalog: &'a CatalogState, name: &'a ViewName, current: Option<&'a str>) -> Result<FoundView<'a>> {
    let ViewName { view, table } = name;
    if let Some(table) = table {
        let database = table.database_or(view.database.as_deref().or(current))?;
        let table = catalog.table(database, &table.name)?;
        return Ok(FoundView { database, table, view: view_of_table(table, &view.name)? });
    }
    let (database, name) = (view.database_or(current)?, &view.name);
    match catalog.materialized_view(database, name) {
        Some((table, view)) => Ok(FoundView { database, table, view }),
        None if catalog.database(database)?.relations.contains_key(name) => {
            Err(Error::invalid(format!("'{database}.{name}' is not a materialized view")))
        }
        None => Err(unknown_view(&format!("{database}.{name}"))),
    }
}

/// The view's query, with the name that its table has now. A bare name in it is of a table in `database`.
pub fn view_query(catalog: &CatalogState, database: &str, table: &Table, view: &MaterializedView) -> String {
    let renamed = catalog.name_in(database, table.id).and_then(|name| with_table_named(&view.query, name).ok());
    renamed.unwrap_or_else(|| view.query.clone())
}
