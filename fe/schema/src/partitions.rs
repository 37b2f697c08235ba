//! Turns written partitions into named bounds. The catalog checks that they do not overlap.

use std::collections::{BTreeSet, HashSet};

use chrono::{DateTime, Months, TimeDelta, Utc};
use staffa_catalog::ddl::{MAX_PARTITIONS, NewPartition, slice_name};
use staffa_catalog::state::TableDefinition;
use staffa_common::partition::{Partition, PartitionBounds, Partitioning, SliceUnit, TimeSlice};
use staffa_common::schema::Column;
use staffa_common::time_zone::TimeZone;
use staffa_common::types::MICROS_PER_DAY;
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use staffa_parser::definition::{
    BulkStep, Literal, PartitionClause, PartitionDefinition, PartitionMethod, PartitionValues,
};

use crate::columns::{ColumnFinder, value_of};
use crate::names::check_name;
use crate::properties::check_properties;

pub(crate) fn partitioning_of(clause: &PartitionClause, finder: &ColumnFinder) -> Result<Partitioning> {
    let columns = finder.key(&clause.columns, "PARTITION BY")?;
    for name in &clause.columns {
        let column = finder.find(name, "PARTITION BY")?;
        match clause.method {
            PartitionMethod::Range { automatic: Some(slice) } => check_sliceable(column, slice)?,
            PartitionMethod::Range { .. } if !column.data_type.is_integer() && !column.data_type.is_temporal() => {
                return Err(unsuitable(column, "range"));
            }
            _ => {}
        }
    }
    Ok(match clause.method {
        PartitionMethod::Range { automatic } => Partitioning::Range { columns, automatic },
        PartitionMethod::List { automatic } => Partitioning::List { columns, automatic },
    })
}

fn check_sliceable(column: &Column, slice: TimeSlice) -> Result<()> {
    match (column.data_type, slice.unit) {
        (DataType::Date, SliceUnit::Hour) => Err(unsuitable(column, "hour")),
        (DataType::Date | DataType::DateTime, _) => Ok(()),
        _ => Err(unsuitable(column, "time")),
    }
}

fn unsuitable(column: &Column, method: &str) -> Error {
    Error::invalid(format!("column '{}' is {}, so it cannot be partitioned by {method}", column.name, column.data_type))
}

pub(crate) struct PartitionPlanner<'a> {
    partitioning: &'a Partitioning,
    columns: Vec<&'a Column>,
    table_properties: &'a [(String, String)],
    zone: TimeZone,
    /// Of the partitions that exist or are planned. `LESS THAN` starts where the range below it ends.
    upper_bounds: BTreeSet<Vec<Value>>,
    /// In lower case.
    names: HashSet<String>,
    planned: Vec<NewPartition>,
}

impl<'a> PartitionPlanner<'a> {
    pub fn new(table: &'a TableDefinition, existing: &[Partition], zone: TimeZone) -> Self {
        let mut planner = Self {
            partitioning: &table.partitioning,
            columns: table.partitioning.columns().iter().map(|&id| table.schema.column(id)).collect(),
            table_properties: &table.properties,
            zone,
            upper_bounds: BTreeSet::new(),
            names: HashSet::new(),
            planned: Vec::new(),
        };
        existing.iter().for_each(|partition| planner.note(&partition.name, &partition.bounds));
        planner
    }

    pub fn plan(mut self, definitions: &[PartitionDefinition]) -> Result<Vec<NewPartition>> {
        for definition in definitions {
            match definition {
                _ if self.columns.is_empty() => return Err(Error::invalid("the table is not partitioned")),
                PartitionDefinition::Bulk { start, end, step } => self.add_steps(start, end, *step)?,
                PartitionDefinition::Single { name, if_not_exists, values, properties } => {
                    check_name("partition", name)?;
                    // A partition is placed with its table, so it may only repeat what the table says of that.
                    let mut own = properties.iter().filter(|property| !self.table_properties.contains(property));
                    own.try_for_each(|property| check_properties(std::slice::from_ref(property)))?;
                    if !(*if_not_exists && self.names.contains(&name.to_lowercase())) {
                        let bounds =
                            self.bounds(values).map_err(|error| error.at(format_args!("partition '{name}'")))?;
                        self.add(name.clone(), bounds)?;
                    }
                }
            }
        }
        Ok(self.planned)
    }

    fn note(&mut self, name: &str, bounds: &PartitionBounds) {
        self.names.insert(name.to_lowercase());
        if let PartitionBounds::Range { upper: Some(upper), .. } = bounds {
            self.upper_bounds.insert(upper.clone());
        }
    }

