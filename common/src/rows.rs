//! Measures and hashes of whole arrays, for both ends of a write.

use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN};
use arrow::datatypes::DataType as ArrowType;

use crate::Value;
use crate::partition::{bucket_hash, bucket_hash_bytes, bucket_hash_int};
use crate::value::{byte_views, map_integers};

/// The bytes that these columns need, leaving out the buffers that a slice or a view merely keeps alive.
pub fn plain_bytes(columns: &[ArrayRef]) -> usize {
    let view_bytes = |views: &[u128]| {
        let lengths = views.iter().map(|&view| view as u32 as usize);
        let long = lengths.map(|length| select_unpredictable(length > MAX_INLINE_VIEW_LEN as usize, length, 0));
        size_of_val(views) + long.sum::<usize>()
    };
    let bytes = |array: &ArrayRef| match array.data_type() {
        ArrowType::Utf8View => view_bytes(array.as_string_view().views()),
        ArrowType::BinaryView => view_bytes(array.as_binary_view().views()),
        ArrowType::Struct(_) => plain_bytes(array.as_struct().columns()),
        other => other.primitive_width().unwrap_or(1) * array.len(),
    };
    columns.iter().map(bytes).sum()
}

/// [`bucket_hash`] of each row, starting from `seed`. There must be at least one column.
pub fn hash_rows(seed: u64, columns: &[ArrayRef]) -> Vec<u64> {
    let mut hashes = vec![seed; columns[0].len()];
    for array in columns {
        match array.data_type() {
            ArrowType::Utf8View | ArrowType::BinaryView | ArrowType::Struct(_) => {
                for (hash, bytes) in hashes.iter_mut().zip(&byte_views(array)) {
                    *hash = bucket_hash_bytes(*hash, bytes.unwrap_or_default());
                }
            }
            ArrowType::Float32 | ArrowType::Float64 => {
                for (row, hash) in hashes.iter_mut().enumerate() {
                    *hash = bucket_hash(*hash, &Value::from_array(array, row));
                }
            }
            _ => {
                let (nulls, mut row) = (array.nulls(), 0);
                hashes = map_integers(array, |value| {
                    let (hash, is_null) = (hashes[row], nulls.is_some_and(|nulls| nulls.is_null(row)));
                    row += 1;
                    if is_null { bucket_hash(hash, &Value::Null) } else { bucket_hash_int(hash, value) }
                });
            }
        }
    }
    hashes
}
