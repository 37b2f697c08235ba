//! Types subqueries. One that reads the outer row becomes a join under the operator that holds it.
//! The rest stay as scalar subqueries, which run once.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{NullEquality, Result, ScalarValue};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::min_max::min;
use datafusion::logical_expr::expr::{Exists, InSubquery, ScalarFunction};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, lit, scalar_subquery,
};
use staffa_common::{DataType, Error};
use staffa_exec::to_datafusion;
use staffa_functions::comparison_type;

use super::correlation::{Pulled, is_correlated, value_when_empty};
use super::expressions::case;
use super::{Typer, column_types, invalid};
use crate::functions::scalar_call;

fn only_column(plan: &LogicalPlan) -> Result<Expr> {
    match &plan.schema().columns()[..] {
        [only] => Ok(Expr::Column(only.clone())),
        columns => Err(invalid(format!("the subquery must give one column, not {}", columns.len()))),
    }
}

fn aggregated(plan: LogicalPlan, calls: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), calls)?.build()
}

pub fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_))))
        .unwrap_or(true)
}

fn untyped_conjuncts(expr: Expr, conjuncts: &mut Vec<Expr>) {
    match expr {
        Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "&&" => {
            args.into_iter().for_each(|part| untyped_conjuncts(part, conjuncts));
        }
        other => conjuncts.push(other),
    }
}

/// Splits a plan that ends in an aggregation with no keys into that aggregation and the plan's columns over it.
fn peel(plan: &LogicalPlan) -> Option<(&LogicalPlan, Vec<Expr>)> {
    match plan {
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
            Some((plan, plan.schema().columns().into_iter().map(Expr::Column).collect()))
        }
        LogicalPlan::Projection(projection) => {
            let (aggregate, below) = peel(&projection.input)?;
            let inline = |part: Expr| match part
                .try_as_col()
                .and_then(|column| projection.input.schema().maybe_index_of_column(column))
            {
                Some(position) => Ok(Transformed::yes(below[position].clone())),
                None => Ok(Transformed::no(part)),
            };
            let columns =
                projection.expr.iter().map(|expr| Some(expr.clone().unalias().transform_up(inline).ok()?.data));
            Some((aggregate, columns.collect::<Option<_>>()?))
        }
        _ => None,
    }
}

