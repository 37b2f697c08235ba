//! Makes a subquery independent of the outer row, by moving the conditions that read that row up to a join.
//!
//! An equality can pass any operator: it becomes a group key, or a window's partition. Anything else that cannot pass
//! is settled where it stands, against the distinct values of the outer columns, which leaves only equalities.
//! DataFusion's own rules move such conditions through outer joins, windows and offsets, which changes answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, not_impl_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprFunctionExt, FetchType, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder,
    Operator, Projection, SkipType, Window, WindowFrame, binary_expr, ident, lit,
};

use super::joins::join_on;
use super::query::distinct;
use super::typing::case;
use super::{Binder, Scope, columns_of, project};

/// A plan that does not read the outer row, and the conditions under which one of its rows belongs to that row.
/// They read only columns that were added for them.
pub struct Pulled {
    pub plan: LogicalPlan,
    pub conditions: Vec<Expr>,
}

pub fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

fn refuse<T>(place: &str) -> Result<T> {
    not_impl_err!("a subquery that reads the outer row {place}")
}

/// An aggregate's value after an outer join, where NULL may stand for a group with no rows.
pub fn value_when_empty(call: &Expr, joined: Expr) -> Expr {
    match call.clone().unalias() {
        Expr::AggregateFunction(call) if call.func.name() == "count" => {
            case([(joined.clone().is_null(), lit(0i64))], Some(joined))
        }
        _ => joined,
    }
}

/// Whether a condition says that an inner column equals something of the outer row, or reads no inner column at all.
fn passes_anything(condition: &Expr) -> bool {
    match condition {
        _ if !condition.any_column_refs() => true,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
            [(left, right), (right, left)]
                .iter()
                .any(|(inner, outer)| inner.try_as_col().is_some() && !outer.any_column_refs())
        }
        _ => false,
    }
}

impl Pulled {
    fn carried(&self) -> Vec<Expr> {
        let columns: BTreeSet<&Column> = self.conditions.iter().flat_map(Expr::column_refs).collect();
        columns.into_iter().cloned().map(Expr::Column).collect()
    }

    fn then(self, step: impl FnOnce(LogicalPlan, Vec<Expr>) -> Result<LogicalPlan>) -> Result<Self> {
        let carried = self.carried();
        Ok(Self { plan: step(self.plan, carried)?, conditions: self.conditions })
    }
}

