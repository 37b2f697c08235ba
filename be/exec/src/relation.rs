//! Rows held in memory: a join's build side, or the input of a sort.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryViewArray, NullBufferBuilder};
use arrow::compute::concat;
use foldhash::{HashMap, HashSet};
use staffa_common::{Error, ErrorKind, Result, Value};
use staffa_segment::Dictionary;

use crate::execution::Execution;
use crate::memory::{Charge, MemoryBudget};
use crate::pipeline::{Emit, Layout, Pipeline, Source};
use crate::vector::{Batch, Kind, Shape, Values, Vector, identity_coded};
use crate::workers::thread_count;

const MORSEL_ROWS: usize = 1 << 14;
/// Held text shares its segments' dictionaries until they come to this much, and is copied from then on.
const MAX_SHARED_BYTES: usize = 256 << 20;

pub struct Relation {
    /// All rows, as one long batch.
    pub rows: Batch,
    /// Shapes are as tight as the rows allow.
    pub layout: Layout,
    charges: Vec<Charge>,
}

/// One thread's batches, each with its place in source order.
pub struct Collector {
    batches: Vec<(usize, Batch)>,
    pub rows: usize,
    dictionaries: HashSet<u64>,
    /// How many more bytes of dictionaries it may share.
    shareable_bytes: usize,
    charge: Charge,
}

impl Collector {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self {
            batches: Vec::new(),
            rows: 0,
            dictionaries: HashSet::default(),
            // Sharing keeps alive what the cache has dropped, so a small node can afford less of it.
            shareable_bytes: MAX_SHARED_BYTES.min(budget.node_limit() / 4 / thread_count()),
            charge: Charge::new(budget),
        }
    }

    /// The batch is kept even if there is no memory for it.
    pub fn push(&mut self, place: usize, mut batch: Batch) -> Result<()> {
        let mut bytes = 0;
        for column in &mut batch.columns {
            bytes += column.memory_bytes() + self.hold_dictionary(column);
        }
        self.rows += batch.rows;
        self.batches.push((place, batch));
        self.charge.add(bytes)
    }

    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn into_batches(self) -> impl Iterator<Item = Batch> {
        self.batches.into_iter().map(|(_, batch)| batch)
    }

    /// Returns the bytes newly held.
    fn hold_dictionary(&mut self, column: &mut Vector) -> usize {
        let Values::Text(codes, dictionary) = &column.values else { return 0 };
        if self.dictionaries.contains(&dictionary.id()) {
            return 0;
        }
        let bytes = dictionary.memory_bytes();
        // A shared dictionary is charged to its owner, such as the cache. Computed text has one for each batch.
        if dictionary.entries() != codes.len() && bytes <= self.shareable_bytes {
            self.dictionaries.insert(dictionary.id());
            self.shareable_bytes -= bytes;
            return 0;
        }
        *column = column.clone().detached();
        column.text().1.memory_bytes()
    }
}

impl Relation {
    pub fn collect(pipeline: &Pipeline, execution: &Arc<Execution>) -> Result<Self> {
        let collectors = pipeline.drain(execution, || Collector::new(&execution.memory), Collector::push)?;
        Self::from_collectors(collectors, &pipeline.layout)
    }

    pub fn from_collectors(collectors: Vec<Collector>, layout: &Layout) -> Result<Self> {
        let (batches, charges): (Vec<_>, _) = collectors.into_iter().map(|own| (own.batches, own.charge)).unzip();
        let mut batches: Vec<_> = batches.into_iter().flatten().collect();
        batches.sort_by_key(|(place, _)| *place);
        Self::from_batches(batches.into_iter().map(|(_, batch)| batch).collect(), layout, charges)
    }

    pub fn from_batches(batches: Vec<Batch>, layout: &Layout, charges: Vec<Charge>) -> Result<Self> {
        let rows = batches.iter().map(|batch| batch.rows).sum();
        if rows >= u32::MAX as usize {
            return Err(Error::new(ErrorKind::LimitExceeded, "a join or sort may hold at most 4 billion rows"));
        }
        // Each column's pieces are freed as soon as they are joined.
        let mut pieces: Vec<_> = batches.into_iter().map(|batch| batch.columns.into_iter()).collect();
        let mut relation = Self { rows: Batch { rows, columns: Vec::new() }, layout: Layout::default(), charges };
        for (slot, shape) in &layout.0 {
            let column = join_pieces(&pieces.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>(), shape, rows)?;
            relation.add_column(*slot, shape, column);
        }
        Ok(relation)
    }

    pub fn add_column(&mut self, slot: usize, shape: &Shape, column: Vector) {
        let shape = exact_shape(&column, shape);
        self.rows.columns.push(column.held_as(&shape.kind));
        self.layout.0.push((slot, shape));
    }

    pub fn charge(&mut self, charge: Charge) {
        self.charges.push(charge);
    }