    fn add(&mut self, name: String, bounds: PartitionBounds) -> Result<()> {
        if self.planned.len() == MAX_PARTITIONS {
            let message = format!("a table may have at most {MAX_PARTITIONS} partitions");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        self.note(&name, &bounds);
        self.planned.push(NewPartition { name, bounds });
        Ok(())
    }

    fn bounds(&self, values: &PartitionValues) -> Result<PartitionBounds> {
        match (self.partitioning, values) {
            (Partitioning::List { .. }, PartitionValues::In(keys)) => {
                keys.iter().map(|key| self.list_key(key)).collect::<Result<_>>().map(PartitionBounds::List)
            }
            (Partitioning::List { .. }, _) => Err(Error::invalid("a list partition takes VALUES IN")),
            (_, PartitionValues::In(_)) => {
                Err(Error::invalid("a range partition takes VALUES LESS THAN or [lower, upper)"))
            }
            (_, PartitionValues::LessThan(upper)) => {
                let upper = self.range_bound(upper)?;
                let lower = match &upper {
                    Some(upper) => self.upper_bounds.range::<Vec<Value>, _>(..upper).next_back(),
                    None => self.upper_bounds.last(),
                };
                Ok(PartitionBounds::Range { lower: lower.cloned(), upper })
            }
            (_, PartitionValues::Between(lower, upper)) => {
                let lower =
                    self.range_bound(lower)?.ok_or_else(|| Error::invalid("a range cannot start at MAXVALUE"))?;
                // StarRocks and Doris print an open lower bound as the least value of the type.
                let is_least = |(value, column): (&Value, &&Column)| value.as_int() == Some(limits(column).0);
                let lower = (!lower.iter().zip(&self.columns).all(is_least)).then_some(lower);
                Ok(PartitionBounds::Range { lower, upper: self.range_bound(upper)? })
            }
        }
    }

    fn list_key(&self, literals: &[Literal]) -> Result<Vec<Value>> {
        if literals.len() != self.columns.len() {
            return Err(self.wrong_length());
        }
        literals.iter().zip(&self.columns).map(|(literal, column)| value_of(literal, column, self.zone)).collect()
    }

    /// `None` is above every row. A bound may leave out its last columns.
    fn range_bound(&self, literals: &[Literal]) -> Result<Option<Vec<Value>>> {
        if literals.len() > self.columns.len() {
            return Err(self.wrong_length());
        }
        let finite = literals.iter().take_while(|literal| **literal != Literal::MaxValue).zip(&self.columns);
        let mut bound = finite.map(|(literal, column)| self.integer(literal, column)).collect::<Result<Vec<_>>>()?;
        if bound.len() < literals.len() {
            // `(a, MAXVALUE)` comes just before every row that starts with `a + 1`.
            let Some(last) = bound.iter().zip(&self.columns).rposition(|(&value, column)| value < limits(column).1)
            else {
                return Ok(None);
            };
            bound.truncate(last + 1);
            bound[last] += 1;
        }
        Ok(Some(bound.into_iter().map(Value::Int).collect()))
    }

    fn integer(&self, literal: &Literal, column: &Column) -> Result<i128> {
        value_of(literal, column, self.zone)?
            .as_int()
            .ok_or_else(|| Error::invalid("a range cannot be bounded by NULL"))
    }

    fn wrong_length(&self) -> Error {
        Error::invalid(format!(
            "the number of values differs from the number of partition columns, {}",
            self.columns.len()
        ))
    }

    /// The last range is cut short at `end`.
    fn add_steps(&mut self, start: &Literal, end: &Literal, step: BulkStep) -> Result<()> {
        let (Partitioning::Range { .. }, &[column]) = (self.partitioning, self.columns.as_slice()) else {
            return Err(Error::invalid("partitions in steps need a table that is partitioned by range on one column"));
        };
        match step {
            BulkStep::Time(slice) => check_sliceable(column, slice)?,
            BulkStep::Number(_) if column.data_type.is_integer() => {}
            BulkStep::Number(_) => return Err(unsuitable(column, "a step that has no unit")),
        }
        let (start, end) = (self.integer(start, column)?, self.integer(end, column)?);
        if start >= end {
            return Err(Error::invalid("the start of the partitions must be below their end"));
        }
        let micros_per_value = i128::from(if column.data_type == DataType::Date { MICROS_PER_DAY } else { 1 });
        let time_of =
            |value: i128| DateTime::from_timestamp_micros((value * micros_per_value) as i64).unwrap_or_default();
        let (mut lower, mut steps) = (start, 0);
        while lower < end {
            steps += 1;
            let (name, upper) = match step {
                BulkStep::Number(size) => (format!("p{lower}").replace('-', "_"), lower.checked_add(size.into())),
                BulkStep::Time(slice) => {
                    // Counted from the start, so that a short month does not shift the ranges after it.
                    let upper = later(time_of(start), slice.unit, slice.count.saturating_mul(steps));
                    (
                        slice_name((lower * micros_per_value) as i64, slice.unit),
                        upper.map(|time| i128::from(time.timestamp_micros()) / micros_per_value),
                    )
                }
            };
            let upper = upper.map_or(end, |upper| upper.min(end));
            let bound = |value| Some(vec![Value::Int(value)]);
            self.add(name, PartitionBounds::Range { lower: bound(lower), upper: bound(upper) })?;
            lower = upper;
        }
        Ok(())
    }
}

fn limits(column: &Column) -> (i128, i128) {
    column.data_type.integer_range().expect("range columns are held as integers")
}

fn later(time: DateTime<Utc>, unit: SliceUnit, count: u32) -> Option<DateTime<Utc>> {
    let hours = |each: i64| time.checked_add_signed(TimeDelta::try_hours(each * i64::from(count))?);
    let months = |each: u32| time.checked_add_months(Months::new(count.checked_mul(each)?));
    match unit {
        SliceUnit::Hour => hours(1),
        SliceUnit::Day => hours(24),
        SliceUnit::Week => hours(7 * 24),
        SliceUnit::Month => months(1),
        SliceUnit::Quarter => months(3),
        SliceUnit::Year => months(12),
    }
}

/// Whether loads create the partitions that they need.
pub(crate) fn is_automatic(partitioning: &Partitioning) -> bool {
    matches!(partitioning, Partitioning::Range { automatic: Some(_), .. } | Partitioning::List { automatic: true, .. })
}
