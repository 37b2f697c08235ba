//! Which logical operators pipelines can run.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, FetchType, LogicalPlan, SkipType};
use staffa_exec::plan::AggregateFunction as Function;
use staffa_exec::sql_type;

use super::windows::window_call;
use crate::tables::StoredTable;

/// Looks only at the top operator.
pub fn is_supported(plan: &LogicalPlan) -> bool {
    let is_known_kind = match plan {
        LogicalPlan::TableScan(scan) => StoredTable::of(scan).is_some(),
        LogicalPlan::Aggregate(aggregate) => {
            let calls: Option<Vec<_>> = aggregate.aggr_expr.iter().map(aggregate_call).collect();
            calls.is_some_and(|calls| calls.iter().all(|call| !call.is_distinct) || is_repeatable(plan))
        }
        LogicalPlan::Window(window) => {
            let keys =
                |call| window_call(call, &window.input).map(|call| (&call.window.partition_by, &call.window.order_by));
            let windows: Option<Vec<_>> = window.window_expr.iter().map(keys).collect();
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
        | LogicalPlan::Sort(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::EmptyRelation(_) => true,
        _ => false,
    };
    let schemas = plan.inputs().into_iter().chain([plan]).map(LogicalPlan::schema);
    let has_known_types = schemas.flat_map(|schema| schema.fields()).all(|field| sql_type(field.data_type()).is_some());
    is_known_kind && has_known_types
}

pub fn without_aliases(mut expr: &Expr) -> &Expr {
    while let Expr::Alias(alias) = expr {
        expr = &alias.expr;
    }
    expr
}

/// Whether running the plan again in the same query is sure to give the same rows.
fn is_repeatable(plan: &LogicalPlan) -> bool {
    let may_differ = |node: &LogicalPlan| {
        let breaks_ties = matches!(node, LogicalPlan::Window(_) | LogicalPlan::Limit(_) | LogicalPlan::Sort(_));
        Ok(breaks_ties || node.expressions().iter().any(Expr::is_volatile))
    };
    plan.exists(may_differ).is_ok_and(|may_differ| !may_differ)
}

pub struct AggregateCall<'a> {
    pub function: Function,
    /// `count(*)` has none.
    pub argument: Option<&'a Expr>,
    pub is_distinct: bool,
}

pub fn aggregate_call(call: &Expr) -> Option<AggregateCall<'_>> {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = without_aliases(call) else { return None };
    let (function, argument) =
        kernel_of(func.name(), &params.args).filter(|_| params.filter.is_none() && params.order_by.is_empty())?;
    Some(AggregateCall {
        function,
        argument: if params.distinct { params.args.first() } else { argument },
        is_distinct: params.distinct,
    })
}

/// The kernel for an aggregate, and the argument that it must read.
pub fn kernel_of<'a>(name: &str, arguments: &'a [Expr]) -> Option<(Function, Option<&'a Expr>)> {
    let [argument] = arguments else { return None };
    let function = match name {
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
        "var_pop" => Function::VarPop,
        "var" => Function::VarSamp,
        "stddev_pop" => Function::StddevPop,
        "stddev" => Function::StddevSamp,
        "bitmap_union" | "hll_union" | "percentile_union" => Function::Union,
        _ => return None,
    };
    Some((function, Some(argument)))
}

/// The number that `sketch` is made of, if an aggregation can take that in without the sketch being made.
pub fn sketched_number<'a>(sketch: &'a Expr, input: &LogicalPlan) -> Option<&'a Expr> {
    let Expr::ScalarFunction(call) = without_aliases(sketch) else { return None };
    let [number] = &call.args[..] else { return None };
    let data_type = sql_type(&number.get_type(input.schema()).ok()?)?;
    let is_taken = match call.name() {
        "to_bitmap" => data_type.is_integer(),
        "hll_hash" => data_type.is_numeric() || data_type.is_temporal(),
        "percentile_hash" => data_type.is_numeric(),
        _ => false,
    };
    is_taken.then_some(number)
}
