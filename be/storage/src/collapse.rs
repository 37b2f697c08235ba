//! The key models: how rows with equal keys, oldest first, become one.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, BooleanArray, Float64Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType as ArrowType, Float64Type, Int64Type};
use staffa_common::backend::TabletRows;
use staffa_common::schema::{Column, Fold, KeyModel, TableSchema};
use staffa_common::text::format_value;
use staffa_common::value::{binary_array, byte_views, integer_array, map_integers};
use staffa_common::{DataType, Error, ErrorKind, Result, Value, sketch};

use crate::order::SortKey;
use crate::rows::{DELETES, RESETS, Rows, join};

/// A load's rows for one tablet as a segment holds them: sorted, and on keyed tables with no key twice.
pub(crate) fn prepare(schema: &TableSchema, tablet: TabletRows) -> Result<Rows> {
    let is_keyed = schema.model != KeyModel::Duplicate;
    let mut pieces = vec![Vec::new(); schema.columns.len() + usize::from(is_keyed)];
    for batch in tablet.batches {
        pieces.iter_mut().zip(batch.columns()).for_each(|(pieces, array)| pieces.push(array.clone()));
    }
    let mut arrays = pieces.into_iter().map(join).collect::<Result<Vec<_>>>()?;
    match arrays.pop_if(|_| is_keyed) {
        Some(deletes) => collapse(schema, Rows::new(arrays), deletes.as_boolean().values())?.sorted(schema),
        None => Rows::new(arrays).sorted(schema),
    }
}

/// The column that orders the versions of a key.
pub(crate) fn sequence_column(schema: &TableSchema) -> Option<&Column> {
    let has_winners = matches!(schema.model, KeyModel::Unique | KeyModel::Primary);
    schema.sequence.filter(|_| has_winners).map(|id| schema.column(id))
}

/// One row for each key, in no particular order.
pub(crate) fn collapse(schema: &TableSchema, mut rows: Rows, deletes: &BooleanBuffer) -> Result<Rows> {
    let key = rows.key(schema, &schema.key);
    let order = key.order();
    // Rows with no key twice are copied only if that sorts them too.
    let sorts = order.is_some() && schema.key.starts_with(&schema.sort_key) && !schema.sort_key.is_empty();
    let order = order.unwrap_or_else(|| (0..rows.len() as u32).collect());
    let groups = key.ties(&order);
    if groups.len() == rows.len() && !sorts {
        return Ok(rows.flagged(&DELETES, BooleanArray::new(deletes.clone(), None)));
    }
    let sequence = rows.key(schema, sequence_column(schema).map(|column| column.id).as_slice());
    // Of equal rows, `max_by` gives the last.
    let winners = pick(&groups, |group| group.iter().copied().max_by(|&left, &right| sequence.compare(left, right)));
    let is_deleted = winners.values().iter().map(|&row| deletes.value(row as usize)).collect::<BooleanBuffer>();

    let mut resets = BooleanBuffer::new_unset(groups.len());
    let mut since_delete = Vec::new();
    if schema.model == KeyModel::Aggregate && groups.len() < rows.len() {
        since_delete.extend(groups.iter().filter_map(|group| group.rsplit(|&row| deletes.value(row as usize)).next()));
        resets = since_delete.iter().zip(&groups).map(|(kept, group)| kept.len() < group.len()).collect();
    } else if groups.len() < rows.len() && deletes.count_set_bits() > 0 {
        resets = groups.iter().map(|group| group.iter().any(|&row| deletes.value(row as usize))).collect();
    }
    let keys: Vec<_> =
        schema.key.iter().map(|&id| (schema.column(id), rows.arrays[schema.position_of(id)].clone())).collect();
    let folded = Groups::new(&since_delete);
    for (array, column) in rows.arrays.iter_mut().zip(&schema.columns) {
        *array = match column.fold.filter(|_| !since_delete.is_empty()) {
            None | Some(Fold::Replace) => take(array, &winners, None)?,
            Some(_) => fold_groups(column, array, &folded, &keys)?,
        };
    }
    Ok(rows.flagged(&DELETES, BooleanArray::new(is_deleted, None)).flagged(&RESETS, BooleanArray::new(resets, None)))
}

/// The rows that fold into each value. No row is in two.
pub(crate) struct Groups<'a> {
    members: &'a [&'a [u32]],
    of_rows: OnceCell<Vec<u32>>,
}

impl<'a> Groups<'a> {
    pub fn new(members: &'a [&'a [u32]]) -> Self {
        Self { members, of_rows: OnceCell::new() }
    }

    /// Each row's group. One that has none is given the number after the last.
    fn of_rows(&self, rows: usize) -> &[u32] {
        self.of_rows.get_or_init(|| {
            let mut groups = vec![self.members.len() as u32; rows];
            (0..).zip(self.members).for_each(|(group, rows)| rows.iter().for_each(|&row| groups[row as usize] = group));
            groups
        })
    }
}

