//! Types subqueries, and restates the forms that DataFusion's optimizer would get wrong or refuse.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::min_max::min;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Subquery, exists, lit, scalar_subquery};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use staffa_common::{DataType, Error};
use staffa_exec::to_datafusion;
use staffa_functions::comparison_type;

use super::expressions::case;
use super::{Typer, column_types, invalid};
use crate::functions::scalar_call;

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

fn only_column(plan: &LogicalPlan) -> Result<Expr> {
    match &plan.schema().columns()[..] {
        [only] => Ok(Expr::Column(only.clone())),
        columns => Err(invalid(format!("the subquery must give one column, not {}", columns.len()))),
    }
}

/// The value of one aggregate over all rows of `plan`.
fn aggregated(plan: LogicalPlan, call: Expr) -> Result<Expr> {
    Ok(scalar_subquery(Arc::new(LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), [call])?.build()?)))
}

fn has_rows(plan: LogicalPlan) -> Result<Expr> {
    if is_correlated(&plan) {
        return Ok(exists(Arc::new(plan)));
    }
    Ok(aggregated(LogicalPlanBuilder::from(plan).limit(0, Some(1))?.build()?, count(lit(1)))?.gt(lit(0i64)))
}

/// Whether the plan ends in an aggregation with no keys, and so has at most one row.
fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => is_one_row(plan.inputs()[0]),
        _ => false,
    }
}

impl Typer<'_> {
    /// Under a name of its own, the subquery's columns cannot be taken for the outer query's.
    fn subquery(&mut self, subquery: &Subquery) -> Result<LogicalPlan> {
        let alias = self.optimizer.alias_generator().next("__subquery");
        LogicalPlanBuilder::from(self.plan(&subquery.subquery)?).alias(alias)?.build()
    }

    pub(super) fn exists(&mut self, Exists { subquery, negated }: Exists) -> Result<Expr> {
        let found = has_rows(self.plan(&subquery.subquery)?)?;
        Ok(if negated { !found } else { found })
    }

    pub(super) fn scalar_subquery(&mut self, subquery: Subquery) -> Result<Expr> {
        let plan = self.plan(&subquery.subquery)?;
        let value = only_column(&plan)?;
        if !is_correlated(&plan) || is_one_row(&plan) {
            return Ok(scalar_subquery(Arc::new(plan)));
        }
        // The count is checked outside, so that only the groups that some outer row asks for can fail.
        let data_type = column_types(plan.schema())?[0];
        let arguments = vec![aggregated(plan.clone(), min(value))?, aggregated(plan, count(lit(1)))?];
        Ok(scalar_call("only_row", data_type, false, arguments, |arguments, _| {
            let is_single = arguments[1].as_primitive::<Int64Type>().iter().flatten().all(|rows| rows <= 1);
            is_single.then(|| arguments[0].clone()).ok_or_else(|| Error::invalid("Subquery returns more than 1 row"))
        }))
    }

    /// `x IN (subquery)`. Where `is_predicate`, NULL need not be told from false.
    pub(super) fn membership(
        &mut self,
        InSubquery { expr, subquery, negated }: InSubquery,
        is_predicate: bool,
    ) -> Result<Expr> {
        let (operand, set) = (self.expr(*expr)?, self.subquery(&subquery)?);
        let member = only_column(&set)?;
        let common =
            comparison_type(self.type_of(&operand)?, column_types(set.schema())?[0], true).map_err(to_datafusion)?;
        let common = if common == DataType::Null { DataType::Boolean } else { common };
        let names = set.schema().clone();
        let (operand, set) = (self.convert(operand, common)?, self.converted(set, &[common], &names)?);
        if is_predicate && operand.any_column_refs() && !(negated && is_correlated(&set)) {
            let subquery =
                Subquery { outer_ref_columns: set.all_out_ref_exprs(), subquery: Arc::new(set), spans: subquery.spans };
            return Ok(Expr::InSubquery(InSubquery::new(Box::new(operand), subquery, negated)));
        }
        set.apply(|_| self.grow(200).map(|()| TreeNodeRecursion::Continue))?;
        let scope = self.scopes[self.scopes.len() - 1].clone();
        let from_inside = self.repeat(&operand)?.transform(|part| match part {
            Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
                scope.qualified_field_from_column(&column)?.1.clone(),
                column,
            ))),
            other => Ok(Transformed::no(other)),
        })?;
        let any_where = |condition: Expr| has_rows(LogicalPlanBuilder::from(set.clone()).filter(condition)?.build()?);
        let found = any_where(member.clone().eq(from_inside.data))?;
        let might_be = any_where(member.is_null())?.or(operand.is_null().and(has_rows(set.clone())?));
        Ok(case([(found, lit(!negated)), (might_be, lit(ScalarValue::Boolean(None)))], Some(lit(negated))))
    }

    /// The optimizer turns `EXISTS` into a join only in filters. Elsewhere that join is put under the operator here.
    pub(super) fn hoist_exists(&mut self, mut input: LogicalPlan, exprs: &mut [Expr]) -> Result<LogicalPlan> {
        let mut hoist = |expr: Expr| {
            if !matches!(expr, Expr::Exists(_)) {
                return Ok(Transformed::no(expr));
            }
            let filter =
                LogicalPlan::Filter(Filter::try_new(expr.is_not_null(), Arc::new(std::mem::take(&mut input)))?);
            if let LogicalPlan::Projection(projection) =
                DecorrelatePredicateSubquery::new().rewrite(filter, self.optimizer)?.data
                && let LogicalPlan::Filter(Filter { predicate: Expr::IsNotNull(mark), input: joined, .. }) =
                    &*projection.input
            {
                input = LogicalPlan::clone(joined);
                return Ok(Transformed::yes((**mark).clone()));
            }
            not_impl_err!("this form of correlated subquery")
        };
        for expr in exprs {
            *expr = std::mem::take(expr).transform(&mut hoist)?.data;
        }
        Ok(input)
    }
}
