//! Puts one view in place of one table in a block, or says why it cannot be.

use std::cell::Cell;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, Projection, Sort, TableScan,
};
use staffa_common::formula::Formula;
use staffa_common::time_zone::TimeZone;
use staffa_common::view::MaterializedView;

use super::totals::Totals;
use super::{Inlined, Scanned};
use crate::bind::{shown_name, unique_name};
use crate::tables::StoredTable;

/// Why a view does not answer.
pub struct Mismatch(pub String);

impl From<DataFusionError> for Mismatch {
    fn from(error: DataFusionError) -> Self {
        Self(staffa_exec::from_datafusion(error).message)
    }
}

pub type Match<T> = Result<T, Mismatch>;

/// The inputs through which one row of a view can stand for all of its table's rows.
fn open_inputs(plan: &LogicalPlan) -> [Option<&LogicalPlan>; 2] {
    use JoinType::*;
    match plan {
        LogicalPlan::Projection(Projection { input, .. }) | LogicalPlan::Filter(Filter { input, .. }) => {
            [Some(input), None]
        }
        LogicalPlan::Sort(Sort { input, .. }) | LogicalPlan::Limit(Limit { input, .. }) => [Some(input), None],
        LogicalPlan::Join(join) => [
            matches!(join.join_type, Inner | Left | Right | Full | LeftSemi | LeftAnti).then_some(&*join.left),
            matches!(join.join_type, Inner | Left | Right | Full | RightSemi | RightAnti).then_some(&*join.right),
        ],
        _ => [None, None],
    }
}

/// The scans of the block whose top is `plan`.
pub fn scans_of(plan: &LogicalPlan) -> Vec<&TableScan> {
    match plan {
        LogicalPlan::Aggregate(aggregate) => scans_below(&aggregate.input),
        other => scans_below(other),
    }
}

fn scans_below(plan: &LogicalPlan) -> Vec<&TableScan> {
    let (mut scans, mut waiting) = (Vec::new(), vec![plan]);
    while let Some(plan) = waiting.pop() {
        scans.extend(if let LogicalPlan::TableScan(scan) = plan { Some(scan) } else { None });
        waiting.extend(open_inputs(plan).into_iter().flatten());
    }
    scans
}

pub fn check_single_rows(view: &MaterializedView) -> Match<()> {
    if view.derivation.is_grouped() { Err(Mismatch("the query reads single rows".to_owned())) } else { Ok(()) }
}

pub struct Block<'a> {
    pub scan: &'a TableScan,
    pub(super) table: Scanned<'a>,
    pub view: &'a MaterializedView,
    pub zone: TimeZone,
    /// The view's keys, then its measures.
    pub columns: Vec<Expr>,
    view_scan: LogicalPlan,
    /// Every condition that the block's rows meet, over the table's own columns.
    pub conditions: Vec<Expr>,
    /// Whether an outer join so far may put NULLs in place of the table's row. An expression may then not be NULL
    /// where a stored one is.
    pub is_padded: bool,
    inlined: Inlined,
    names_made: &'a Cell<usize>,
}

