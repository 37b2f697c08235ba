//! Types `GROUP BY`. Grouping sets become a union of plain aggregations, each of which can run in a pipeline.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Projection, lit};
use staffa_common::{Error, ErrorKind, Value};
use staffa_exec::to_datafusion;

use super::aggregates::is_grouping;
use super::conversions::constant;
use super::{Typer, invalid};

const MAX_GROUPING_SETS: usize = 256;

impl Typer<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate) -> Result<LogicalPlan> {
        if !aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return self.plain_aggregate(&aggregate.input, &aggregate.group_expr, &aggregate.aggr_expr);
        }
        let sets = grouping_sets(&aggregate.group_expr)?;
        let branches = sets.iter().map(|set| self.grouping_set(aggregate, set)).collect::<Result<Vec<_>>>()?;
        // A union loses the columns' qualifiers, so its columns go by position and get their names back above it.
        let all =
            if branches.len() == 1 { branches.into_iter().next().unwrap_or_default() } else { self.union(branches)? };
        let types = super::column_types(all.schema())?;
        self.converted(all, &types, &aggregate.schema)
    }

    fn plain_aggregate(&mut self, input: &LogicalPlan, keys: &[Expr], calls: &[Expr]) -> Result<LogicalPlan> {
        let input = self.plan(input)?;
        let (mut exprs, input) = self.named(&[keys, calls].concat(), input)?;
        let calls = exprs.split_off(keys.len());
        self.with_sql_types(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), exprs, calls)?))
    }

    /// The rows of one set, with the columns of the whole aggregation.
    fn grouping_set(&mut self, aggregate: &Aggregate, set: &[Expr]) -> Result<LogicalPlan> {
        let all_keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
        let keys: Vec<Expr> = all_keys.iter().filter(|key| set.contains(key)).map(|&key| key.clone()).collect();
        let grouping_arguments = |call: &Expr| match call.clone().unalias() {
            Expr::AggregateFunction(call) if is_grouping(call.func.name()) => Some(call.params.args),
            _ => None,
        };
        let mut calls: Vec<Expr> =
            aggregate.aggr_expr.iter().filter(|call| grouping_arguments(call).is_none()).cloned().collect();
        if keys.is_empty() && calls.is_empty() {
            calls.push(datafusion::functions_aggregate::count::count(lit(1)));
        }
        let grouped = self.plain_aggregate(&aggregate.input, &keys, &calls)?;
        let mut own_columns = grouped.schema().columns().into_iter().map(Expr::Column);
        let mut columns = Vec::new();
        for key in &all_keys {
            columns.extend(if keys.contains(key) {
                own_columns.next()
            } else {
                Some(constant(staffa_common::DataType::Null, &Value::Null)?)
            });
        }
        // The planner's own column for the set, which nothing reads.
        columns.push(lit(0i8));
        for call in &aggregate.aggr_expr {
            let Some(arguments) = grouping_arguments(call) else {
                columns.extend(own_columns.next());
                continue;
            };
            if arguments.len() > 63 || !arguments.iter().all(|argument| all_keys.contains(&argument)) {
                return Err(invalid("each argument of grouping must be in GROUP BY"));
            }
            columns.push(lit(arguments
                .iter()
                .fold(0i64, |bits, argument| bits << 1 | i64::from(!keys.contains(argument)))));
        }
        let columns =
            columns.into_iter().enumerate().map(|(position, column)| column.alias(format!("column {position}")));
        Projection::try_new(columns.collect(), Arc::new(grouped)).map(LogicalPlan::Projection)
    }
}

fn grouping_sets(keys: &[Expr]) -> Result<Vec<Vec<Expr>>> {
    let too_many = || {
        to_datafusion(Error::new(
            ErrorKind::LimitExceeded,
            format!("a query may have {MAX_GROUPING_SETS} grouping sets"),
        ))
    };
    let mut sets = vec![Vec::new()];
    for key in keys {
        let own: Vec<Vec<Expr>> = match key {
            Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => sets.clone(),
            Expr::GroupingSet(GroupingSet::Rollup(keys)) => {
                (0..=keys.len()).rev().map(|count| keys[..count].to_vec()).collect()
            }
            Expr::GroupingSet(GroupingSet::Cube(keys)) if keys.len() > MAX_GROUPING_SETS.ilog2() as usize => {
                return Err(too_many());
            }
            Expr::GroupingSet(GroupingSet::Cube(keys)) => {
                let subset = |bits: usize| {
                    keys.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 0).map(|(_, key)| key.clone()).collect()
                };
                (0..1 << keys.len()).map(subset).collect()
            }
            plain => vec![vec![plain.clone()]],
        };
        if sets.len() * own.len() > MAX_GROUPING_SETS {
            return Err(too_many());
        }
        sets = sets.iter().flat_map(|set: &Vec<Expr>| own.iter().map(move |own| [&set[..], own].concat())).collect();
    }
    Ok(sets)
}