impl Binder<'_> {
    /// An expression from a subquery, as the outer query would write it. References to queries further out stay.
    pub(super) fn seen_from_outside(&self, expr: Expr) -> Result<Expr> {
        let strip = |part: Expr| match part {
            Expr::OuterReferenceColumn(_, column) if self.scope().schema().has_column(&column) => {
                Ok(Transformed::yes(Expr::Column(column)))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(expr.transform_up(strip)?.data)
    }

    pub(super) fn pull(&mut self, plan: LogicalPlan) -> Result<Pulled> {
        if !is_correlated(&plan) {
            return Ok(Pulled { plan, conditions: Vec::new() });
        }
        let own = Arc::unwrap_or_clone;
        match plan {
            LogicalPlan::Filter(filter) => {
                let pulled = self.pull(own(filter.input))?;
                self.pull_filter(pulled, filter.predicate)
            }
            LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
                let mut pulled = self.pull(own(input))?;
                if expr.iter().any(Expr::contains_outer) {
                    pulled = self.settle(pulled, &mut expr)?;
                }
                pulled.then(|plan, carried| project(plan, [expr, carried].concat()))
            }
            LogicalPlan::Sort(sort) => self.pull(own(sort.input)),
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => self.pull_single_row(aggregate),
            LogicalPlan::Aggregate(aggregate) => {
                self.pull_aggregate(own(aggregate.input), aggregate.group_expr, aggregate.aggr_expr)
            }
            LogicalPlan::Window(window) => self.pull_window(own(window.input), window.window_expr),
            LogicalPlan::Limit(limit) => self.pull_limit(limit),
            LogicalPlan::Join(join) => self.pull_join(join),
            _ => refuse("inside a set operation, grouping sets or VALUES"),
        }
    }

    fn pull_filter(&mut self, Pulled { mut plan, mut conditions }: Pulled, predicate: Expr) -> Result<Pulled> {
        let (correlated, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(Expr::contains_outer);
        if let Some(plain) = conjunction(plain) {
            plan = LogicalPlanBuilder::from(plan).filter(plain)?.build()?;
        }
        let mut columns = columns_of(&plan);
        for condition in correlated {
            let name_inner_parts = |part: Expr| {
                if part.contains_outer() || !part.any_column_refs() {
                    return Ok(Transformed::no(part));
                }
                let name = self.new_name();
                columns.push(part.alias(&name));
                Ok(Transformed::new(ident(name), true, TreeNodeRecursion::Jump))
            };
            conditions.push(condition.transform_down(name_inner_parts)?.data);
        }
        Ok(Pulled { plan: project(plan, columns)?, conditions })
    }

    /// The distinct values of the outer columns that `exprs` read, with the conditions that tie them to the outer row.
    /// `exprs` then read those values.
    fn outer_values<'e>(&mut self, exprs: impl Iterator<Item = &'e mut Expr>) -> Result<Pulled> {
        let exprs: Vec<_> = exprs.collect();
        // Earlier subqueries' joins are left out unless they are read, or each would double the plan.
        let Scope { original, plan } = self.scopes.last().expect("a subquery lies within a scope");
        let is_joined = |part: &Expr| {
            Ok(matches!(part, Expr::OuterReferenceColumn(_, column) if !original.schema().has_column(column)))
        };
        let outer =
            if exprs.iter().any(|expr| expr.exists(is_joined).unwrap_or(true)) { plan } else { original }.clone();
        self.charge_for_copies(&outer, 1)?;
        let (mut read, mut conditions) = (Vec::<(Column, String)>::new(), Vec::new());
        for expr in exprs {
            let name = NamePreserver::new_for_projection().save(expr);
            let is_named = matches!(expr, Expr::Alias(_) | Expr::OuterReferenceColumn(..));
            let replaced = std::mem::take(expr).transform_up(|part| {
                let Expr::OuterReferenceColumn(_, column) = &part else { return Ok(Transformed::no(part)) };
                if !outer.schema().has_column(column) || is_correlated(&outer) {
                    return refuse("from two levels out in this way");
                }
                let known = read.iter().position(|(known, _)| known == column).unwrap_or_else(|| {
                    let name = self.new_name();
                    conditions.push(binary_expr(ident(&name), Operator::IsNotDistinctFrom, part.clone()));
                    read.push((column.clone(), name));
                    read.len() - 1
                });
                Ok(Transformed::yes(ident(&read[known].1)))
            })?;
            *expr = if is_named { name.restore(replaced.data) } else { replaced.data };
        }
        let columns = read.into_iter().map(|(column, name)| Expr::Column(column).alias(name)).collect();
        Ok(Pulled { plan: distinct(project(outer, columns)?)?, conditions })
    }

    /// Applies the conditions here, and lets `exprs` read the outer row as columns.
    fn settle(&mut self, Pulled { plan, mut conditions }: Pulled, exprs: &mut [Expr]) -> Result<Pulled> {
        let values = self.outer_values(conditions.iter_mut().chain(exprs))?;
        values.then(|values, _| join_on(plan, values, JoinType::Inner, conjunction(conditions)))
    }

    /// Pulls `input` for an operator that can pass only equalities, and that evaluates `exprs`.
    fn pull_equalities(&mut self, input: LogicalPlan, exprs: &mut [Expr]) -> Result<Pulled> {
        let pulled = self.pull(input)?;
        if pulled.conditions.iter().all(passes_anything) && !exprs.iter().any(Expr::contains_outer) {
            Ok(pulled)
        } else {
            self.settle(pulled, exprs)
        }
    }

    /// Gives no row for an outer row that has no input rows.
    pub(super) fn pull_aggregate(&mut self, input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<Pulled> {
        let (key_count, mut exprs) = (keys.len(), [keys, calls].concat());
        let pulled = self.pull_equalities(input, &mut exprs)?;
        let calls = exprs.split_off(key_count);
        pulled.then(|plan, carried| {
            Aggregate::try_new(Arc::new(plan), [exprs, carried].concat(), calls).map(LogicalPlan::Aggregate)
        })
    }

    /// An aggregation with no keys has a row for every outer row, so it is joined to all of their values.
    fn pull_single_row(&mut self, aggregate: Aggregate) -> Result<Pulled> {
        let values = aggregate.aggr_expr.iter().zip(aggregate.schema.columns());
        let values: Vec<Expr> = values
            .map(|(call, name)| {
                value_when_empty(call, Expr::Column(name.clone())).alias_qualified(name.relation, name.name)
            })
            .collect();
        let Pulled { plan, mut conditions } =
            self.pull_aggregate(Arc::unwrap_or_clone(aggregate.input), Vec::new(), aggregate.aggr_expr)?;
        self.outer_values(conditions.iter_mut())?.then(|outer, carried| {
            project(join_on(outer, plan, JoinType::Left, conjunction(conditions))?, [values, carried].concat())
        })
    }

    fn pull_window(&mut self, input: LogicalPlan, mut calls: Vec<Expr>) -> Result<Pulled> {
        self.pull_equalities(input, &mut calls)?.then(|plan, carried| {
            let within_outer_row = |call: Expr| {
                let name = NamePreserver::new_for_projection().save(&call);
                let Expr::WindowFunction(mut call) = call.unalias() else { return refuse("in this window") };
                call.params.partition_by.extend(carried.iter().cloned());
                Ok(name.restore(Expr::WindowFunction(call)))
            };
            Window::try_new(calls.into_iter().map(within_outer_row).collect::<Result<_>>()?, Arc::new(plan))
                .map(LogicalPlan::Window)
        })
    }

    /// A limit for each outer row is a filter on a row number.
    fn pull_limit(&mut self, limit: Limit) -> Result<Pulled> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return refuse("in LIMIT");
        };
        let (input, order): (Arc<LogicalPlan>, Vec<Sort>) = match Arc::unwrap_or_clone(limit.input) {
            LogicalPlan::Sort(sort) => (sort.input, sort.expr),
            unordered => (Arc::new(unordered), Vec::new()),
        };
        let name = self.new_name();
        let pulled = self.pull_window(
            Arc::unwrap_or_clone(input),
            vec![row_number().order_by(order).window_frame(WindowFrame::new(None)).build()?.alias(&name)],
        )?;
        let last = fetch.map_or(u64::MAX, |fetch| (skip + fetch) as u64);
        pulled.then(|plan, _| {
            LogicalPlanBuilder::from(plan)
                .filter(ident(&name).gt(lit(skip as u64)).and(ident(&name).lt_eq(lit(last))))?
                .build()
        })
    }

    fn pull_join(&mut self, join: Join) -> Result<Pulled> {
        let Join { left, right, on, mut filter, join_type, join_constraint, null_equality, null_aware, .. } = join;
        let (mut left, mut right) = (self.pull(Arc::unwrap_or_clone(left))?, self.pull(Arc::unwrap_or_clone(right))?);
        let (kept, other) = match join_type {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => (&mut right, &mut left),
            _ => (&mut left, &mut right),
        };
        let mut above = None;
        if join_type == JoinType::Inner {
            above = filter.take_if(|filter| filter.contains_outer());
        } else if join_type == JoinType::Full || (null_aware && !other.conditions.is_empty()) {
            return refuse("inside a FULL JOIN or NOT IN");
        } else if !other.conditions.is_empty() || filter.iter().any(Expr::contains_outer) {
            // What decides a match must stay in the join, so the side that is kept brings the outer row's values.
            let mut deciding = Vec::from_iter(conjunction(other.conditions.drain(..).chain(filter.take())));
            let unsettled =
                Pulled { plan: std::mem::take(&mut kept.plan), conditions: std::mem::take(&mut kept.conditions) };
            *kept = self.settle(unsettled, &mut deciding)?;
            filter = deciding.pop();
        }
        let join = Join::try_new(
            Arc::new(left.plan),
            Arc::new(right.plan),
            on,
            filter,
            join_type,
            join_constraint,
            null_equality,
            null_aware,
        )?;
        let pulled = Pulled { plan: LogicalPlan::Join(join), conditions: [left.conditions, right.conditions].concat() };
        above.into_iter().try_fold(pulled, |pulled, filter| self.pull_filter(pulled, filter))
    }
}
