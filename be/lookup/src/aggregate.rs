//! Groups a few rows.

use std::cmp::Ordering;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use staffa_common::{DataType, Error, ErrorKind, Result, Value, sketch};
use staffa_functions::divide_decimal;

use crate::plan::{Function, Total};
use crate::rows::{Rows, compare};

fn overflow() -> Error {
    Error::new(ErrorKind::Overflow, "a value is out of range")
}

pub fn fit(value: i128, data_type: DataType) -> Result<Value> {
    let fits = data_type.integer_range().is_some_and(|(least, greatest)| (least..=greatest).contains(&value));
    fits.then_some(Value::Int(value)).ok_or_else(overflow)
}

/// Groups come in the order of their first rows.
pub fn aggregate(mut rows: Rows, keys: &[usize], totals: &[Total]) -> Result<Rows> {
    let (group_of, firsts) = if keys.is_empty() { (vec![0; rows.count], vec![0]) } else { group(&rows, keys) };
    let mut columns = Vec::with_capacity(keys.len() + totals.len());
    columns.resize(keys.len(), Vec::new());
    for own in totals {
        let ones = vec![Value::Int(1); if own.argument.is_none() { rows.count } else { 0 }];
        let values = group_of.iter().copied().zip(own.argument.map_or(&ones, |column| &rows.columns[column]));
        let values = values.filter(|(_, value)| !matches!(value, Value::Null));
        columns.push(if own.is_distinct {
            let mut seen = HashSet::default();
            total(own, values.filter(|&pair| seen.insert(pair)), firsts.len())?
        } else {
            total(own, values, firsts.len())?
        });
    }
    for (column, &key) in columns.iter_mut().zip(keys) {
        *column = firsts.iter().map(|&row| std::mem::take(&mut rows.columns[key][row])).collect();
    }
    Ok(Rows { count: firsts.len(), columns })
}

/// Each row's group, and each group's first row.
fn group(rows: &Rows, keys: &[usize]) -> (Vec<usize>, Vec<usize>) {
    const USUAL_GROUPS: usize = 32;
    let (hasher, mut table) = (RandomState::default(), HashTable::with_capacity(USUAL_GROUPS));
    let (mut group_of, mut firsts) = (Vec::with_capacity(rows.count), Vec::with_capacity(USUAL_GROUPS));
    let are_equal =
        |left: usize, right: usize| keys.iter().all(|&key| rows.columns[key][left] == rows.columns[key][right]);
    for row in 0..rows.count {
        // Rows often come sorted by their keys.
        if let Some(&group) = group_of.last().filter(|_| are_equal(row - 1, row)) {
            group_of.push(group);
            continue;
        }
        let hash = rows.hash(&hasher, keys.iter().copied(), row);
        let entry = table.entry(hash, |&(_, group)| are_equal(firsts[group], row), |&(hash, _)| hash);
        let &(_, group) = entry.or_insert((hash, firsts.len())).get();
        firsts.extend((group == firsts.len()).then_some(row));
        group_of.push(group);
    }
    (group_of, firsts)
}

/// `values` has no NULL.
fn total<'a>(own: &Total, values: impl Iterator<Item = (usize, &'a Value)>, groups: usize) -> Result<Vec<Value>> {
    let extreme = match own.function {
        Function::Min => Ordering::Less,
        Function::Max => Ordering::Greater,
        Function::Union => return unions(own.data_type, values, groups),
        Function::Count | Function::Sum | Function::Avg(_) => return sums(own, values, groups),
    };
    let mut best: Vec<Option<&Value>> = vec![None; groups];
    for (group, value) in values {
        if best[group].is_none_or(|best| compare(value, best) == extreme) {
            best[group] = Some(value);
        }
    }
    Ok(best.into_iter().map(|value| value.cloned().unwrap_or_default()).collect())
}

#[derive(Clone, Copy, Default)]
struct Sum {
    exact: i128,
    float: f64,
    count: i64,
}

fn sums<'a>(own: &Total, values: impl Iterator<Item = (usize, &'a Value)>, groups: usize) -> Result<Vec<Value>> {
    let mut sums = vec![Sum::default(); groups];
    for (group, value) in values {
        let sum = &mut sums[group];
        sum.count += 1;
        match *value {
            Value::Int(value) => sum.exact = sum.exact.checked_add(value).ok_or_else(overflow)?,
            Value::Float(value) => sum.float += value,
            _ => {}
        }
    }
    let finish = |Sum { exact, float, count }| match (own.function, own.data_type.is_float()) {
        (Function::Count, _) => Ok(Value::Int(count.into())),
        _ if count == 0 => Ok(Value::Null),
        (_, true) if !float.is_finite() => Err(overflow()),
        (Function::Avg(_), true) => Ok(Value::Float((exact as f64 + float) / count as f64)),
        (Function::Avg(scale), false) => {
            let quotient = divide_decimal(exact, scale, count.into(), 0, own.data_type.scale())?;
            Ok(quotient.map(Value::Int).unwrap_or_default())
        }
        (_, true) => Ok(Value::Float(float)),
        (_, false) => fit(exact, own.data_type),
    };
    sums.into_iter().map(finish).collect()
}

fn unions<'a>(
    data_type: DataType,
    values: impl Iterator<Item = (usize, &'a Value)>,
    groups: usize,
) -> Result<Vec<Value>> {
    let mut members = vec![Vec::new(); groups];
    for (group, value) in values {
        members[group].extend(if let Value::Bytes(bytes) = value { Some(&bytes[..]) } else { None });
    }
    let unite = |members: Vec<&[u8]>| match members[..] {
        [] => Ok(Value::Null),
        _ => sketch::union(data_type, members.into_iter()).map(Value::Bytes),
    };
    members.into_iter().map(unite).collect()
}
