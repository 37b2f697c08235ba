//! Binds subqueries, and lifts them out of expressions when the operator that holds them is built.
//! One that reads the outer row becomes a join under that operator. The rest stay as scalar subqueries, which run once.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, NullEquality, Result, ScalarValue};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::min_max::min;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    self as logical, Aggregate, Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, lit,
};
use staffa_common::DataType;
use staffa_exec::{Recipe, scalar_call, to_datafusion};
use staffa_functions::comparison_type;
use staffa_parser::sqlparser::ast::{BinaryOperator, Expr as Sql, Query};

use super::correlation::{Pulled, is_correlated, value_when_empty};
use super::joins::join_on;
use super::names::seen_from_inside;
use super::typing::case;
use super::{Binder, columns_of, invalid, output_of, project, rebase, unsupported};

fn only_column(plan: &LogicalPlan) -> Result<Expr> {
    match &plan.schema().columns()[..] {
        [only] => Ok(Expr::Column(only.clone())),
        columns => Err(invalid(format!("the subquery must give one column, not {}", columns.len()))),
    }
}

fn aggregated(plan: LogicalPlan, calls: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), calls)?.build()
}

pub fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. }) => Some(&subquery.subquery),
        _ => None,
    }
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// The columns of enclosing queries that `plan` reads.
pub fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let column = |reference| if let Expr::OuterReferenceColumn(_, column) = reference { Some(column) } else { None };
    plan.all_out_ref_exprs().into_iter().filter_map(column).collect()
}

/// `NOT`, in the form in which a subquery can still become an anti join.
pub fn negate(condition: Expr) -> Expr {
    match condition {
        Expr::Exists(exists) => Expr::Exists(Exists { negated: !exists.negated, ..exists }),
        Expr::InSubquery(membership) => Expr::InSubquery(InSubquery { negated: !membership.negated, ..membership }),
        other => !other,
    }
}

