//! Single values, and the bridge between Arrow arrays and the three ways a value is held.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, PrimitiveArray, StringViewArray, StructArray,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType as ArrowType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType, i256,
};
use serde::{Deserialize, Serialize};

use crate::DataType;

/// One value. Its meaning comes from a [`DataType`] kept beside it. NULL sorts first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    /// A boolean, an integer, an unscaled decimal, a date or a date-time.
    Int(i128),
    Float(f64),
    /// Text, which is always UTF-8, or binary data.
    Bytes(Vec<u8>),
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Bytes(text.into().into_bytes())
    }

    #[inline]
    pub fn as_int(&self) -> Option<i128> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    /// `array` must have the Arrow type of some [`DataType`].
    pub fn from_array(array: &dyn Array, row: usize) -> Self {
        match array.data_type() {
            ArrowType::Null => Self::Null,
            _ if array.is_null(row) => Self::Null,
            ArrowType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            ArrowType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            ArrowType::Utf8View => Self::text(array.as_string_view().value(row)),
            ArrowType::BinaryView => Self::Bytes(array.as_binary_view().value(row).to_vec()),
            ArrowType::Struct(_) => Self::from_array(array.as_struct().column(0), row),
            _ => Self::Int(map_integers(&array.slice(row, 1), |value| value)[0]),
        }
    }

    pub fn all_of(array: &dyn Array) -> Vec<Self> {
        if DataType::from_arrow(array.data_type()).is_none_or(|own| own.integer_range().is_none()) {
            return (0..array.len()).map(|row| Self::from_array(array, row)).collect();
        }
        let mut values = map_integers(array, Self::Int);
        let nulls = array.nulls().into_iter().flat_map(NullBuffer::iter);
        values.iter_mut().zip(nulls).filter(|(_, is_valid)| !is_valid).for_each(|(value, _)| *value = Self::Null);
        values
    }

    /// An array of `rows` copies.
    pub fn repeat(&self, data_type: DataType, rows: usize) -> ArrayRef {
        match self {
            Self::Null => new_null_array(&data_type.arrow(), rows),
            &Self::Int(value) if data_type.integer_range().is_some() => {
                integer_array(data_type, std::iter::repeat_n(value, rows), None)
            }
            value => array_of(data_type, std::iter::repeat_n(value, rows)),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Int(_) => 1,
            Self::Float(_) => 2,
            Self::Bytes(_) => 3,
        }
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(left), Self::Int(right)) => left.cmp(right),
            (Self::Float(left), Self::Float(right)) => left.total_cmp(right),
            (Self::Bytes(left), Self::Bytes(right)) => left.cmp(right),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Bytes(value) => value.hash(state),
        }
    }
}

/// Builds an array from values that all suit `data_type`.
pub fn array_of<'a>(data_type: DataType, values: impl Iterator<Item = &'a Value> + Clone) -> ArrayRef {
    let floats = values.clone().map(|value| if let Value::Float(float) = value { Some(*float) } else { None });
    let bytes = values.clone().map(|value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None });
    match data_type {
        DataType::Null => new_null_array(&ArrowType::Null, values.count()),
        DataType::Float => {
            Arc::new(floats.map(|float| float.map(|f| f as f32)).collect::<PrimitiveArray<Float32Type>>())
        }
        DataType::Double => Arc::new(floats.collect::<PrimitiveArray<Float64Type>>()),
        DataType::Varbinary(_) | DataType::Bitmap | DataType::Hll | DataType::Percentile => {
            binary_array(data_type, bytes.collect())
        }
        DataType::Char(_) | DataType::Varchar(_) | DataType::Json => {
            Arc::new(bytes.map(|text| text.map(|text| String::from_utf8_lossy(text))).collect::<StringViewArray>())
        }
        _ => {
            let is_valid = values.clone().map(|value| !matches!(value, Value::Null));
            let nulls = (!is_valid.clone().all(|is_valid| is_valid)).then(|| is_valid.collect());
            integer_array(data_type, values.map(|value| value.as_int().unwrap_or(0)), nulls)
        }
    }
}

