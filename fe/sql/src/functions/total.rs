//! `sum` and `avg` of integers and decimals, for stock operators. DataFusion's own wrap round on overflow.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal256Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType as ArrowType, Decimal256Type, Field, FieldRef, Int64Type, i256};
use datafusion::common::{Result as DataFusionResult, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use staffa_common::DataType;
use staffa_common::types::MAX_DECIMAL_PRECISION;
use staffa_common::value::{integer_array, map_integers};
use staffa_exec::{sql_type, sum_overflow, to_datafusion};
use staffa_functions::{decimal_quotient_scale, divide_decimal};

const SUM_TYPE: ArrowType = ArrowType::Decimal256(76, 0);

/// The type of the sum or average of an integer or a decimal.
fn total_type(argument: DataType, is_average: bool) -> DataType {
    match (argument, is_average) {
        (DataType::Decimal { scale, .. }, _) => DataType::Decimal {
            precision: MAX_DECIMAL_PRECISION,
            scale: if is_average { decimal_quotient_scale(scale) } else { scale },
        },
        (_, true) => DataType::Double,
        (DataType::LargeInt, false) => DataType::LargeInt,
        _ => DataType::BigInt,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Total {
    is_average: bool,
    signature: Signature,
}

impl Total {
    pub fn function(is_average: bool) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self { is_average, signature: Signature::any(1, Volatility::Immutable) }))
    }

    fn totals(&self, call: &AccumulatorArgs) -> DataFusionResult<Totals> {
        let argument = argument_type(call.expr_fields[0].data_type())?;
        Ok(Totals { argument, is_average: self.is_average, sums: Vec::new(), counts: Vec::new() })
    }
}

fn argument_type(arrow: &ArrowType) -> DataFusionResult<DataType> {
    sql_type(arrow).ok_or_else(|| internal_datafusion_err!("a total of {arrow}"))
}

impl AggregateUDFImpl for Total {
    fn name(&self) -> &str {
        if self.is_average { "avg" } else { "sum" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[ArrowType]) -> DataFusionResult<ArrowType> {
        Ok(total_type(argument_type(&arguments[0])?, self.is_average).arrow())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        let types = if call.is_distinct { vec![ArrowType::Binary] } else { vec![SUM_TYPE, ArrowType::Int64] };
        Ok(types
            .into_iter()
            .enumerate()
            .map(|(part, own)| Arc::new(Field::new(format!("{}[{part}]", call.name), own, true)))
            .collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        let mut totals = self.totals(&call)?;
        totals.resize(1);
        Ok(if call.is_distinct {
            Box::new(DistinctTotal { totals, values: HashSet::new() })
        } else {
            Box::new(OneTotal(totals))
        })
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.totals(&call)?))
    }
}

/// A sum and a count for each group. No number of 128-bit values can overflow 256 bits.
#[derive(Clone, Debug)]
struct Totals {
    argument: DataType,
    is_average: bool,
    sums: Vec<i256>,
    counts: Vec<i64>,
}

/// Each value that is not NULL, with its row.
fn values_of(array: &ArrayRef) -> impl Iterator<Item = (usize, i128)> {
    map_integers(array, |value| value).into_iter().enumerate().filter(|&(row, _)| array.is_valid(row))
}

impl Totals {
    fn resize(&mut self, groups: usize) {
        self.sums.resize(groups, i256::ZERO);
        self.counts.resize(groups, 0);
    }

    fn add(&mut self, group: usize, sum: i256, count: i64) {
        self.sums[group] = self.sums[group].wrapping_add(sum);
        self.counts[group] += count;
    }

    fn merge(&mut self, states: &[ArrayRef], group_of: impl Fn(usize) -> usize) {
        let rows = states[0]
            .as_primitive::<Decimal256Type>()
            .values()
            .iter()
            .zip(states[1].as_primitive::<Int64Type>().values());
        rows.enumerate().for_each(|(row, (&sum, &count))| self.add(group_of(row), sum, count));
    }

