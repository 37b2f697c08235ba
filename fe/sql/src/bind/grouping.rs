//! Binds `GROUP BY`. Grouping sets become a union of plain aggregations, each of which can run in a pipeline.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, Result};
use datafusion::error::DataFusionError;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Union, lit};
use staffa_common::{ErrorKind, Value};
use staffa_parser::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};

use super::conversions::constant;
use super::select::Clauses;
use super::{
    Binder, columns_of, error, find_all, invalid, output_of, outputs, project, rebase, shown_name, unsupported,
};

const MAX_GROUPING_SETS: usize = 256;

type Sets = Vec<Vec<Expr>>;

pub struct Grouping {
    pub is_written: bool,
    /// Every key of every set.
    pub keys: Vec<Expr>,
    sets: Sets,
}

pub fn has_aggregate(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_)))).unwrap_or(true)
}

pub fn not_grouped(column: &Column) -> DataFusionError {
    invalid(format!("'{}' must be in GROUP BY or inside an aggregate function", shown_name(&column.name)))
}

/// The arguments of `grouping`, if `call` is one.
fn grouping_arguments(call: &Expr) -> Option<&[Expr]> {
    match call {
        Expr::Alias(alias) => grouping_arguments(&alias.expr),
        Expr::AggregateFunction(call) if call.func.name() == "grouping" => Some(&call.params.args),
        _ => None,
    }
}

fn unbracketed(key: &ast::Expr) -> &[ast::Expr] {
    if let ast::Expr::Tuple(keys) = key { keys } else { std::slice::from_ref(key) }
}

fn too_many_sets() -> DataFusionError {
    error(ErrorKind::LimitExceeded, format!("a query may have {MAX_GROUPING_SETS} grouping sets"))
}

fn rollup(units: Sets) -> Result<Sets> {
    Ok((0..=units.len()).rev().take(MAX_GROUPING_SETS + 1).map(|count| units[..count].concat()).collect())
}

fn cube(units: Sets) -> Result<Sets> {
    units.into_iter().try_fold(vec![Vec::new()], |sets, unit| product(&sets, &[unit, Vec::new()]))
}

