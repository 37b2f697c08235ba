//! Runs a plan's steps.

use std::sync::Arc;

use staffa_common::value::array_of;
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_storage::ShardView;

use crate::aggregate::{aggregate, fit};
use crate::plan::{Computed, Input, Output, SmallQuery, Step};
use crate::rows::Rows;

/// A query that would read or join more rows than this is left to pipelines.
pub const MAX_ROWS: usize = 8192;
/// So much text counts as a row.
const ROW_BYTES: usize = 256;

/// The rows of a bucket, for the lookup at a place.
pub type Shards<'a> = &'a dyn Fn(usize, usize) -> Result<Arc<ShardView>>;

pub(crate) struct Run<'a> {
    pub query: &'a SmallQuery,
    pub parameters: &'a [Value],
    pub shards: Shards<'a>,
    pub may_block: bool,
    rows_left: usize,
}

impl SmallQuery {
    /// Unless it `may_block`, it fails with `WouldBlock` where it would read the disk.
    pub fn run(&self, parameters: &[Value], shards: Shards, may_block: bool) -> Result<Rows> {
        Run { query: self, parameters, shards, may_block, rows_left: MAX_ROWS }.step(&self.root, &[])
    }
}

impl Run<'_> {
    pub fn spend(&mut self, rows: usize) -> Result<()> {
        let outgrown = || Error::new(ErrorKind::LimitExceeded, "the query is not small");
        self.rows_left.checked_sub(rows).map(|left| self.rows_left = left).ok_or_else(outgrown)
    }

    pub fn spend_on_text(&mut self, bytes: usize) -> Result<()> {
        self.spend(bytes / ROW_BYTES)
    }

    pub fn spend_on(&mut self, value: &Value) -> Result<()> {
        if let Value::Bytes(bytes) = value { self.spend_on_text(bytes.len()) } else { Ok(()) }
    }

    /// `joined` has the values of each key of the join above, if this is its second side.
    pub fn step(&mut self, step: &Step, joined: &[&[Value]]) -> Result<Rows> {
        Ok(match step {
            Step::Blank => Rows { count: 1, columns: Vec::new() },
            &Step::Read(lookup) => self.read(lookup, joined)?,
            Step::Filter(input, condition) => {
                let rows = self.step(input, joined)?;
                let flags = self.compute(condition, &rows)?;
                rows.keep(&Vec::from_iter(
                    (0..).zip(flags).filter(|(_, flag)| *flag == Value::Int(1)).map(|(row, _)| row),
                ))
            }
            Step::Project(input, outputs) => {
                let rows = self.step(input, joined)?;
                self.project(rows, outputs)?
            }
            Step::Aggregate { input, keys, totals } => aggregate(self.step(input, joined)?, keys, totals)?,
            Step::Sort(input, keys, wanted) => self.step(input, joined)?.sorted(keys, *wanted),
            &Step::Limit { ref input, skip, fetch } => {
                let mut rows = self.step(input, joined)?;
                let end = rows.count.min(skip.saturating_add(fetch.unwrap_or(usize::MAX)));
                for column in &mut rows.columns {
                    column.truncate(end);
                    column.drain(..skip.min(end));
                }
                Rows { count: end.saturating_sub(skip), ..rows }
            }
            Step::Join { first, second, keys, kind } => self.join(first, second, keys, *kind)?,
        })
    }

    fn project(&mut self, mut rows: Rows, outputs: &[Output]) -> Result<Rows> {
        let moved = |output: &Output| match *output {
            Output::Column(column) | Output::Narrowed(column, _) => Some(column),
            _ => None,
        };
        let made = |output: &Output| match output {
            Output::Constant(value) => {
                self.spend_on_copies(value, rows.count).map(|()| vec![value.clone(); rows.count])
            }
            Output::Computed(computed) => self.compute(computed, &rows),
            _ => Ok(Vec::new()),
        };
        let mut columns = outputs.iter().map(made).collect::<Result<Vec<_>>>()?;
        for (place, output) in outputs.iter().enumerate() {
            let Some(column) = moved(output) else { continue };
            let is_read_again = outputs[place + 1..].iter().any(|later| moved(later) == Some(column));
            columns[place] =
                if is_read_again { rows.columns[column].clone() } else { std::mem::take(&mut rows.columns[column]) };
            if let Output::Narrowed(_, data_type) = *output {
                columns[place]
                    .iter()
                    .filter_map(Value::as_int)
                    .try_for_each(|value| fit(value, data_type).map(drop))?;
            }
        }
        Ok(Rows { count: rows.count, columns })
    }

    fn spend_on_copies(&mut self, value: &Value, copies: usize) -> Result<()> {
        (0..copies).try_for_each(|_| self.spend_on(value))
    }

    fn compute(&mut self, computed: &Computed, rows: &Rows) -> Result<Vec<Value>> {
        for (input, _) in &computed.inputs {
            if let Input::Parameter(parameter) = *input {
                self.spend_on_copies(&self.parameters[parameter], rows.count)?;
            }
        }
        let array = |&(input, data_type): &(Input, _)| match input {
            Input::Column(column) => array_of(data_type, rows.columns[column].iter()),
            Input::Parameter(parameter) => self.parameters[parameter].repeat(data_type, rows.count),
        };
        let result = computed.evaluator()?.evaluate(&Vec::from_iter(computed.inputs.iter().map(array)), rows.count)?;
        let values = Value::all_of(&result);
        values.iter().try_for_each(|value| self.spend_on(value)).map(|()| values)
    }
}
