//! What `SHOW`, `DESC` and information_schema say of materialized views and rollups.

use staffa_catalog::state::{CatalogState, Table, ViewState};
use staffa_common::schema::{Column, KeyModel};
use staffa_common::view::MaterializedView;
use staffa_parser::quote_name;

use crate::information_schema::{keys_type, stored_tables};
use crate::relations::{Listed, Size};
use crate::rows::{NULL, Row, row, yes_or_no};
use crate::views::{FoundView, view_query};
use crate::{SystemContext, ViewProposal, render};

/// StarRocks' name for a view that commits with its table.
const REFRESH_TYPE: &str = "ROLLUP";

/// The views of those of `relations` that are tables, each with its table's name.
fn views_of<'a>(relations: impl IntoIterator<Item = Listed<'a>>) -> impl Iterator<Item = (&'a str, FoundView<'a>)> {
    let tables = relations.into_iter().filter_map(|listed| Some((listed, listed.table()?)));
    tables.flat_map(|(Listed { database, name, .. }, table)| {
        table.views.iter().map(move |view| (name, FoundView { database, table, view }))
    })
}

/// The columns of both `SHOW MATERIALIZED VIEWS` and information_schema.
#[rustfmt::skip]
pub(crate) fn view_rows<'a>(catalog: &CatalogState, relations: impl IntoIterator<Item = Listed<'a>>) -> Vec<Row> {
    let describe = |(table_name, found): (&str, FoundView)| {
        let FoundView { database, table, view } = found;
        let (state, reason) = match table.view_state(view.derivation.id) {
            ViewState::Active => ("ACTIVE", ""),
            ViewState::Building => ("BUILDING", "it is being built"),
            ViewState::Failed(reason) => ("FAILED", reason),
        };
        let size = Size::of_view(table, view);
        row![
            view.derivation.id.0, database, &view.name, REFRESH_TYPE, reason.is_empty(), reason, NULL, NULL, NULL, NULL,
            NULL, NULL, NULL, NULL, NULL, size.rows, definition(catalog, &found), table_name, state, size.bytes,
        ]
    };
    views_of(relations).map(describe).collect()
}

pub(crate) fn materialized_views(context: &SystemContext) -> Vec<Row> {
    view_rows(context.catalog, stored_tables(context).map(|(listed, _)| listed))
}

pub(crate) fn view_proposals(context: &SystemContext) -> Vec<Row> {
    let describe = |ViewProposal { database, table, ddl, runs, time_spent, table_rows, view_rows, saving }| {
        row![
            database,
            table,
            ddl,
            runs,
            time_spent.as_millis() as u64,
            table_rows,
            view_rows,
            saving.as_millis() as u64
        ]
    };
    context.records.view_proposals().into_iter().map(describe).collect()
}

/// The statement that would make the view again.
pub(crate) fn definition(catalog: &CatalogState, &FoundView { database, table, view }: &FoundView) -> String {
    let name = quote_name(&view.name);
    if view.is_rollup {
        let table = quote_name(catalog.name_in(database, table.id).unwrap_or_default());
        let columns: Vec<_> = view.columns.iter().map(|column| quote_name(&column.name)).collect();
        return format!("ALTER TABLE {table} ADD ROLLUP {name} ({})", columns.join(", "));
    }
    let comment = render::comment_clause(&view.comment).map(|clause| format!(" {clause}")).unwrap_or_default();
    format!("CREATE MATERIALIZED VIEW {name}{comment} AS {}", view_query(catalog, database, table, view))
}

/// A view is built when its statement returns. Scripts that poll find one job for each view, the latest last.
#[rustfmt::skip]
pub(crate) fn view_jobs(relations: Vec<Listed>) -> (&'static str, Vec<Row>) {
    let describe = |(table_name, FoundView { table, view, .. }): (&str, FoundView)| {
        let id = view.derivation.id;
        let (state, message) = match table.view_state(id) {
            ViewState::Active => ("FINISHED", ""),
            ViewState::Building => ("RUNNING", ""),
            ViewState::Failed(reason) => ("CANCELLED", reason),
        };
        row![id.0, table_name, NULL, NULL, table_name, &view.name, id.0, NULL, state, message]
    };
    let mut rows: Vec<_> = views_of(relations).map(describe).collect();
    rows.sort();
    let columns = "JobId:int, TableName, CreateTime:time, FinishedTime:time, BaseIndexName, RollupIndexName, \
        RollupId:int, TransactionId:int, State, Msg, Progress, Timeout:int";
    (columns, rows)
}

/// `DESC table ALL`: the table's columns, then each view's after an empty row.
pub(crate) fn columns_with_views(name: &str, table: &Table) -> (&'static str, Vec<Row>) {
    let section = |name: &str, model: KeyModel, columns: &[Column], is_key: &dyn Fn(&Column) -> bool| {
        let describe = |(position, column): (usize, &Column)| {
            let heading = if position == 0 { row![name, keys_type(model)] } else { row!["", ""] };
            let (data_type, default) = (render::type_name(column.data_type), render::default_text(column));
            let fold = column.fold_name().unwrap_or_default();
            [heading, row![&column.name, data_type, yes_or_no(column.nullable), is_key(column), default, fold]].concat()
        };
        columns.iter().enumerate().map(describe).collect::<Vec<_>>()
    };
    let schema = &table.definition.schema;
    let of_view = |view: &MaterializedView| {
        let model = if view.derivation.is_grouped() { KeyModel::Aggregate } else { KeyModel::Duplicate };
        let own = |column: &Column| schema.position_named(&column.name).map(|position| &schema.columns[position]);
        let is_key = |column: &Column| {
            let id = own(column).map(|own| own.id);
            view.derivation.keys.iter().any(|key| key.column.name == column.name || Some(key.column.id) == id)
        };
        let folded = |column: &Column| Column {
            fold: own(column).filter(|_| view.is_rollup).and_then(|own| own.fold),
            ..column.clone()
        };
        section(&view.name, model, &view.columns.iter().map(folded).collect::<Vec<_>>(), &is_key)
    };
    let base = section(name, schema.model, &schema.columns, &|column| schema.key.contains(&column.id));
    let sections: Vec<_> = std::iter::once(base).chain(table.views.iter().map(of_view)).collect();
    let gap = row!["", "", "", "", "", "", "", ""];
    ("IndexName, IndexKeysType, Field, Type, Null, Key, Default, Extra", sections.join(&gap))
}
