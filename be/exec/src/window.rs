//! Window functions, over rows sorted by partition and then by the window's order.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use staffa_common::{DataType, Result, Value};

use crate::aggregate::aggregate_frames;
use crate::arrays::known_type;
use crate::buckets::Buckets;
use crate::execution::Execution;
use crate::memory::Charge;
use crate::pipeline::{Emit, Layout, Pipeline, Source};
use crate::plan::{Aggregate, Bound, Frame, Ranking, Slot, SortKey, Window, WindowFunction};
use crate::relation::{Relation, join_pieces};
use crate::sort::{RowOrder, grouping_keys, sorted_rows, sorted_within};
use crate::top::Top;
use crate::vector::{Shape, Vector};
use crate::workers::thread_count;

/// The rows that one row's function sees. Neither end ever moves back from one row to the next.
pub type Span = Range<u32>;

/// Fewer rows are sorted as a whole.
const BUCKETED_ROWS: u64 = 1 << 16;
/// With more partitions, few rows of each would be left out early under a limit.
const MAX_LIMITED_PARTITIONS: u64 = 1 << 18;

/// The partitions of sorted rows.
pub struct Partitions {
    /// Where each starts, and then where the last ends.
    starts: Vec<u32>,
    order: RowOrder,
}

impl Partitions {
    pub fn new(sorted: &Relation, partition: &[Slot], order: &[SortKey]) -> Self {
        let keys = |keys| RowOrder::new(&sorted.rows, &sorted.layout, keys);
        Self { starts: keys(&grouping_keys(partition)).run_starts(sorted.rows.rows), order: keys(order) }
    }

    /// Applies `value` to each row's number, its partition and, if they are needed, its peers and their count so far.
    fn each_row<T>(&self, needs_peers: bool, value: impl Fn(u32, &Span, &Span, i64) -> T) -> Vec<T> {
        let rows = self.starts[self.starts.len() - 1] as usize;
        let changes = if needs_peers { self.order.run_starts(rows) } else { vec![rows as u32] };
        let (mut values, mut next) = (Vec::with_capacity(rows), 0);
        for partition in self.starts.windows(2).map(|own| own[0]..own[1]) {
            let (mut start, mut count) = (partition.start, 0);
            while start < partition.end {
                next += usize::from(changes[next] <= start);
                let peers = start..changes[next].min(partition.end);
                (start, count) = (peers.end, count + 1);
                values.extend(peers.clone().map(|row| value(row, &partition, &peers, count)));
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

/// The input's rows with the functions' columns, less any that the window's limit rules out.
pub fn run(input: &Pipeline, window: &Arc<Window>, slots: &SchemaRef, execution: &Arc<Execution>) -> Result<Pipeline> {
    let limit = window.limit.filter(|&(_, limit)| limit > 0 && !window.order.is_empty());
    let has_few_partitions = input.layout.most_values(&window.partition) <= MAX_LIMITED_PARTITIONS;
    let is_large = input.max_rows >= BUCKETED_ROWS && !window.partition.is_empty();
    let mut relation = match limit.filter(|_| has_few_partitions || !is_large) {
        Some((ranking, limit)) => {
            let (partition, order) = (window.partition.clone(), window.order.clone());
            Top { partition, order, ranking, limit, bound: None }.collect(input, execution)?
        }
        None if is_large => return in_buckets(input, window, slots, execution),
        None => Relation::collect(input, execution)?,
    };
    let keys = [&grouping_keys(&window.partition)[..], &window.order].concat();
    relation.reorder(&sorted_rows(&relation, &keys, execution)?);
    let partitions = Partitions::new(&relation, &window.partition, &window.order);
    Ok(evaluate(relation, &partitions, window, slots, execution)?.into_pipeline())
}

/// Each morsel sorts and evaluates some whole partitions.
struct InBuckets {
    buckets: Buckets,
    window: Arc<Window>,
    layout: Layout,
    slots: SchemaRef,
    execution: Arc<Execution>,
}

fn in_buckets(
    input: &Pipeline,
    window: &Arc<Window>,
    slots: &SchemaRef,
    execution: &Arc<Execution>,
) -> Result<Pipeline> {
    let buckets = Buckets::collect(input, &window.partition, execution)?;
    // Running out later, once rows have gone on, would be too late to spill.
    let row_bytes = 16 * (input.layout.0.len() + window.functions.len()) + 64;
    Charge::of(&execution.memory, buckets.most_rows() * row_bytes * thread_count().min(buckets.morsels))?;
    let (mut layout, rows) = (input.layout.with_any_text(), buckets.rows as u64);
    for (function, slot) in &window.functions {
        let shape = match function {
            WindowFunction::Ranking(_) => Shape::integer(DataType::BigInt, 1, rows.max(1) as i64, false),
            _ => Shape::of_type(known_type(slots.field(*slot).data_type())?),
        };
        layout.0.push((*slot, shape));
    }
    let (window, slots, execution) = (window.clone(), slots.clone(), execution.clone());
    Ok(Pipeline::new(InBuckets { buckets, window, layout: layout.clone(), slots, execution }, layout, rows))
}

impl Source for InBuckets {
    fn morsels(&self) -> usize {
        self.buckets.morsels
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        let (Self { window, slots, execution, .. }, mut relation) = (self, self.buckets.read(morsel)?);
        if relation.rows.rows == 0 {
            return Ok(());
        }
        let (rows, starts) = sorted_within(&relation, &window.partition, &window.order, execution)?;
        relation.reorder(&rows);
        let partitions = Partitions { starts, order: RowOrder::new(&relation.rows, &relation.layout, &window.order) };
        let relation = evaluate(relation, &partitions, window, slots, execution)?;
        relation.rows.split().try_for_each(|batch| emit(self.layout.hold(batch)))
    }
}

/// Adds the functions' columns to sorted rows.
fn evaluate(
    mut relation: Relation,
    partitions: &Partitions,
    window: &Window,
    slots: &SchemaRef,
    execution: &Arc<Execution>,
) -> Result<Relation> {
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
