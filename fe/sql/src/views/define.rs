//! From a view's query to what is stored of it.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, TableScan, lit};
use staffa_common::formula::{Formula, Operation, Term};
use staffa_common::ids::{ColumnId, TableId, ViewId};
use staffa_common::schema::{Column, Fold};
use staffa_common::session::ResultColumn;
use staffa_common::view::{Derivation, Derived};
use staffa_common::{DataType, Error, Value};
use staffa_exec::{from_datafusion, known_type, to_datafusion};
use staffa_parser::sqlparser::ast::{Query, SetExpr, TableFactor, TableWithJoins};

use super::totals::{is_union, stored_sum_type};
use super::{Inlined, Scanned, rewrite};
use crate::bind::{Bound, bind, shown_name};
use crate::context::QueryContext;
use crate::engine::Engine;
use crate::formulas::MAX_OPERATIONS;
use crate::optimize::simplify;
use crate::tables::StoredTable;

fn refuse(feature: impl std::fmt::Display) -> DataFusionError {
    to_datafusion(Error::unsupported(format!("{feature} in a materialized view")))
}

impl Engine {
    /// The view's table, what is stored of it, and its query's columns.
    pub async fn define_view(
        self: &Arc<Self>,
        query: Query,
        context: &QueryContext,
    ) -> staffa_common::Result<(TableId, Derivation, Vec<ResultColumn>)> {
        let context = context.clone();
        self.off_thread(move || define(&query, &context).map_err(from_datafusion)).await
    }
}

/// Whether the query could be a view, and no view that exists would answer it.
pub fn lacks_view(query: &Query, context: &QueryContext) -> bool {
    let rewritten = || rewrite(simplify(bind(query, context, None)?.plan, &context.cancellation)?, context);
    define(query, context).is_ok() && rewritten().is_ok_and(|rewritten| !rewritten.uses_view)
}

fn check_clauses(query: &Query, context: &QueryContext) -> Result<()> {
    let SetExpr::Select(select) = &*query.body else { return Err(refuse("anything but one SELECT")) };
    let [TableWithJoins { relation, joins }] = &select.from[..] else {
        return Err(refuse(if select.from.is_empty() { "a query with no table" } else { "a join" }));
    };
    let TableFactor::Table { name, partitions, .. } = relation else { return Err(refuse("a subquery")) };
    let clauses = [
        (!joins.is_empty(), "a join"),
        (query.with.is_some(), "WITH"),
        (query.limit_clause.is_some() || query.fetch.is_some(), "LIMIT"),
        (select.having.is_some(), "HAVING"),
        (!partitions.is_empty(), "PARTITION"),
    ];
    clauses.into_iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, clause)| Err(refuse(clause)))?;
    let name = crate::bind::table_name(name)?;
    let table = name.database_or(context.database.as_deref()).and_then(|own| context.snapshot.table(own, &name.name));
    table.map(drop).map_err(to_datafusion)
}

/// A view's query over the columns of its scan.
#[derive(Default)]
struct Parts<'a> {
    scan: Option<&'a TableScan>,
    inlined: Inlined,
    filter: Vec<Expr>,
    /// The keys and the aggregates.
    grouping: Option<(Vec<Expr>, Vec<Expr>)>,
    order: Vec<Expr>,
}

