//! Binds one `SELECT`.
//!
//! Every clause is first bound over the rows of `FROM`, with aggregates and windows still inside its expressions.
//! Each operator in turn then takes out the parts that it computes, and leaves its columns in their place.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use staffa_common::ErrorKind;
use staffa_common::session::ResultColumn;
use staffa_parser::Target;
use staffa_parser::sqlparser::ast::{
    self, Distinct, Ident, OrderByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::grouping::{Grouping, has_aggregate};
use super::names::{Named, Preference, Relation, find};
use super::query::{Window, distinct};
use super::relations::computed_column;
use super::{Binder, OPERATOR_SIZE, columns_of, error, invalid, output_of, outputs, project, rebase, unsupported};

/// The optimizer writes a column's expression into whatever reads it, which in a chain of queries can double its size
/// at each step. Past this size a column is fenced off.
const MAX_INLINED_SIZE: usize = 300;

/// The expressions that are evaluated after `WHERE`.
#[derive(Default)]
pub struct Clauses {
    pub items: Vec<Named>,
    pub having: Option<Expr>,
    pub qualify: Option<Expr>,
    order: Vec<Sort>,
}

impl Clauses {
    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let items = self.items.iter_mut().map(|item| &mut item.expr);
        items.chain(&mut self.having).chain(&mut self.qualify).chain(self.order.iter_mut().map(|key| &mut key.expr))
    }

    pub fn rewrite(&mut self, mut rewrite: impl FnMut(Expr) -> Result<Expr>) -> Result<()> {
        self.exprs().try_for_each(|expr| rewrite(std::mem::take(expr)).map(|rewritten| *expr = rewritten))
    }
}