    fn only_result(&self) -> DataFusionResult<ScalarValue> {
        ScalarValue::try_from_array(&GroupsAccumulator::evaluate(&mut self.clone(), EmitTo::All)?, 0)
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DataFusionResult<()> {
        self.resize(count);
        let kept = values_of(&values[0])
            .filter(|&(row, _)| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row)));
        kept.for_each(|(row, value)| self.add(groups[row], i256::from_i128(value), 1));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DataFusionResult<()> {
        self.resize(count);
        self.merge(states, |row| groups[row]);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        let mut rows = Self { sums: Vec::new(), counts: Vec::new(), ..*self };
        rows.update_batch(values, &Vec::from_iter(0..values[0].len()), filter, values[0].len())?;
        GroupsAccumulator::state(&mut rows, EmitTo::All)
    }

    fn state(&mut self, emit_to: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        let sums = Decimal256Array::from(emit_to.take_needed(&mut self.sums)).with_data_type(SUM_TYPE);
        Ok(vec![Arc::new(sums), Arc::new(Int64Array::from(emit_to.take_needed(&mut self.counts)))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> DataFusionResult<ArrayRef> {
        let (sums, counts) = (emit_to.take_needed(&mut self.sums), emit_to.take_needed(&mut self.counts));
        let result = total_type(self.argument, self.is_average);
        let overflow = || to_datafusion(sum_overflow(total_type(self.argument, false)));
        let nulls = Some(counts.iter().map(|&count| count > 0).collect::<NullBuffer>());
        let sums: Vec<i128> = sums.iter().map(|sum| sum.to_i128()).collect::<Option<_>>().ok_or_else(overflow)?;
        let totals = sums.into_iter().zip(counts);
        let Some((min, max)) = result.integer_range() else {
            return Ok(Arc::new(Float64Array::new(
                totals.map(|(sum, count)| sum as f64 / count.max(1) as f64).collect(),
                nulls,
            )));
        };
        let finish = |(sum, count): (i128, i64)| match self.is_average {
            true => divide_decimal(sum, self.argument.scale(), count.into(), 0, result.scale())
                .map(Option::unwrap_or_default)
                .map_err(to_datafusion),
            false => (min..=max).contains(&sum).then_some(sum).ok_or_else(overflow),
        };
        Ok(integer_array(result, totals.map(finish).collect::<DataFusionResult<Vec<_>>>()?.into_iter(), nulls))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i256>() + self.counts.capacity() * size_of::<i64>()
    }
}

/// For a query with no groups, and for windows.
#[derive(Debug)]
struct OneTotal(Totals);

impl Accumulator for OneTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        values_of(&values[0]).for_each(|(_, value)| self.0.add(0, i256::from_i128(value), 1));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        values_of(&values[0]).for_each(|(_, value)| self.0.add(0, -i256::from_i128(value), -1));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.0.merge(states, |_| 0);
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        self.0.clone().state(EmitTo::All)?.iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        self.0.only_result()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }
}

#[derive(Debug)]
struct DistinctTotal {
    totals: Totals,
    values: HashSet<i128>,
}

impl DistinctTotal {
    fn add(&mut self, values: impl Iterator<Item = i128>) {
        values
            .filter(|&value| self.values.insert(value))
            .for_each(|value| self.totals.add(0, i256::from_i128(value), 1));
    }
}

impl Accumulator for DistinctTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        self.add(values_of(&values[0]).map(|(_, value)| value));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        let packed = states[0].as_binary::<i32>().iter().flatten();
        self.add(packed.flat_map(|bytes| bytes.as_chunks().0).map(|&bytes| i128::from_le_bytes(bytes)));
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(self.values.iter().flat_map(|value| value.to_le_bytes()).collect()))])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        self.totals.only_result()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<i128>()
    }
}
