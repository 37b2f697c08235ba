//! How many rows a view would have, from the distinct counts that loads keep for each column.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use staffa_common::ids::{ColumnId, TableId};
use staffa_common::schema::TableSchema;
use staffa_common::types::{MICROS_PER_DAY, MICROS_PER_SECOND};
use staffa_common::{DataType, Result};
use staffa_exec::{Answer, Execution, Question};
use staffa_parser::sqlparser::ast::{self, Expr, FunctionArguments};

use super::shape::{Key, Needs};

const DAY: u32 = 86_400;

/// How a key's values follow from its columns'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Grain {
    Column,
    /// One for each span of time.
    Seconds(u32),
    AtMost(u32),
    Unknown,
}

impl Grain {
    pub fn of(expr: &Expr) -> Self {
        let call = match expr {
            Expr::Function(call) => call,
            Expr::Cast { data_type: ast::DataType::Date, .. } => return Self::Seconds(DAY),
            _ => return Self::Unknown,
        };
        match (call.name.to_string().to_lowercase().as_str(), &call.args) {
            ("date_trunc", FunctionArguments::List(list)) => {
                // The dialects put the unit on different sides.
                let unit =
                    |argument: &ast::FunctionArg| seconds_in(argument.to_string().to_lowercase().trim_matches('\''));
                list.args.iter().find_map(unit).map_or(Self::Unknown, Self::Seconds)
            }
            ("date" | "to_date", _) => Self::Seconds(DAY),
            ("year", _) => Self::Seconds(365 * DAY),
            ("month", _) => Self::AtMost(12),
            ("day" | "dayofmonth", _) => Self::AtMost(31),
            ("dayofweek" | "weekday", _) => Self::AtMost(7),
            ("hour", _) => Self::AtMost(24),
            _ => Self::Unknown,
        }
    }
}

fn seconds_in(unit: &str) -> Option<u32> {
    let days = [("day", 1), ("week", 7), ("month", 30), ("quarter", 91), ("year", 365)];
    let units = days.map(|(name, days)| (name, days * DAY)).into_iter().chain([("minute", 60), ("hour", 3600)]);
    units.into_iter().find(|(name, _)| *name == unit).map(|(_, seconds)| seconds)
}

pub struct Estimator {
    execution: Execution,
    answers: HashMap<(TableId, ColumnId), Answer>,
}

impl Estimator {
    pub fn new(execution: Execution) -> Self {
        Self { execution, answers: HashMap::new() }
    }

    /// The rows of the view and of its table.
    pub fn rows(&mut self, needs: &Needs, schema: &TableSchema) -> Result<(f64, f64)> {
        let table_rows = self.ask(needs.table, schema.columns[0].id)?.rows;
        let counts = needs.keys.keys().map(|key| self.values(needs.table, key, schema)).collect::<Result<Vec<_>>>()?;
        // If one key determines the others there are as many groups as it has values, and if all are independent their
        // product. Which is so is not known, so this is the geometric mean of the two.
        let (dependent, independent) = (counts.iter().copied().fold(1.0, f64::max), counts.iter().product::<f64>());
        Ok(((dependent * independent).sqrt().min(table_rows), table_rows))
    }

    fn values(&mut self, table: TableId, key: &Key, schema: &TableSchema) -> Result<f64> {
        let mut values = 1.0;
        for &column in &key.columns {
            let answer = self.ask(table, column)?;
            let span = answer.bounds.map(|(min, max)| max as f64 - min as f64);
            let micros = match schema.column(column).data_type {
                DataType::Date => span.map(|days| days * MICROS_PER_DAY as f64),
                DataType::DateTime => span,
                _ => None,
            };
            values *= answer.distinct_values().min(match (key.grain, micros) {
                (Grain::Seconds(each), Some(micros)) => {
                    (micros / MICROS_PER_SECOND as f64 / f64::from(each)).floor() + 1.0
                }
                (Grain::AtMost(most), _) => f64::from(most),
                _ => f64::MAX,
            });
        }
        Ok(values)
    }

    fn ask(&mut self, table: TableId, column: ColumnId) -> Result<&Answer> {
        Ok(match self.answers.entry((table, column)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(self.execution.ask(&Question::Distinct(table, column))?),
        })
    }
}