/// The parts of a column's name, if `expr` is one.
fn name_parts(expr: &ast::Expr) -> Option<&[Ident]> {
    match expr {
        _ if Target::of(expr).is_some() => None,
        ast::Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        ast::Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

fn refuse_foreign_clauses(select: &Select) -> Result<()> {
    let clauses = [
        (select.top.is_some(), "TOP"),
        (select.exclude.is_some(), "EXCLUDE"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (
            !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty(),
            "CLUSTER, DISTRIBUTE or SORT BY",
        ),
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
    ];
    clauses.into_iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, clause)| Err(unsupported(clause)))
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, order: &[OrderByExpr], window: Window) -> Result<Relation> {
        self.grow(OPERATOR_SIZE)?;
        refuse_foreign_clauses(select)?;
        let source = self.from(&select.from)?;
        let (condition, grouping, mut clauses) = self.reading(&source, |binder| {
            let condition = select.selection.as_ref().map(|condition| binder.where_clause(condition)).transpose()?;
            binder.clauses(select, order).map(|(grouping, clauses)| (condition, grouping, clauses))
        })?;
        let mut plan = condition.into_iter().try_fold(source.plan, |plan, condition| self.filter(plan, condition))?;
        if grouping.is_written || clauses.exprs().any(|expr| has_aggregate(expr)) {
            plan = self.group(plan, grouping, &mut clauses)?;
        }
        plan = clauses.having.take().into_iter().try_fold(plan, |plan, condition| self.filter(plan, condition))?;
        plan = self.add_windows(plan, &mut clauses)?;
        plan = clauses.qualify.take().into_iter().try_fold(plan, |plan, condition| self.filter(plan, condition))?;
        self.finish(plan, clauses, select.distinct == Some(Distinct::Distinct), window)
    }

    fn clauses(&mut self, select: &Select, order: &[OrderByExpr]) -> Result<(Grouping, Clauses)> {
        self.define_windows(&select.named_window)?;
        let mut items = Vec::new();
        for item in &select.projection {
            let own = self.item(item)?;
            // Later items, and the clauses after them, may use an item's name.
            self.names().aliases.extend(own.iter().cloned());
            items.extend(own);
        }
        let grouping = self.grouping(&select.group_by)?;
        let over_ungrouped = Preference::AliasOverUngrouped(grouping.keys.clone());
        self.names().preference = over_ungrouped.clone();
        let having = select.having.as_ref().map(|condition| self.condition(condition)).transpose()?;
        if having.as_ref().is_some_and(super::windows::has_window) {
            return Err(invalid("HAVING cannot hold a window function; use QUALIFY"));
        }
        let is_grouped = grouping.is_written || items.iter().map(|item| &item.expr).chain(&having).any(has_aggregate);
        self.names().preference = if is_grouped { over_ungrouped } else { Preference::Column };
        let qualify = select.qualify.as_ref().map(|condition| self.condition(condition)).transpose()?;
        Ok((grouping, Clauses { items, having, qualify, order: self.order(order)? }))
    }

    fn item(&mut self, item: &SelectItem) -> Result<Vec<Named>> {
        let (written, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::Wildcard(options) => return self.wildcard(&[], options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                return self
                    .wildcard(&name.0.iter().filter_map(|part| part.as_ident().cloned()).collect::<Vec<_>>(), options);
            }
            other => return Err(unsupported(other)),
        };
        let (expr, parts) =
            (self.naming(alias.is_none(), |binder| binder.expr(written))?, name_parts(written).unwrap_or_default());
        let name = match (alias.or(parts.last()), written) {
            (Some(name), _) => name.value.clone(),
            (None, ast::Expr::Value(value)) if matches!(value.value, ast::Value::Placeholder(_)) => "?".to_owned(),
            _ => written.to_string(),
        };
        let described = match self.own_column(parts)? {
            Some(column) => ResultColumn { name, ..column.described.clone() },
            None => ResultColumn {
                nullable: expr.nullable(self.scope().schema())?,
                ..computed_column(&name, self.type_of(&expr)?)
            },
        };
        Ok(vec![Named::new(expr, described)])
    }

    fn wildcard(&mut self, qualifier: &[Ident], options: &WildcardAdditionalOptions) -> Result<Vec<Named>> {
        let columns = self.names().columns.iter().filter(|column| column.is_under(qualifier));
        let mut columns: Vec<Named> =
            columns.map(|column| Named::new(column.expr.clone(), column.described.clone())).collect();
        if let Some(table) = qualifier.last().filter(|_| columns.is_empty()) {
            return Err(error(ErrorKind::UnknownTable, format!("Unknown table '{}'", table.value)));
        }
        for name in options
            .opt_except
            .iter()
            .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements))
        {
            if columns.extract_if(.., |column| column.key == name.value.to_lowercase()).count() == 0 {
                return Err(error(ErrorKind::UnknownColumn, format!("Unknown column '{}' in EXCEPT", name.value)));
            }
        }
        self.grow(columns.len())?;
        if columns.is_empty() { Err(invalid("* stands for no column here")) } else { Ok(columns) }
    }

    /// The select item that `key` gives the position of, if it is a position.
    pub(super) fn item_at(&mut self, key: &ast::Expr, clause: &str) -> Result<Option<Expr>> {
        let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = key else {
            return Ok(None);
        };
        let Ok(position) = digits.parse::<usize>() else { return Ok(None) };
        let item =
            position.checked_sub(1).and_then(|index| self.names().aliases.get(index)).map(|item| item.expr.clone());
        self.repeat(&item.ok_or_else(|| invalid(format!("{clause} position {position} is not in the select list")))?)
            .map(Some)
    }

    /// A bare name is an item's before it is a column's.
    fn order(&mut self, keys: &[OrderByExpr]) -> Result<Vec<Sort>> {
        self.sort_keys(keys, |binder, key| {
            let alias = match name_parts(key) {
                Some([name]) => find(&binder.names().aliases, &[], &name.value)?.map(|item| item.expr.clone()),
                _ => binder.item_at(key, "ORDER BY")?,
            };
            alias.map_or_else(|| binder.expr(key), Ok)
        })
    }

    pub(super) fn sort_keys(
        &mut self,
        keys: &[OrderByExpr],
        bind: impl Fn(&mut Self, &ast::Expr) -> Result<Expr>,
    ) -> Result<Vec<Sort>> {
        let key = |key: &OrderByExpr| {
            let is_ascending = key.options.asc.unwrap_or(true);
            Ok(bind(self, &key.expr)?.sort(is_ascending, key.options.nulls_first.unwrap_or(is_ascending)))
        };
        keys.iter().map(key).collect()
    }

    /// Orders and limits the result of a set operation or a query in brackets.
    pub(super) fn order_whole(
        &mut self,
        relation: Relation,
        order: &[OrderByExpr],
        window: Window,
    ) -> Result<Relation> {
        let order = self.reading(&relation, |binder| {
            binder.names().aliases = relation.columns.clone();
            let keys = binder.order(order)?;
            keys.iter().try_for_each(|key| {
                super::operators::refuse_aggregates(&key.expr, "the ORDER BY of a set operation")
            })?;
            Ok(keys)
        })?;
        self.finish(relation.plan, Clauses { items: relation.columns, order, ..Clauses::default() }, false, window)
    }

    /// Removes repeats, sorts, limits and gives out the items. Only what the sort needs is computed before it.
    fn finish(
        &mut self,
        mut plan: LogicalPlan,
        mut clauses: Clauses,
        is_distinct: bool,
        (skip, fetch): Window,
    ) -> Result<Relation> {
        if is_distinct {
            let items = self.different(clauses.items.iter().map(|item| &item.expr));
            plan = self.compute(plan, items, &mut clauses).and_then(distinct)?;
            if clauses
                .order
                .iter()
                .flat_map(|key| key.expr.column_refs())
                .any(|column| !plan.schema().has_column(column))
            {
                return Err(invalid("with SELECT DISTINCT, ORDER BY can use only what the select list holds"));
            }
        }
        plan = self.over(plan, |binder| clauses.rewrite(|expr| binder.lift(expr)))?.1;
        clauses.order.retain(|key| key.expr.as_literal().is_none());
        let computed =
            self.different(clauses.order.iter().map(|key| &key.expr).filter(|key| key.try_as_col().is_none()));
        if !computed.is_empty() {
            let all = [columns_of(&plan), computed].concat();
            let computed = outputs(&all);
            clauses.rewrite(|expr| rebase(expr, &computed))?;
            plan = project(plan, all)?;
        }
        let mut seen = HashSet::new();
        clauses.order.retain(|key| seen.insert(key.expr.clone()));
        if !clauses.order.is_empty() {
            plan = LogicalPlan::Sort(logical::Sort { expr: clauses.order, input: plan.into(), fetch: None });
        }
        if (skip, fetch) != (0, None) {
            plan = LogicalPlanBuilder::from(plan).limit(skip, fetch)?.build()?;
        }
        let mut seen = HashSet::new();
        let (exprs, plan) = self.over(plan, |binder| {
            let give = |item: &Named| match &item.expr {
                Expr::Column(column) if seen.insert(column.clone()) => Ok(item.expr.clone()),
                expr => binder.computed_item(expr.clone(), &item.key),
            };
            clauses.items.iter().map(give).collect::<Result<Vec<_>>>()
        })?;
        let columns =
            exprs.iter().zip(clauses.items).map(|(expr, item)| Named::new(output_of(expr), item.described)).collect();
        Ok(Relation { plan: project(plan, exprs)?, columns })
    }

    /// Each of `exprs` once, named.
    pub(super) fn different<'e>(&mut self, exprs: impl Iterator<Item = &'e Expr>) -> Vec<Expr> {
        let mut seen = HashSet::new();
        exprs.filter(|expr| seen.insert(*expr)).map(|expr| self.named(expr.clone())).collect()
    }

    /// Computes only `exprs`, and lets `clauses` read the results.
    fn compute(&mut self, plan: LogicalPlan, exprs: Vec<Expr>, clauses: &mut Clauses) -> Result<LogicalPlan> {
        let computed = outputs(&exprs);
        clauses.rewrite(|expr| rebase(expr, &computed))?;
        let (exprs, plan) = self.lift_all(plan, exprs)?;
        project(plan, exprs)
    }

    fn computed_item(&mut self, expr: Expr, name: &str) -> Result<Expr> {
        let mut size = 0;
        expr.apply(|part| {
            size += part.try_as_col().and_then(|column| self.inlined_sizes.get(column)).unwrap_or(&1);
            Ok(TreeNodeRecursion::Continue)
        })?;
        // The optimizer moves nothing through a call that it takes to be volatile.
        let (expr, size) = if size > MAX_INLINED_SIZE { (self.opaque(expr, true)?, 1) } else { (expr, size) };
        let name = self.unique(name);
        self.inlined_sizes.insert(datafusion::common::Column::new_unqualified(&name), size);
        Ok(expr.alias(name))
    }
}
