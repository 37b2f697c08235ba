//! `group_concat(DISTINCT x ORDER BY x)` where `x` is not text: the values are sorted as they are, then written.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;
use staffa_common::text::format_value;
use staffa_common::value::array_of;
use staffa_common::{DataType, Value};
use staffa_exec::{scalar_of, sql_type};

pub fn ordered_distinct_concat() -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::from(OrderedDistinctConcat(Signature::any(2, Volatility::Immutable))))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrderedDistinctConcat(Signature);

impl AggregateUDFImpl for OrderedDistinctConcat {
    fn name(&self) -> &str {
        "group_concat"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
        Ok(DataType::STRING.arrow())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::SoftRequirement
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new_list(
            call.name,
            Field::new_list_field(call.input_fields[0].data_type().clone(), true),
            true,
        ))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let separator = call.exprs[1].downcast_ref::<Literal>().and_then(|literal| scalar_of(literal.value()));
        let ((_, separator), data_type) = separator
            .zip(sql_type(call.expr_fields[0].data_type()))
            .ok_or_else(|| internal_datafusion_err!("group_concat was not typed"))?;
        let descending = call.order_bys.first().is_some_and(|key| key.options.descending);
        Ok(Box::new(Values {
            values: BTreeSet::new(),
            data_type,
            separator: format_value(&separator, DataType::STRING),
            descending,
        }))
    }
}

#[derive(Debug)]
struct Values {
    values: BTreeSet<Value>,
    data_type: DataType,
    separator: String,
    descending: bool,
}

impl Accumulator for Values {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = (0..arguments[0].len()).map(|row| Value::from_array(&arguments[0], row));
        self.values.extend(values.filter(|value| *value != Value::Null));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![
            datafusion::common::utils::SingleRowListArrayBuilder::new(array_of(self.data_type, self.values.iter()))
                .build_list_scalar(),
        ])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut texts: Vec<String> = self.values.iter().map(|value| format_value(value, self.data_type)).collect();
        if self.descending {
            texts.reverse();
        }
        Ok(ScalarValue::Utf8View((!texts.is_empty()).then(|| texts.join(&self.separator))))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.len() * size_of::<Value>()
    }
}