    /// Keeps `rows`, in that order. Only one column is held twice at a time.
    pub fn reorder(&mut self, rows: &[u32]) {
        self.rows.rows = rows.len();
        self.rows.columns.iter_mut().for_each(|column| *column = column.take(rows));
    }

    pub fn column(&self, slot: usize) -> &Vector {
        &self.rows.columns[self.layout.position(slot)]
    }

    pub fn into_pipeline(self) -> Pipeline {
        let (layout, rows) = (self.layout.clone(), self.rows.rows as u64);
        Pipeline::new(self, layout, rows)
    }

    /// The first row and the length of a morsel.
    pub fn morsel_rows(&self, morsel: usize) -> (usize, usize) {
        (morsel * MORSEL_ROWS, MORSEL_ROWS.min(self.rows.rows - morsel * MORSEL_ROWS))
    }
}

impl Source for Relation {
    fn morsels(&self) -> usize {
        self.rows.rows.div_ceil(MORSEL_ROWS)
    }

    fn read(&self, morsel: usize, emit: Emit) -> Result<()> {
        let (start, rows) = self.morsel_rows(morsel);
        self.rows.slice(start, rows).split().try_for_each(emit)
    }
}

/// The tightest shape that holds `column`.
pub fn exact_shape(column: &Vector, known: &Shape) -> Shape {
    fn bounds<T: Copy + Ord + Default>(values: &[T]) -> (T, T) {
        let first = values.first().copied().unwrap_or_default();
        values.iter().fold((first, first), |(min, max), &value| (min.min(value), max.max(value)))
    }
    let kind = match &column.values {
        Values::Int(values) => {
            let (min, max) = bounds(values);
            Kind::Int { min, max }
        }
        Values::Wide(values) => {
            let (min, max) = bounds(values);
            Kind::between(min, max)
        }
        Values::Float(_) => Kind::Float,
        Values::Text(_, dictionary) => Kind::Text(Some([dictionary.clone()].into())),
    };
    Shape {
        data_type: known.data_type,
        kind,
        nullable: column.nulls.as_ref().is_some_and(|nulls| nulls.null_count() > 0),
    }
}

pub fn join_pieces(pieces: &[Vector], shape: &Shape, rows: usize) -> Result<Vector> {
    fn join<T: Copy, Piece: AsRef<[T]>>(rows: usize, pieces: impl Iterator<Item = Piece>) -> Vec<T> {
        let mut all = Vec::with_capacity(rows);
        pieces.for_each(|piece| all.extend_from_slice(piece.as_ref()));
        all
    }
    match pieces {
        [] => return Ok(shape.repeat(&Value::Null, 0)),
        [only] => return Ok(only.clone()),
        _ => {}
    }
    let mut nulls = NullBufferBuilder::new(rows);
    for piece in pieces {
        match &piece.nulls {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(piece.rows()),
        }
    }
    let values = match shape.kind {
        Kind::Float => Values::Float(join(rows, pieces.iter().map(Vector::floats)).into()),
        Kind::Text(_) => join_text(pieces, rows)?,
        _ if pieces.iter().all(|piece| matches!(piece.values, Values::Int(_))) => {
            Values::Int(join(rows, pieces.iter().map(Vector::ints)).into())
        }
        _ => Values::Wide(join(rows, pieces.iter().map(Vector::wides)).into()),
    };
    Ok(Vector { values, nulls: nulls.finish().filter(|nulls| nulls.null_count() > 0) })
}

fn join_text(pieces: &[Vector], rows: usize) -> Result<Values> {
    let join_views = |arrays: Vec<BinaryViewArray>| -> Result<BinaryViewArray> {
        Ok(concat(&arrays.iter().map(|array| array as &dyn Array).collect::<Vec<_>>())?.as_binary_view().clone())
    };
    let mut dictionaries: Vec<&Arc<Dictionary>> = Vec::new();
    let mut first_codes = HashMap::<u64, usize>::default();
    let mut entries = 0;
    for (_, dictionary) in pieces.iter().map(Vector::text) {
        first_codes.entry(dictionary.id()).or_insert_with(|| {
            dictionaries.push(dictionary);
            entries += dictionary.entries();
            entries - dictionary.entries()
        });
    }
    let joined = match dictionaries[..] {
        [only] => only.clone(),
        _ if entries <= rows => {
            let values = join_views(dictionaries.iter().map(|dictionary| dictionary.values().clone()).collect())?;
            Arc::new(Dictionary::new(values, false))
        }
        _ => {
            let used = pieces.iter().map(Vector::text).map(|(codes, dictionary)| dictionary.gather(codes, None));
            return join_views(used.collect()).map(identity_coded);
        }
    };
    let mut codes = Vec::with_capacity(rows);
    for (own, dictionary) in pieces.iter().map(Vector::text) {
        let first = first_codes[&dictionary.id()] as u32;
        codes.extend(own.iter().map(|code| first + code));
    }
    Ok(Values::Text(codes.into(), joined))
}
