//! Materialized views in the planner: what a definition stores, and which view answers a query.
//!
//! A *block* is an aggregation, or any other operator, over filters and joins that lead down to a table. A view answers
//! it if the block reads the table only through what the view keeps. The table's scan then gives way to the view's, and
//! each aggregate to one over the view's partial totals.

mod block;
mod choice;
mod define;
mod grains;
mod implication;
mod totals;

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, Projection, TableScan};
use staffa_common::formula::Formula;
use staffa_common::schema::Column as StoredColumn;
use staffa_common::{Error, ErrorKind};
use staffa_exec::to_datafusion;

pub use self::choice::{Rewritten, rewrite};
pub use self::define::lacks_view;
use crate::formulas::formula_of;
use crate::tables::StoredTable;

const MAX_INLINED_SIZE: usize = 1000;

/// A table's columns under the names that one scan gives them.
struct Scanned<'a>(HashMap<Column, &'a StoredColumn>);

impl<'a> Scanned<'a> {
    fn of(scan: &'a TableScan) -> Self {
        let stored = |(position, name)| Some((name, StoredTable::of(scan)?.stored_column(scan, position)?));
        Self(scan.projected_schema.columns().into_iter().enumerate().filter_map(stored).collect())
    }

    /// `None` unless `expr` reads only this table.
    fn formula(&self, expr: &Expr) -> Option<Formula> {
        formula_of(expr, &|leaf| Some(self.0.get(leaf.try_as_col()?)?.id))
    }

    fn is_never_null(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(column) => self.0.get(column).is_some_and(|stored| !stored.nullable),
            other => other.as_literal().is_some_and(|value| !value.is_null()),
        }
    }
}

/// What the columns of projections stand for, once those are taken out of a plan.
#[derive(Default)]
struct Inlined(HashMap<Column, Expr>);

impl Inlined {
    fn apply(&self, expr: &Expr) -> Result<Expr> {
        let inline = |part: Expr| match part.try_as_col().and_then(|column| self.0.get(column)) {
            Some(definition) => Ok(Transformed::yes(definition.clone())),
            None => Ok(Transformed::no(part)),
        };
        let (inlined, mut size) = (expr.clone().unalias_nested().data.transform_up(inline)?.data, 0);
        let count = |_: &Expr| {
            size += 1;
            Ok(size > MAX_INLINED_SIZE)
        };
        // Each projection of a chain can double it.
        if inlined.exists(count)? && expr.column_refs().into_iter().any(|column| self.is_computed(column)) {
            return Err(to_datafusion(Error::new(ErrorKind::LimitExceeded, "an expression is too large")));
        }
        Ok(inlined)
    }

    fn is_computed(&self, column: &Column) -> bool {
        self.0.get(column).is_some_and(|definition| definition.try_as_col().is_none())
    }

    /// Adds a projection that lies above all those so far.
    fn add(&mut self, projection: &Projection) -> Result<()> {
        let definitions = projection.expr.iter().map(|expr| self.apply(expr)).collect::<Result<Vec<_>>>()?;
        self.0.extend(projection.schema.columns().into_iter().zip(definitions));
        Ok(())
    }
}
