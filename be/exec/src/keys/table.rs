//! The hash table behind groups and joins. It numbers distinct keys from 0, in order of arrival.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use staffa_common::prefetch;

use crate::simd::{compact, set_rows};
use crate::vector::gather;

/// Past this many slots the table has left the second-level cache, and lookups prefetch.
const CACHED_SLOTS: usize = 1 << 17;
const LOOKAHEAD: usize = 12;

/// One hash for each row of keys given word by word.
pub fn hash_keys<Word: AsRef<[u64]>>(words: &[Word]) -> Vec<u64> {
    // Drawn for each process, so that no stored data can be made to collide.
    static SEED: LazyLock<u64> = LazyLock::new(|| std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    let mix = |value: u64| {
        let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    let seed = *SEED;
    let mut hashes: Vec<u64> = words[0].as_ref().iter().map(|&word| mix(word ^ seed)).collect();
    for word in &words[1..] {
        hashes.iter_mut().zip(word.as_ref()).for_each(|(hash, &word)| *hash = mix(*hash ^ word));
    }
    hashes
}

pub struct KeyTable {
    /// A key's place in `keys`. Zero is empty.
    slots: Vec<u32>,
    /// Word by word. The first key is a dummy, so that an empty slot can be followed like any other.
    keys: Vec<Vec<u64>>,
}

/// Partitions are chosen by a hash's top byte, so slots are chosen by the bits below it.
#[inline(always)]
fn home(hash: u64, mask: usize) -> usize {
    (hash >> 24) as usize & mask
}

impl KeyTable {
    pub fn new(words: usize) -> Self {
        Self { slots: vec![0], keys: vec![vec![0]; words] }
    }

    pub fn entries(&self) -> usize {
        self.keys[0].len() - 1
    }

    /// The keys by number.
    pub fn into_keys(mut self) -> Vec<Vec<u64>> {
        self.keys.iter_mut().for_each(|keys| _ = keys.remove(0));
        self.keys
    }

    pub fn reserve(&mut self, more: usize) {
        let wanted = self.entries() + more;
        if wanted * 2 < self.slots.len() {
            return;
        }
        // While it fits the cache, a sparser table saves mispredicted branches.
        let capacity = (wanted * 2 + 1).max((wanted * 8).min(CACHED_SLOTS)).next_power_of_two();
        self.slots = vec![0; capacity];
        for (hash, place) in hash_keys(&self.keys).into_iter().zip(0..).skip(1) {
            let mut position = home(hash, capacity - 1);
            while self.slots[position] != 0 {
                position = (position + 1) & (capacity - 1);
            }
            self.slots[position] = place;
        }
    }

    /// The number of each row's key, which is added if it is new.
    pub fn insert<Word: AsRef<[u64]>>(&mut self, words: &[Word]) -> Vec<u32> {
        const SAMPLED_ROWS: usize = 64;
        let first = words[0].as_ref();
        let sampled = first.windows(2).take(SAMPLED_ROWS).filter(|pair| pair[0] == pair[1]).count();
        if sampled < SAMPLED_ROWS / 2 {
            return self.insert_each(words);
        }
        // Rows that come sorted by the key are looked up once for each run.
        let mut starts = vec![0; first.len()];
        starts[0] = 1;
        for word in words.iter().map(AsRef::as_ref) {
            starts[1..]
                .iter_mut()
                .zip(word.windows(2))
                .for_each(|(start, pair)| *start |= u8::from(pair[0] != pair[1]));
        }
        let heads = set_rows(&starts);
        let (numbers, mut runs) =
            (self.insert_each(&Vec::from_iter(words.iter().map(|word| gather(word.as_ref(), &heads)))), 0);
        let number = |&start: &u8| {
            runs += usize::from(start);
            numbers[runs - 1]
        };
        starts.iter().map(number).collect()
    }

    fn insert_each<Word: AsRef<[u64]>>(&mut self, words: &[Word]) -> Vec<u32> {
        let hashes = hash_keys(words);
        self.reserve(hashes.len());
        let first = self.keys[0].len();
        // Room for every row lets the loop store a key without asking for capacity.
        self.keys.iter_mut().for_each(|keys| keys.resize(first + hashes.len(), 0));
        let mut pairs: Vec<_> =
            self.keys.iter_mut().zip(words).map(|(keys, word)| (&mut keys[..], word.as_ref())).collect();
        let (numbers, end) = match &mut pairs[..] {
            [(keys, word)] => insert_rows(&mut self.slots, &mut [(keys, word)], first, &hashes),
            [(keys, word), (more_keys, more_word)] => {
                insert_rows(&mut self.slots, &mut [(keys, word), (more_keys, more_word)], first, &hashes)
            }
            any => insert_rows(&mut self.slots, any, first, &hashes),
        };
        self.keys.iter_mut().for_each(|keys| keys.truncate(end));
        numbers
    }

    /// Keeps those of `rows` whose key is in the table, and gives each one's number.
    pub fn find(&self, words: &[Vec<u64>], rows: &mut Vec<u32>) -> Vec<u32> {
        let (hashes, slots, mask) = (hash_keys(words), &self.slots[..], self.slots.len() - 1);
        let mut positions: Vec<usize> = rows.iter().map(|&row| home(hashes[row as usize], mask)).collect();
        // Each pass is a loop with no branch on the data, so its cache misses overlap.
        let mut places: Vec<u32> = positions.iter().map(|&position| slots[position]).collect();
        let mut differs = vec![0u8; rows.len()];
        for (keys, word) in self.keys.iter().zip(words) {
            let candidates = differs.iter_mut().zip(&places).zip(rows.iter());
            candidates.for_each(|((differs, &place), &row)| {
                *differs |= u8::from((keys[place as usize] != word[row as usize]) & (place != 0))
            });
        }
        for at in set_rows(&differs).into_iter().map(|at| at as usize) {
            let is_other = |place: u32| {
                self.keys.iter().zip(words).any(|(keys, word)| keys[place as usize] != word[rows[at] as usize])
            };
            while places[at] != 0 && is_other(places[at]) {
                positions[at] = (positions[at] + 1) & mask;
                places[at] = slots[positions[at]];
            }
        }
        let is_found: Vec<u8> = places.iter().map(|&place| u8::from(place != 0)).collect();
        let found = compact(rows, &is_found);
        rows.truncate(found);
        compact(&mut places, &is_found);
        places[..found].iter().map(|place| place - 1).collect()
    }
}

/// Takes the table's keys and the rows' for each word. Gives each row's number, and the new end of the keys.
///
/// Whether a key is new cannot be predicted, so both cases take the same steps. Only a collision branches.
#[inline(always)]
fn insert_rows(
    slots: &mut [u32],
    words: &mut [(&mut [u64], &[u64])],
    mut end: usize,
    hashes: &[u64],
) -> (Vec<u32>, usize) {
    let mask = slots.len() - 1;
    let is_large = slots.len() > CACHED_SLOTS;
    let mut numbers = vec![0; hashes.len()];
    for (row, (number, &hash)) in numbers.iter_mut().zip(hashes).enumerate() {
        if is_large && let Some(&ahead) = hashes.get(row + LOOKAHEAD) {
            prefetch(slots, home(ahead, mask));
        }
        let mut position = home(hash, mask);
        let place = loop {
            let place = slots[position] as usize;
            let difference = words.iter().fold(0, |difference, (keys, word)| difference | (keys[place] ^ word[row]));
            if select_unpredictable(place == 0, 0, difference) == 0 {
                break place;
            }
            position = (position + 1) & mask;
        };
        words.iter_mut().for_each(|(keys, word)| keys[end] = word[row]);
        let settled = select_unpredictable(place == 0, end, place);
        end += usize::from(place == 0);
        slots[position] = settled as u32;
        *number = settled as u32 - 1;
    }
    (numbers, end)
}
