//! A pipeline: sources of morsels, and the operators that each batch then goes through.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use staffa_common::{Error, Result};

use crate::arrays::known_type;
use crate::execution::{Execution, cancelled};
use crate::plan::Slot;
use crate::turns;
use crate::vector::{Batch, Shape};
use crate::workers::{self, Task, thread_count};

/// Takes a batch, which is never empty.
pub type Emit<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

pub trait Source: Send + Sync {
    fn morsels(&self) -> usize;
    fn read(&self, morsel: usize, emit: Emit) -> Result<()>;
}

pub trait Operator: Send + Sync {
    fn apply(&self, batch: Batch, emit: Emit) -> Result<()>;
}

/// An operator that gives at most one batch for each it takes.
impl<Map: Fn(Batch) -> Result<Batch> + Send + Sync> Operator for Map {
    fn apply(&self, batch: Batch, emit: Emit) -> Result<()> {
        let batch = self(batch)?;
        if batch.rows == 0 { Ok(()) } else { emit(batch) }
    }
}

#[derive(Clone)]
pub struct Feed {
    source: Arc<dyn Source>,
    operators: Vec<Arc<dyn Operator>>,
}

impl Feed {
    pub fn new(source: impl Source + 'static) -> Self {
        Self { source: Arc::new(source), operators: Vec::new() }
    }

    fn read(&self, morsel: usize, execution: &Execution, emit: Emit) -> Result<()> {
        fn through(operators: &[Arc<dyn Operator>], batch: Batch, execution: &Execution, emit: Emit) -> Result<()> {
            turns::take(execution);
            match operators.split_first() {
                Some((first, rest)) => first.apply(batch, &mut |batch| through(rest, batch, execution, emit)),
                None => emit(batch),
            }
        }
        execution.go_on()?;
        self.source.read(morsel, &mut |batch| through(&self.operators, batch, execution, emit))
    }
}

/// The slot and shape of each column of a batch.
#[derive(Clone, Default)]
pub struct Layout(pub Vec<(Slot, Shape)>);

impl Layout {
    /// Columns of which only the types are known.
    pub fn of_types(columns: impl IntoIterator<Item = Slot>, slots: &SchemaRef) -> Result<Self> {
        let column = |slot: Slot| Ok((slot, Shape::of_type(known_type(slots.field(slot).data_type())?)));
        columns.into_iter().map(column).collect::<Result<_>>().map(Self)
    }

    pub fn find(&self, slot: Slot) -> Option<usize> {
        self.0.iter().position(|(own, _)| *own == slot)
    }

    pub fn position(&self, slot: Slot) -> usize {
        self.find(slot).expect("each operator asks its input for the slots that it reads")
    }

    pub fn positions(&self, slots: impl IntoIterator<Item = Slot>) -> Vec<usize> {
        slots.into_iter().map(|slot| self.position(slot)).collect()
    }

    pub fn shape(&self, slot: Slot) -> &Shape {
        &self.0[self.position(slot)].1
    }

    /// A bound on the different combinations of these columns' values.
    pub fn most_values(&self, slots: &[Slot]) -> u64 {
        slots.iter().map(|&slot| self.shape(slot).most_values()).fold(1, u64::saturating_mul)
    }

    /// For rows whose text has been copied.
    pub fn with_any_text(&self) -> Self {
        Self(self.0.iter().map(|(slot, shape)| (*slot, shape.with_any_text())).collect())
    }

    /// The same rows, held as these shapes ask. They must fit.
    pub fn hold(&self, Batch { rows, columns }: Batch) -> Batch {
        let columns = columns.into_iter().zip(&self.0).map(|(column, (_, shape))| column.held_as(&shape.kind));
        Batch { rows, columns: columns.collect() }
    }

    pub fn select(&self, positions: &[usize]) -> Self {
        Self(positions.iter().map(|&position| self.0[position].clone()).collect())
    }
}

pub struct Pipeline {
    /// Run one after another. Unions have several, as do joins that give out build rows at the end.
    pub feeds: Vec<Feed>,
    pub layout: Layout,
    /// Never too low, since sums are proved not to overflow by it.
    pub max_rows: u64,
    /// Whether there may be far fewer rows than `max_rows`.
    pub is_filtered: bool,
    /// Whether one morsel may give any number of rows.
    pub expands: bool,
    /// Whether other nodes wait for rows from it, so that it may not stop early.
    pub must_finish: bool,
    /// Whether it may be run again, after a run that was cut short.
    pub can_repeat: bool,
}

impl Pipeline {
    pub fn new(source: impl Source + 'static, layout: Layout, max_rows: u64) -> Self {
        Self::of_feeds(vec![Feed::new(source)], layout, max_rows)
    }

    pub fn of_feeds(feeds: Vec<Feed>, layout: Layout, max_rows: u64) -> Self {
        Self { feeds, layout, max_rows, is_filtered: false, expands: false, must_finish: false, can_repeat: true }
    }

