//! Takes rows out of a view where adding a negative row will not do.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::{filter, nullif};
use roaring::RoaringBitmap;
use staffa_common::ids::PartitionId;
use staffa_common::schema::Fold;
use staffa_common::{Error, Result, Value};

use super::Upkeep;
use super::fold::{Formulas, concatenated};
use super::levels::Level;
use crate::changes::{Change, Changes};
use crate::memo::Resolved;
use crate::resolve::MarkedRun;
use crate::rows::Rows;

/// A view's keys, then the partition.
type Key = Vec<Value>;

fn key_at(keys: &[ArrayRef], row: usize) -> Key {
    // Negative zero is stored as zero.
    let stored = |value| if let Value::Float(float) = value { Value::Float(float + 0.0) } else { value };
    keys.iter().map(|array| stored(Value::from_array(array, row))).collect()
}

fn filtered(columns: &[ArrayRef], keep: impl IntoIterator<Item = bool>) -> Result<Vec<ArrayRef>> {
    let keep: BooleanArray = keep.into_iter().map(Some).collect();
    Ok(columns.iter().map(|array| filter(array, &keep)).collect::<Result<_, _>>()?)
}

fn out_of_step() -> Error {
    Error::corrupt("a materialized view lacks rows that its table had")
}

impl Upkeep<'_> {
    /// For a view that does not group: hides one row for each of `rows`.
    pub(super) fn hide_copies(&self, levels: &mut [Level], rows: Rows) -> Result<()> {
        let count = |group: &&[u32]| (key_at(&rows.arrays, group[0] as usize), group.len());
        let mut wanted: Vec<_> = self.in_groups(&rows, |groups| Ok(groups.iter().map(count).collect()))?;
        for piece in levels.iter_mut().flatten() {
            let (mut finder, mut found) = (self.finder(&piece.segment), Vec::new());
            for (key, copies) in wanted.iter_mut().filter(|(_, copies)| *copies > 0) {
                let before = found.len();
                found.extend(piece.live(finder.find(key)?).take(*copies));
                *copies -= found.len() - before;
            }
            drop(finder);
            piece.hide(found);
        }
        if wanted.iter().all(|(_, copies)| *copies == 0) { Ok(()) } else { Err(out_of_step()) }
    }

    /// Replaces all the rows of each group in `doubts` by one that is right, or by none.
    pub(super) fn repair(
        &self,
        levels: &mut Vec<Level>,
        doubts: Vec<Vec<ArrayRef>>,
        formulas: &Formulas,
        table: &Resolved,
    ) -> Result<()> {
        if doubts.is_empty() {
            return Ok(());
        }
        let (lost, key_count) = (self.folded(concatenated(doubts)?)?, self.key_count());
        let keys: Vec<Key> = (0..lost.len()).map(|row| key_at(&lost.arrays[..key_count], row)).collect();
        let mut totals = self.take_groups(levels, &keys)?;
        let measure = |totals: &Rows, index: usize, row| Value::from_array(&totals.arrays[key_count + index], row);
        let groups = 0..keys.len();
        for (index, own) in self.view.measures.iter().enumerate().filter(|(_, own)| !own.counts_nulls) {
            if let Some(nulls) = self.view.nulls_of(&own.formula) {
                let is_void = groups.clone().map(|row| Some(measure(&totals, nulls, row) == measure(&totals, 0, row)));
                totals.arrays[key_count + index] = nullif(&totals.arrays[key_count + index], &is_void.collect())?;
            }
        }
        let is_empty = |row| measure(&totals, 0, row) == Value::Int(0);
        let is_stale = |row: usize| {
            self.view.measures.iter().enumerate().any(|(index, own)| match own.column.fold {
                _ if lost.arrays[key_count + index].is_null(row) => false,
                Some(Fold::Min) => measure(&totals, index, row) >= measure(&lost, index, row),
                Some(Fold::Max) => measure(&totals, index, row) <= measure(&lost, index, row),
                _ => true,
            })
        };
        let stale = groups.clone().filter(|&row| !is_empty(row) && is_stale(row)).map(|row| &keys[row]).collect();
        let mut fresh = self.recompute(&stale, formulas, table)?;
        fresh.push(filtered(&totals.arrays, groups.map(|row| !is_empty(row) && !is_stale(row)))?);
        levels.push(self.unstored(self.folded(concatenated(fresh)?)?)?);
        Ok(())
    }

    /// Hides the rows of `keys`, which rise, and gives one row of totals for each.
    fn take_groups(&self, levels: &mut [Level], keys: &[Key]) -> Result<Rows> {
        let mut selections = Vec::new();
        for piece in levels.iter().flatten() {
            let (mut finder, mut rows) = (self.finder(&piece.segment), Vec::new());
            keys.iter().try_for_each(|key| finder.find(key).map(|found| rows.extend(piece.live(found))))?;
            selections.push((piece, rows));
        }
        let totals = self.folded(self.read(&selections)?.ok_or_else(out_of_step)?)?;
        let found: Vec<_> = selections.into_iter().map(|(_, rows)| rows).collect();
        levels.iter_mut().flatten().zip(found).for_each(|(piece, rows)| piece.hide(rows));
        if totals.len() == keys.len() { Ok(totals) } else { Err(out_of_step()) }
    }

    /// Reads the rows of these groups from the table.
    fn recompute(&self, keys: &HashSet<&Key>, formulas: &Formulas, table: &Resolved) -> Result<Vec<Vec<ArrayRef>>> {
        // Where the view has the column that sorts the table, only the rows with the groups' values of it are read.
        let leading = self.table.sort_key.first().map(|&id| self.table.column(id));
        let place =
            leading.and_then(|own| self.view.keys.iter().position(|key| key.formula.as_column() == Some(own.id)));
        let mut partitions = BTreeMap::<_, BTreeSet<&Value>>::new();
        for key in keys {
            let partition = PartitionId(key[key.len() - 1].as_int().unwrap_or(0) as u64);
            partitions.entry(partition).or_default().extend(place.map(|place| &key[place]));
        }
        let mut runs = Vec::new();
        for marked in &table.runs {
            let Some(values) = partitions.get(&marked.run.partition) else { continue };
            let mut hidden = marked.hidden.as_deref().cloned().unwrap_or_default();
            if let Some(column) = leading.filter(|_| place.is_some()) {
                let (mut reader, mut wanted) = (marked.run.segment.reader(column, true), RoaringBitmap::new());
                for &value in values {
                    let all = 0..marked.run.segment.rows();
                    wanted.insert_range(reader.between(all, Bound::Included(value), Bound::Included(value))?);
                }
                hidden |= marked.run.all_rows() - wanted;
            }
            runs.push(MarkedRun { hidden: Some(hidden.into()), ..marked.clone() });
        }
        let changes = Changes::new(&[], &runs, &formulas.input);
        self.afford(changes.most_rows().1)?;
        let mut batches = Vec::new();
        for change in changes {
            let (Change::Added(partition, batch) | Change::Removed(partition, batch)) = change?;
            let columns = formulas.apply(partition, batch)?;
            let totals = self.folded(Rows::new(columns))?;
            let is_wanted = |row| keys.contains(&key_at(&totals.arrays[..self.key_count()], row));
            batches.push(filtered(&totals.arrays, (0..totals.len()).map(is_wanted))?);
        }
        Ok(batches)
    }
}
