//! A few rows, by column.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};
use staffa_common::Value;

use crate::plan::Order;

#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    pub count: usize,
    pub columns: Vec<Vec<Value>>,
}

/// The order of two values that are not NULL. The two zeros of floats are equal.
pub fn compare(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Float(left), Value::Float(right)) => (left + 0.0).total_cmp(&(right + 0.0)),
        _ => left.cmp(right),
    }
}

impl Rows {
    /// The given rows, none of which may come twice.
    pub(crate) fn keep(mut self, rows: &[u32]) -> Self {
        for column in &mut self.columns {
            *column = rows.iter().map(|&row| std::mem::take(&mut column[row as usize])).collect();
        }
        Self { count: rows.len(), ..self }
    }

    pub(crate) fn sorted(self, keys: &[Order], wanted: usize) -> Self {
        let by = |key: &Order, left: u32, right: u32| {
            let column = &self.columns[key.column];
            match (&column[left as usize], &column[right as usize]) {
                (Value::Null, Value::Null) => Ordering::Equal,
                (Value::Null, _) | (_, Value::Null) => {
                    let is_first = (column[left as usize] == Value::Null) == key.nulls_first;
                    if is_first { Ordering::Less } else { Ordering::Greater }
                }
                (left, right) if key.descending => compare(right, left),
                (left, right) => compare(left, right),
            }
        };
        let mut order: Vec<u32> = (0..self.count as u32).collect();
        let in_order = |&left: &u32, &right: &u32| {
            keys.iter().map(|key| by(key, left, right)).find(|order| order.is_ne()).unwrap_or(left.cmp(&right))
        };
        if wanted < order.len() {
            order.select_nth_unstable_by(wanted, in_order);
            order.truncate(wanted);
        }
        order.sort_unstable_by(in_order);
        self.keep(&order)
    }

    pub(crate) fn hash(&self, hasher: &RandomState, columns: impl Iterator<Item = usize>, row: usize) -> u64 {
        let mut state = hasher.build_hasher();
        columns.for_each(|column| self.columns[column][row].hash(&mut state));
        state.finish()
    }
}
