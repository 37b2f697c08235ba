//! Chooses, for each scan of a table, the cheapest view that can answer.

use std::cell::Cell;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, TableScan};
use staffa_catalog::state::{Table, ViewState};
use staffa_common::formula::{Comparison, Operation, Term};
use staffa_common::ids::ColumnId;
use staffa_common::view::{Derivation, MaterializedView};

use super::block::{Block, Match, Mismatch, check_single_rows, scans_of};
use crate::context::QueryContext;
use crate::formulas::Restriction;
use crate::sizes::{table_rows, view_rows};
use crate::tables::StoredTable;

/// The share of rows taken to be read under an equality on the first column of a sort key, on a later one, and a range.
const FIRST_EQUAL: f64 = 0.001;
const LATER_EQUAL: f64 = 0.1;
const RANGE: f64 = 0.3;
/// Above those of the binder.
const FIRST_NAME: usize = 1 << 30;

pub struct Rewritten {
    pub plan: LogicalPlan,
    pub uses_view: bool,
    /// For `EXPLAIN`.
    pub notes: Vec<String>,
}

/// Rows to read, then columns that sort them. It breaks ties, as in a table that is still empty.
type Cost = (f64, usize);

struct Chooser<'a> {
    context: &'a QueryContext,
    names_made: Cell<usize>,
    /// For each scan and view: the table's name, and why the view is not used, if it is not.
    verdicts: Vec<(TableReference, &'a MaterializedView, String, Option<String>)>,
}

/// `plan` has been simplified, and its filters lie right above their scans.
pub fn rewrite(plan: LogicalPlan, context: &QueryContext) -> Result<Rewritten> {
    let mut chooser = Chooser { context, names_made: Cell::new(FIRST_NAME), verdicts: Vec::new() };
    let choose = |node: LogicalPlan| match chooser.choose(&node) {
        Some(plan) => Ok(Transformed::new(plan, true, TreeNodeRecursion::Continue)),
        None => chooser.choose_for_tests(node),
    };
    let plan = plan.transform_down_with_subqueries(choose)?.data;
    let note = |(_, view, table, verdict): &(_, &MaterializedView, String, Option<String>)| match verdict {
        Some(reason) => format!("View {} is not used for {table}: {reason}", view.name),
        None => format!("View {} answers for {table}", view.name),
    };
    let uses_view = chooser.verdicts.iter().any(|(.., verdict)| verdict.is_none());
    Ok(Rewritten { plan, uses_view, notes: chooser.verdicts.iter().map(note).collect() })
}

impl<'a> Chooser<'a> {
    /// One table of the block gives way to a view. Others may in the blocks below.
    fn choose(&mut self, top: &LogicalPlan) -> Option<LogicalPlan> {
        let (context, mut offers) = (self.context, Vec::new());
        for scan in scans_of(top) {
            let Some(stored) = StoredTable::of(scan).filter(|stored| stored.view.is_none()) else { continue };
            let table = &context.snapshot.tables[&stored.id];
            for view in table.views.iter() {
                let offer = self.offer(top, scan, table, view);
                let reason =
                    offer.as_ref().map_or_else(|mismatch| mismatch.0.clone(), |_| "the table is cheaper".to_owned());
                if self.verdict(scan, view).is_none() {
                    self.verdicts.push((scan.table_name.clone(), view, stored.name.clone(), Some(reason)));
                }
                offers.extend(offer.ok().filter(|(_, own, base)| own < base).map(|offer| (scan, view, offer)));
            }
        }
        let saving = |(.., (_, own, base)): &(_, _, (_, Cost, Cost))| (base.0 - own.0, std::cmp::Reverse(own.1));
        let best = (0..offers.len())
            .reduce(|best, other| if saving(&offers[other]) > saving(&offers[best]) { other } else { best })?;
        let (scan, view, (plan, ..)) = offers.swap_remove(best);
        for (_, other, _) in offers.iter().filter(|(own, ..)| std::ptr::eq(*own, scan)) {
            *self.verdict(scan, other)? = Some(format!("{} is cheaper", view.name));
        }
        *self.verdict(scan, view)? = None;
        Some(plan)
    }

    /// The side of a semi or anti join that is only searched may lose its repeats.
    fn choose_for_tests(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        use JoinType::*;
        let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
        let searched = match join.join_type {
            LeftSemi | LeftAnti | LeftMark => &mut join.right,
            RightSemi | RightAnti | RightMark => &mut join.left,
            _ => return Ok(Transformed::no(LogicalPlan::Join(join))),
        };
        let keys: Vec<_> = searched.schema().columns().into_iter().map(Expr::Column).collect();
        // With no keys, an aggregation would make a row of none.
        let distinct =
            (!keys.is_empty()).then(|| Aggregate::try_new(searched.clone(), keys, Vec::new())).transpose()?;
        let chosen = distinct.and_then(|distinct| self.choose(&LogicalPlan::Aggregate(distinct)));
        let is_changed = chosen.map(|plan| *searched = plan.into()).is_some();
        Ok(Transformed::new_transformed(LogicalPlan::Join(join), is_changed))
    }

