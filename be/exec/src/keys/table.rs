//! The hash table behind groups and joins. It numbers distinct keys from 0, in order of arrival.

use std::sync::LazyLock;

use crate::simd::prefetch;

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
    /// A key's number plus one. Zero is empty.
    slots: Vec<u32>,
    /// The keys by number, word by word.
    keys: Vec<Vec<u64>>,
}

impl KeyTable {
    pub fn new(words: usize) -> Self {
        Self { slots: Vec::new(), keys: vec![Vec::new(); words] }
    }

    pub fn entries(&self) -> usize {
        self.keys[0].len()
    }

    /// The keys by number.
    pub fn into_keys(self) -> Vec<Vec<u64>> {
        self.keys
    }

    /// Empties the table, and gives its keys by number.
    pub fn take_keys(&mut self) -> Vec<Vec<u64>> {
        self.slots.fill(0);
        self.keys.iter_mut().map(std::mem::take).collect()
    }

    /// Partitions are chosen by a hash's top byte, so slots are chosen by the bits below it.
    #[inline(always)]
    fn home(hash: u64, mask: usize) -> usize {
        (hash >> 24) as usize & mask
    }

    pub fn reserve(&mut self, more: usize) {
        let wanted = self.entries() + more;
        if wanted * 2 <= self.slots.len() {
            return;
        }
        // While it fits the cache, a sparser table saves mispredicted branches.
        let capacity = (wanted * 2).max((wanted * 4).min(CACHED_SLOTS)).next_power_of_two();
        self.slots = vec![0; capacity];
        for (hash, number) in hash_keys(&self.keys).into_iter().zip(1..) {
            let mut position = Self::home(hash, capacity - 1);
            while self.slots[position] != 0 {
                position = (position + 1) & (capacity - 1);
            }
            self.slots[position] = number;
        }
    }

    /// The number of each row's key, which is added if it is new.
    pub fn insert<Word: AsRef<[u64]>>(&mut self, words: &[Word]) -> Vec<u32> {
        let hashes = hash_keys(words);
        self.reserve(hashes.len());
        let first = self.entries();
        // Room for every row lets the loop store a key without asking for capacity.
        self.keys.iter_mut().for_each(|keys| keys.resize(first + hashes.len(), 0));
        let (numbers, entries) = match (&mut self.keys[..], words) {
            ([keys], [word]) => {
                let (keys, word) = (&mut keys[..], word.as_ref());
                let same = |keys: &[u64], number: usize, row: usize| keys[number] == word[row];
                insert_rows(&mut self.slots, keys, first, &hashes, same, |keys, number, row| keys[number] = word[row])
            }
            (keys, _) => {
                let same = |keys: &[Vec<u64>], number: usize, row: usize| is_same(keys, number, words, row);
                let store = |keys: &mut [Vec<u64>], number: usize, row: usize| {
                    keys.iter_mut().zip(words).for_each(|(keys, word)| keys[number] = word.as_ref()[row]);
                };
                insert_rows(&mut self.slots, keys, first, &hashes, same, store)
            }
        };
        self.keys.iter_mut().for_each(|keys| keys.truncate(entries));
        numbers
    }

    /// Keeps those of `rows` whose key is in the table, and gives each one's number.
    pub fn find(&self, words: &[Vec<u64>], rows: &mut Vec<u32>) -> Vec<u32> {
        let hashes = hash_keys(words);
        let mask = self.slots.len().wrapping_sub(1);
        if self.slots.len() > CACHED_SLOTS {
            rows.iter().for_each(|&row| prefetch(&self.slots, Self::home(hashes[row as usize], mask)));
            let candidate = |row: u32| self.slots[Self::home(hashes[row as usize], mask)].wrapping_sub(1) as usize;
            rows.iter().for_each(|&row| prefetch(&self.keys[0], candidate(row)));
        }
        let mut numbers = Vec::with_capacity(rows.len());
        rows.retain(|&row| {
            let mut position = Self::home(hashes[row as usize], mask);
            while let Some(&slot @ 1..) = self.slots.get(position) {
                if is_same(&self.keys, slot as usize - 1, words, row as usize) {
                    numbers.push(slot - 1);
                    return true;
                }
                position = (position + 1) & mask;
            }
            false
        });
        numbers
    }
}

#[inline(always)]
fn is_same<Word: AsRef<[u64]>>(keys: &[Vec<u64>], number: usize, words: &[Word], row: usize) -> bool {
    keys.iter().zip(words).all(|(keys, word)| keys[number] == word.as_ref()[row])
}

/// Gives each row's number, and the new count of entries.
#[inline(always)]
fn insert_rows<Keys: ?Sized>(
    slots: &mut [u32],
    keys: &mut Keys,
    mut entries: usize,
    hashes: &[u64],
    same: impl Fn(&Keys, usize, usize) -> bool,
    store: impl Fn(&mut Keys, usize, usize),
) -> (Vec<u32>, usize) {
    let mask = slots.len().wrapping_sub(1);
    let is_large = slots.len() > CACHED_SLOTS;
    let mut numbers = vec![0; hashes.len()];
    for (row, (number, &hash)) in numbers.iter_mut().zip(hashes).enumerate() {
        if is_large && let Some(&ahead) = hashes.get(row + LOOKAHEAD) {
            prefetch(slots, KeyTable::home(ahead, mask));
        }
        let mut position = KeyTable::home(hash, mask);
        *number = loop {
            match slots[position] {
                0 => {
                    store(keys, entries, row);
                    entries += 1;
                    slots[position] = entries as u32;
                    break entries as u32 - 1;
                }
                slot if same(keys, slot as usize - 1, row) => break slot - 1,
                _ => position = (position + 1) & mask,
            }
        };
    }
    (numbers, entries)
}