/// One value for each group, by the column's fold. A group with no value gives NULL. `keys` name a sum that overflows.
pub(crate) fn fold_groups(
    column: &Column,
    array: &ArrayRef,
    groups: &Groups,
    keys: &[(&Column, ArrayRef)],
) -> Result<ArrayRef> {
    match column.fold.expect("only a column that has a fold is folded") {
        Fold::Sum => sum(array, column.data_type, groups).map_err(|row| overflow(column, keys, row)),
        Fold::Union => unite(array, column.data_type, groups.members),
        fold => Ok(take(array, &pick_values(array, fold, groups.members), None)?),
    }
}

fn unite(array: &ArrayRef, data_type: DataType, groups: &[&[u32]]) -> Result<ArrayRef> {
    let (sketches, mut unions) = (byte_views(array), BinaryViewBuilder::with_capacity(groups.len()));
    for group in groups {
        let present = group.iter().map(|&row| row as usize).filter(|&row| sketches.is_valid(row));
        match present.map(|row| sketches.value(row)).collect::<Vec<_>>()[..] {
            [] => unions.append_null(),
            [only] => unions.append_value(only),
            ref several => unions.append_value(sketch::union(data_type, several.iter().copied())?),
        }
    }
    Ok(binary_array(data_type, unions.finish()))
}

fn pick(groups: &[&[u32]], choose: impl Fn(&[u32]) -> Option<u32>) -> UInt32Array {
    groups.iter().map(|group| choose(group)).collect()
}

/// For each group, the least, greatest or last value that is not NULL.
fn pick_values(array: &ArrayRef, fold: Fold, groups: &[&[u32]]) -> UInt32Array {
    let key = SortKey::new(array.len(), Some(array).filter(|_| fold != Fold::ReplaceIfNotNull));
    let nulls = array.nulls();
    pick(groups, |group| {
        let present = group.iter().copied().filter(|&row| is_present(nulls, row));
        let compare = |left: &u32, right: &u32| key.compare(*left, *right);
        if fold == Fold::Min { present.min_by(compare) } else { present.max_by(compare) }
    })
}

fn is_present(nulls: Option<&NullBuffer>, row: u32) -> bool {
    nulls.is_none_or(|nulls| nulls.is_valid(row as usize))
}

/// Each group's sum, or a row of the first group whose sum does not fit.
fn sum(array: &ArrayRef, data_type: DataType, grouping: &Groups) -> Result<ArrayRef, u32> {
    let (nulls, groups) = (array.nulls().filter(|nulls| nulls.null_count() > 0), grouping.members);
    let has_sum = |group: &&[u32]| group.iter().any(|&row| is_present(nulls, row));
    let has_sum =
        (nulls.is_some() || groups.iter().any(|group| group.is_empty())).then(|| groups.iter().map(has_sum).collect());
    if let Some((least, greatest)) = data_type.integer_range() {
        let (group_of, mut totals) = (grouping.of_rows(array.len()), vec![0i128; groups.len() + 1]);
        let (mut row, mut wrapped) = (0, groups.len());
        let mut add = |value| {
            let group = if is_present(nulls, row) { group_of[row as usize] as usize } else { groups.len() };
            let (total, has_wrapped) = totals[group].overflowing_add(value);
            (totals[group], row) = (total, row + 1);
            if has_wrapped {
                wrapped = wrapped.min(group);
            }
        };
        match array.as_primitive_opt::<Int64Type>().filter(|_| nulls.is_none()) {
            // The usual case, in which no total can wrap.
            Some(narrow) => group_of
                .iter()
                .zip(narrow.values())
                .for_each(|(&group, &value)| totals[group as usize] += i128::from(value)),
            None => _ = map_integers(array, &mut add),
        }
        totals.pop();
        let unfit = totals[..wrapped].iter().position(|total| !(least..=greatest).contains(total)).unwrap_or(wrapped);
        return groups
            .get(unfit)
            .map_or_else(|| Ok(integer_array(data_type, totals.into_iter(), has_sum)), |group| Err(group[0]));
    }
    let doubles = cast(array, &ArrowType::Float64).expect("a column that sums is a number");
    let values = doubles.as_primitive::<Float64Type>().values();
    let total = |group: &&[u32]| {
        let present = group.iter().filter(|&&row| is_present(nulls, row)).map(|&row| values[row as usize]);
        let total: f64 = present.clone().sum();
        let fits = if data_type == DataType::Float { (total as f32).is_finite() } else { total.is_finite() };
        if fits || !present.clone().all(f64::is_finite) { Ok(total) } else { Err(group[0]) }
    };
    let totals = groups.iter().map(total).collect::<Result<Vec<_>, _>>()?;
    let totals: ArrayRef = Arc::new(Float64Array::new(totals.into(), has_sum));
    Ok(cast(&totals, &data_type.arrow()).expect("floats convert to each other"))
}

fn overflow(column: &Column, keys: &[(&Column, ArrayRef)], row: u32) -> Error {
    let text =
        |(key, array): &(&Column, ArrayRef)| format_value(&Value::from_array(array, row as usize), key.data_type);
    let key = keys.iter().map(text).collect::<Vec<_>>().join(", ");
    let message = format!("the SUM in column {} for key ({key}) is out of range for {}", column.name, column.data_type);
    Error::new(ErrorKind::Overflow, message)
}
