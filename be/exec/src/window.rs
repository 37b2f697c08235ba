//! Window functions, over rows sorted by partition and then by the window's order.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use staffa_common::{DataType, Result, Value};

use crate::aggregate::aggregate_frames;
use crate::execution::Execution;
use crate::memory::Charge;
use crate::pipeline::Pipeline;
use crate::plan::{Aggregate, Bound, Frame, Ranking, Slot, Window, WindowFunction};
use crate::relation::{Relation, join_pieces};
use crate::sort::{RowOrder, grouping_keys, sorted_rows};
use crate::top::Top;
use crate::vector::{Shape, Vector};

/// The rows that one row's function sees. Neither end ever moves back from one row to the next.
pub type Span = Range<u32>;

/// Cuts `rows` where `order` tells two neighbours apart.
fn runs(rows: Span, order: &RowOrder) -> impl Iterator<Item = Span> {
    let mut start = rows.start;
    std::iter::from_fn(move || {
        let end = (start + 1..rows.end).find(|&row| order.compare(row - 1, row).is_ne()).unwrap_or(rows.end);
        (start < rows.end).then(|| std::mem::replace(&mut start, end)..end)
    })
}

/// The partitions of sorted rows.
pub struct Partitions {
    spans: Vec<Span>,
    order: RowOrder,
}

impl Partitions {
    pub fn new(sorted: &Relation, partition: &[Slot], order: &[crate::plan::SortKey]) -> Self {
        let keys = |keys| RowOrder::new(&sorted.rows, &sorted.layout, keys);
        Self { spans: runs(0..sorted.rows.rows as u32, &keys(&grouping_keys(partition))).collect(), order: keys(order) }
    }

    /// Applies `value` to each row's number, its partition and, if they are needed, its peers and their count so far.
    fn each_row<T>(&self, needs_peers: bool, value: impl Fn(u32, &Span, &Span, i64) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.spans.last().map_or(0, |last| last.end as usize));
        for partition in &self.spans {
            if !needs_peers {
                values.extend(partition.clone().map(|row| value(row, partition, partition, 0)));
                continue;
            }
            for (peers, count) in runs(partition.clone(), &self.order).zip(1..) {
                values.extend(peers.clone().map(|row| value(row, partition, &peers, count)));
            }
        }
        values
    }

    pub fn rankings(&self, ranking: Ranking) -> Vec<i64> {
        self.each_row(ranking != Ranking::RowNumber, |row, partition, peers, count| match ranking {
            Ranking::RowNumber => i64::from(row - partition.start) + 1,
            Ranking::Rank => i64::from(peers.start - partition.start) + 1,
            Ranking::DenseRank => count,
        })
    }

    fn frames(&self, frame: Frame) -> Vec<Span> {
        self.each_row(frame.start == Bound::Peers || frame.end == Bound::Peers, |row, partition, peers, _| {
            let edge = |bound: Bound, of_partition: u32, of_peers: u32, row: u32| match bound {
                Bound::Partition => of_partition,
                Bound::Peers => of_peers,
                Bound::Rows(offset) => {
                    i64::from(row).saturating_add(offset).clamp(partition.start.into(), partition.end.into()) as u32
                }
            };
            edge(frame.start, partition.start, peers.start, row)..edge(frame.end, partition.end, peers.end, row + 1)
        })
    }
}

/// The input's rows with the functions' columns, less those that the window's limit rules out.
pub fn run(input: &Pipeline, window: &Window, slots: &SchemaRef, execution: &Arc<Execution>) -> Result<Pipeline> {
    let relation = match window.limit.filter(|&(_, limit)| limit > 0 && !window.order.is_empty()) {
        Some((ranking, limit)) => {
            let (partition, order) = (window.partition.clone(), window.order.clone());
            Top { partition, order, ranking, limit, bound: None }.collect(input, execution)?
        }
        None => Relation::collect(input, execution)?,
    };
    Ok(evaluate(relation, window, slots, execution)?.into_pipeline())
}

/// Sorts `relation` by the window and adds its functions' columns.
fn evaluate(
    mut relation: Relation,
    window: &Window,
    slots: &SchemaRef,
    execution: &Arc<Execution>,
) -> Result<Relation> {
    relation.reorder(&sorted_rows(
        &relation,
        &[&grouping_keys(&window.partition)[..], &window.order].concat(),
        execution,
    )?);
    let partitions = Partitions::new(&relation, &window.partition, &window.order);
    let rows = relation.rows.rows;
    let _frames = Charge::of(&execution.memory, rows * 32)?;
    for (function, slot) in &window.functions {
        execution.go_on()?;
        let (shape, column) = match function {
            WindowFunction::Ranking(ranking) => {
                (Shape::of_type(DataType::BigInt), Vector::int(partitions.rankings(*ranking), None))
            }
            WindowFunction::Aggregate { function, argument, frame } => {
                let aggregate = Aggregate::new(*function, *argument, *slot);
                aggregate_frames(aggregate, &relation, slots, &partitions.frames(*frame))?
            }
            WindowFunction::Pick { argument, frame, is_last, default } => {
                let shape = relation.layout.shape(*argument);
                let held = if *default == Value::Null { shape.clone() } else { Shape::of_type(shape.data_type) };
                // The default is one more row, which an empty frame picks.
                let values =
                    join_pieces(&[relation.column(*argument).clone(), held.repeat(default, 1)], shape, rows + 1)?;
                let pick = |span: &Span| {
                    if *is_last { span.clone().next_back() } else { span.clone().next() }.unwrap_or(rows as u32)
                };
                (shape.clone(), values.take(&partitions.frames(*frame).iter().map(pick).collect::<Vec<_>>()))
            }
        };
        relation.charge(Charge::of(&execution.memory, column.memory_bytes())?);
        relation.add_column(*slot, &shape, column);
    }
    Ok(relation)
}