impl<'a> Parts<'a> {
    fn add(&mut self, plan: &'a LogicalPlan) -> Result<()> {
        if let [input] = plan.inputs()[..] {
            self.add(input)?;
        }
        let inline = |exprs: &[Expr]| exprs.iter().map(|expr| self.inlined.apply(expr)).collect::<Result<Vec<_>>>();
        match plan {
            LogicalPlan::TableScan(scan) => self.scan = Some(scan),
            LogicalPlan::Projection(projection) => self.inlined.add(projection)?,
            LogicalPlan::Filter(filter) => {
                let conditions: Vec<_> = split_conjunction(&filter.predicate).into_iter().cloned().collect();
                self.filter.extend(inline(&conditions)?);
            }
            LogicalPlan::Aggregate(aggregate) if self.grouping.is_none() => {
                let (keys, calls) = (inline(&aggregate.group_expr)?, inline(&aggregate.aggr_expr)?);
                self.inlined.0.extend(aggregate.schema.columns().into_iter().zip(keys.iter().cloned()));
                self.grouping = Some((keys, calls));
            }
            LogicalPlan::Sort(sort) if sort.expr.iter().all(|key| key.asc && key.nulls_first) => {
                self.order = inline(&Vec::from_iter(sort.expr.iter().map(|key| key.expr.clone())))?;
            }
            // The binder puts one over an aggregation with no keys.
            LogicalPlan::Limit(_) => {}
            LogicalPlan::Sort(_) => return Err(refuse("ORDER BY with DESC or NULLS LAST")),
            LogicalPlan::Aggregate(_) => return Err(refuse("DISTINCT over an aggregation")),
            LogicalPlan::Window(_) => return Err(refuse("a window function")),
            LogicalPlan::Union(_) => return Err(refuse("ROLLUP, CUBE or GROUPING SETS")),
            LogicalPlan::EmptyRelation(_) => return Err(refuse("a condition that is never true")),
            _ => return Err(refuse("a subquery")),
        }
        Ok(())
    }
}

fn define(query: &Query, context: &QueryContext) -> Result<(TableId, Derivation, Vec<ResultColumn>)> {
    check_clauses(query, context)?;
    let Bound { plan, columns, tables, valid_until, .. } = bind(query, context, None)?;
    let mut is_volatile = false;
    plan.apply(|node| {
        is_volatile |= node.expressions().iter().any(Expr::is_volatile);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if tables.len() > 1 {
        return Err(refuse("a subquery"));
    }
    if is_volatile || valid_until < i64::MAX {
        return Err(refuse("a value that changes by itself, as those of now(), rand() and variables do,"));
    }
    let plan = simplify(plan, &context.cancellation)?;
    let mut parts = Parts::default();
    parts.add(&plan)?;
    let scan =
        parts.scan.filter(|scan| StoredTable::of(scan).is_some()).ok_or_else(|| refuse("a query with no table"))?;
    let (id, time_zone) = (ViewId::default(), context.variables.time_zone().to_string());
    let view = Derivation { id, filter: Vec::new(), keys: Vec::new(), measures: Vec::new(), time_zone };
    let mut layout = Layout { table: Scanned::of(scan), schema: &scan.projected_schema, view };
    layout.view.filter = parts.filter.iter().map(|condition| layout.formula(condition)).collect::<Result<_>>()?;

    let outputs = plan.schema().columns().into_iter().map(|column| parts.inlined.apply(&Expr::Column(column)));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let (keys, calls) = parts.grouping.clone().unwrap_or_else(|| ([&parts.order[..], &outputs].concat(), Vec::new()));
    if !parts.order.iter().all(|key| keys.contains(key)) {
        return Err(refuse("ORDER BY anything but the keys of GROUP BY"));
    }
    let in_sort_order = parts.order.iter().chain(&outputs).chain(&keys).filter(|key| keys.contains(key));
    in_sort_order.filter(|key| key.as_literal().is_none()).try_for_each(|key| layout.add_key(key))?;
    if parts.grouping.is_some() {
        layout.add_measure(Fold::Sum, layout.formula(&lit(1i8))?, DataType::BigInt, "rows", false);
        calls.iter().try_for_each(|call| layout.add_aggregate(call))?;
    }
    Ok((tables[0], layout.view, columns))
}

/// The stored columns, as they are added.
struct Layout<'a> {
    table: Scanned<'a>,
    schema: &'a DFSchema,
    view: Derivation,
}

impl Layout<'_> {
    fn formula(&self, expr: &Expr) -> Result<Formula> {
        let unfit = || refuse(format!("a subquery, or an expression of more than {MAX_OPERATIONS} operations,"));
        self.table.formula(expr).ok_or_else(unfit)
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        known_type(&expr.get_type(self.schema)?).map_err(to_datafusion)
    }

    fn new_column(&self, name: &str, data_type: DataType) -> Column {
        Column::new(ColumnId(Derivation::FIRST_COMPUTED_ID + self.view.columns().count() as u32), name, data_type)
    }

    fn add_key(&mut self, key: &Expr) -> Result<()> {
        let formula = self.formula(key)?;
        let column = match key.try_as_col() {
            Some(name) => Column::new(self.table.0[name].id, &self.table.0[name].name, self.table.0[name].data_type),
            None => self.new_column(&label(key), self.type_of(key)?),
        };
        if self.view.keys.iter().all(|known| known.formula != formula) {
            self.view.keys.push(Derived { column, formula, counts_nulls: false });
        }
        Ok(())
    }

    fn add_measure(&mut self, fold: Fold, formula: Formula, data_type: DataType, name: &str, counts_nulls: bool) {
        let is_same = |known: &Derived| {
            (known.column.fold, &known.formula, known.counts_nulls) == (Some(fold), &formula, counts_nulls)
        };
        if !self.view.measures.iter().any(is_same) {
            let backfill = if counts_nulls { Value::Int(0) } else { Value::Null };
            let column = Column { fold: Some(fold), backfill, ..self.new_column(name, data_type) };
            self.view.measures.push(Derived { column, formula, counts_nulls });
        }
    }

    fn add_aggregate(&mut self, call: &Expr) -> Result<()> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = call else { return Err(refuse(call)) };
        let name = func.name();
        let is_kept = matches!(name, "count" | "sum" | "avg" | "min" | "max") || is_union(name);
        let ([argument], true) = (&params.args[..], is_kept && params.filter.is_none()) else {
            let hint = if matches!(name, "median" | "percentile_cont") { ", unlike percentile_approx," } else { "" };
            return Err(refuse(format!("the aggregate {name}{hint}")));
        };
        // Each distinct value is a row of its own, which can be counted, and taken out again.
        if params.distinct {
            return self.add_key(argument);
        }
        let (formula, data_type, shown) = (self.formula(argument)?, self.type_of(argument)?, label(argument));
        let mut add =
            |fold, data_type| self.add_measure(fold, formula.clone(), data_type, &format!("{name}({shown})"), false);
        match name {
            "min" => add(Fold::Min, data_type),
            "max" => add(Fold::Max, data_type),
            "sum" | "avg" => add(Fold::Sum, stored_sum_type(data_type)),
            "count" => {}
            _ => add(Fold::Union, data_type),
        }
        if matches!(name, "count" | "sum" | "avg") && !self.table.is_never_null(argument) {
            self.add_measure(Fold::Sum, formula, DataType::BigInt, &format!("nulls({shown})"), true);
        } else if let Some(negatives) = negatives_of(&formula).filter(|_| is_union(name)) {
            self.add_measure(Fold::Union, negatives, DataType::Bitmap, &format!("negatives({shown})"), false);
        }
        Ok(())
    }
}

