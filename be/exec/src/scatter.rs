//! Deals rows out by the hash of their keys: to nodes, or to the partitions of a spill.

use staffa_common::Value;
use staffa_common::partition::{bucket_hash, bucket_hash_bytes, bucket_hash_int};

use crate::simd::set_rows;
use crate::vector::{Values, Vector};

/// Equal keys hash alike however they are held. With a seed of 0, that is as a load hashes them.
pub fn hash_values<'a>(seed: u64, keys: impl Iterator<Item = &'a Vector>, rows: usize) -> Vec<u64> {
    fn fold<T: Copy>(hashes: &mut [u64], values: &[T], hash: impl Fn(u64, T) -> u64) {
        hashes.iter_mut().zip(values).for_each(|(own, &value)| *own = hash(*own, value));
    }
    let mut hashes = vec![seed; rows];
    for key in keys {
        let nulls: Vec<_> = key.null_rows().map(|row| (row, bucket_hash(hashes[row], &Value::Null))).collect();
        match &key.values {
            Values::Int(values) => fold(&mut hashes, values, |hash, value| bucket_hash_int(hash, value.into())),
            Values::Wide(values) => fold(&mut hashes, values, bucket_hash_int),
            Values::Float(values) => fold(&mut hashes, values, |hash, value| {
                bucket_hash(hash, &Value::Float(if value.is_nan() { f64::NAN } else { value }))
            }),
            Values::Text(codes, dictionary) => {
                fold(&mut hashes, codes, |hash, code| {
                    bucket_hash_bytes(hash, dictionary.values().value(code as usize))
                });
            }
        }
        nulls.into_iter().for_each(|(row, hash)| hashes[row] = hash);
    }
    hashes
}

pub fn rows_by_owner(owners: &[u32], count: usize) -> Vec<Vec<u32>> {
    /// Up to this many owners, a vectorized pass for each beats one pass that branches.
    const FEW_OWNERS: usize = 8;
    if count <= FEW_OWNERS {
        let rows_of = |wanted| set_rows(&Vec::from_iter(owners.iter().map(|&owner| u8::from(owner == wanted))));
        return (0..count as u32).map(rows_of).collect();
    }
    let mut rows = vec![Vec::new(); count];
    owners.iter().zip(0..).for_each(|(&owner, row)| rows[owner as usize].push(row));
    rows
}
