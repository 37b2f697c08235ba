//! Turns a query's tree into a typed DataFusion plan, by the dialect's rules for names and types.
//!
//! Every column of the plan has a name of its own, whatever the user called it, and every conversion is written out.
//! DataFusion's SQL planner is not used: it resolves `USING`, aliases in `ORDER BY` and named windows in ways that
//! change answers, and types expressions by its own rules.

mod aggregates;
mod calls;
mod conversions;
mod correlation;
mod fields;
mod grouping;
mod joins;
mod lifting;
mod literal;
mod names;
mod operators;
mod query;
mod relations;
mod select;
mod sketches;
mod subqueries;
mod typing;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use staffa_common::ids::TableId;
use staffa_common::session::ResultColumn;
use staffa_common::{Error, ErrorKind};
use staffa_exec::{cancelled, to_datafusion};
use staffa_parser::sqlparser::ast::Query;

pub use self::aggregates::is_aggregate;
pub use self::conversions::{constant, constant_of};
pub use self::fields::bind_assignments;
use self::lifting::Lifter;
pub use self::lifting::{Lifted, Lifting};
pub use self::literal::literal_of;
use self::names::Names;
use self::relations::Cte;
pub use self::relations::table_name;
pub use self::typing::case;
use crate::context::QueryContext;
use crate::literals::Literals;

/// Bounds a query once its views, common table expressions and repeated operands are written out, in expressions.
const MAX_EXPANDED_SIZE: usize = 1_000_000;
const OPERATOR_SIZE: usize = 200;
/// Queries within queries, counting those in views and common table expressions.
const MAX_QUERY_DEPTH: usize = 256;
/// Goes between the name that the user knows and the number that makes it unique.
const NAME_MARK: char = '#';

pub struct Bound {
    pub plan: LogicalPlan,
    pub columns: Vec<ResultColumn>,
    pub tables: Vec<TableId>,
    /// Until when the same text means the same, in UTC, given the same definitions.
    pub valid_until: i64,
    pub lifting: Lifting,
}

/// The rows under an operator whose expressions are being built.
struct Scope {
    /// As they were before any subquery was joined to them.
    original: LogicalPlan,
    plan: LogicalPlan,
}

struct Binder<'a> {
    context: &'a QueryContext,
    /// Where a bare table name is looked up. A view brings its own.
    database: Option<String>,
    ctes: Vec<Cte>,
    /// What names mean in each enclosing query, outermost first.
    names: Vec<Names>,
    scopes: Vec<Scope>,
    /// The size of each computed column's expression, with the columns that it reads written out too.
    inlined_sizes: HashMap<Column, usize>,
    tables: Vec<TableId>,
    valid_until: i64,
    lifter: Option<Lifter<'a>>,
    names_made: usize,
    size: usize,
    depth: usize,
}

/// With the query's `text`, literals become parameters where they can.
pub fn bind(query: &Query, context: &QueryContext, text: Option<(&str, &Literals)>) -> Result<Bound> {
    let mut binder =
        Binder { lifter: text.map(|(text, literals)| Lifter::new(text, literals)), ..Binder::new(context) };
    let relation = binder.query(query)?;
    if let Some(Expr::OuterReferenceColumn(_, column)) = relation.plan.all_out_ref_exprs().first() {
        return Err(grouping::not_grouped(column));
    }
    // The optimizer pushes a condition that reads no column below an aggregation with no keys, which then still
    // gives its row. It pushes nothing through a limit.
    let fence = |node: LogicalPlan| match &node {
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
            LogicalPlanBuilder::from(node).limit(0, Some(1))?.build().map(Transformed::yes)
        }
        _ => sketches::refuse_sketch_keys(&node).map(|()| Transformed::no(node)),
    };
    Ok(Bound {
        plan: relation.plan.transform_up_with_subqueries(fence)?.data,
        columns: relation.columns.into_iter().map(|column| column.described).collect(),
        tables: binder.tables,
        valid_until: binder.valid_until,
        lifting: binder.lifter.map(|lifter| lifter.done).unwrap_or_default(),
    })
}

pub fn unique_name(shown: &str, number: usize) -> String {
    const SHOWN_BYTES: usize = 64;
    format!("{}{NAME_MARK}{number}", &shown[..shown.floor_char_boundary(SHOWN_BYTES)])
}

/// The part of a plan's column name that the user knows.
pub fn shown_name(name: &str) -> &str {
    name.rsplit_once(NAME_MARK).filter(|(_, number)| number.parse::<usize>().is_ok()).map_or(name, |(shown, _)| shown)
}

