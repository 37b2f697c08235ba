//! `percentile_disc`: one of the values themselves, the first at or after the place that a fraction gives.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use staffa_common::{DataType, Error, Value};
use staffa_exec::to_datafusion;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DiscretePercentile {
    data_type: DataType,
    fraction_bits: u64,
    signature: Signature,
}

impl DiscretePercentile {
    pub fn function(data_type: DataType, fraction: f64) -> Arc<AggregateUDF> {
        let signature = Signature::any(1, Volatility::Immutable);
        Arc::new(AggregateUDF::from(Self { data_type, fraction_bits: fraction.to_bits(), signature }))
    }
}

impl AggregateUDFImpl for DiscretePercentile {
    fn name(&self) -> &str {
        "percentile_disc"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
        Ok(self.data_type.arrow())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(call.name, ArrowType::LargeBinary, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let fraction = f64::from_bits(self.fraction_bits);
        Ok(Box::new(Seen { data_type: self.data_type, fraction, values: Vec::new() }))
    }
}

#[derive(Debug)]
struct Seen {
    data_type: DataType,
    fraction: f64,
    values: Vec<Value>,
}

impl Accumulator for Seen {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = (0..arguments[0].len()).map(|row| Value::from_array(&arguments[0], row));
        self.values.extend(values.filter(|value| *value != Value::Null));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for packed in states[0].as_binary::<i64>().iter().flatten() {
            self.values
                .extend(postcard::from_bytes::<Vec<Value>>(packed).map_err(Error::internal).map_err(to_datafusion)?);
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let packed = postcard::to_stdvec(&self.values).map_err(Error::internal).map_err(to_datafusion)?;
        Ok(vec![ScalarValue::LargeBinary(Some(packed))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = match self.values.len().checked_sub(1) {
            Some(last) => self.values.select_nth_unstable((last as f64 * self.fraction).ceil() as usize).1,
            None => &Value::Null,
        };
        ScalarValue::try_from_array(&value.repeat(self.data_type, 1), 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<Value>()
    }
}
