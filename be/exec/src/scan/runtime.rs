//! Filters that other operators hand to a scan while the query runs. A scan may apply them or not.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::plan::Slot;

/// A bitmap may be this long whatever it holds, and longer at this many bits a key.
const FREE_BITMAP_BITS: u64 = 1 << 23;
const BITMAP_BITS_PER_KEY: u64 = 256;
const BLOOM_BITS_PER_KEY: usize = 16;

/// Whatever is above will drop every row that fails it.
#[derive(Clone)]
pub struct RuntimeFilter {
    pub slot: Slot,
    pub test: RuntimeTest,
}

#[derive(Clone)]
pub enum RuntimeTest {
    /// The keys of a join's build side.
    Keys(Arc<KeySet>),
    /// The worst value that can still reach a top-k.
    Bound(Arc<TopBound>),
}

pub struct TopBound {
    /// The stored value, with its bits flipped if the order is descending. Lower is better.
    pub worst: AtomicI64,
    pub descending: bool,
}

impl TopBound {
    pub fn range(&self) -> (i64, i64) {
        let worst = self.worst.load(Relaxed);
        if self.descending { (!worst, i64::MAX) } else { (i64::MIN, worst) }
    }
}

/// A set of integers that may answer yes wrongly, unless it is a bitmap.
pub struct KeySet {
    pub min: i64,
    pub max: i64,
    words: Vec<u64>,
    is_bitmap: bool,
}

impl KeySet {
    /// Every key must lie in `min..=max`.
    pub fn new(keys: &[i64], min: i64, max: i64) -> Self {
        let span = max.abs_diff(min);
        let is_bitmap = span < FREE_BITMAP_BITS.max(keys.len() as u64 * BITMAP_BITS_PER_KEY);
        // A bitmap ends in a word of zeros, to which keys out of range are clamped.
        let words =
            if is_bitmap { span as usize / 64 + 2 } else { (keys.len() * BLOOM_BITS_PER_KEY / 64).next_power_of_two() };
        let mut set = Self { min, max, words: vec![0; words], is_bitmap };
        for &key in keys {
            let (word, bits) = match is_bitmap {
                true => (bitmap_place(&set.words, min, key).0, 1 << bitmap_place(&set.words, min, key).1),
                false => bloom_place(&set.words, key),
            };
            set.words[word] |= bits;
        }
        set
    }

    pub fn memory_bytes(&self) -> usize {
        self.words.len() * 8
    }

    /// Whether a zone of values might hold a key.
    pub fn overlaps(&self, min: i64, max: i64) -> bool {
        const WORTH_CHECKING_WORDS: usize = 256;
        let (min, max) = (min.max(self.min), max.min(self.max));
        if min > max || !self.is_bitmap {
            return min <= max;
        }
        let words =
            &self.words[bitmap_place(&self.words, self.min, min).0..=bitmap_place(&self.words, self.min, max).0];
        words.len() > WORTH_CHECKING_WORDS || words.iter().any(|&word| word != 0)
    }

    /// 1 for each value that may be a key, and 0 for the rest.
    pub fn test(&self, values: &[i64], mask: &mut Vec<u8>) {
        mask.resize(values.len(), 0);
        // Plain slices and copies, so that the compiler knows that writing the mask changes none of them.
        let (words, min, slots) = (&self.words[..], self.min, mask.iter_mut().zip(values));
        assert!(!words.is_empty());
        if self.is_bitmap {
            slots.for_each(|(keep, &value)| {
                let (word, bit) = bitmap_place(words, min, value);
                *keep = (words[word] >> bit) as u8 & 1;
            });
        } else {
            slots.for_each(|(keep, &value)| {
                let (word, bits) = bloom_place(words, value);
                *keep = u8::from(words[word] & bits == bits);
            });
        }
    }
}

/// A word and a bit of it.
#[inline(always)]
fn bitmap_place(words: &[u64], min: i64, key: i64) -> (usize, u64) {
    let offset = key.wrapping_sub(min) as u64;
    (((offset / 64) as usize).min(words.len() - 1), offset % 64)
}

/// A word and a mask of it.
#[inline(always)]
fn bloom_place(words: &[u64], key: i64) -> (usize, u64) {
    let product = u128::from(key as u64) * 0x9e37_79b9_7f4a_7c15;
    let hash = product as u64 ^ (product >> 64) as u64;
    ((hash >> 20) as usize & (words.len() - 1), 1 << (hash % 64) | 1 << ((hash >> 6) % 64) | 1 << ((hash >> 12) % 64))
}
