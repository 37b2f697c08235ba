//! Binds what `FROM` names: a common table expression, a table, a view or a system table.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{LogicalPlanBuilder, TableSource};
use staffa_catalog::state::{Relation as Stored, Table, View};
use staffa_common::session::{ColumnOrigin, ResultColumn};
use staffa_common::{DataType, ErrorKind};
use staffa_exec::{from_datafusion, to_datafusion};
use staffa_parser::sqlparser::ast::{self, Ident, ObjectName, TableFactor};
use staffa_parser::{TableName, parse_query};
use staffa_schema::{INFORMATION_SCHEMA, SHOW_TABLE, system_table, view_query};

use super::names::{Named, Relation, find};
use super::{Binder, OPERATOR_SIZE, columns_of, error, invalid, unsupported};
use crate::tables::{ROW_ADDRESS, StoredTable, memory_table};

#[derive(Clone)]
pub struct Cte {
    pub name: String,
    pub meaning: Meaning,
}

#[derive(Clone)]
pub enum Meaning {
    /// Bound anew at each use, where it sees only the queries that enclose its definition.
    Query { definition: Rc<ast::Cte>, is_recursive: bool, enclosing: usize },
    /// Within its own step, the rows of the step before. The first branch may not read them.
    Previous { rows: Option<Previous>, uses: Rc<Cell<usize>> },
}

#[derive(Clone)]
pub struct Previous {
    pub source: Arc<dyn TableSource>,
    pub columns: Vec<ResultColumn>,
}

pub fn computed_column(name: &str, data_type: DataType) -> ResultColumn {
    ResultColumn { name: name.to_owned(), data_type, nullable: true, origin: None }
}

pub fn table_name(name: &ObjectName) -> Result<TableName> {
    TableName::from_parts(name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect())
        .map_err(to_datafusion)
}

