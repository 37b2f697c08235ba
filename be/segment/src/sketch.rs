//! A small HyperLogLog that each segment keeps for each column, so that plans need no `ANALYZE`.

use serde::{Deserialize, Serialize};

const INDEX_BITS: u32 = 8;
const REGISTERS: usize = 1 << INDEX_BITS;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DistinctSketch(Vec<u8>);

impl Default for DistinctSketch {
    fn default() -> Self {
        Self(vec![0; REGISTERS])
    }
}

impl DistinctSketch {
    /// `values` lie from `least` to `greatest`.
    pub(crate) fn of_integers(values: &[i64], least: i64, greatest: i64) -> Self {
        let span = greatest.abs_diff(least);
        if span >= values.len() as u64 / 4 {
            return Self::of_each(values.iter().copied());
        }
        // Few enough to be marked, and then hashed once each.
        let mut is_present = vec![span == 0; span as usize + 1];
        values.iter().take_while(|_| span > 0).for_each(|value| is_present[value.abs_diff(least) as usize] = true);
        Self::of_each((least..=greatest).zip(is_present).filter(|(_, is_present)| *is_present).map(|(value, _)| value))
    }

    fn of_each(values: impl Iterator<Item = i64>) -> Self {
        // The finaliser of SplitMix64. Sketches are stored, so the hash may never change.
        Self::of_hashes(values.map(|value| {
            let mixed = (value as u64).wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb)
        }))
    }

    pub(crate) fn of_hashes(hashes: impl Iterator<Item = u64>) -> Self {
        let mut registers = [0u8; REGISTERS];
        for hash in hashes {
            let register = &mut registers[(hash >> (64 - INDEX_BITS)) as usize];
            let rank = (hash << INDEX_BITS | 1).leading_zeros() as u8 + 1;
            if rank > *register {
                *register = rank;
            }
        }
        Self(registers.to_vec())
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
    }

    /// The number of distinct values, with a standard error of 6.5%.
    pub fn estimate(&self) -> f64 {
        let registers = REGISTERS as f64;
        let raw = 0.718 * registers * registers / self.0.iter().map(|&rank| (-f64::from(rank)).exp2()).sum::<f64>();
        let empty = self.0.iter().filter(|&&rank| rank == 0).count() as f64;
        if raw <= 2.5 * registers && empty > 0.0 { registers * (registers / empty).ln() } else { raw }
    }
}
