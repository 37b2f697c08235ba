//! How a small query reads a table: the tests, joined keys and limits that go down to its lookup.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, TableScan};
use staffa_common::formula::Comparison;
use staffa_common::ids::ColumnId;
use staffa_common::partition::Distribution;
use staffa_lookup::MAX_ROWS;
use staffa_lookup::plan::{Enough, Lookup, Operand, Order, Output, Step, Test};

use super::translate::Translator;
use crate::bind::constant_of;
use crate::formulas::{Restriction, parameter_of};
use crate::sizes::{table_rows, view_rows};
use crate::tables::StoredTable;

/// How surely a lookup is short. The surer side of a join goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    Long,
    SmallTable,
    Range,
    Key,
}

impl Translator<'_> {
    pub(super) fn read(&mut self, scan: &TableScan) -> Option<Step> {
        let stored = StoredTable::of(scan).filter(|stored| stored.is_whole(scan))?;
        let table = &self.context.snapshot.tables[&stored.id];
        let given: Vec<_> = (0..scan.projected_schema.fields().len()).collect();
        let columns: Vec<_> =
            given.iter().map(|&place| stored.stored_column(scan, place).cloned()).collect::<Option<_>>()?;
        let place = |id: &ColumnId| columns.iter().position(|column| column.id == *id);
        let sort_key = match &stored.view {
            Some(view) => view.keys.iter().map_while(|key| place(&key.column.id)).collect(),
            None => table.definition.schema.sort_key.iter().map_while(place).collect(),
        };
        let bucket_key = match &table.definition.distribution {
            Distribution::Hash(ids) => ids.iter().map(place).collect::<Option<_>>().unwrap_or_default(),
            Distribution::Random => Vec::new(),
        };
        self.lookups.push(Lookup {
            table: table.id,
            schema_version: table.definition.schema.version,
            buckets: table.shards.len(),
            view: stored.view.clone(),
            columns,
            given,
            sort_key,
            bucket_key,
            tests: Vec::new(),
            enough: None,
        });
        Some(Step::Read(self.lookups.len() - 1))
    }

    /// A lookup that only some columns are picked from reads no others.
    pub(super) fn project(&mut self, input: Step, outputs: Vec<Output>) -> Step {
        let picked =
            outputs.iter().map(|output| if let Output::Column(column) = output { Some(*column) } else { None });
        match (&input, picked.collect::<Option<Vec<_>>>()) {
            (&Step::Read(place), Some(picked)) => {
                let given = &mut self.lookups[place].given;
                *given = picked.into_iter().map(|column| given[column]).collect();
                input
            }
            _ => Step::Project(input.into(), outputs),
        }
    }

    /// Makes a condition on the rows of `step` a test of its lookup, if it is one.
    pub(super) fn restrict(&mut self, step: &Step, restriction: &Restriction, schema: &DFSchema) -> Option<()> {
        let operand = |operand: &&Expr| match operand {
            Expr::Placeholder(placeholder) => parameter_of(placeholder).map(Operand::Parameter),
            constant => constant_of(constant).map(|(_, value)| Operand::Constant(value)),
        };
        let operands = restriction.operands.iter().map(operand).collect::<Option<_>>()?;
        let (place, column) = self.source(step, schema.maybe_index_of_column(restriction.column)?)?;
        self.lookups[place].tests.push(Test { column, comparison: restriction.comparison, operands });
        Some(())
    }

    /// Lets the second side of a join read only the rows that have a value of the first side's `key` in `column`.
    pub(super) fn pass_keys(&mut self, step: &Step, column: usize, key: usize) {
        if let Some((place, column)) = self.source(step, column) {
            let operands = vec![Operand::Joined(key)];
            self.lookups[place].tests.push(Test { column, comparison: Comparison::Equal, operands });
        }
    }

    /// The lookup, and the column of it, whose test would leave out the same rows as a test of `column` of `step`.
    fn source(&self, step: &Step, column: usize) -> Option<(usize, usize)> {
        match step {
            &Step::Read(place) => Some((place, self.lookups[place].given[column])),
            Step::Filter(input, _) => self.source(input, column),
            Step::Project(input, outputs) => match outputs[column] {
                Output::Column(column) => self.source(input, column),
                _ => None,
            },
            Step::Aggregate { input, keys, .. } => self.source(input, *keys.get(column)?),
            _ => None,
        }
    }

    /// Only the first `rows` of `step` in this order are wanted. If a lookup finds its rows in that order, it stops there.
    pub(super) fn stop_early(&mut self, step: &Step, order: &[Order], rows: usize) {
        let mut below = step;
        while let Step::Project(input, _) = below {
            below = input;
        }
        let &Step::Read(place) = below else { return };
        let lookup = &self.lookups[place];
        let is_fixed = |column: usize| {
            lookup.tests.iter().any(|test| (test.column, test.comparison) == (column, Comparison::Equal))
        };
        let fixed = lookup.sort_key.iter().take_while(|&&column| is_fixed(column)).count();
        let (searched, free) = (&lookup.sort_key[..lookup.sort_key.len().min(fixed + 1)], &lookup.sort_key[fixed..]);
        let from_end = order.first().is_some_and(|key| key.descending);
        let column = |key: &Order| {
            self.source(step, key.column).filter(|_| (key.descending, key.nulls_first) == (from_end, !from_end))
        };
        let Some(mut columns) = order.iter().map(|key| Some(column(key)?.1)).collect::<Option<Vec<_>>>() else {
            return;
        };
        let order = columns.first().copied();
        columns.retain(|column| !lookup.sort_key[..fixed].contains(column));
        if free.starts_with(&columns) && lookup.tests.iter().all(|test| searched.contains(&test.column)) {
            self.lookups[place].enough = Some(Enough { rows, from_end, order });
        }
    }

    pub(super) fn fitness(&self, lookup: &Lookup) -> Fitness {
        let table = &self.context.snapshot.tables[&lookup.table];
        let rows = lookup.view.as_ref().map_or_else(|| table_rows(table), |view| view_rows(table, view.id));
        let leading = || lookup.tests.iter().filter(|test| Some(&test.column) == lookup.sort_key.first());
        match rows {
            _ if leading().any(|test| test.comparison == Comparison::Equal) => Fitness::Key,
            _ if leading().next().is_some() || lookup.enough.is_some_and(|enough| enough.rows < MAX_ROWS) => {
                Fitness::Range
            }
            rows if rows < MAX_ROWS as u64 => Fitness::SmallTable,
            _ => Fitness::Long,
        }
    }
}