impl Binder<'_> {
    pub(super) fn factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        self.grow(OPERATOR_SIZE)?;
        let (mut relation, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                partitions,
                with_hints,
                with_ordinality: false,
                version: None,
                ..
            } => {
                // The parser refuses hints, so one can only be the mark of the table that a statement changes.
                (self.table(&table_name(name)?, partitions, !with_hints.is_empty())?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, .. } => {
                let mut relation = self.query(subquery)?;
                relation.name_as(None, None);
                (relation, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => (self.joined(table_with_joins)?, alias),
            TableFactor::Derived { .. } => return Err(unsupported("LATERAL")),
            other => return Err(unsupported(format!("FROM {other}"))),
        };
        alias.iter().try_for_each(|alias| relation.alias(alias))?;
        Ok(relation)
    }

    fn table(&mut self, name: &TableName, partitions: &[Ident], is_target: bool) -> Result<Relation> {
        let context = self.context;
        let cte =
            self.ctes.iter().rposition(|cte| cte.name == name.name).filter(|_| name.database.is_none() && !is_target);
        let (mut relation, database) = match (cte, context.listing.as_ref().filter(|_| name.name == SHOW_TABLE)) {
            (Some(index), _) => (self.cte(index)?, None),
            (_, Some(listing)) => (self.listed(listing)?, None),
            _ => {
                let database = name.database_or(self.database.as_deref()).map_err(to_datafusion)?.to_owned();
                let full_name = format!("{database}.{}", name.name);
                let relation = if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
                    let unknown = || error(ErrorKind::UnknownTable, format!("Unknown table '{full_name}'"));
                    self.listed(&system_table(&name.name, &context.system()).ok_or_else(unknown)?)?
                } else if let Some((table, view)) = context.snapshot.materialized_view(&database, &name.name) {
                    // Its query is answered from it, unless something cheaper can.
                    let names: Vec<_> = view.columns.iter().map(|column| column.name.clone()).collect();
                    self.stored_query(
                        &view_query(&context.snapshot, &database, table, view),
                        Some(database.clone()),
                        &names,
                    )?
                } else {
                    match context.snapshot.relation(&database, &name.name).map_err(to_datafusion)? {
                        Stored::Table(id) => {
                            let origin = ColumnOrigin { database, table: name.name.clone() };
                            return self.stored(origin, &context.snapshot.tables[id], partitions, is_target);
                        }
                        Stored::Materialized(_) => {
                            return Err(error(ErrorKind::UnknownTable, format!("Unknown table '{full_name}'")));
                        }
                        Stored::View(view) => self.view(view).map_err(|inner| match from_datafusion(inner) {
                            // Naming each view of a cycle would repeat it hundreds of times.
                            inner if inner.kind == ErrorKind::LimitExceeded => to_datafusion(inner),
                            inner => to_datafusion(inner.at(format!("view '{full_name}'"))),
                        })?,
                    }
                };
                (relation, Some(database))
            }
        };
        if let Some(partition) = partitions.first() {
            return Err(invalid(format!("'{}' has no partition '{}'", name.name, partition.value)));
        }
        relation.name_as(database.as_deref(), Some(&name.name));
        Ok(relation)
    }

    pub(super) fn scan(
        &mut self,
        name: &str,
        source: Arc<dyn TableSource>,
        columns: Vec<ResultColumn>,
    ) -> Result<Relation> {
        let plan = LogicalPlanBuilder::scan(TableReference::bare(self.unique(name)), source, None)?.build()?;
        let columns =
            columns_of(&plan).into_iter().zip(columns).map(|(expr, described)| Named::new(expr, described)).collect();
        Ok(Relation { plan, columns })
    }

    fn listed(&mut self, rows: &RecordBatch) -> Result<Relation> {
        self.mark_transient();
        let describe = |field: &arrow::datatypes::FieldRef| {
            computed_column(field.name(), DataType::from_arrow(field.data_type()).unwrap_or(DataType::STRING))
        };
        let columns: Vec<_> = rows.schema().fields().iter().map(describe).collect();
        let source = memory_table(rows, self.fields_for(&columns)).map_err(to_datafusion)?;
        self.scan(INFORMATION_SCHEMA, source, columns)
    }

    pub(super) fn fields_for(&mut self, columns: &[ResultColumn]) -> SchemaRef {
        let field = |column: &ResultColumn| Field::new(self.unique(&column.name), column.data_type.arrow(), true);
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }

    fn stored(
        &mut self,
        origin: ColumnOrigin,
        table: &Table,
        partitions: &[Ident],
        is_target: bool,
    ) -> Result<Relation> {
        let find = |wanted: &Ident| {
            let found = table.partitions.iter().find(|partition| partition.name.eq_ignore_ascii_case(&wanted.value));
            found
                .map(|partition| partition.id)
                .ok_or_else(|| invalid(format!("Unknown partition '{}' in table '{}'", wanted.value, origin.table)))
        };
        let partitions = (!partitions.is_empty()).then(|| partitions.iter().map(find).collect()).transpose()?;
        if partitions.is_some() {
            self.mark_transient();
        }
        self.tables.push(table.id);
        let columns = table.definition.schema.columns.iter().map(|column| ResultColumn {
            nullable: column.nullable,
            origin: Some(origin.clone()),
            ..computed_column(&column.name, column.data_type)
        });
        let columns: Vec<_> =
            columns.chain(is_target.then(|| computed_column(ROW_ADDRESS, DataType::BigInt))).collect();
        let source = StoredTable::new(
            format!("{}.{}", origin.database, origin.table),
            table,
            partitions,
            self.fields_for(&columns),
        );
        let mut relation = self.scan(&origin.table, Arc::new(source), columns)?;
        self.lifter.iter_mut().for_each(|lifter| lifter.add_columns(table, relation.plan.schema().columns()));
        relation.name_as(Some(&origin.database), Some(&origin.table));
        Ok(relation)
    }

    fn view(&mut self, view: &View) -> Result<Relation> {
        let mut relation = self.stored_query(&view.query, view.default_database.clone(), &view.query_columns)?;
        relation.columns.iter_mut().zip(&view.columns).for_each(|(column, declared)| column.rename(&declared.name));
        Ok(relation)
    }

    fn stored_query(&mut self, text: &str, database: Option<String>, columns: &[String]) -> Result<Relation> {
        let query = parse_query(text).map_err(to_datafusion)?;
        // Its literals are not the statement's, though they may have the same line and column.
        let outer = (std::mem::replace(&mut self.database, database), self.lifter.take());
        let relation = self.with_only(0, 0, |binder| binder.query(&query));
        (self.database, self.lifter) = outer;
        let mut relation = relation?;
        // A wildcard stands for the columns that it stood for when the view was made.
        if !relation.columns.iter().map(|column| &column.described.name).eq(columns) {
            let gone = |name: &String| error(ErrorKind::UnknownColumn, format!("Unknown column '{name}'"));
            let pick = |name: &String| find(&relation.columns, &[], name)?.cloned().ok_or_else(|| gone(name));
            relation.columns = columns.iter().map(pick).collect::<Result<_>>()?;
        }
        Ok(relation)
    }

    /// Works with only the first `ctes` common table expressions and the outermost `queries` queries in sight.
    fn with_only<T>(&mut self, ctes: usize, queries: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (later, inner) = (self.ctes.split_off(ctes), self.names.split_off(queries));
        let outcome = work(self);
        self.ctes.truncate(ctes);
        self.ctes.extend(later);
        self.names.extend(inner);
        outcome
    }

    fn cte(&mut self, index: usize) -> Result<Relation> {
        let Cte { name, meaning } = self.ctes[index].clone();
        match meaning {
            Meaning::Query { definition, is_recursive, enclosing } => self.with_only(index, enclosing, |binder| {
                let mut relation =
                    if is_recursive { binder.recursive(&definition)? } else { binder.query(&definition.query)? };
                relation.alias(&definition.alias).map(|()| relation)
            }),
            Meaning::Previous { rows: Some(Previous { source, columns }), uses } if uses.replace(1) == 0 => {
                self.scan(&name, source, columns)
            }
            Meaning::Previous { .. } => Err(unsupported(format!(
                "reading the recursive '{name}' more than once, or outside the last branch of its UNION,"
            ))),
        }
    }
}
