//! From a table's rows to a view's: works out the formulas, and adds up each group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{cast, filter, filter_record_batch, nullif, take};
use staffa_common::Result;
use staffa_common::formula::Formula;
use staffa_common::ids::PartitionId;
use staffa_common::schema::{Column, Fold, TableSchema};
use staffa_common::value::byte_views;
use staffa_common::view::Derived;
use staffa_common::{DataType, Value};
use staffa_functions::Evaluator;

use super::Upkeep;
use crate::collapse::{Groups, fold_groups};
use crate::rows::{Rows, join};

/// A view's formulas, ready to run on the columns that they read.
pub struct Formulas<'a> {
    /// The table with only those columns.
    pub input: TableSchema,
    filter: Vec<Evaluator>,
    keys: Vec<Evaluator>,
    measures: Vec<(Evaluator, &'a Derived)>,
}

impl<'a> Formulas<'a> {
    pub(super) fn new(upkeep: &Upkeep<'a>) -> Result<Self> {
        let (view, table) = (upkeep.view, upkeep.table);
        let mut columns: Vec<_> = view.columns_read().into_iter().map(|id| table.column(id).clone()).collect();
        // A batch counts its rows by a column.
        columns.extend(table.columns.first().filter(|_| columns.is_empty()).cloned());
        let input = TableSchema { columns, ..table.clone() };
        let zone = view.time_zone.parse()?;
        let compile = |formula: &Formula| Evaluator::new(formula, zone, |id| input.position_of(id));
        Ok(Self {
            filter: view.filter.iter().map(compile).collect::<Result<_>>()?,
            keys: view.keys.iter().map(|key| compile(&key.formula)).collect::<Result<_>>()?,
            measures: view.measures.iter().map(|own| Ok((compile(&own.formula)?, own))).collect::<Result<_>>()?,
            input,
        })
    }

    /// The stored columns that each row which passes the filter gives. What is to be summed keeps its narrower type.
    pub fn apply(&self, partition: PartitionId, mut batch: RecordBatch) -> Result<Vec<ArrayRef>> {
        for condition in &self.filter {
            batch = filter_record_batch(&batch, &condition.holds(batch.columns(), batch.num_rows())?)?;
        }
        let (columns, rows) = (batch.columns(), batch.num_rows());
        let measure = |(formula, measure): &(Evaluator, &Derived)| {
            let values = formula.evaluate(columns, rows)?;
            Ok(match values.logical_nulls() {
                _ if !measure.counts_nulls && values.data_type().is_numeric() => values,
                _ if !measure.counts_nulls => cast(&values, &measure.column.data_type.arrow())?,
                Some(nulls) => {
                    Arc::new(Int64Array::from_iter_values(nulls.iter().map(|is_valid| i64::from(!is_valid))))
                }
                None => Arc::new(Int64Array::from_value(0, rows)),
            })
        };
        let partition = Value::Int(partition.0.into()).repeat(DataType::BigInt, rows);
        let keys = self.keys.iter().map(|key| key.evaluate(columns, rows)).chain([Ok(partition)]);
        keys.chain(self.measures.iter().map(measure)).collect()
    }
}

/// Joins batches of the same columns.
pub fn concatenated(batches: Vec<Vec<ArrayRef>>) -> Result<Rows> {
    let mut columns = vec![Vec::new(); batches[0].len()];
    batches.into_iter().for_each(|batch| columns.iter_mut().zip(batch).for_each(|(pieces, array)| pieces.push(array)));
    columns.into_iter().map(join).collect::<Result<_>>().map(Rows::new)
}

/// What some removed and added rows do to a grouped view.
pub struct Delta {
    pub rows: Rows,
    /// The groups that must be looked up. In place of each measure is what it lost and cannot subtract, or NULL.
    pub doubts: Vec<ArrayRef>,
}

