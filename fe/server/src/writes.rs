//! `INSERT`, `UPDATE`, `DELETE` and `CREATE TABLE ... AS`. Each is one load, which commits whole or not at all.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use futures::{FutureExt, TryStreamExt};
use roaring::RoaringTreemap;
use staffa_catalog::state::Table;
use staffa_common::ids::{TableId, TxnId};
use staffa_common::manifest::RowAddress;
use staffa_common::schema::{KeyModel, TableSchema};
use staffa_common::session::Outcome;
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_exec::unpack_row_address;
use staffa_parser::sqlparser::ast::{Expr, Ident, Query, SetExpr, Visit, visit_expressions, visit_relations};
use staffa_parser::{CreateTable, Statement, TableName, is_default};
use staffa_sql::{Planned, QueryContext, Target, select_values};
use staffa_txn::{Load, LoadOptions};

use crate::assignment::Assigner;
use crate::frontend::Frontend;
use crate::processes::Running;

/// DDL does not wait for the turn, so a write that holds it can still lose. It runs again this often at most.
const MAX_RERUNS: usize = 16;
/// A longer list gains nothing by sharing a commit.
pub const MAX_POOLED_ROWS: usize = 64;

pub struct Write {
    pub database: String,
    pub name: String,
    pub options: LoadOptions,
    change: Change,
}

enum Change {
    Insert {
        columns: Option<Vec<String>>,
        source: Box<Query>,
    },
    /// Removes the chosen rows. With assignments, it writes their new versions too.
    Rewrite {
        target: Box<Target>,
        assignments: Option<Vec<(String, Expr)>>,
    },
}

/// Where a write's rows come from.
enum Rows<'a> {
    Listed(Vec<&'a [Expr]>),
    Queried(Box<Query>),
}

/// A write's rows, ready to be read.
pub struct Source<'a> {
    listed: Vec<&'a [Expr]>,
    planned: Option<Arc<Planned>>,
    targets: Vec<usize>,
    /// Those that it reads.
    pub tables: Vec<TableId>,
}

fn reads_tables(value: &Expr) -> bool {
    !matches!(value, Expr::Value(_)) && visit_relations(value, |_| ControlFlow::Break(())).is_break()
}