fn product(left: &[Vec<Expr>], right: &[Vec<Expr>]) -> Result<Sets> {
    if left.len() * right.len() > MAX_GROUPING_SETS {
        return Err(too_many_sets());
    }
    Ok(left.iter().flat_map(|left| right.iter().map(move |right| [&left[..], right].concat())).collect())
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, clause: &GroupByExpr) -> Result<Grouping> {
        let GroupByExpr::Expressions(written, modifiers) = clause else { return Err(unsupported(clause)) };
        let units = |binder: &mut Self| binder.units(&written.iter().map(|key| vec![key.clone()]).collect::<Vec<_>>());
        let sets = match &modifiers[..] {
            [] => written.iter().try_fold(vec![Vec::new()], |sets, key| product(&sets, &self.sets_of(key)?))?,
            [GroupByWithModifier::Rollup] => product(&[Vec::new()], &rollup(units(self)?)?)?,
            [GroupByWithModifier::Cube] => cube(units(self)?)?,
            [GroupByWithModifier::GroupingSets(sets)] => product(&[Vec::new()], &self.sets_of(sets)?)?,
            _ => return Err(unsupported(clause)),
        };
        let mut seen = std::collections::HashSet::new();
        let keys = sets.iter().flatten().filter(|key| seen.insert(*key)).cloned().collect();
        Ok(Grouping { is_written: !written.is_empty() || !modifiers.is_empty(), keys, sets })
    }

    fn sets_of(&mut self, key: &ast::Expr) -> Result<Sets> {
        match key {
            ast::Expr::Rollup(units) => rollup(self.units(units)?),
            ast::Expr::Cube(units) => cube(self.units(units)?),
            ast::Expr::GroupingSets(sets) => self.units(sets),
            key => self.units(&[vec![key.clone()]]),
        }
    }

    fn units(&mut self, units: &[Vec<ast::Expr>]) -> Result<Sets> {
        let mut bind = |key: &ast::Expr| {
            let key = self.item_at(key, "GROUP BY")?.map_or_else(|| self.expr(key), Ok)?;
            super::operators::refuse_aggregates(&key, "GROUP BY").map(|()| key)
        };
        units.iter().map(|unit| unit.iter().flat_map(unbracketed).map(&mut bind).collect()).collect()
    }

    /// Aggregates `input`, and lets `clauses` read the result.
    pub(super) fn group(
        &mut self,
        input: LogicalPlan,
        grouping: Grouping,
        clauses: &mut Clauses,
    ) -> Result<LogicalPlan> {
        let calls = find_all(clauses.exprs().map(|expr| &*expr), |part| matches!(part, Expr::AggregateFunction(_)))?;
        let exprs = self.different(grouping.keys.iter().chain(&calls));
        let computed = outputs(&exprs);
        clauses.rewrite(|expr| rebase(expr, &computed))?;
        let (mut keys, input) = self.lift_all(input, exprs)?;
        let lifted_calls = keys.split_off(grouping.keys.len());
        let plan = if grouping.sets.len() == 1 && calls.iter().all(|call| grouping_arguments(call).is_none()) {
            aggregate(input, keys, lifted_calls)?
        } else {
            clauses.items.iter_mut().for_each(|item| item.described.nullable = true);
            self.charge_for_copies(&input, grouping.sets.len())?;
            let all = Whole { input, written_keys: &grouping.keys, keys, written_calls: &calls, calls: lifted_calls };
            self.union_of_sets(&all, &grouping.sets)?
        };
        let ungrouped =
            clauses.exprs().flat_map(|expr| (*expr).column_refs()).find(|column| !plan.schema().has_column(column));
        ungrouped.map_or(Ok(()), |column| Err(not_grouped(column)))?;
        Ok(plan)
    }

    fn union_of_sets(&mut self, all: &Whole, sets: &Sets) -> Result<LogicalPlan> {
        // A union keeps no qualifiers, so its columns get names for the way and their own back above it.
        let names: Vec<String> = all.keys.iter().chain(&all.calls).map(|_| self.new_name()).collect();
        let mut branches = sets.iter().map(|set| all.one_set(set, &names).map(Arc::new)).collect::<Result<Vec<_>>>()?;
        let union = if branches.len() == 1 {
            Arc::unwrap_or_clone(branches.remove(0))
        } else {
            LogicalPlan::Union(Union::try_new_with_loose_types(branches)?)
        };
        let restored = columns_of(&union).into_iter().zip(all.keys.iter().chain(&all.calls).map(Expr::qualified_name));
        let restored = restored.map(|(column, (relation, name))| column.alias_qualified(relation, name)).collect();
        project(union, restored)
    }
}

/// An aggregation with all of its sets' keys. The written forms still hold their subqueries.
struct Whole<'a> {
    input: LogicalPlan,
    written_keys: &'a [Expr],
    keys: Vec<Expr>,
    written_calls: &'a [Expr],
    calls: Vec<Expr>,
}

impl Whole<'_> {
    fn one_set(&self, set: &[Expr], names: &[String]) -> Result<LogicalPlan> {
        let (mut keys, mut calls, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (key, written) in self.keys.iter().zip(self.written_keys) {
            if set.contains(written) {
                keys.push(key.clone());
                columns.push(output_of(key));
            } else {
                let data_type =
                    staffa_exec::sql_type(&key.get_type(self.input.schema())?).unwrap_or(staffa_common::DataType::Null);
                columns.push(constant(data_type, &Value::Null)?);
            }
        }
        for (call, written) in self.calls.iter().zip(self.written_calls) {
            let Some(arguments) = grouping_arguments(written) else {
                calls.push(call.clone());
                columns.push(output_of(call));
                continue;
            };
            if !arguments.iter().all(|argument| self.written_keys.contains(argument)) {
                return Err(invalid("each argument of grouping must be in GROUP BY"));
            }
            columns.push(lit(arguments
                .iter()
                .fold(0i32, |bits, argument| bits << 1 | i32::from(!set.contains(argument)))));
        }
        project(
            aggregate(self.input.clone(), keys, calls)?,
            columns.into_iter().zip(names).map(|(column, name)| column.alias(name)).collect(),
        )
    }
}

fn aggregate(input: LogicalPlan, keys: Vec<Expr>, mut calls: Vec<Expr>) -> Result<LogicalPlan> {
    // An operator must give some column.
    if keys.is_empty() && calls.is_empty() {
        calls.push(count(lit(1)));
    }
    Aggregate::try_new(Arc::new(input), keys, calls).map(LogicalPlan::Aggregate)
}