    fn verdict(&mut self, scan: &TableScan, view: &MaterializedView) -> Option<&mut Option<String>> {
        let mut verdicts = self.verdicts.iter_mut();
        verdicts
            .find(|(name, own, ..)| *name == scan.table_name && std::ptr::eq(*own, view))
            .map(|(.., verdict)| verdict)
    }

    /// The block over the view, its cost, and the cost of the block as it is.
    fn offer(
        &self,
        top: &LogicalPlan,
        scan: &TableScan,
        table: &Table,
        view: &MaterializedView,
    ) -> Match<(LogicalPlan, Cost, Cost)> {
        let (variables, derivation) = (&self.context.variables, &view.derivation);
        let zone = variables.time_zone();
        let obstacle = match table.view_state(derivation.id) {
            _ if !variables.enable_materialized_view_rewrite() => {
                Some("enable_materialized_view_rewrite is off".to_owned())
            }
            ViewState::Building => Some("it is being built".to_owned()),
            ViewState::Failed(reason) => Some(format!("it has failed: {reason}")),
            _ if !StoredTable::of(scan).is_some_and(|stored| stored.is_whole(scan)) => {
                Some("the statement names partitions, or changes rows".to_owned())
            }
            _ if depends_on_zone(derivation, table) && derivation.time_zone != zone.to_string() => {
                Some(format!("it was made in time zone {}", derivation.time_zone))
            }
            ViewState::Active => None,
        };
        obstacle.map_or(Ok(()), |reason| Err(Mismatch(reason)))?;
        if !matches!(top, LogicalPlan::Aggregate(_)) {
            check_single_rows(view)?;
        }
        let mut block = Block::new(scan, view, zone, &self.names_made)?;
        let plan = block.rewrite(top)?;

        let (rows, view_rows) = (table_rows(table), view_rows(table, derivation.id));
        let over_view: Vec<_> =
            block.conditions.iter().filter_map(|condition| block.over_keys(condition).ok()).collect();
        let on_view = |key: &Expr| tightest(&over_view, |column| Some(column) == key.try_as_col());
        let on_table = |id: &ColumnId| {
            tightest(&block.conditions, |column| block.table.0.get(column).is_some_and(|own| own.id == *id))
        };
        let own_share = share(block.columns[..derivation.keys.len()].iter().map(on_view));
        let mut table_share = share(table.definition.schema.sort_key.iter().map(on_table));
        if table_share == 1.0 && table.definition.partitioning.columns().iter().any(|id| on_table(id).is_some()) {
            table_share = RANGE;
        }
        // A view that has every row of the table wins only by its order.
        let table_keys = if derivation.is_grouped() || !derivation.filter.is_empty() { usize::MAX } else { 0 };
        Ok((
            plan,
            ((view_rows + 1) as f64 * own_share, derivation.keys.len()),
            ((rows + 1) as f64 * table_share, table_keys),
        ))
    }
}

/// How the conditions restrict a column: `Equal` if any of them is.
fn tightest(conditions: &[Expr], is_it: impl Fn(&Column) -> bool) -> Option<Comparison> {
    let own = conditions.iter().filter_map(Restriction::of).filter(|restriction| is_it(restriction.column));
    own.map(|restriction| restriction.comparison).min_by_key(|comparison| *comparison != Comparison::Equal)
}

/// The share of rows that is read, given how each column of their sort key is restricted.
fn share(sort_key: impl Iterator<Item = Option<Comparison>>) -> f64 {
    let mut share = 1.0;
    for (comparison, equal) in
        sort_key.map_while(|own| own).zip([FIRST_EQUAL].into_iter().chain(std::iter::repeat(LATER_EQUAL)))
    {
        if comparison != Comparison::Equal {
            return share * RANGE;
        }
        share *= equal;
    }
    share
}

/// Whether a formula turns an instant into a local time, or reads text, which may name an offset, as a time.
fn depends_on_zone(view: &Derivation, table: &Table) -> bool {
    let is_text = |id| table.definition.schema.column(id).data_type.is_text();
    view.filter.iter().chain(view.columns().map(|own| &own.formula)).any(|formula| {
        formula.0.iter().any(|term| match term {
            Term::Apply(Operation::Call { name, .. }, _) if name.contains("unix") => true,
            Term::Apply(Operation::Call { .. } | Operation::Convert { .. }, _) => formula.columns().any(is_text),
            _ => false,
        })
    })
}
