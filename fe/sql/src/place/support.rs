//! Which logical operators pipelines can run.

use datafusion::logical_expr::expr::{AggregateFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, ExprSchemable, FetchType, LogicalPlan, SkipType, WindowFunctionDefinition};
use staffa_exec::plan::{AggregateFunction as Function, Ranking};
use staffa_exec::sql_type;

use crate::tables::StoredTable;

/// Looks only at the top operator.
pub fn is_supported(plan: &LogicalPlan) -> bool {
    let is_known_kind = match plan {
        LogicalPlan::TableScan(scan) => StoredTable::of(scan).is_some(),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.aggr_expr.iter().all(|call| aggregate_of(call, &aggregate.input).is_some())
        }
        LogicalPlan::Window(window) => {
            let windows: Option<Vec<_>> = window
                .window_expr
                .iter()
                .map(|call| ranking_of(call).map(|(_, own)| (&own.partition_by, &own.order_by)))
                .collect();
            windows.is_some_and(|windows| windows.windows(2).all(|pair| pair[0] == pair[1]))
        }
        LogicalPlan::Limit(limit) => {
            matches!(
                (limit.get_skip_type(), limit.get_fetch_type()),
                (Ok(SkipType::Literal(_)), Ok(FetchType::Literal(_)))
            )
        }
        LogicalPlan::Join(join) => !join.null_aware || (join.on.len() == 1 && join.filter.is_none()),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::EmptyRelation(_) => true,
        _ => false,
    };
    let schemas = plan.inputs().into_iter().chain([plan]).map(LogicalPlan::schema);
    let has_known_types = schemas.flat_map(|schema| schema.fields()).all(|field| sql_type(field.data_type()).is_some());
    is_known_kind && has_known_types
}

fn without_aliases(mut expr: &Expr) -> &Expr {
    while let Expr::Alias(alias) = expr {
        expr = &alias.expr;
    }
    expr
}

/// The function and its argument, which `count(*)` lacks.
pub fn aggregate_of<'a>(call: &'a Expr, input: &LogicalPlan) -> Option<(Function, Option<&'a Expr>)> {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = without_aliases(call) else { return None };
    let [argument] = &params.args[..] else { return None };
    if params.distinct || params.filter.is_some() || !params.order_by.is_empty() {
        return None;
    }
    let data_type = sql_type(&argument.get_type(input.schema()).ok()?)?;
    let function = match func.name() {
        "count" => {
            return Some((
                Function::Count,
                argument.as_literal().is_none_or(|value| value.is_null()).then_some(argument),
            ));
        }
        "sum" => Function::Sum,
        "avg" => Function::Avg,
        "min" => Function::Min,
        "max" => Function::Max,
        _ => return None,
    };
    (data_type.is_float() || data_type.integer_range().is_some()).then_some((function, Some(argument)))
}

pub fn ranking_of(call: &Expr) -> Option<(Ranking, &WindowFunctionParams)> {
    let Expr::WindowFunction(call) = without_aliases(call) else { return None };
    let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return None };
    let rankings = [("row_number", Ranking::RowNumber), ("rank", Ranking::Rank), ("dense_rank", Ranking::DenseRank)];
    rankings.into_iter().find(|(name, _)| *name == function.name()).map(|(_, ranking)| (ranking, &call.params))
}
