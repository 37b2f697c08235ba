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
    let ByOwner { rows, starts } = ByOwner::new(owners, count);
    starts.windows(2).map(|own| rows[own[0] as usize..own[1] as usize].to_vec()).collect()
}

/// A counting sort. Owner `n` has `rows[starts[n]..starts[n + 1]]`, in their order.
pub struct ByOwner {
    pub rows: Vec<u32>,
    pub starts: Vec<u32>,
}

impl ByOwner {
    pub fn new(owners: &[u32], count: usize) -> Self {
        let (mut starts, mut end) = (vec![0u32; count + 1], 0);
        owners.iter().for_each(|&owner| starts[owner as usize] += 1);
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        // Filling each owner's stretch from its end leaves `starts` at its beginning.
        let mut rows = vec![0; owners.len()];
        for (row, &owner) in owners.iter().enumerate().rev() {
            starts[owner as usize] -= 1;
            rows[starts[owner as usize] as usize] = row as u32;
        }
        Self { rows, starts }
    }
}
