//! Filters that other operators hand to a scan while the query runs. A scan may apply them or not.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use arrow::datatypes::ToByteSlice;
use arrow::util::bit_iterator::BitIndexIterator;
use serde::{Deserialize, Serialize};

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
    /// Whether it comes from this node's share of a join, and so says nothing of rows that go to other nodes.
    pub is_local: bool,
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
#[derive(Serialize, Deserialize)]
pub struct KeySet {
    pub min: i64,
    pub max: i64,
    #[serde(with = "crate::portable")]
    words: Vec<u64>,
    is_bitmap: bool,
    keys: usize,
}

impl KeySet {
    /// Every key must lie in `min..=max`.
    pub fn new(keys: &[i64], min: i64, max: i64) -> Self {
        let mut set = Self::empty(keys.len(), min, max);
        keys.iter().for_each(|&key| set.insert(key));
        set
    }

    pub fn everything() -> Self {
        Self { min: i64::MIN, max: i64::MAX, words: vec![u64::MAX], is_bitmap: false, keys: 1 }
    }

    fn empty(keys: usize, min: i64, max: i64) -> Self {
        let span = max.abs_diff(min);
        let is_bitmap = span < FREE_BITMAP_BITS.max(keys as u64 * BITMAP_BITS_PER_KEY);
        // A bitmap ends in a word of zeros, to which keys out of range are clamped.
        let words = if is_bitmap { span as usize / 64 + 2 } else { bloom_words(keys) };
        Self { min, max, words: vec![0; words], is_bitmap, keys }
    }

    #[inline(always)]
    fn insert(&mut self, key: i64) {
        let (word, bits) = match self.is_bitmap {
            true => (bitmap_place(&self.words, self.min, key).0, 1 << bitmap_place(&self.words, self.min, key).1),
            false => bloom_place(&self.words, key),
        };
        self.words[word] |= bits;
    }

    pub fn union(sets: &[&Self]) -> Self {
        let sets: Vec<&Self> = sets.iter().copied().filter(|set| set.keys > 0).collect();
        let (min, max) = (sets.iter().map(|set| set.min).min(), sets.iter().map(|set| set.max).max());
        let mut all = Self::empty(sets.iter().map(|set| set.keys).sum(), min.unwrap_or(0), max.unwrap_or(0));
        // A Bloom filter's keys cannot be listed, but it can be repeated to fill a longer one.
        if let Some(words) = sets.iter().filter(|set| !set.is_bitmap).map(|set| set.words.len()).max() {
            (all.words, all.is_bitmap) = (vec![0; words.max(bloom_words(all.keys))], false);
        }
        for set in sets {
            if !set.is_bitmap {
                all.words.iter_mut().zip(set.words.iter().cycle()).for_each(|(word, own)| *word |= own);
            } else if all.is_bitmap {
                let (first, shift) = bitmap_place(&all.words, all.min, set.min);
                let mut carry = 0;
                for (word, &own) in all.words[first..].iter_mut().zip(&set.words) {
                    *word |= own << shift | carry;
                    carry = own >> 1 >> (63 - shift);
                }
            } else {
                let bits = BitIndexIterator::new(set.words.to_byte_slice(), 0, set.words.len() * 64);
                bits.for_each(|offset| all.insert(set.min.wrapping_add(offset as i64)));
            }
        }
        all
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

fn bloom_words(keys: usize) -> usize {
    (keys * BLOOM_BITS_PER_KEY / 64).next_power_of_two()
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