impl Upkeep<'_> {
    /// Gives `work` the rows of each key, in key order. Those of one key stay in their own order.
    pub(super) fn in_groups<T>(&self, rows: &Rows, work: impl FnOnce(&[&[u32]]) -> Result<T>) -> Result<T> {
        let key = rows.key(&self.stored, &self.stored.key);
        let order = key.order().unwrap_or_else(|| (0..rows.len() as u32).collect());
        work(&key.ties(&order))
    }

    /// Sorted, and in a grouped view with one row for each key.
    pub(super) fn folded(&self, rows: Rows) -> Result<Rows> {
        if !self.view.is_grouped() {
            return rows.sorted(&self.stored);
        }
        self.in_groups(&rows, |groups| {
            let (firsts, grouping) = (firsts(groups), Groups::new(groups));
            let column = |(array, column): (&ArrayRef, &Column)| match column.fold {
                Some(fold) if fold == Fold::Sum || groups.len() < rows.len() => {
                    self.fold(&rows, column, array, &grouping)
                }
                _ => Ok(take(array, &firsts, None)?),
            };
            rows.arrays.iter().zip(&self.stored.columns).map(column).collect::<Result<_>>().map(Rows::new)
        })
    }

    fn fold(&self, rows: &Rows, column: &Column, array: &ArrayRef, groups: &Groups) -> Result<ArrayRef> {
        let keys: Vec<_> = self.stored.columns.iter().zip(rows.arrays.clone()).take(self.view.keys.len()).collect();
        fold_groups(column, array, groups, &keys)
    }

    /// The first `removed` of `rows` leave the view, and the rest enter it.
    pub(super) fn delta(&self, rows: Rows, removed: usize) -> Result<Delta> {
        self.in_groups(&rows, |groups| {
            let split = |group: &&'_ [u32]| group.partition_point(|&row| (row as usize) < removed);
            let (gone, new): (Vec<_>, Vec<_>) = groups.iter().map(|group| group.split_at(split(group))).unzip();
            let (keys, measures) = rows.arrays.split_at(self.key_count());
            let firsts = firsts(groups);
            let mut folded = keys.iter().map(|key| take(key, &firsts, None)).collect::<Result<Vec<_>, _>>()?;
            let mut lost = folded.clone();
            let mut is_doubtful: Vec<bool> = new.iter().map(|rows| rows.is_empty()).collect();
            let [of_all, of_new, of_gone] = [groups, &new, &gone].map(Groups::new);
            for (array, measure) in measures.iter().zip(&self.view.measures) {
                let fold = |array: &ArrayRef, groups| self.fold(&rows, &measure.column, array, groups);
                let has_value = |rows: &[u32]| rows.iter().any(|&row| array.is_valid(row as usize));
                if measure.can_subtract() {
                    let wide = cast(array, &measure.column.data_type.arrow())?;
                    let signed =
                        vec![numeric::neg(&wide.slice(0, removed))?, wide.slice(removed, rows.len() - removed)];
                    folded.push(fold(&join(signed)?, &of_all)?);
                    lost.push(Value::Null.repeat(measure.column.data_type, groups.len()));
                    // A sum that has lost its last value is NULL, and not zero.
                    let sides = is_doubtful.iter_mut().zip(gone.iter().zip(&new));
                    sides.for_each(|(doubt, (gone, new))| *doubt |= has_value(gone) && !has_value(new));
                    continue;
                }
                let (added, mut taken) = (fold(array, &of_new)?, fold(array, &of_gone)?);
                // An aggregate table replaces a row by one that covers it, and then nothing is lost.
                if measure.column.fold != Some(Fold::Sum) && measure.column.data_type != DataType::Percentile {
                    let all = fold(array, &of_all)?;
                    let is_covered = match measure.column.data_type.is_sketch() {
                        true => cmp::not_distinct(&byte_views(&all), &byte_views(&added))?,
                        false => cmp::not_distinct(&all, &added)?,
                    };
                    taken = nullif(&taken, &is_covered)?;
                }
                is_doubtful.iter_mut().enumerate().for_each(|(group, doubt)| *doubt |= taken.is_valid(group));
                folded.push(added);
                lost.push(taken);
            }
            let is_doubtful = BooleanArray::from(is_doubtful);
            let doubts = lost.iter().map(|array| filter(array, &is_doubtful)).collect::<Result<_, _>>()?;
            Ok(Delta { rows: Rows::new(folded), doubts })
        })
    }
}

fn firsts(groups: &[&[u32]]) -> UInt32Array {
    UInt32Array::from_iter_values(groups.iter().map(|group| group[0]))
}