/// Builds an array of a type that is held as an integer. Every value must be in the type's range.
pub fn integer_array(data_type: DataType, values: impl Iterator<Item = i128>, nulls: Option<NullBuffer>) -> ArrayRef {
    fn build<T: ArrowPrimitiveType>(
        data_type: DataType,
        values: impl Iterator<Item = T::Native>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.collect::<Vec<_>>().into(), nulls).with_data_type(data_type.arrow()))
    }
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    match data_type {
        DataType::Boolean => Arc::new(BooleanArray::new(values.map(|v| v != 0).collect::<BooleanBuffer>(), nulls)),
        DataType::TinyInt => build::<Int8Type>(data_type, values.map(|v| v as i8), nulls),
        DataType::SmallInt => build::<Int16Type>(data_type, values.map(|v| v as i16), nulls),
        DataType::Int => build::<Int32Type>(data_type, values.map(|v| v as i32), nulls),
        DataType::BigInt => build::<Int64Type>(data_type, values.map(|v| v as i64), nulls),
        DataType::LargeInt => build::<Decimal256Type>(data_type, values.map(i256::from_i128), nulls),
        DataType::Decimal { .. } => build::<Decimal128Type>(data_type, values, nulls),
        DataType::Date => build::<Date32Type>(data_type, values.map(|v| v as i32), nulls),
        DataType::DateTime => build::<TimestampMicrosecondType>(data_type, values.map(|v| v as i64), nulls),
        other => unreachable!("{other} is not held as an integer"),
    }
}

/// Applies `convert` to every slot, NULL or not, of an array whose type is held as an integer.
pub fn map_integers<R>(array: &dyn Array, mut convert: impl FnMut(i128) -> R) -> Vec<R> {
    macro_rules! each {
        ($type:ty) => {
            array.as_primitive::<$type>().values().iter().map(|&value| convert(value.into())).collect()
        };
    }
    match array.data_type() {
        ArrowType::Boolean => array.as_boolean().values().iter().map(|value| convert(value.into())).collect(),
        ArrowType::Int8 => each!(Int8Type),
        ArrowType::Int16 => each!(Int16Type),
        ArrowType::Int32 => each!(Int32Type),
        ArrowType::Int64 => each!(Int64Type),
        ArrowType::Date32 => each!(Date32Type),
        ArrowType::Timestamp(..) => each!(TimestampMicrosecondType),
        ArrowType::Decimal128(..) => each!(Decimal128Type),
        ArrowType::Decimal256(..) => {
            array.as_primitive::<Decimal256Type>().values().iter().map(|value| convert(value.as_i128())).collect()
        }
        other => unreachable!("{other} is not held as an integer"),
    }
}

/// The bytes of a text, binary or sketch array, without copying them.
pub fn byte_views(array: &dyn Array) -> BinaryViewArray {
    match array.data_type() {
        ArrowType::Utf8View => array.as_string_view().clone().to_binary_view(),
        // A kernel may have made a row NULL in the struct alone.
        ArrowType::Struct(_) => match (array.as_struct().column(0), array.nulls()) {
            (bytes, Some(nulls)) if bytes.nulls() != Some(nulls) => {
                byte_views(&nullif(bytes, &BooleanArray::new(!nulls.inner(), None)).expect("they are equally long"))
            }
            (bytes, _) => byte_views(bytes),
        },
        _ => array.as_binary_view().clone(),
    }
}

/// The reverse of [`byte_views`], for a binary or sketch type.
pub fn binary_array(data_type: DataType, bytes: BinaryViewArray) -> ArrayRef {
    let ArrowType::Struct(fields) = data_type.arrow() else { return Arc::new(bytes) };
    let nulls = bytes.nulls().cloned();
    Arc::new(StructArray::new(fields, vec![Arc::new(bytes)], nulls))
}

/// The same values, holding on to no bytes but their own.
pub fn with_own_bytes(array: &ArrayRef) -> ArrayRef {
    match (array.data_type(), DataType::from_arrow(array.data_type())) {
        (ArrowType::Utf8View, _) => Arc::new(array.as_string_view().gc()),
        (ArrowType::BinaryView | ArrowType::Struct(_), Some(own)) => binary_array(own, byte_views(array).gc()),
        _ => array.clone(),
    }
}