    /// `None` if nothing is known, as of a stock operator's rows.
    pub fn known_rows(&self) -> Option<u64> {
        (self.max_rows < u64::MAX).then_some(self.max_rows)
    }

    pub fn push(&mut self, operator: impl Operator + 'static) {
        let operator: Arc<dyn Operator> = Arc::new(operator);
        self.feeds.iter_mut().for_each(|feed| feed.operators.push(operator.clone()));
    }

    /// Leaves exactly these columns, in this order.
    pub fn select(&mut self, slots: impl IntoIterator<Item = Slot>) {
        let positions = self.layout.positions(slots);
        if !positions.iter().copied().eq(0..self.layout.0.len()) {
            self.layout = self.layout.select(&positions);
            self.push(move |batch: Batch| Ok(batch.select(&positions)));
        }
    }

    fn threads(&self) -> usize {
        const WORTH_WAKING_ROWS: u64 = 16_384;
        let morsels = self.feeds.iter().map(|feed| feed.source.morsels()).max().unwrap_or(0);
        if self.max_rows < WORTH_WAKING_ROWS { 1 } else { thread_count().min(morsels).max(1) }
    }

    /// Runs to the end. Each thread folds batches into its own state, and is told each batch's place in source order.
    pub fn drain<State: Send + 'static>(
        &self,
        execution: &Arc<Execution>,
        new_state: impl Fn() -> State,
        sink: impl Fn(&mut State, usize, Batch) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Vec<State>> {
        let mut states = (0..self.threads()).map(|_| new_state()).collect();
        let sink = Arc::new(sink);
        let mut first_place = 0;
        for feed in &self.feeds {
            let (morsels, sink) = (feed.source.morsels(), sink.clone());
            let sink = move |state: &mut State, morsel, batch| sink(state, first_place + morsel, batch);
            states = run_morsels(feed, 0..morsels, execution, states, sink)?;
            first_place += morsels;
        }
        Ok(states)
    }

    /// Gives up to `fetch` rows after the first `skip` to `emit`, in source order, on the calling thread.
    pub fn stream(&self, execution: &Arc<Execution>, mut skip: usize, fetch: Option<usize>, emit: Emit) -> Result<()> {
        let mut wanted = fetch.unwrap_or(usize::MAX);
        let may_stop = |wanted: usize| wanted == 0 && !self.must_finish;
        if may_stop(wanted) {
            return Ok(());
        }
        let outcome = self.stream_all(execution, &mut |batch| {
            let skipped = skip.min(batch.rows);
            let rows = wanted.min(batch.rows - skipped);
            skip -= skipped;
            if rows > 0 {
                emit(batch.slice(skipped, rows))?;
            }
            wanted -= rows;
            if may_stop(wanted) { Err(cancelled()) } else { Ok(()) }
        });
        if may_stop(wanted) { Ok(()) } else { outcome }
    }

    /// Works in rounds of a few morsels, so that little is held and no helper waits for a slow client.
    fn stream_all(&self, execution: &Arc<Execution>, emit: Emit) -> Result<(), Error> {
        const ROUND_ROWS: usize = 1 << 16;
        let threads = if self.expands { 1 } else { self.threads() };
        for feed in &self.feeds {
            let (mut start, mut round) = (0, 1);
            while start < feed.source.morsels() {
                let morsels = start..feed.source.morsels().min(start + round);
                start = morsels.end;
                if morsels.len() == 1 {
                    feed.read(morsels.start, execution, emit)?;
                    round = threads;
                    continue;
                }
                let keep = |kept: &mut Vec<_>, morsel, batch| {
                    kept.push((morsel, batch));
                    Ok(())
                };
                let mut batches = run_morsels(feed, morsels, execution, vec![Vec::new(); threads], keep)?.concat();
                batches.sort_by_key(|(morsel, _)| *morsel);
                let rows: usize = batches.iter().map(|(_, batch): &(usize, Batch)| batch.rows).sum();
                round = if rows < ROUND_ROWS { (round * 2).min(threads * 16) } else { threads };
                batches.into_iter().try_for_each(|(_, batch)| emit(batch))?;
            }
        }
        Ok(())
    }
}

fn run_morsels<State: Send + 'static>(
    feed: &Feed,
    morsels: Range<usize>,
    execution: &Arc<Execution>,
    states: Vec<State>,
    sink: impl Fn(&mut State, usize, Batch) -> Result<()> + Send + Sync + 'static,
) -> Result<Vec<State>> {
    let (feed, shared) = (feed.clone(), execution.clone());
    let task: Task<State> =
        Arc::new(move |state, morsel| feed.read(morsel, &shared, &mut |batch| sink(state, morsel, batch)));
    workers::run(execution.payer(), morsels, states, task)
}