/// `to_bitmap(x)` leaves out negative numbers, which `count(DISTINCT x)` counts. This gives `to_bitmap(~x)`.
pub fn negatives_of(bitmap: &Formula) -> Option<Formula> {
    let (last @ Term::Apply(Operation::Call { name, arguments }, 1), operand) = bitmap.0.split_last()? else {
        return None;
    };
    let is_narrow = arguments[0].0.is_integer() && arguments[0].0 != DataType::LargeInt;
    let flip = Term::Apply(Operation::Call { name: "bitnot".to_owned(), arguments: arguments.clone() }, 1);
    (name == "to_bitmap" && is_narrow).then(|| Formula([operand, &[flip, last.clone()]].concat()))
}

/// A short name for `EXPLAIN`.
pub fn label(expr: &Expr) -> String {
    let columns = || {
        let mut names: Vec<_> = expr.column_refs().into_iter().map(|column| shown_name(&column.name)).collect();
        names.sort_unstable();
        names.join(", ")
    };
    match expr {
        Expr::Column(_) => columns(),
        Expr::ScalarFunction(call) => format!("{}({})", call.name(), columns()),
        Expr::AggregateFunction(call) => {
            let (distinct, arguments) = (if call.params.distinct { "DISTINCT " } else { "" }, call.params.args.iter());
            format!("{}({distinct}{})", call.func.name(), Vec::from_iter(arguments.map(label)).join(", "))
        }
        Expr::Literal(value, _) => value.to_string(),
        _ => format!("an expression of {}", columns()),
    }
}
