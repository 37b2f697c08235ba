//! The aggregates of sketches, for stock operators.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use staffa_common::sketch::{Union, bitmap, hll, percentile};
use staffa_common::value::byte_views;
use staffa_common::{DataType, Value};
use staffa_exec::to_datafusion;

/// What an aggregate gives. A window reads its union at once, since a sketch for each row could take much memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    Union,
    Intersection,
    Count,
    /// Holds the bits of a fraction.
    Quantile(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SketchAggregate {
    data_type: DataType,
    reading: Reading,
    signature: Signature,
}

impl SketchAggregate {
    pub fn function(data_type: DataType, reading: Reading) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self { data_type, reading, signature: Signature::any(1, Volatility::Immutable) }))
    }

    fn running(&self, frame: Option<VecDeque<Value>>) -> Box<dyn Accumulator> {
        Box::new(Running { aggregate: self.clone(), union: Union::Null, frame, is_stale: false })
    }
}

impl AggregateUDFImpl for SketchAggregate {
    fn name(&self) -> &str {
        match (self.reading, self.data_type) {
            (Reading::Union, DataType::Bitmap) => "bitmap_union",
            (Reading::Union, DataType::Hll) => "hll_union",
            (Reading::Union, _) => "percentile_union",
            (Reading::Intersection, _) => "bitmap_intersect",
            (Reading::Count, DataType::Bitmap) => "bitmap_union_count",
            (Reading::Count, _) => "hll_union_agg",
            (Reading::Quantile(_), _) => "percentile_approx",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
        Ok(match self.reading {
            Reading::Union | Reading::Intersection => self.data_type.arrow(),
            Reading::Count => ArrowType::Int64,
            Reading::Quantile(_) => ArrowType::Float64,
        })
    }

    fn default_value(&self, result: &ArrowType) -> Result<ScalarValue> {
        if self.reading == Reading::Count { Ok(0i64.into()) } else { result.try_into() }
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(call.name, self.data_type.arrow(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.running(None))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.running(Some(VecDeque::new())))
    }
}

struct Running {
    aggregate: SketchAggregate,
    union: Union,
    /// The rows of a moving frame. Nothing can be taken out of a sketch, so it is made again from these.
    frame: Option<VecDeque<Value>>,
    is_stale: bool,
}

impl std::fmt::Debug for Running {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.aggregate.name())
    }
}

impl Running {
    fn add(&mut self, sketch: &[u8]) -> staffa_common::Result<()> {
        let data_type = self.aggregate.data_type;
        if self.aggregate.reading == Reading::Intersection && !self.union.is_null() {
            let (so_far, mut common) = (self.stored(), Vec::new());
            bitmap::write(&(bitmap::read(&so_far)? & bitmap::read(sketch)?), &mut common);
            self.union = Union::Null;
            return self.union.merge(data_type, &common);
        }
        self.union.merge(data_type, sketch)
    }

    fn stored(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.union.write(self.aggregate.data_type, &mut bytes);
        bytes
    }

    fn sketch(&mut self) -> Result<ScalarValue> {
        let value = if self.union.is_null() { Value::Null } else { Value::Bytes(self.stored()) };
        ScalarValue::try_from_array(&value.repeat(self.aggregate.data_type, 1), 0)
    }

    fn refresh(&mut self) -> staffa_common::Result<()> {
        let Some(frame) = self.frame.take_if(|_| std::mem::take(&mut self.is_stale)) else { return Ok(()) };
        self.union = Union::Null;
        let added = frame.iter().try_for_each(|row| if let Value::Bytes(own) = row { self.add(own) } else { Ok(()) });
        self.frame = Some(frame);
        added
    }
}

impl Accumulator for Running {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        if let Some(frame) = &mut self.frame {
            frame.extend((0..arguments[0].len()).map(|row| Value::from_array(&arguments[0], row)));
        }
        byte_views(&arguments[0]).iter().flatten().try_for_each(|sketch| self.add(sketch)).map_err(to_datafusion)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.frame.iter_mut().for_each(|frame| drop(frame.drain(..arguments[0].len().min(frame.len()))));
        self.is_stale = true;
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.frame.is_some()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.sketch()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.refresh().map_err(to_datafusion)?;
        let count = if self.aggregate.data_type == DataType::Bitmap { bitmap::count } else { hll::count };
        let value = match self.aggregate.reading {
            Reading::Union | Reading::Intersection => return self.sketch(),
            Reading::Count => count(&self.stored()).map(|count| (count as i64).into()),
            Reading::Quantile(bits) => percentile::quantile(&self.stored(), f64::from_bits(bits)).map(Into::into),
        };
        value.map_err(to_datafusion)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.union.heap_bytes()
    }
}