impl<'a> Block<'a> {
    pub fn new(
        scan: &'a TableScan,
        view: &'a MaterializedView,
        zone: TimeZone,
        names_made: &'a Cell<usize>,
    ) -> Match<Self> {
        let table = StoredTable::of(scan).ok_or_else(|| Mismatch("the query reads no table".to_owned()))?;
        let (columns, view_scan, conditions, is_padded, inlined) = Default::default();
        let mut block = Self {
            scan,
            table: Scanned::of(scan),
            view,
            zone,
            columns,
            view_scan,
            conditions,
            is_padded,
            inlined,
            names_made,
        };
        let fields = view
            .derivation
            .columns()
            .map(|own| Field::new(block.name(&own.column.name), own.column.data_type.arrow(), true));
        let source = table.through(view, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        block.view_scan =
            LogicalPlanBuilder::scan(TableReference::bare(block.name(&view.name)), Arc::new(source), None)?.build()?;
        block.columns = block.view_scan.schema().columns().into_iter().map(Expr::Column).collect();
        Ok(block)
    }

    pub fn name(&self, shown: &str) -> String {
        self.names_made.set(self.names_made.get() + 1);
        unique_name(shown, self.names_made.get())
    }

    /// A plan with the rows and columns of `top`, which is an aggregation if the view groups.
    pub fn rewrite(&mut self, top: &LogicalPlan) -> Match<LogicalPlan> {
        let (plan, outputs) = match top {
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            _ => {
                let plan = self.reroute(top)?;
                let output = |column| self.over_keys(&self.inlined.apply(&Expr::Column(column))?);
                (plan, top.schema().columns().into_iter().map(output).collect::<Match<Vec<_>>>()?)
            }
        };
        self.check_filter()?;
        let named = outputs.into_iter().zip(top.schema().iter());
        let named = named.map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
        Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), plan.into())?))
    }

    /// By the conditions that have been met so far, on the way up from the table.
    fn check_filter(&self) -> Match<()> {
        let is_implied = self.view.derivation.filter.iter().all(|condition| self.implies(condition));
        is_implied
            .then_some(())
            .ok_or_else(|| Mismatch("the query may read rows that the view's WHERE leaves out".to_owned()))
    }

    fn pad(&mut self) -> Match<()> {
        self.check_filter()?;
        if self.inlined.0.keys().any(|column| self.inlined.is_computed(column)) {
            return Err(Mismatch("the query computes a column below an outer join".to_owned()));
        }
        self.is_padded = true;
        Ok(())
    }

    /// What `expr` would be in the view's definition.
    pub fn formula(&self, expr: &Expr) -> Option<Formula> {
        self.table.formula(expr).filter(|formula| !self.is_padded || formula.as_column().is_some())
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Match<(LogicalPlan, Vec<Expr>)> {
        let input = self.reroute(&aggregate.input)?;
        let (mut keys, mut outputs) = (Vec::new(), Vec::new());
        for key in &aggregate.group_expr {
            outputs.push(self.give(&mut keys, self.over_keys(&self.inlined.apply(key)?)?));
        }
        let mut schema = DFSchema::clone(input.schema());
        schema.merge(&self.scan.projected_schema);
        let mut totals = Totals { block: self, schema, has_keys: !keys.is_empty(), calls: Vec::new() };
        for call in &aggregate.aggr_expr {
            outputs.push(totals.answer(&self.inlined.apply(call)?)?);
        }
        Ok((LogicalPlan::Aggregate(Aggregate::try_new(input.into(), keys, totals.calls)?), outputs))
    }

    /// Adds `expr` to an operator's, unless it is there, and gives the column that holds it.
    pub fn give(&self, exprs: &mut Vec<Expr>, expr: Expr) -> Expr {
        let place = exprs.iter().position(|known| known.clone().unalias() == expr).unwrap_or_else(|| {
            exprs.push(if expr.try_as_col().is_some() { expr } else { expr.alias(self.name("")) });
            exprs.len() - 1
        });
        let (table, name) = exprs[place].qualified_name();
        Expr::Column(datafusion::common::Column::new(table, name))
    }

    /// `plan` over the view, without the projections on the way down to it.
    fn reroute(&mut self, plan: &LogicalPlan) -> Match<LogicalPlan> {
        Ok(match plan {
            LogicalPlan::Projection(projection) => {
                let input = self.reroute(&projection.input)?;
                self.inlined.add(projection)?;
                input
            }
            LogicalPlan::Filter(filter) => {
                let (input, mut kept) = (self.reroute(&filter.input)?, Vec::new());
                for condition in split_conjunction(&filter.predicate) {
                    let condition = self.inlined.apply(condition)?;
                    let is_met = |own| !self.is_padded && self.view.derivation.filter.contains(&own);
                    if !self.formula(&condition).is_some_and(is_met) {
                        kept.push(self.over_keys(&condition)?);
                    }
                    self.conditions.push(condition);
                }
                match conjunction(kept) {
                    Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, input.into())?),
                    None => input,
                }
            }
            LogicalPlan::Join(join) => {
                let (mut left, mut right) = (join.left.clone(), join.right.clone());
                let is_left = scans_below(&join.left).iter().any(|scan| std::ptr::eq(*scan, self.scan));
                *(if is_left { &mut left } else { &mut right }) =
                    self.reroute(if is_left { &join.left } else { &join.right })?.into();
                let rewrite = |expr: &Expr| self.over_keys(&self.inlined.apply(expr)?);
                let on =
                    join.on.iter().map(|(left, right)| Ok((rewrite(left)?, rewrite(right)?))).collect::<Match<_>>()?;
                let filter = join.filter.as_ref().map(rewrite).transpose()?;
                let Join { join_type, join_constraint, null_equality, null_aware, .. } = *join;
                if matches!(
                    (join_type, is_left),
                    (JoinType::Full, _) | (JoinType::Left, false) | (JoinType::Right, true)
                ) {
                    self.pad()?;
                }
                LogicalPlan::Join(Join::try_new(
                    left,
                    right,
                    on,
                    filter,
                    join_type,
                    join_constraint,
                    null_equality,
                    null_aware,
                )?)
            }
            LogicalPlan::Sort(Sort { input, .. }) | LogicalPlan::Limit(Limit { input, .. }) => {
                check_single_rows(self.view)?;
                let input = self.reroute(input)?;
                // A condition above a limit says nothing of the rows that reach it.
                self.check_filter()?;
                let exprs = plan.expressions().into_iter().map(|expr| self.over_keys(&self.inlined.apply(&expr)?));
                plan.with_new_exprs(exprs.collect::<Match<_>>()?, vec![input])?
            }
            _ => self.view_scan.clone(),
        })
    }

    /// `expr`, with all that it reads of the table read from the view's keys.
    pub fn over_keys(&self, expr: &Expr) -> Match<Expr> {
        if expr.is_volatile() {
            return Err(Mismatch("the query has a value that differs for each row".to_owned()));
        }
        let keys = &self.view.derivation.keys;
        let replace = |part: Expr| {
            let key = self.formula(&part).and_then(|own| keys.iter().position(|key| key.formula == own));
            Ok(match key.map(|key| self.columns[key].clone()).or_else(|| self.over_coarser_time(&part)) {
                Some(replaced) => Transformed::new(replaced, true, TreeNodeRecursion::Jump),
                None => Transformed::no(part),
            })
        };
        let rewritten = expr.clone().transform_down(replace)?.data;
        let lacking = rewritten.column_refs().into_iter().filter(|column| self.table.0.contains_key(*column)).min();
        match lacking.map(|column| shown_name(&column.name)) {
            Some(name) if self.view.derivation.is_grouped() => Err(Mismatch(format!("it does not group by {name}"))),
            Some(name) => Err(Mismatch(format!("it has no column {name}"))),
            None => Ok(rewritten),
        }
    }
}
