//! Which lanes a set of aggregates needs, what each row adds to them, and how results are read from them.

use arrow::datatypes::{SchemaRef, i256};
use staffa_common::{DataType, Error, ErrorKind, Result};
use staffa_functions::divide_decimal;
use staffa_segment::ordered_to_float;

use super::lanes::{Fold, Lane, NO_TEXT, Pending};
use super::moments::Moments;
use super::sketches::{Items, Sketches};
use crate::arrays::known_type;
use crate::pipeline::Layout;
use crate::plan::{Aggregate, AggregateFunction};
use crate::vector::{Batch, Kind, Shape, Values, Vector, nulls_where};

/// What a row adds to a lane. Numbers are positions in the input.
#[derive(Clone, Copy, PartialEq)]
enum Addend {
    One,
    IsValid(usize),
    Value(usize),
    /// A float, as one of those whose spread is wanted.
    Observation(usize),
    /// Another node's moments.
    Moments {
        count: usize,
        mean: usize,
        squares: usize,
    },
    /// Floats are compared as integers of the same order.
    Ordered(usize),
    /// A 128-bit value is summed in two halves, so that no running total can overflow.
    UpperHalf(usize),
    LowerHalf(usize),
    /// A number of some scale, as an item of a sketch.
    Item {
        position: usize,
        scale: u8,
        sketch: DataType,
    },
}

pub struct LanePlan {
    addend: Addend,
    pub fold: Fold,
    empty: Lane,
}

struct Output {
    function: AggregateFunction,
    /// The lane of the total.
    lane: usize,
    /// For a sum in halves, the lane of the upper one.
    upper: Option<usize>,
    /// The lane that counts values, unless every group is sure to have one and the result is no mean.
    count: Option<usize>,
    argument_scale: u8,
    shape: Shape,
}

/// The rows to be aggregated.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub layout: &'a Layout,
    pub max_rows: u64,
}

pub struct Totals {
    pub lanes: Vec<LanePlan>,
    outputs: Vec<Output>,
}

impl Totals {
    pub fn new(aggregates: &[Aggregate], input: Input, slots: &SchemaRef, is_grouped: bool) -> Result<Self> {
        let mut totals = Self { lanes: Vec::new(), outputs: Vec::new() };
        for aggregate in aggregates {
            let data_type = known_type(slots.field(aggregate.output).data_type())?;
            let output = totals.plan(aggregate, data_type, input, is_grouped);
            totals.outputs.push(output);
        }
        Ok(totals)
    }

    fn lane(&mut self, addend: Addend, fold: Fold, empty: Lane) -> usize {
        self.lanes.iter().position(|lane| lane.addend == addend && lane.fold == fold).unwrap_or_else(|| {
            self.lanes.push(LanePlan { addend, fold, empty });
            self.lanes.len() - 1
        })
    }

    pub fn row_count_lane(&mut self) -> usize {
        self.lane(Addend::One, Fold::Sum, Lane::Int(Vec::new()))
    }

