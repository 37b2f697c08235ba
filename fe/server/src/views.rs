//! Statements that build materialized views. Each returns once its views answer queries, or leaves none behind.

use staffa_catalog::ddl::{Ddl, ViewChange};
use staffa_common::ids::{TableId, ViewId};
use staffa_common::session::Outcome;
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::definition::Rollup;
use staffa_parser::{BuildViews, CreateTable, TableName};
use staffa_schema::{NewView, find_view};
use staffa_sql::QueryContext;

use crate::frontend::Frontend;
use crate::processes::Running;

/// Takes the context, since its snapshot would pin the files that the build replaces.
pub async fn build(statement: BuildViews, frontend: &Frontend, context: QueryContext, running: &Running) -> Result<()> {
    match statement {
        BuildViews::Create(statement) => {
            let if_not_exists = statement.if_not_exists;
            let view = NewView::of(statement, context.database.as_deref())?;
            match add(vec![view], frontend, context, running).await {
                Err(error) if error.kind == ErrorKind::TableExists && if_not_exists => Ok(()),
                outcome => outcome,
            }
        }
        BuildViews::AddRollups { table, rollups } => add_rollups(&table, rollups, frontend, context, running).await,
        BuildViews::Refresh(name) => {
            let found = find_view(&context.snapshot, &name, context.database.as_deref())?;
            let (table, name) = (found.table.id, found.view.name.clone());
            frontend.catalog.alter(found.change(ViewChange::Renew(found.view.derivation.id))).await?;
            drop(context);
            await_views(frontend, table, &ids_of(frontend, table, &[name]).await?, running).await
        }
    }
}

/// If a rollup cannot be made, the table goes too.
pub async fn create_table(
    mut statement: CreateTable,
    frontend: &Frontend,
    mut context: QueryContext,
    running: &Running,
) -> Result<Outcome> {
    let (name, rollups) = (statement.name.clone(), std::mem::take(&mut statement.rollups));
    let database = name.database_or(context.database.as_deref())?.to_owned();
    // Without IF NOT EXISTS, success means that this statement made the table.
    let if_not_exists = !rollups.is_empty() && std::mem::take(&mut statement.if_not_exists);
    let outcome = match crate::writes::create_table(statement, frontend, &context, running).await {
        Err(error) if error.kind == ErrorKind::TableExists && if_not_exists => {
            return Ok(Outcome::Done { affected_rows: 0, info: String::new() });
        }
        outcome if rollups.is_empty() => return outcome,
        outcome => outcome?,
    };
    context.snapshot = frontend.catalog.snapshot().await?;
    if let Err(error) = add_rollups(&name, rollups, frontend, context, running).await {
        frontend.catalog.alter(Ddl::DropTable { database, name: name.name }).await?;
        return Err(error);
    }
    Ok(outcome)
}

async fn add_rollups(
    name: &TableName,
    rollups: Vec<Rollup>,
    frontend: &Frontend,
    mut context: QueryContext,
    running: &Running,
) -> Result<()> {
    let database = name.database_or(context.database.as_deref())?.to_owned();
    let table = context.snapshot.table(&database, &name.name)?;
    let views = rollups.into_iter().map(|rollup| NewView::of_rollup(rollup, &database, &name.name, table));
    let views = views.collect::<Result<_>>()?;
    context.database = Some(database);
    add(views, frontend, context, running).await
}

/// `new` are views of one table.
async fn add(new: Vec<NewView>, frontend: &Frontend, context: QueryContext, running: &Running) -> Result<()> {
    let (mut database, mut table, mut views) = (String::new(), TableId::default(), Vec::new());
    for view in new {
        let (source, derivation, columns) =
            running.guard(frontend.engine.define_view(view.query.clone(), &context)).await?;
        (database, table) = (view.database.clone(), source);
        views.push(view.derived_by(derivation, columns)?);
    }
    let names: Vec<_> = views.iter().map(|view| view.name.clone()).collect();
    let schema_version = context.snapshot.table_by_id(table)?.definition.schema.version;
    drop(context);
    let alter = |change| frontend.catalog.alter(Ddl::ChangeViews { database: database.clone(), table, change });
    alter(ViewChange::Add { schema_version, views }).await?;
    let ids = ids_of(frontend, table, &names).await?;
    let Err(failure) = await_views(frontend, table, &ids, running).await else { return Ok(()) };
    for id in ids {
        match alter(ViewChange::Drop(vec![id])).await {
            Err(error) if error.kind != ErrorKind::UnknownTable => {
                return Err(error.at(format_args!("{failure}; the view could not be dropped again")));
            }
            _ => {}
        }
    }
    Err(failure)
}

async fn ids_of(frontend: &Frontend, table: TableId, names: &[String]) -> Result<Vec<ViewId>> {
    let snapshot = frontend.catalog.snapshot().await?;
    let table = snapshot.table_by_id(table)?;
    let gone =
        |name| Error::new(ErrorKind::Conflict, format!("another statement dropped or renamed the view '{name}'"));
    names.iter().map(|name| Ok(table.view_named(name).ok_or_else(|| gone(name))?.derivation.id)).collect()
}

async fn await_views(frontend: &Frontend, table: TableId, views: &[ViewId], running: &Running) -> Result<()> {
    for &view in views {
        running.guard(frontend.writer.await_view(table, view)).await?;
    }
    Ok(())
}