/// Splits a plan that ends in an aggregation with no keys into that aggregation and the plan's columns over it.
fn peel(plan: &LogicalPlan) -> Option<(&Aggregate, Vec<Expr>)> {
    match plan {
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Some((aggregate, columns_of(plan))),
        LogicalPlan::Projection(projection) => {
            let (aggregate, below) = peel(&projection.input)?;
            let inlined = columns_of(&projection.input).into_iter().zip(below).collect();
            let columns = projection.expr.iter().map(|expr| rebase(expr.clone().unalias(), &inlined).ok());
            Some((aggregate, columns.collect::<Option<_>>()?))
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// A subquery as an expression that is still to be lifted.
    pub(super) fn subquery(&mut self, written: &Sql) -> Result<Expr> {
        if let Some((_, known)) = self.names().subqueries.iter().find(|(earlier, _)| earlier == written) {
            return Ok(known.clone());
        }
        let bound = match written {
            Sql::Subquery(query) => {
                let plan = self.query(query)?.plan;
                only_column(&plan).map(|_| logical::scalar_subquery(Arc::new(plan)))?
            }
            Sql::Exists { subquery, negated } => {
                let exists = logical::exists(Arc::new(self.query(subquery)?.plan));
                if *negated { negate(exists) } else { exists }
            }
            Sql::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated)?,
            Sql::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
            | Sql::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                let Sql::Subquery(query) = &**right else { return Err(unsupported(written)) };
                self.in_subquery(left, query, matches!(written, Sql::AllOp { .. }))?
            }
            _ => return Err(unsupported("ANY other than = ANY, or ALL other than <> ALL,")),
        };
        self.names().subqueries.push((written.clone(), bound.clone()));
        Ok(bound)
    }

    fn in_subquery(&mut self, operand: &Sql, query: &Query, negated: bool) -> Result<Expr> {
        if let Sql::Tuple(_) = operand {
            return Err(unsupported("IN with a row and a subquery"));
        }
        let (operand, set) = (self.expr(operand)?, self.query(query)?.plan);
        let (own, member) = (self.type_of(&operand)?, only_column(&set)?);
        let ((common, member), set) = self.over(set, |binder| {
            let common = comparison_type(own, binder.type_of(&member)?, true).map_err(to_datafusion)?;
            let common = if common == DataType::Null { DataType::Boolean } else { common };
            Ok((common, binder.convert(member, common)?))
        })?;
        let set = project(set, vec![member.alias(self.new_name())])?;
        let membership = logical::in_subquery(self.convert(operand, common)?, Arc::new(set));
        Ok(if negated { negate(membership) } else { membership })
    }

    /// Replaces each subquery of `expr` by its value, which the scope is joined to where that takes a join.
    pub(super) fn lift(&mut self, expr: Expr) -> Result<Expr> {
        let lift = |part: Expr| {
            let Some(plan) = subquery_of(&part).cloned() else { return Ok(Transformed::no(part)) };
            Ok(Transformed::yes(match part {
                Expr::Exists(Exists { negated, .. }) => {
                    self.has_rows(plan).map(|found| if negated { !found } else { found })?
                }
                Expr::InSubquery(InSubquery { expr, negated, .. }) => self.membership(*expr, plan, negated)?,
                _ => self.scalar(plan)?,
            }))
        };
        Ok(expr.transform_up(lift)?.data)
    }

    pub(super) fn lift_all(&mut self, input: LogicalPlan, exprs: Vec<Expr>) -> Result<(Vec<Expr>, LogicalPlan)> {
        self.over(input, |binder| exprs.into_iter().map(|expr| binder.lift(expr)).collect())
    }

    /// Keeps the rows of `plan` that pass `condition`. The result may have more columns.
    pub(super) fn filter(&mut self, mut plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        // Plain conditions go first, so that a subquery that needs the outer rows does not see a cross product.
        let (with_subqueries, plain): (Vec<_>, Vec<_>) =
            split_conjunction_owned(condition).into_iter().partition(has_subquery);
        for conjuncts in [plain, with_subqueries] {
            let (conditions, joined) = self.over(plan, |binder| {
                conjuncts.into_iter().map(|own| binder.conjunct(own)).collect::<Result<Vec<_>>>()
            })?;
            plan = match conjunction(conditions.into_iter().flatten()) {
                Some(condition) => LogicalPlan::Filter(logical::Filter::try_new(condition, Arc::new(joined))?),
                None => joined,
            };
        }
        Ok(plan)
    }

    /// `None` if the condition has become a semi or anti join.
    fn conjunct(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let kind = |negated: bool| if negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
        match (subquery_of(&condition).cloned(), condition) {
            (Some(plan), Expr::Exists(Exists { negated, .. })) if is_correlated(&plan) => {
                let pulled = self.pull(plan)?;
                self.attach(pulled, kind(negated))?;
            }
            (Some(set), Expr::InSubquery(InSubquery { expr, negated, .. })) if !negated || is_correlated(&set) => {
                let (operand, member) = (self.lift(*expr)?, only_column(&set)?);
                let equal = self.repeat(&operand)?.eq(member.clone());
                let mut pulled = self.pull(set)?;
                pulled.conditions.push(if negated { equal.or(operand.is_null()).or(member.is_null()) } else { equal });
                self.attach(pulled, kind(negated))?;
            }
            (Some(set), Expr::InSubquery(InSubquery { expr, .. }))
                if expr.any_column_refs() && !expr.contains_outer() && !has_subquery(&expr) =>
            {
                let (outer, keys) = (Arc::new(self.scope().clone()), vec![(*expr, only_column(&set)?)]);
                let join = Join::try_new(
                    outer,
                    Arc::new(set),
                    keys,
                    None,
                    kind(true),
                    JoinConstraint::On,
                    NullEquality::NullEqualsNothing,
                    true,
                );
                self.set_scope(LogicalPlan::Join(join?));
            }
            (_, other) => return self.lift(other).map(Some),
        }
        Ok(None)
    }

    fn has_rows(&mut self, plan: LogicalPlan) -> Result<Expr> {
        let plan =
            if is_correlated(&plan) { plan } else { LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()? };
        let call = count(lit(1)).alias(self.new_name());
        Ok(self.scalar(aggregated(plan, [call])?)?.gt(lit(0i64)))
    }

    fn scalar(&mut self, plan: LogicalPlan) -> Result<Expr> {
        let value = only_column(&plan)?;
        if !is_correlated(&plan) {
            // The optimizer takes a subquery of a column with no NULLs to be never NULL, though it may have no row.
            return self.opaque(logical::scalar_subquery(Arc::new(plan)), false);
        }
        if let Some((aggregate, mut columns)) = peel(&plan) {
            let values = aggregate.aggr_expr.iter().map(output_of).zip(self.attach_aggregate(aggregate)?).collect();
            return self.seen_from_outside(rebase(columns.remove(0), &values)?);
        }
        // The count is checked outside, so that only the groups that some outer row asks for can fail.
        let aggregate = Aggregate::try_new(Arc::new(plan), Vec::new(), vec![min(value), count(lit(1))])?;
        let values = self.attach_aggregate(&aggregate)?;
        scalar_call(Recipe::OnlyRow(self.type_of(&values[0])?), values)
    }

    /// Joins a correlated aggregation with no keys to the outer rows, and gives each aggregate's value for a row.
    fn attach_aggregate(&mut self, aggregate: &Aggregate) -> Result<Vec<Expr>> {
        let calls: Vec<Expr> =
            aggregate.aggr_expr.iter().map(|call| call.clone().unalias().alias(self.new_name())).collect();
        let values = calls.iter().map(|call| value_when_empty(call, output_of(call))).collect();
        let pulled = self.pull_aggregate(LogicalPlan::clone(&aggregate.input), Vec::new(), calls)?;
        self.attach(pulled, JoinType::Left)?;
        Ok(values)
    }

    /// Joins a subquery to the outer rows.
    fn attach(&mut self, Pulled { plan, conditions }: Pulled, kind: JoinType) -> Result<()> {
        self.grow(super::OPERATOR_SIZE)?;
        let condition = conjunction(conditions).map(|condition| self.seen_from_outside(condition)).transpose()?;
        let joined = join_on(self.scope().clone(), plan, kind, condition)?;
        self.set_scope(joined);
        Ok(())
    }

    /// `IN` in three-valued logic.
    fn membership(&mut self, operand: Expr, set: LogicalPlan, negated: bool) -> Result<Expr> {
        self.charge_for_copies(&set, 2)?;
        let (member, copy) = (only_column(&set)?, self.repeat(&operand)?);
        let from_inside = seen_from_inside(copy, self.scope().schema())?;
        let mut any_where = |condition: Expr| {
            self.has_rows(LogicalPlan::Filter(logical::Filter::try_new(condition, Arc::new(set.clone()))?))
        };
        let found = any_where(member.clone().eq(from_inside))?;
        let might_be = any_where(member.is_null())?.or(operand.is_null().and(any_where(lit(true))?));
        Ok(case([(found, lit(!negated)), (might_be, lit(ScalarValue::Boolean(None)))], Some(lit(negated))))
    }
}
