//! The bridge between vectors and Arrow arrays, crossed for results and for stock expressions.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float32Array, Float64Array, GenericByteViewArray, NullArray, RecordBatch,
    RecordBatchOptions,
};
use arrow::compute::cast;
use arrow::datatypes::{ByteViewType, DataType as ArrowType, Float64Type, SchemaRef};
use datafusion::common::ScalarValue;
use staffa_common::value::{byte_views, integer_array, map_integers, with_own_bytes};
use staffa_common::{DataType, Error, Result, Value};

use crate::vector::{Batch, Kind, Shape, Values, Vector, identity_coded};

/// The SQL type of an Arrow type that pipelines can hold.
pub fn sql_type(arrow: &ArrowType) -> Option<DataType> {
    match arrow {
        // Stock operators give this type to row numbers and counts only.
        ArrowType::UInt64 => Some(DataType::BigInt),
        ArrowType::Utf8
        | ArrowType::LargeUtf8
        | ArrowType::Binary
        | ArrowType::UInt8
        | ArrowType::UInt16
        | ArrowType::UInt32 => DataType::from_arrow(arrow),
        _ => DataType::from_arrow(arrow).filter(|data_type| data_type.arrow() == *arrow),
    }
}

pub fn known_type(arrow: &ArrowType) -> Result<DataType> {
    sql_type(arrow).ok_or_else(|| Error::unsupported(format!("a value of type {arrow}")))
}

/// A DataFusion constant as one of ours.
pub fn scalar_of(scalar: &ScalarValue) -> Option<(DataType, Value)> {
    let data_type = sql_type(&scalar.data_type())?;
    let array = cast(&scalar.to_array().ok()?, &data_type.arrow()).ok()?;
    Some((data_type, Value::from_array(&array, 0)))
}

/// The vector has the shape [`Shape::of_type`].
pub fn to_vector(array: &ArrayRef, data_type: DataType) -> Result<Vector> {
    let shape = Shape::of_type(data_type);
    if array.logical_null_count() == array.len() {
        return Ok(shape.repeat(&Value::Null, array.len()));
    }
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
    let held = cast(array, &if data_type.is_float() { ArrowType::Float64 } else { data_type.arrow() })?;
    fn zero_nulls<T: Default>(mut values: Vec<T>, array: &ArrayRef) -> Vec<T> {
        array
            .nulls()
            .iter()
            .for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| values[row] = T::default()));
        values
    }
    let values = match shape.kind {
        Kind::Int { .. } => Values::Int(zero_nulls(map_integers(&held, |value| value as i64), array).into()),
        Kind::Wide => Values::Wide(zero_nulls(map_integers(&held, |value| value), array).into()),
        Kind::Float => Values::Float(held.as_primitive::<Float64Type>().values().clone()),
        Kind::Text(_) => identity_coded(byte_views(&held)),
    };
    Ok(Vector { values, nulls })
}

pub fn to_array(vector: &Vector, arrow: &ArrowType) -> Result<ArrayRef> {
    let data_type = known_type(arrow)?;
    let nulls = vector.nulls.clone();
    let array: ArrayRef = match &vector.values {
        _ if data_type == DataType::Null => Arc::new(NullArray::new(vector.rows())),
        Values::Int(values) => integer_array(data_type, values.iter().map(|&value| value.into()), nulls),
        Values::Wide(values) => integer_array(data_type, values.iter().copied(), nulls),
        Values::Float(values) if data_type == DataType::Float => {
            Arc::new(Float32Array::new(values.iter().map(|&value| value as f32).collect(), nulls))
        }
        Values::Float(values) => Arc::new(Float64Array::new(values.clone(), nulls)),
        Values::Text(codes, dictionary) => dictionary.array(codes, nulls, data_type),
    };
    Ok(if array.data_type() == arrow { array } else { cast(&array, arrow)? })
}

pub fn to_record_batch(batch: &Batch, schema: &SchemaRef) -> Result<RecordBatch> {
    let arrays = batch.columns.iter().zip(schema.fields()).map(|(column, field)| to_array(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.collect::<Result<_>>()?, &options)?)
}

/// Copies text that shares a far larger buffer, since stock operators charge each batch for all the memory it refers to.
pub fn unshared(batch: RecordBatch) -> Result<RecordBatch> {
    fn is_shared<T: ByteViewType>(views: &GenericByteViewArray<T>) -> bool {
        views.data_buffers().iter().map(|buffer| buffer.len()).sum::<usize>() > 2 * views.total_buffer_bytes_used()
    }
    let column = |array: &ArrayRef| {
        let bytes = array.as_struct_opt().and_then(|sketches| sketches.columns().first()).unwrap_or(array);
        let copies =
            bytes.as_string_view_opt().is_some_and(is_shared) || bytes.as_binary_view_opt().is_some_and(is_shared);
        if copies { with_own_bytes(array) } else { array.clone() }
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(column).collect(), &options)?)
}
