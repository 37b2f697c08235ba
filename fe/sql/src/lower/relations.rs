//! Resolves what `FROM` names: a common table expression, a table, a view or a system table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::logical_expr::TableSource;
use staffa_catalog::state::{Relation, Table, View};
use staffa_common::ids::PartitionId;
use staffa_common::{Error, ErrorKind, Result};
use staffa_parser::sqlparser::ast::{
    Expr, Ident, Query, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, With,
};
use staffa_parser::{TableName, parse_query};
use staffa_schema::{INFORMATION_SCHEMA, SHOW_TABLE, system_table};

use super::Lowerer;
use crate::tables::{StoredTable, memory_table};

const MAX_VIEW_DEPTH: usize = 32;
const MAX_VIEW_USES: usize = 1000;

/// A query's `WITH` clause, which is lowered apart from the query so that each entry sees only earlier ones.
#[derive(Default)]
pub struct CteScope {
    /// Each name as written, and made unique, since the planner lets no entry hide another.
    names: Vec<(String, String)>,
    pub with: Option<With>,
}

fn alias_named(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: Ident::with_quote('`', name), columns: Vec::new(), at: None }
}

impl Lowerer<'_> {
    pub(super) fn open_scope(&mut self, query: &mut Query) -> Result<()> {
        let depth = self.scopes.len();
        self.scopes.push(CteScope::default());
        let Some(mut with) = query.with.take() else { return Ok(()) };
        for cte in &mut with.cte_tables {
            cte.alias.columns.iter_mut().for_each(|column| self.fold_name(&mut column.name));
            let written = cte.alias.name.value.clone();
            if self.scopes[depth].names.iter().any(|(earlier, _)| *earlier == written) {
                return Err(Error::invalid(format!("WITH defines '{written}' twice")));
            }
            cte.alias.name.value = self.unique(&written);
            let name = (written, cte.alias.name.value.clone());
            self.scopes[depth].names.extend(with.recursive.then(|| name.clone()));
            self.walk(&mut cte.query)?;
            self.scopes[depth].names.push(name);
        }
        self.scopes[depth].with = Some(with);
        Ok(())
    }

    pub(super) fn lower_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let (written, alias, partitions, hints) = match factor {
            TableFactor::Table { name, alias, args: None, partitions, with_hints, .. } => {
                (name, alias, partitions, with_hints)
            }
            TableFactor::Derived { alias, .. } | TableFactor::NestedJoin { alias, .. } => {
                alias
                    .iter_mut()
                    .flat_map(|alias| &mut alias.columns)
                    .for_each(|column| self.fold_name(&mut column.name));
                return Ok(());
            }
            other => return Err(Error::unsupported(format!("FROM {other}"))),
        };
        alias.iter_mut().flat_map(|alias| &mut alias.columns).for_each(|column| self.fold_name(&mut column.name));
        let name =
            TableName::from_parts(written.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect())?;
        // The parser refuses hints, so one can only be the mark of the table that a statement changes.
        let (partitions, is_target) = (std::mem::take(partitions), !std::mem::take(hints).is_empty());
        let cte = self.scopes.iter().rev().flat_map(|scope| &scope.names).find(|(written, _)| *written == name.name);
        let refuse_partitions = || match partitions.first() {
            Some(partition) => Err(Error::invalid(format!("'{}' has no partition '{}'", name.name, partition.value))),
            None => Ok(()),
        };
        if let Some((_, unique)) = cte.filter(|_| name.database.is_none() && !is_target) {
            alias.get_or_insert_with(|| alias_named(&name.name));
            *written = vec![Ident::with_quote('`', unique)].into();
            return refuse_partitions();
        }
        let context = self.context;
        let (database, source) = match context.listing.as_ref().filter(|_| name.name == SHOW_TABLE) {
            Some(listing) => (INFORMATION_SCHEMA.to_owned(), self.listed(listing)?),
            None => {
                let database = name.database_or(self.database.as_deref())?.to_owned();
                let source = if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
                    refuse_partitions()?;
                    let unknown =
                        || Error::new(ErrorKind::UnknownTable, format!("Unknown table '{database}.{}'", name.name));
                    self.listed(&system_table(&name.name, &context.system()).ok_or_else(unknown)?)?
                } else {
                    match context.snapshot.relation(&database, &name.name)? {
                        Relation::Table(id) => {
                            self.stored(&database, &name.name, &context.snapshot.tables[id], &partitions, is_target)?
                        }
                        Relation::View(view) => {
                            refuse_partitions()?;
                            let alias = alias.take().unwrap_or_else(|| alias_named(&name.name));
                            *factor = self
                                .expand(view, alias)
                                .map_err(|error| error.at(format!("view '{database}.{}'", name.name)))?;
                            return Ok(());
                        }
                    }
                };
                (database, source)
            }
        };
        let mut registered = name.name;
        if is_target || !partitions.is_empty() {
            alias.get_or_insert_with(|| alias_named(&registered));
            registered = self.unique(&registered);
        }
        *written = vec![Ident::with_quote('`', &database), Ident::with_quote('`', &registered)].into();
        self.lowered.sources.insert(TableReference::partial(database, registered), source);
        Ok(())
    }

    fn listed(&mut self, rows: &RecordBatch) -> Result<Arc<dyn TableSource>> {
        self.lowered.is_transient = true;
        rows.schema().fields().iter().for_each(|field| self.fold_name(&mut Ident::new(field.name())));
        memory_table(rows)
    }

    fn stored(
        &mut self,
        database: &str,
        name: &str,
        table: &Table,
        partitions: &[Ident],
        is_target: bool,
    ) -> Result<Arc<dyn TableSource>> {
        let find = |wanted: &Ident| -> Result<PartitionId> {
            let found = table.partitions.iter().find(|partition| partition.name.eq_ignore_ascii_case(&wanted.value));
            Ok(found
                .ok_or_else(|| Error::invalid(format!("Unknown partition '{}' in table '{name}'", wanted.value)))?
                .id)
        };
        let partitions = (!partitions.is_empty()).then(|| partitions.iter().map(find).collect()).transpose()?;
        self.lowered.is_transient |= partitions.is_some();
        self.lowered.tables.push(table.id);
        Ok(Arc::new(StoredTable::new(database, name, table, partitions, is_target)))
    }

    fn expand(&mut self, view: &View, mut alias: TableAlias) -> Result<TableFactor> {
        self.views_expanded += 1;
        if self.view_depth == MAX_VIEW_DEPTH || self.views_expanded > MAX_VIEW_USES {
            let message =
                format!("views may be nested {MAX_VIEW_DEPTH} deep, and used {MAX_VIEW_USES} times in a query");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        let mut query = parse_query(&view.query)?;
        // A wildcard stands for the columns that it stood for when the view was made.
        if super::select::output_names(&query.body).contains(&None) {
            let columns = view.query_columns.iter().map(|name| Expr::Identifier(Ident::with_quote('`', name)));
            let relation = TableFactor::Derived {
                lateral: false,
                subquery: Box::new(query),
                alias: Some(alias_named("view")),
                sample: None,
            };
            query =
                crate::changes::select(columns.collect(), vec![TableWithJoins { relation, joins: Vec::new() }], None);
        }
        let outer =
            (std::mem::replace(&mut self.database, view.default_database.clone()), std::mem::take(&mut self.scopes));
        self.view_depth += 1;
        self.walk(&mut query)?;
        self.view_depth -= 1;
        (self.database, self.scopes) = outer;
        if alias.columns.is_empty() {
            alias.columns = view.columns.iter().map(|column| TableAliasColumnDef::from_name(&column.name)).collect();
            alias.columns.iter_mut().for_each(|column| self.fold_name(&mut column.name));
        }
        Ok(TableFactor::Derived { lateral: false, subquery: Box::new(query), alias: Some(alias), sample: None })
    }
}
