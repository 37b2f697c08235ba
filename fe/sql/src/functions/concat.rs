//! `group_concat`. Its arguments are the text, the separator and then the keys of its `ORDER BY`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use staffa_common::{DataType, Error, Value};
use staffa_exec::to_datafusion;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupConcat {
    order: Arc<[SortOptions]>,
    is_distinct: bool,
    signature: Signature,
}

impl GroupConcat {
    pub fn function(order: Arc<[SortOptions]>, is_distinct: bool) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::from(Self {
            order,
            is_distinct,
            signature: Signature::variadic_any(Volatility::Immutable),
        }))
    }
}

impl AggregateUDFImpl for GroupConcat {
    fn name(&self) -> &str {
        "group_concat"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
        Ok(DataType::STRING.arrow())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(call.name, ArrowType::LargeBinary, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Pieces { order: self.order.clone(), is_distinct: self.is_distinct, packed: Vec::new() }))
    }
}

/// A text, the separator before it, and its keys.
type Piece<'a> = (&'a str, &'a str, Vec<Value>);

#[derive(Debug)]
struct Pieces {
    order: Arc<[SortOptions]>,
    is_distinct: bool,
    /// Each [`Piece`] in turn, so that merging two states is joining their bytes.
    packed: Vec<u8>,
}

fn malformed(error: postcard::Error) -> datafusion::error::DataFusionError {
    to_datafusion(Error::internal(error))
}

fn compare(order: &[SortOptions], left: &[Value], right: &[Value]) -> Ordering {
    let by_key = |(options, (left, right)): (&SortOptions, (&Value, &Value))| {
        let has_null = *left == Value::Null || *right == Value::Null;
        let is_reversed = if has_null { !options.nulls_first } else { options.descending };
        if is_reversed { right.cmp(left) } else { left.cmp(right) }
    };
    order.iter().zip(left.iter().zip(right)).map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Accumulator for Pieces {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for (row, (text, separator)) in
            arguments[0].as_string_view().iter().zip(arguments[1].as_string_view()).enumerate()
        {
            let Some(text) = text else { continue };
            let piece: Piece = (
                text,
                separator.unwrap_or_default(),
                arguments[2..].iter().map(|key| Value::from_array(key, row)).collect(),
            );
            postcard::to_io(&piece, &mut self.packed).map_err(malformed)?;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_binary::<i64>().iter().flatten().for_each(|packed| self.packed.extend(packed));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(Some(self.packed.clone()))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (mut pieces, mut rest) = (Vec::<Piece>::new(), &self.packed[..]);
        while !rest.is_empty() {
            let (piece, after) = postcard::take_from_bytes(rest).map_err(malformed)?;
            pieces.push(piece);
            rest = after;
        }
        pieces.sort_by(|left, right| compare(&self.order, &left.2, &right.2));
        let mut seen = HashSet::new();
        pieces.retain(|(text, ..)| !self.is_distinct || seen.insert(*text));
        let joined = pieces.iter().flat_map(|(text, separator, _)| [*separator, *text]).skip(1).collect();
        Ok(ScalarValue::Utf8View((!pieces.is_empty()).then_some(joined)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.packed.capacity()
    }
}
