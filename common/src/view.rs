//! A materialized view: how its rows follow from its table's, and how they are stored.
//!
//! A grouped view holds partial totals, and may have several rows for one group. Queries always add them up.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::formula::Formula;
use crate::ids::{ColumnId, ViewId};
use crate::schema::{Column, Fold};

/// What users know of a view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaterializedView {
    pub name: String,
    /// A rollup's name need only differ from those of its table's other views.
    pub is_rollup: bool,
    pub query: String,
    /// The query's columns.
    pub columns: Vec<Column>,
    pub comment: String,
    pub derivation: Arc<Derivation>,
}

/// What storage knows of a view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    /// Given by the catalog.
    pub id: ViewId,
    /// The conditions that a row must meet.
    pub filter: Vec<Formula>,
    /// In sort order. A view that does not group has only these.
    pub keys: Vec<Derived>,
    /// The first counts the rows of its group.
    pub measures: Vec<Derived>,
    /// The zone in which the formulas are worked out.
    pub time_zone: String,
}

/// A stored column. One that repeats a column of the table has that column's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derived {
    /// A measure's has a fold.
    pub column: Column,
    /// What one row of the table gives.
    pub formula: Formula,
    /// The row gives 1 if the formula is NULL, and else 0. Such a column takes no room where there are no NULLs.
    pub counts_nulls: bool,
}

impl Derivation {
    /// The ids of computed columns start here, far above those of any table.
    pub const FIRST_COMPUTED_ID: u32 = 1 << 30;

    pub fn is_grouped(&self) -> bool {
        !self.measures.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = &Derived> {
        self.keys.iter().chain(&self.measures)
    }

    /// The measure that counts the rows in which `formula` is NULL. A sum has one unless it never is.
    pub fn nulls_of(&self, formula: &Formula) -> Option<usize> {
        self.measures.iter().position(|measure| measure.counts_nulls && measure.formula == *formula)
    }

    /// The table's columns that the view is made from, in order.
    pub fn columns_read(&self) -> Vec<ColumnId> {
        let formulas = self.filter.iter().chain(self.columns().map(|derived| &derived.formula));
        let mut ids: Vec<_> = formulas.flat_map(Formula::columns).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

impl Derived {
    /// Whether a row's value can be taken out again exactly.
    pub fn can_subtract(&self) -> bool {
        self.column.fold == Some(Fold::Sum) && !self.column.data_type.is_float()
    }
}