fn any_part(tree: &impl Visit, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(tree, |part| if is_wanted(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

fn position_of(schema: &TableSchema, name: &str) -> Result<usize> {
    schema.position_named(name).ok_or_else(|| Error::new(ErrorKind::UnknownColumn, format!("Unknown column '{name}'")))
}

fn positions_of<'a>(schema: &TableSchema, names: impl Iterator<Item = &'a String>) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let position = position_of(schema, name)?;
        if positions.contains(&position) {
            return Err(Error::invalid(format!("column '{name}' is given twice")));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// The table column that each of an `INSERT`'s values goes to.
pub fn targets_of(schema: &TableSchema, columns: Option<&[String]>) -> Result<Vec<usize>> {
    columns.map_or_else(|| Ok((0..schema.columns.len()).collect()), |names| positions_of(schema, names.iter()))
}

/// The rows of a query that is only `VALUES`.
pub fn listed_rows(source: &Query) -> Option<Vec<&[Expr]>> {
    let is_bare = source.with.is_none() && source.order_by.is_none() && source.limit_clause.is_none();
    let SetExpr::Values(values) = &*source.body else { return None };
    is_bare.then(|| values.rows.iter().map(|row| &row[..]).collect())
}

/// `values` are whole rows, end to end. `None` if they have to go alone.
pub async fn commit_pooled(
    database: &str,
    table: &Arc<Table>,
    values: Vec<Value>,
    frontend: &Frontend,
    context: &QueryContext,
    running: &Running,
) -> Result<Option<Outcome>> {
    let (database, rows) =
        (context.snapshot.database(database)?.id, values.len() / table.definition.schema.columns.len());
    let committed = frontend.writer.commit_pooled(database, table, values, running.interruption()).await?;
    Ok(committed.map(|(label, txn)| committed_as(&label, txn, rows)))
}

fn check_width(values: usize, columns: usize) -> Result<()> {
    if values == columns {
        Ok(())
    } else {
        Err(Error::invalid(format!("Column count doesn't match value count: {columns} columns, {values} values")))
    }
}

impl Write {
    pub fn of(statement: Statement, context: &QueryContext) -> Result<Self> {
        let rewrite = |table: TableName, target, assignments| {
            (table, LoadOptions::default(), Change::Rewrite { target: Box::new(target), assignments })
        };
        let (table, options, change) = match statement {
            Statement::Insert { table, partitions, label, columns, overwrite, source } => (
                table,
                LoadOptions { label, partitions, overwrite, ..LoadOptions::default() },
                Change::Insert { columns, source },
            ),
            Statement::Update { table, alias, assignments, from, selection, with } => rewrite(
                table.clone(),
                Target { table, alias, partitions: Vec::new(), others: from, selection, with },
                Some(assignments),
            ),
            Statement::Delete { table, alias, partitions, using, selection, with } => rewrite(
                table.clone(),
                Target { table, alias, partitions: partitions.unwrap_or_default(), others: using, selection, with },
                None,
            ),
            _ => return Err(Error::internal("the statement writes no rows")),
        };
        Ok(Self {
            database: table.database_or(context.database.as_deref())?.to_owned(),
            name: table.name,
            options,
            change,
        })
    }

    /// The query that finds the rows, for `EXPLAIN`.
    pub fn query(&self, context: &QueryContext) -> Result<Query> {
        match self.rows(&context.snapshot.table(&self.database, &self.name)?.definition.schema)?.0 {
            Rows::Queried(query) => Ok(*query),
            Rows::Listed(_) => Err(Error::unsupported("EXPLAIN of INSERT ... VALUES")),
        }
    }

    /// The rows, and the table column that each of their values goes to. A rewrite's rows start with their address.
    fn rows(&self, schema: &TableSchema) -> Result<(Rows<'_>, Vec<usize>)> {
        match &self.change {
            Change::Insert { columns, source } => {
                let rows = listed_rows(source).map_or_else(|| Rows::Queried(source.clone()), Rows::Listed);
                Ok((rows, targets_of(schema, columns.as_deref())?))
            }
            Change::Rewrite { target, assignments: None } => {
                Ok((Rows::Queried(target.query(Vec::new()).into()), Vec::new()))
            }
            Change::Rewrite { target, assignments: Some(assignments) } => {
                let mut values: Vec<Expr> = schema.columns.iter().map(|column| target.column(&column.name)).collect();
                for (position, (name, value)) in
                    positions_of(schema, assignments.iter().map(|(name, _)| name))?.into_iter().zip(assignments)
                {
                    if schema.model != KeyModel::Duplicate && schema.key.contains(&schema.columns[position].id) {
                        return Err(Error::invalid(format!(
                            "column '{name}' is part of the key, so it cannot be updated"
                        )));
                    }
                    values[position] = value.clone();
                }
                let (targets, values) = values.into_iter().enumerate().filter(|(_, value)| !is_default(value)).unzip();
                Ok((Rows::Queried(target.query(values).into()), targets))
            }
        }
    }

    pub async fn run(&self, frontend: &Frontend, context: QueryContext, running: &Running) -> Result<Outcome> {
        if let Some(outcome) = self.run_pooled(frontend, &context, running).await? {
            return Ok(outcome);
        }
        // Boxed, so that a small insert does not pay for its size.
        self.run_alone(frontend, context, running).boxed().await
    }

    /// Lets a plain `INSERT ... VALUES` share its commit with others. `None` if it has to go alone.
    async fn run_pooled(
        &self,
        frontend: &Frontend,
        context: &QueryContext,
        running: &Running,
    ) -> Result<Option<Outcome>> {
        let (table, writer) = (context.snapshot.table(&self.database, &self.name)?, &frontend.writer);
        let is_plain = self.options == LoadOptions::default() && !self.is_rewrite();
        let (Rows::Listed(listed), targets) = self.rows(&table.definition.schema)? else { return Ok(None) };
        if !is_plain || listed.len() > MAX_POOLED_ROWS || listed.iter().any(|row| row.iter().any(reads_tables)) {
            return Ok(None);
        }
        let mut assigner = Assigner::new(&table.definition.schema, &targets, context);
        let values = running.guard(listed_columns(&listed, &targets, table, &assigner, frontend, context)).await?;
        let rows = assigner.whole_rows(&values, listed.len(), |rows| writer.misplaced(table, rows))?;
        let values =
            (0..listed.len()).flat_map(|row| rows.columns().iter().map(move |own| Value::from_array(own, row)));
        let values = values.collect();
        commit_pooled(&self.database, table, values, frontend, context, running).await
    }

    /// A write that read its table commits only if the table has not changed since. If it has, the write runs
    /// again while other writers wait.
    async fn run_alone(&self, frontend: &Frontend, mut context: QueryContext, running: &Running) -> Result<Outcome> {
        // A commit is never dropped, so that the client learns what became of it.
        let (load, outcome) = running.guard(self.stage(frontend, &context)).await?;
        let table = load.table().id;
        match load.interrupted_by(running.interruption()).commit().await {
            Err(error) if error.kind == ErrorKind::Conflict => {}
            committed => return committed.map(|()| outcome),
        }
        let turn = running.guard(frontend.writer.turn(table)).await?;
        let mut reruns = 0;
        loop {
            reruns += 1;
            context.snapshot = frontend.catalog.snapshot().await?;
            let (load, outcome) = running.guard(self.stage(frontend, &context)).await?;
            if load.table().id != table {
                let message = format!("table '{}' was replaced while it was being written", self.name);
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            match load.interrupted_by(running.interruption()).commit_in_turn(&turn).await {
                Err(error) if error.kind == ErrorKind::Conflict && reruns < MAX_RERUNS => {}
                committed => return committed.map(|()| outcome),
            }
        }
    }

    pub fn is_rewrite(&self) -> bool {
        matches!(self.change, Change::Rewrite { .. })
    }

    /// The columns that an `UPDATE` sets.
    pub fn assigned(&self) -> impl Iterator<Item = &String> {
        let assignments =
            if let Change::Rewrite { assignments, .. } = &self.change { assignments.as_deref() } else { None };
        assignments.into_iter().flatten().map(|(name, _)| name)
    }

    /// Whether this is an `UPDATE` or `DELETE` that chooses each row by itself, and by no value that `earlier` wrote.
    pub fn is_blind_to<'a>(&self, earlier: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let Change::Rewrite { target, assignments } = &self.change else { return false };
        let is_assigned =
            |name: &Ident| earlier.clone().flat_map(Self::assigned).any(|own| own.eq_ignore_ascii_case(&name.value));
        let reads_assigned = any_part(&target.selection, |part| match part {
            Expr::Identifier(name) => is_assigned(name),
            Expr::CompoundIdentifier(names) => names.iter().any(is_assigned),
            _ => false,
        });
        let mut values = target.selection.iter().chain(assignments.iter().flatten().map(|(_, value)| value));
        let reads_others = !target.others.is_empty() || values.any(reads_tables);
        !reads_assigned && !reads_others && earlier.clone().all(Self::is_rewrite)
    }

    async fn stage(&self, frontend: &Frontend, context: &QueryContext) -> Result<(Load, Outcome)> {
        let source = self.source(frontend, context).await?;
        let reads_table = source.tables.contains(&context.snapshot.table(&self.database, &self.name)?.id);
        let options = LoadOptions { reads_table, ..self.options.clone() };
        let mut load = frontend.writer.begin(&context.snapshot, &self.database, &self.name, options).await?;
        let affected = self.write(source, &mut load, &mut RoaringTreemap::new(), frontend, context).await?;
        Ok(staged(load, affected))
    }

    pub async fn source(&self, frontend: &Frontend, context: &QueryContext) -> Result<Source<'_>> {
        Ok(match self.rows(&context.snapshot.table(&self.database, &self.name)?.definition.schema)? {
            (Rows::Listed(listed), targets) => {
                let mut tables = Vec::new();
                for row in &listed {
                    for value in row.iter() {
                        if reads_tables(value) {
                            let planned = frontend.engine.plan(select_values(vec![value.clone()]), context).await?;
                            tables.extend_from_slice(&planned.tables);
                        }
                    }
                }
                Source { listed, planned: None, targets, tables }
            }
            (Rows::Queried(query), targets) => {
                let planned = frontend.engine.plan(*query, context).await?;
                Source { listed: Vec::new(), tables: planned.tables.to_vec(), planned: Some(planned), targets }
            }
        })
    }

    /// Returns the number of rows affected. Rows whose addresses are in `removed` are passed over, and others are added.
    pub async fn write(
        &self,
        source: Source<'_>,
        load: &mut Load,
        removed: &mut RoaringTreemap,
        frontend: &Frontend,
        context: &QueryContext,
    ) -> Result<usize> {
        let (Source { listed, planned, targets, .. }, table) = (source, load.table().clone());
        let mut assigner = Assigner::new(&table.definition.schema, &targets, context);
        let Some(planned) = planned else {
            let values = listed_columns(&listed, &targets, &table, &assigner, frontend, context).await?;
            return assigner.write(&values, listed.len(), load).await.map(|()| assigner.rows);
        };
        check_width(planned.columns.len() - usize::from(self.is_rewrite()), targets.len())?;
        let (mut batches, removed_before) = (frontend.engine.run(planned, context), removed.len());
        while let Some(mut batch) = batches.try_next().await? {
            if self.is_rewrite() {
                batch = remove_rows(batch, removed, load).await?;
            }
            if batch.num_rows() > 0 && !matches!(self.change, Change::Rewrite { assignments: None, .. }) {
                assigner.write(batch.columns(), batch.num_rows(), load).await?;
            }
        }
        Ok(if self.is_rewrite() { (removed.len() - removed_before) as usize } else { assigner.rows })
    }
}

fn committed_as(label: &str, txn: TxnId, affected: usize) -> Outcome {
    Outcome::Done {
        affected_rows: affected as u64,
        info: format!("{{'label':'{label}', 'status':'VISIBLE', 'txnId':'{txn}'}}"),
    }
}

/// The load, and what the client is told if it commits.
fn staged(load: Load, affected: usize) -> (Load, Outcome) {
    let outcome = committed_as(load.label(), load.txn(), affected);
    (load, outcome)
}

/// Deletes the rows that the first column addresses, and gives their other columns. A join may find a row more than
/// once, and only the first time counts.
async fn remove_rows(batch: RecordBatch, removed: &mut RoaringTreemap, load: &mut Load) -> Result<RecordBatch> {
    let is_new =
        batch.column(0).as_primitive::<Int64Type>().values().iter().map(|&address| removed.insert(address as u64));
    let mut batch = filter_record_batch(&batch, &is_new.collect::<BooleanArray>())?;
    let addresses = take_addresses(&mut batch, load.table());
    load.delete_rows(addresses).await?;
    Ok(batch)
}

/// Takes the first column out of the rows that a [`Target`]'s query found.
pub fn take_addresses(batch: &mut RecordBatch, table: &Table) -> Vec<RowAddress> {
    let address = |&packed: &i64| {
        let (bucket, part, row) = unpack_row_address(packed);
        RowAddress { shard: table.shards[bucket].manifest.id, part, row }
    };
    batch.remove_column(0).as_primitive::<Int64Type>().values().iter().map(address).collect()
}

async fn listed_columns(
    rows: &[&[Expr]],
    targets: &[usize],
    table: &Table,
    assigner: &Assigner<'_>,
    frontend: &Frontend,
    context: &QueryContext,
) -> Result<Vec<arrow::array::ArrayRef>> {
    for (number, row) in (1..).zip(rows) {
        check_width(row.len(), targets.len()).map_err(|error| error.at(format!("row {number}")))?;
    }
    let mut columns = Vec::new();
    for (position, &target) in targets.iter().enumerate() {
        let cells = rows.iter().map(|row| &row[position]);
        let mut given = frontend
            .engine
            .evaluate(cells.clone().filter(|cell| !is_default(cell)).cloned().collect(), context)
            .await?
            .into_iter();
        let value = |cell| match (!is_default(cell)).then(|| given.next()).flatten() {
            Some(value) => Ok(value),
            None => assigner.default_of(&table.definition.schema.columns[target]),
        };
        columns.push(assigner.cells(position, &cells.map(value).collect::<Result<Vec<_>>>()?)?);
    }
    Ok(columns)
}

/// With a query, the table and its rows appear together or not at all.
pub async fn create_table(
    mut statement: CreateTable,
    frontend: &Frontend,
    context: &QueryContext,
    running: &Running,
) -> Result<Outcome> {
    let (if_not_exists, source) = (statement.if_not_exists, statement.query.take());
    let define =
        |columns| staffa_schema::define_table(&frontend.catalog, statement, columns, context.database.as_deref());
    let no_rows = Outcome::Done { affected_rows: 0, info: String::new() };
    let Some(source) = source else {
        return staffa_schema::create_table(&frontend.catalog, define(None)?, if_not_exists).await.map(|()| no_rows);
    };
    let stage = async {
        let planned = frontend.engine.plan(*source, context).await?;
        let mut load = frontend.writer.begin_new_table(define(Some(planned.columns.to_vec()))?).await?;
        let schema = load.table().definition.schema.clone();
        let targets: Vec<_> = (0..schema.columns.len()).collect();
        let mut assigner = Assigner::new(&schema, &targets, context);
        let mut batches = frontend.engine.run(planned, context);
        while let Some(batch) = batches.try_next().await? {
            assigner.write(batch.columns(), batch.num_rows(), &mut load).await?;
        }
        Ok(staged(load, assigner.rows))
    };
    let created = match running.guard(stage).await {
        Ok((load, outcome)) => load.interrupted_by(running.interruption()).commit().await.map(|()| outcome),
        Err(error) => Err(error),
    };
    match created {
        Err(error) if error.kind == ErrorKind::TableExists && if_not_exists => Ok(no_rows),
        created => created,
    }
}
