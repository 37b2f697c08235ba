//! What a column's name means: a column of `FROM`, an alias of the select list, or a column of an enclosing query.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use staffa_common::ErrorKind;
use staffa_common::session::ResultColumn;
use staffa_parser::DEFAULT_CATALOG;
use staffa_parser::sqlparser::ast::{self, Ident, TableAlias};

use super::{Binder, error, invalid};

/// Rows, and the names by which a query can read them.
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Named>,
}

#[derive(Clone)]
pub struct Named {
    pub expr: Expr,
    pub described: ResultColumn,
    /// The name in lower case.
    pub key: String,
    pub database: Option<String>,
    pub table: Option<String>,
    /// One side's key of a join with `USING`, which only its table's name reaches.
    pub is_hidden: bool,
}

/// Which wins when a name is both a column and an alias.
#[derive(Clone, Default)]
pub enum Preference {
    #[default]
    Column,
    /// The alias, unless the column is one of these group keys.
    AliasOverUngrouped(Vec<Expr>),
}

#[derive(Default)]
pub struct Names {
    pub columns: Vec<Named>,
    schema: Option<DFSchemaRef>,
    pub aliases: Vec<Named>,
    pub preference: Preference,
    pub windows: HashMap<String, ast::WindowSpec>,
    /// The subqueries so far, so that one written twice is the same expression both times.
    pub subqueries: Vec<(ast::Expr, Expr)>,
}

impl Named {
    pub fn new(expr: Expr, described: ResultColumn) -> Self {
        Self { expr, key: described.name.to_lowercase(), described, database: None, table: None, is_hidden: false }
    }

    pub fn rename(&mut self, name: &str) {
        (self.described.name, self.key) = (name.to_owned(), name.to_lowercase());
    }

    /// `qualifier` is a table, after its database and catalog if they were written.
    pub fn is_under(&self, qualifier: &[Ident]) -> bool {
        let is = |own: &Option<String>, written: &Ident| own.as_ref() == Some(&written.value);
        match qualifier {
            [] => !self.is_hidden,
            [table] => is(&self.table, table),
            [database, table] => is(&self.database, database) && is(&self.table, table),
            [catalog, rest @ ..] => {
                rest.len() == 2 && catalog.value.eq_ignore_ascii_case(DEFAULT_CATALOG) && self.is_under(rest)
            }
        }
    }
}

impl Relation {
    /// Puts the columns under one table's name.
    pub fn name_as(&mut self, database: Option<&str>, table: Option<&str>) {
        self.columns.retain(|column| !column.is_hidden);
        for column in &mut self.columns {
            (column.database, column.table) = (database.map(str::to_owned), table.map(str::to_owned));
        }
    }

    pub fn alias(&mut self, alias: &TableAlias) -> Result<()> {
        self.name_as(None, Some(&alias.name.value));
        if !alias.columns.is_empty() && alias.columns.len() != self.columns.len() {
            let (name, given, has) = (&alias.name.value, alias.columns.len(), self.columns.len());
            return Err(invalid(format!("'{name}' has {has} columns, but {given} names are given")));
        }
        self.columns.iter_mut().zip(&alias.columns).for_each(|(column, name)| column.rename(&name.name.value));
        Ok(())
    }
}

/// The one column that a name picks among `columns`, if any.
pub fn find<'a>(columns: &'a [Named], qualifier: &[Ident], name: &str) -> Result<Option<&'a Named>> {
    let key = name.to_lowercase();
    let mut matches = columns.iter().filter(|column| column.key == key && column.is_under(qualifier));
    let first = matches.next();
    match first {
        Some(first) if matches.any(|other| other.expr != first.expr) => {
            Err(invalid(format!("Column '{name}' is ambiguous")))
        }
        _ => Ok(first),
    }
}

impl Names {
    fn find(&self, qualifier: &[Ident], name: &str) -> Result<Option<&Named>> {
        let alias = || if qualifier.is_empty() { find(&self.aliases, &[], name) } else { Ok(None) };
        match (find(&self.columns, qualifier, name), &self.preference) {
            (Ok(Some(column)), Preference::Column) => Ok(Some(column)),
            (Ok(Some(column)), Preference::AliasOverUngrouped(keys)) if keys.contains(&column.expr) => Ok(Some(column)),
            (column, _) => alias()?.map_or(column, |alias| Ok(Some(alias))),
        }
    }
}

impl Binder<'_> {
    pub(super) fn names(&mut self) -> &mut Names {
        self.names.last_mut().expect("expressions are bound within a query")
    }

    /// Binds expressions that read `relation`.
    pub(super) fn reading<T>(&mut self, relation: &Relation, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.names.push(Names {
            columns: relation.columns.clone(),
            schema: Some(relation.plan.schema().clone()),
            ..Names::default()
        });
        let outcome = self.over(relation.plan.clone(), work);
        self.names.pop();
        Ok(outcome?.0)
    }

    /// The column of this query that `parts` names, if it has one.
    pub(super) fn own_column(&self, parts: &[Ident]) -> Result<Option<&Named>> {
        let Some(((name, qualifier), names)) = parts.split_last().zip(self.names.last()) else { return Ok(None) };
        names.find(qualifier, &name.value)
    }

    pub(super) fn column(&mut self, parts: &[Ident]) -> Result<Expr> {
        if let Some(column) = self.own_column(parts)?.map(|column| column.expr.clone()) {
            return self.repeat(&column);
        }
        for names in self.names.iter().rev().skip(1) {
            let (Some((name, qualifier)), Some(schema)) = (parts.split_last(), &names.schema) else { continue };
            if let Some(column) = find(&names.columns, qualifier, &name.value)? {
                return seen_from_inside(column.expr.clone(), schema);
            }
        }
        let written: Vec<&str> = parts.iter().map(|part| &part.value[..]).collect();
        Err(error(ErrorKind::UnknownColumn, format!("Unknown column '{}'", written.join("."))))
    }
}

/// An expression over `schema`, as a subquery would read it.
pub fn seen_from_inside(expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
    let refer = |part: Expr| match part {
        Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
            schema.qualified_field_from_column(&column)?.1.clone(),
            column,
        ))),
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.transform_up(refer)?.data)
}