    fn plan(&mut self, aggregate: &Aggregate, data_type: DataType, input: Input, is_grouped: bool) -> Output {
        use AggregateFunction::*;
        let (function, max_rows) = (aggregate.function, input.max_rows.min(i64::MAX as u64) as i64);
        let position = aggregate.argument.map(|slot| input.layout.position(slot));
        let argument = position.map_or_else(|| Shape::boolean(false), |position| input.layout.0[position].1.clone());
        let position = position.unwrap_or(0);
        let counts = aggregate.partials.count.map(|slot| input.layout.position(slot));
        let rest = aggregate.partials.rest.map(|slot| input.layout.position(slot));
        // A mean is never NULL, so only the counts tell of an empty group.
        let may_be_empty =
            argument.nullable || counts.is_some() || !is_grouped || matches!(function, VarSamp | StddevSamp);
        let counted =
            counts.map_or(if argument.nullable { Addend::IsValid(position) } else { Addend::One }, Addend::Value);
        // A sketch itself knows whether it is NULL.
        let is_sketch = matches!(function, Union | Sketch);
        let count = (!is_sketch && (may_be_empty || !matches!(function, Sum | Min | Max | UpperSum | LowerSum)))
            .then(|| self.lane(counted, Fold::Sum, Lane::Int(Vec::new())));
        let mut upper = None;
        let mut shape = Shape { nullable: may_be_empty || is_sketch, ..Shape::of_type(data_type) };
        let lane = match (function, &argument.kind) {
            (Count, _) => {
                shape = Shape::integer(data_type, 0, max_rows, false);
                count.expect("counts have a count lane")
            }
            (Min | Max, kind) => {
                shape.kind = kind.clone();
                let fold = if function == Min { Fold::Min } else { Fold::Max };
                match kind {
                    Kind::Text(_) => {
                        shape.kind = Kind::Text(None);
                        self.lane(Addend::Value(position), fold, Lane::Text(Vec::new()))
                    }
                    Kind::Wide => self.lane(Addend::Value(position), fold, Lane::Wide(Vec::new())),
                    _ => self.lane(Addend::Ordered(position), fold, Lane::Int(Vec::new())),
                }
            }
            (Union | Sketch, _) => {
                let item = Addend::Item { position, scale: argument.data_type.scale(), sketch: data_type };
                let addend = if function == Union { Addend::Value(position) } else { item };
                self.lane(addend, Fold::Union, Lane::Sketches(Sketches::new(data_type)))
            }
            (VarPop | VarSamp | StddevPop | StddevSamp | Mean | Squares, _) => {
                let merged =
                    counts.zip(rest).map(|(count, squares)| Addend::Moments { count, mean: position, squares });
                self.lane(merged.unwrap_or(Addend::Observation(position)), Fold::Sum, Lane::Moments(Vec::new()))
            }
            (Sum | Avg | LowerSum | UpperSum, Kind::Int { min, max }) => {
                let bounds = Kind::between(
                    i128::from(*min.min(&0)) * i128::from(max_rows),
                    i128::from(*max.max(&0)) * i128::from(max_rows),
                );
                upper = self.upper_sums(rest, input);
                let is_narrow = matches!(bounds, Kind::Int { .. }) && upper.is_none();
                if function == UpperSum {
                    shape.kind = Kind::between(0, 0);
                } else if is_narrow && function != Avg {
                    shape.kind = bounds;
                }
                self.lane(
                    Addend::Value(position),
                    Fold::Sum,
                    if is_narrow { Lane::Int(Vec::new()) } else { Lane::Wide(Vec::new()) },
                )
            }
            // Lower sums are far from the ends of their type.
            (Sum | Avg, Kind::Wide) if rest.is_some() => {
                upper = self.upper_sums(rest, input);
                self.lane(Addend::Value(position), Fold::Sum, Lane::Wide(Vec::new()))
            }
            (Sum | Avg | LowerSum | UpperSum, Kind::Wide) => {
                upper = Some(self.lane(Addend::UpperHalf(position), Fold::Sum, Lane::Wide(Vec::new())));
                self.lane(Addend::LowerHalf(position), Fold::Sum, Lane::Wide(Vec::new()))
            }
            (Sum | Avg | LowerSum | UpperSum, _) => {
                self.lane(Addend::Value(position), Fold::Sum, Lane::Float(Vec::new()))
            }
        };
        Output { function, lane, upper, count, argument_scale: argument.data_type.scale(), shape }
    }

    /// The lane that adds other nodes' upper sums, unless they are all zero.
    fn upper_sums(&mut self, position: Option<usize>, input: Input) -> Option<usize> {
        let position = position.filter(|&position| input.layout.0[position].1.range() != Some((0, 0)))?;
        Some(self.lane(Addend::Value(position), Fold::Sum, Lane::Wide(Vec::new())))
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.outputs.iter().map(|output| &output.shape)
    }

    pub fn new_lanes(&self, groups: usize) -> Vec<Lane> {
        let mut lanes: Vec<Lane> = self.lanes.iter().map(|plan| plan.empty.clone()).collect();
        self.resize(&mut lanes, groups);
        lanes
    }

    pub fn resize(&self, lanes: &mut [Lane], groups: usize) {
        lanes.iter_mut().zip(&self.lanes).for_each(|(lane, plan)| lane.resize(groups, plan.fold));
    }