impl Typer<'_> {
    /// Keeps the rows of `input` that pass an untyped condition.
    pub(super) fn filter(&mut self, input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let mut conjuncts = Vec::new();
        untyped_conjuncts(condition, &mut conjuncts);
        // Plain conditions go first, so that a subquery that needs the outer rows does not see a cross product.
        let (with_subqueries, plain): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(has_subquery);
        let schema = input.schema().clone();
        let mut plan = input;
        for conjuncts in [plain, with_subqueries] {
            let (conditions, joined) = self
                .over(plan, |typer| conjuncts.into_iter().map(|own| typer.conjunct(own)).collect::<Result<Vec<_>>>())?;
            plan = match conjunction(conditions.into_iter().flatten()) {
                Some(condition) => LogicalPlanBuilder::from(joined).filter(condition)?.build()?,
                None => joined,
            };
        }
        super::only_columns(plan, schema.columns())
    }

    /// `None` if the condition has become a semi or anti join.
    fn conjunct(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let kind = |negated: bool| if negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
        match condition {
            Expr::Exists(Exists { subquery, negated }) => {
                let plan = self.plan(&subquery.subquery)?;
                if !is_correlated(&plan) {
                    return self.has_rows(plan).map(|found| Some(if negated { !found } else { found }));
                }
                let pulled = self.pull(plan)?;
                self.attach(pulled, kind(negated))?;
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                let (operand, member, set) = self.comparable_set(*expr, &subquery)?;
                if negated
                    && !is_correlated(&set)
                    && !operand.contains_outer()
                    && operand.any_column_refs()
                    && !has_subquery(&operand)
                {
                    let (outer, keys) = (Arc::new(self.scope().clone()), vec![(operand, member)]);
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
                } else if negated && !is_correlated(&set) {
                    return self.membership_of(operand, member, set, true).map(Some);
                } else {
                    let equal = self.repeat(&operand)?.eq(member.clone());
                    let mut pulled = self.pull(set)?;
                    pulled.conditions.push(if negated {
                        equal.or(operand.is_null()).or(member.is_null())
                    } else {
                        equal
                    });
                    self.attach(pulled, kind(negated))?;
                }
            }
            other => return self.expr(other).and_then(|typed| self.truth(typed)).map(Some),
        }
        Ok(None)
    }

    fn has_rows(&mut self, plan: LogicalPlan) -> Result<Expr> {
        let plan =
            if is_correlated(&plan) { plan } else { LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()? };
        let call = count(lit(1)).alias(self.new_name());
        Ok(self.scalar(aggregated(plan, [call])?)?.gt(lit(0i64)))
    }

    pub(super) fn exists(&mut self, Exists { subquery, negated }: Exists) -> Result<Expr> {
        let plan = self.plan(&subquery.subquery)?;
        self.has_rows(plan).map(|found| if negated { !found } else { found })
    }

    pub(super) fn scalar_subquery(&mut self, subquery: Subquery) -> Result<Expr> {
        let plan = self.plan(&subquery.subquery)?;
        self.scalar(plan)
    }

    fn scalar(&mut self, plan: LogicalPlan) -> Result<Expr> {
        let value = only_column(&plan)?;
        if !is_correlated(&plan) {
            return Ok(scalar_subquery(Arc::new(plan)));
        }
        if let Some((LogicalPlan::Aggregate(aggregate), mut columns)) = peel(&plan) {
            let values = self.attach_aggregate(aggregate)?;
            let substitute = |part: Expr| match part
                .try_as_col()
                .and_then(|column| aggregate.schema.maybe_index_of_column(column))
            {
                Some(position) => Ok(Transformed::new(values[position].clone(), true, TreeNodeRecursion::Jump)),
                None => Ok(Transformed::no(part)),
            };
            return self.seen_from_outside(columns.remove(0).transform_down(substitute)?.data);
        }
        // The count is checked outside, so that only the groups that some outer row asks for can fail.
        let data_type = column_types(plan.schema())?[0];
        let LogicalPlan::Aggregate(aggregate) = aggregated(plan, [min(value), count(lit(1))])? else {
            unreachable!("it was just built")
        };
        Ok(scalar_call("only_row", data_type, false, self.attach_aggregate(&aggregate)?, |arguments, _| {
            let is_single = arguments[1].as_primitive::<Int64Type>().iter().flatten().all(|rows| rows <= 1);
            is_single.then(|| arguments[0].clone()).ok_or_else(|| Error::invalid("Subquery returns more than 1 row"))
        }))
    }

    /// Joins a correlated aggregation with no keys to the outer rows, and gives each aggregate's value for a row.
    fn attach_aggregate(&mut self, aggregate: &datafusion::logical_expr::Aggregate) -> Result<Vec<Expr>> {
        let calls: Vec<Expr> =
            aggregate.aggr_expr.iter().map(|call| call.clone().unalias().alias(self.new_name())).collect();
        let values = calls
            .iter()
            .map(|call| value_when_empty(call, datafusion::logical_expr::ident(call.qualified_name().1)))
            .collect();
        let pulled = self.pull_aggregate(LogicalPlan::clone(&aggregate.input), Vec::new(), calls)?;
        self.attach(pulled, JoinType::Left)?;
        Ok(values)
    }

    /// Joins a subquery to the outer rows.
    fn attach(&mut self, Pulled { plan, conditions }: Pulled, kind: JoinType) -> Result<()> {
        // Only the columns with names of our own are kept, so none can be taken for one of the outer query's.
        let own = plan.schema().columns().into_iter().filter(|column| super::is_new_name(&column.name)).collect();
        let condition = conjunction(conditions).map(|condition| self.seen_from_outside(condition)).transpose()?;
        let (outer, inner) = (Arc::new(self.scope().clone()), Arc::new(super::only_columns(plan, own)?));
        let join = Join::try_new(
            outer,
            inner,
            Vec::new(),
            condition.or(Some(lit(true))),
            kind,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        );
        self.set_scope(LogicalPlan::Join(join?));
        Ok(())
    }

    /// The operand of `IN`, and the subquery with its one column, in the type in which they are compared.
    fn comparable_set(&mut self, operand: Expr, subquery: &Subquery) -> Result<(Expr, Expr, LogicalPlan)> {
        let (operand, set) = (self.expr(operand)?, self.plan(&subquery.subquery)?);
        let member = only_column(&set)?;
        let common =
            comparison_type(self.type_of(&operand)?, column_types(set.schema())?[0], true).map_err(to_datafusion)?;
        let common = if common == DataType::Null { DataType::Boolean } else { common };
        let (member, set) = self.over(set, |typer| typer.convert(member, common))?;
        let set = LogicalPlanBuilder::from(set).project([member.alias(self.new_name())])?.build()?;
        Ok((self.convert(operand, common)?, only_column(&set)?, set))
    }

    pub(super) fn membership(&mut self, InSubquery { expr, subquery, negated }: InSubquery) -> Result<Expr> {
        let (operand, member, set) = self.comparable_set(*expr, &subquery)?;
        self.membership_of(operand, member, set, negated)
    }

    /// `IN` in three-valued logic.
    fn membership_of(&mut self, operand: Expr, member: Expr, set: LogicalPlan, negated: bool) -> Result<Expr> {
        self.charge_for_copies(&set, 2)?;
        let schema = self.scope().schema().clone();
        let from_inside = self.repeat(&operand)?.transform(|part| match part {
            Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
                schema.qualified_field_from_column(&column)?.1.clone(),
                column,
            ))),
            other => Ok(Transformed::no(other)),
        })?;
        let mut any_where =
            |condition: Expr| self.has_rows(LogicalPlanBuilder::from(set.clone()).filter(condition)?.build()?);
        let found = any_where(member.clone().eq(from_inside.data))?;
        let might_be = any_where(member.is_null())?.or(operand.is_null().and(any_where(lit(true))?));
        Ok(case([(found, lit(!negated)), (might_be, lit(ScalarValue::Boolean(None)))], Some(lit(negated))))
    }
}