fn error(kind: ErrorKind, message: impl std::fmt::Display) -> DataFusionError {
    to_datafusion(Error::new(kind, message))
}

fn invalid(message: impl std::fmt::Display) -> DataFusionError {
    error(ErrorKind::Invalid, message)
}

fn unsupported(feature: impl std::fmt::Display) -> DataFusionError {
    to_datafusion(Error::unsupported(feature))
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection)
}

/// The column that an operator makes of a column or an aliased expression.
fn output_of(expr: &Expr) -> Expr {
    let (relation, name) = expr.qualified_name();
    Expr::Column(Column::new(relation, name))
}

/// Puts each of `computed`'s columns in place of the expression that it holds.
fn rebase(expr: Expr, computed: &HashMap<Expr, Expr>) -> Result<Expr> {
    let replace = |part: Expr| match computed.get(&part) {
        Some(column) => Ok(Transformed::new(column.clone(), true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(part)),
    };
    Ok(expr.transform_down(replace)?.data)
}

/// Each expression of an operator, with the column that holds it afterwards.
fn outputs<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> HashMap<Expr, Expr> {
    exprs.into_iter().map(|expr| (expr.clone().unalias(), output_of(expr))).collect()
}

/// The different outermost parts of `exprs` that pass `is_wanted`.
fn find_all<'e>(exprs: impl IntoIterator<Item = &'e Expr>, is_wanted: impl Fn(&Expr) -> bool) -> Result<Vec<Expr>> {
    let (mut found, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for expr in exprs {
        expr.apply(|part| {
            let is_wanted = is_wanted(part);
            if is_wanted && seen.insert(part) {
                found.push(part.clone());
            }
            Ok(if is_wanted { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
    }
    Ok(found)
}

impl<'a> Binder<'a> {
    fn new(context: &'a QueryContext) -> Self {
        Self {
            context,
            database: context.database.clone(),
            ctes: Vec::new(),
            names: Vec::new(),
            scopes: Vec::new(),
            inlined_sizes: HashMap::new(),
            tables: Vec::new(),
            valid_until: i64::MAX,
            lifter: None,
            names_made: 0,
            size: 0,
            depth: 0,
        }
    }

    /// The same text may mean something else next time, with no change to the catalog's definitions.
    fn mark_transient(&mut self) {
        self.valid_until = i64::MIN;
    }

    fn grow(&mut self, by: usize) -> Result<()> {
        self.size += by;
        if self.size > MAX_EXPANDED_SIZE {
            let message =
                "the query is too large once its views, common table expressions and repeated operands are written out";
            return Err(error(ErrorKind::LimitExceeded, message));
        }
        if by > 1 && self.context.cancellation.is_cancelled() { Err(to_datafusion(cancelled())) } else { Ok(()) }
    }

    /// A copy of an expression that is read twice.
    fn repeat(&mut self, expr: &Expr) -> Result<Expr> {
        expr.apply(|_| self.grow(1).map(|()| TreeNodeRecursion::Continue))?;
        Ok(expr.clone())
    }

    /// Counts a plan that is about to be written out again.
    fn charge_for_copies(&mut self, plan: &LogicalPlan, copies: usize) -> Result<()> {
        plan.apply(|_| self.grow(copies * OPERATOR_SIZE / 4).map(|()| TreeNodeRecursion::Continue)).map(drop)
    }

    fn unique(&mut self, name: &str) -> String {
        self.names_made += 1;
        unique_name(name, self.names_made)
    }

    fn new_name(&mut self) -> String {
        self.unique("")
    }

    /// An expression for an operator to give out: a column stays as it is, and anything else gets a name.
    fn named(&mut self, expr: Expr) -> Expr {
        if matches!(expr, Expr::Column(_)) { expr } else { expr.alias(self.new_name()) }
    }

    fn scope(&self) -> &LogicalPlan {
        &self.scopes.last().expect("expressions are built within a scope").plan
    }

    fn set_scope(&mut self, plan: LogicalPlan) {
        self.scopes.last_mut().expect("expressions are built within a scope").plan = plan;
    }

    /// Builds expressions over `input`, and gives it back with the joins that their subqueries need.
    fn over<T>(&mut self, input: LogicalPlan, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, LogicalPlan)> {
        self.scopes.push(Scope { original: input.clone(), plan: input });
        let outcome = work(self);
        let input = self.scopes.pop().map(|scope| scope.plan).unwrap_or_default();
        Ok((outcome?, input))
    }
}