    pub fn has_text(&self) -> bool {
        self.lanes.iter().any(|plan| matches!(plan.empty, Lane::Text(_) | Lane::Sketches(_)))
    }

    pub fn has_sketches(&self) -> bool {
        self.lanes.iter().any(|plan| plan.fold == Fold::Union)
    }

    pub fn bytes_per_group(&self) -> usize {
        self.lanes.iter().map(|plan| plan.empty.bytes_per_group()).sum()
    }

    /// What each row of `batch` adds to each lane.
    pub fn addends(&self, batch: &Batch) -> Vec<Pending> {
        self.lanes.iter().map(|plan| plan.addends(batch)).collect()
    }

    /// The value of each aggregate for each group.
    pub fn results(&self, lanes: Vec<Lane>) -> Result<Vec<Vector>> {
        let mean = |output: &Output| match &lanes[output.lane] {
            Lane::Moments(all) if output.function == AggregateFunction::Mean => {
                Some(Vector { values: Values::Float(all.iter().map(|own| own.mean).collect()), nulls: None })
            }
            _ => None,
        };
        let means: Vec<_> = self.outputs.iter().map(mean).collect();
        let lanes: Vec<Vector> =
            lanes.into_iter().map(|lane| Vector { values: lane.into_values(), nulls: None }).collect();
        self.outputs.iter().zip(means).map(|(output, mean)| mean.map_or_else(|| output.read(&lanes), Ok)).collect()
    }
}

impl LanePlan {
    fn addends(&self, batch: &Batch) -> Pending {
        let (position, values) = match self.addend {
            Addend::One => return Pending::Ones,
            Addend::Observation(at) => {
                let Vector { values: Values::Float(values), nulls } = &batch.columns[at] else {
                    unreachable!("a spread is taken of floats")
                };
                let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                let moments = |(row, &value)| if is_null(row) { Moments::default() } else { Moments::of(value) };
                return Pending::Moments(values.iter().enumerate().map(moments).collect());
            }
            Addend::Moments { count, mean, squares } => {
                let [counts, means, squares] = [count, mean, squares].map(|at| batch.columns[at].floats());
                let moments = |row| Moments { count: counts[row], mean: means[row], squares: squares[row] };
                return Pending::Moments((0..batch.rows).map(moments).collect());
            }
            Addend::Item { position, scale, sketch } => {
                return Pending::Items(Items::of(&batch.columns[position], scale, sketch));
            }
            Addend::IsValid(at) => (at, Values::Int(vec![1; batch.rows].into())),
            Addend::Value(at) => (at, batch.columns[at].values.clone()),
            Addend::Ordered(at) => (at, Values::Int(batch.columns[at].ordered())),
            Addend::UpperHalf(at) => {
                (at, Values::Wide(batch.columns[at].wides().iter().map(|value| value >> 64).collect()))
            }
            Addend::LowerHalf(at) => {
                (at, Values::Wide(batch.columns[at].wides().iter().map(|&value| i128::from(value as u64)).collect()))
            }
        };
        let Some(nulls) = &batch.columns[position].nulls else { return Pending::Values(values) };
        let valid = nulls.inner().bit_chunks().iter_padded();
        fn or_identity<T: Copy>(values: &[T], valid: impl Iterator<Item = u64>, identity: T) -> Vec<T> {
            let mut out = Vec::with_capacity(values.len());
            for (values, valid) in values.chunks(64).zip(valid) {
                out.extend(
                    values
                        .iter()
                        .zip(0..64)
                        .map(|(&value, bit)| std::hint::select_unpredictable(valid >> bit & 1 == 1, value, identity)),
                );
            }
            out
        }
        Pending::Values(match values {
            Values::Int(values) => Values::Int(or_identity(&values, valid, self.fold.identity()).into()),
            Values::Wide(values) => Values::Wide(or_identity(&values, valid, self.fold.wide_identity()).into()),
            Values::Float(values) => Values::Float(or_identity(&values, valid, 0.0).into()),
            Values::Text(codes, dictionary) => Values::Text(or_identity(&codes, valid, NO_TEXT).into(), dictionary),
        })
    }
}

impl Output {
    fn read(&self, lanes: &[Vector]) -> Result<Vector> {
        use AggregateFunction::{StddevPop, StddevSamp, VarPop, VarSamp};
        let total = &lanes[self.lane];
        // A sample's own mean uses up one of its values.
        let spent = i64::from(matches!(self.function, VarSamp | StddevSamp));
        let counts = self.count.map(|lane| lanes[lane].ints());
        let count = |group: usize| counts.map_or(1, |counts| (counts[group] - spent).max(1));
        let mut nulls = counts
            .filter(|_| self.shape.nullable)
            .and_then(|counts| nulls_where(counts.len(), |group| counts[group] > spent));
        let values = match (self.function, &total.values, &self.shape.kind) {
            (AggregateFunction::Min | AggregateFunction::Max, Values::Int(ordered), Kind::Float) => {
                Values::Float(ordered.iter().map(|&value| ordered_to_float(value.max(-i64::MAX))).collect())
            }
            (AggregateFunction::UpperSum, ..) => match self.upper {
                Some(upper) => lanes[upper].values.clone(),
                None => Values::Int(vec![0; total.rows()].into()),
            },
            // An empty group holds the fold's identity, which is outside the shape.
            (AggregateFunction::Min | AggregateFunction::Max, Values::Int(values), Kind::Int { min, max }) => {
                Values::Int(values.iter().map(|value| *value.clamp(min, max)).collect())
            }
            (StddevPop | StddevSamp, Values::Float(sums), _) => {
                Values::Float(sums.iter().enumerate().map(|(group, sum)| (sum / count(group) as f64).sqrt()).collect())
            }
            (AggregateFunction::Avg | VarPop | VarSamp, Values::Float(sums), _) => {
                Values::Float(sums.iter().enumerate().map(|(group, sum)| sum / count(group) as f64).collect())
            }
            (AggregateFunction::Avg, _, Kind::Float) => {
                let sums = self.exact_sums(lanes)?.into_iter().enumerate();
                Values::Float(sums.map(|(group, sum)| sum as f64 / count(group) as f64).collect())
            }
            (AggregateFunction::Avg, ..) => {
                let scale = self.shape.data_type.scale();
                let divide = |(group, sum)| {
                    Ok(divide_decimal(sum, self.argument_scale, count(group).into(), 0, scale)?.unwrap_or(0))
                };
                Values::Wide(
                    self.exact_sums(lanes)?.into_iter().enumerate().map(divide).collect::<Result<Vec<_>>>()?.into(),
                )
            }
            (AggregateFunction::Sum, Values::Wide(_), _) => {
                let (sums, (min, max)) =
                    (self.exact_sums(lanes)?, self.shape.data_type.integer_range().unwrap_or_default());
                if sums.iter().any(|sum| !(min..=max).contains(sum)) {
                    return Err(sum_overflow(self.shape.data_type));
                }
                Values::Wide(sums.into())
            }
            (_, Values::Text(codes, dictionary), _) => {
                nulls = nulls_where(codes.len(), |group| codes[group] != NO_TEXT);
                Values::Text((0..codes.len() as u32).collect(), dictionary.clone())
            }
            (_, values, _) => values.clone(),
        };
        Ok(Vector { values, nulls }.held_as(&self.shape.kind))
    }

    fn exact_sums(&self, lanes: &[Vector]) -> Result<Vec<i128>> {
        let sums = lanes[self.lane].wides();
        let Some(upper) = self.upper else { return Ok(sums.to_vec()) };
        let join =
            |(&upper, &lower): (&i128, &i128)| ((i256::from_i128(upper) << 64u8) + i256::from_i128(lower)).to_i128();
        let joined: Option<Vec<i128>> = lanes[upper].wides().iter().zip(&sums).map(join).collect();
        joined.ok_or_else(|| sum_overflow(self.shape.data_type))
    }
}

pub fn sum_overflow(data_type: DataType) -> Error {
    Error::new(ErrorKind::Overflow, format!("overflow in sum: the total is out of range for {data_type}"))
}
