//! Gives each distinct string a small id that all threads agree on.
//!
//! A string is hashed once for each dictionary that it is met in, not once for each row.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::BinaryViewArray;
use arrow::buffer::Buffer;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use staffa_common::byte_view::view_at;
use staffa_common::{Error, ErrorKind, Result, prefetch};
use staffa_segment::Dictionary;

use crate::memory::{Charge, MemoryBudget};
use crate::recent::Recent;

/// The id that a lookup gives for a string that was never added.
pub const ABSENT: u32 = u32::MAX - 2;
/// In a dictionary's memo: not asked for yet. Known ids are stored plus one.
const UNKNOWN: u32 = 0;
const SHARDS: usize = 16;
const LOOKAHEAD: usize = 16;
/// A record is an id, a length and the bytes.
const RECORD_HEAD: usize = 8;

pub struct Interner {
    shards: Vec<RwLock<Shard>>,
    next_id: AtomicU32,
    hasher: RandomState,
    memos: Recent<Vec<AtomicU32>>,
    finished: OnceLock<Arc<Dictionary>>,
}

struct Shard {
    /// The hash's upper half, then the record's offset plus one. Zero is empty.
    slots: Vec<u64>,
    records: Vec<u8>,
    entries: usize,
    /// Ids are taken from the shared counter in runs, which grow with the shard. The gaps stay unused.
    spare_ids: std::ops::Range<u32>,
    charge: Charge,
}

impl Interner {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        let shard = |_| Shard {
            slots: vec![0; 8],
            records: Vec::new(),
            entries: 0,
            spare_ids: 0..0,
            charge: Charge::new(budget),
        };
        Self {
            shards: (0..SHARDS).map(shard).map(RwLock::new).collect(),
            next_id: AtomicU32::new(0),
            hasher: RandomState::default(),
            memos: Recent::default(),
            finished: OnceLock::new(),
        }
    }

    /// Every id given so far is below this.
    pub fn id_bound(&self) -> u32 {
        self.next_id.load(Relaxed)
    }

    /// The id of each code. New strings are added if `add` is set; nothing may be added after a lookup without it.
    pub fn ids(&self, codes: &[u32], dictionary: &Dictionary, add: bool) -> Result<Vec<u32>> {
        let memo =
            self.memos.get(dictionary.id(), || (0..dictionary.entries()).map(|_| AtomicU32::new(UNKNOWN)).collect());
        let recall = || codes.iter().map(|&code| memo[code as usize].load(Relaxed).wrapping_sub(1)).collect::<Vec<_>>();
        let ids = recall();
        if !ids.contains(&u32::MAX) {
            return Ok(ids);
        }
        let mut unknown: Vec<u32> =
            codes.iter().zip(&ids).filter(|(_, id)| **id == u32::MAX).map(|(code, _)| *code).collect();
        if dictionary.entries() < unknown.len() {
            unknown.sort_unstable();
            unknown.dedup();
        }
        let entries = dictionary.values();
        let mut by_shard: [Vec<(u32, u32)>; SHARDS] = Default::default();
        // Codes in no order, as after a join, would miss the cache twice each.
        unknown.iter().for_each(|&code| prefetch(entries.views(), code as usize));
        for (place, &code) in unknown.iter().enumerate() {
            if let Some(ahead) = unknown.get(place + LOOKAHEAD).map(|&ahead| entries.value(ahead as usize)) {
                prefetch(ahead, 0);
                prefetch(ahead, ahead.len());
            }
            let hash = self.hasher.hash_one(entries.value(code as usize));
            by_shard[hash as usize % SHARDS].push(((hash >> 32) as u32, code));
        }
        let remember = |code: u32, id: u32| memo[code as usize].store(id + 1, Relaxed);
        // Threads start at different shards, so that they do not queue behind each other.
        for index in (0..SHARDS).map(|turn| (turn + codes[0] as usize) % SHARDS).filter(|&at| !by_shard[at].is_empty())
        {
            let wanted = &by_shard[index];
            if add {
                let shard = &mut *self.shards[index].write();
                shard.make_room(wanted.len())?;
                shard.prefetch(wanted);
                wanted.iter().for_each(|&(tag, code)| {
                    remember(code, shard.add(tag, entries.value(code as usize), &self.next_id))
                });
            } else {
                let shard = self.shards[index].read();
                shard.prefetch(wanted);
                wanted.iter().for_each(|&(tag, code)| {
                    remember(code, shard.find(tag, entries.value(code as usize)).unwrap_or(ABSENT))
                });
            }
        }
        Ok(recall())
    }

    /// The strings by id. Nothing may be added or looked up afterwards.
    pub fn dictionary(&self) -> Arc<Dictionary> {
        let build = || {
            let mut views = vec![0; self.id_bound().max(1) as usize];
            let mut buffers = Vec::new();
            for shard in &self.shards {
                let records = std::mem::take(&mut shard.write().records);
                let mut offset = 0;
                while offset < records.len() {
                    let (id, text) = record(&records, offset);
                    views[id as usize] = view_at(text, buffers.len() as u32, (offset + RECORD_HEAD) as u32);
                    offset += RECORD_HEAD + text.len();
                }
                buffers.push(Buffer::from_vec(records));
            }
            // SAFETY: each view was just made from the bytes it points at. Checking would miss the cache on each.
            let entries = unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) };
            Arc::new(Dictionary::new(entries, true))
        };
        self.finished.get_or_init(build).clone()
    }
}

fn record(records: &[u8], offset: usize) -> (u32, &[u8]) {
    let (head, rest) = records[offset..].split_first_chunk::<RECORD_HEAD>().expect("a slot points at a record");
    let head = u64::from_le_bytes(*head);
    (head as u32, &rest[..(head >> 32) as usize])
}

impl Shard {
    fn home(&self, tag: u32) -> usize {
        tag as usize & (self.slots.len() - 1)
    }

    fn prefetch(&self, wanted: &[(u32, u32)]) {
        wanted.iter().for_each(|&(tag, _)| prefetch(&self.slots, self.home(tag)));
        for &(tag, _) in wanted {
            let offset = self.slots[self.home(tag)] as u32 as usize;
            prefetch(&self.records, offset);
            prefetch(&self.records, offset + 64);
        }
    }

    /// The string's id, or the empty slot where it belongs.
    fn find(&self, tag: u32, text: &[u8]) -> Result<u32, usize> {
        let mut position = self.home(tag);
        loop {
            match self.slots[position] {
                0 => return Err(position),
                slot if (slot >> 32) as u32 == tag => {
                    let (id, stored) = record(&self.records, slot as u32 as usize - 1);
                    if stored == text {
                        return Ok(id);
                    }
                }
                _ => {}
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    fn add(&mut self, tag: u32, text: &[u8], next_id: &AtomicU32) -> u32 {
        self.find(tag, text).unwrap_or_else(|position| {
            if self.spare_ids.is_empty() {
                let run = (1 + self.entries as u32 / 256).min(256);
                let first = next_id.fetch_add(run, Relaxed);
                self.spare_ids = first..first + run;
            }
            let id = self.spare_ids.start;
            self.spare_ids.start += 1;
            self.slots[position] = u64::from(tag) << 32 | (self.records.len() as u64 + 1);
            self.records.extend((u64::from(id) | (text.len() as u64) << 32).to_le_bytes());
            self.records.extend(text);
            self.entries += 1;
            id
        })
    }

    fn make_room(&mut self, more: usize) -> Result<()> {
        // Half of what an offset can hold, which leaves room for one batch of the longest strings.
        if self.records.len() > 1 << 30 {
            return Err(Error::new(ErrorKind::LimitExceeded, "a text key may have at most 16 GB of distinct values"));
        }
        let capacity = ((self.entries + more) * 2).next_power_of_two().max(self.slots.len());
        self.charge.set(capacity * 8 + self.records.capacity())?;
        if capacity > self.slots.len() {
            for slot in std::mem::replace(&mut self.slots, vec![0; capacity]).into_iter().filter(|&slot| slot != 0) {
                let mut position = self.home((slot >> 32) as u32);
                while self.slots[position] != 0 {
                    position = (position + 1) & (capacity - 1);
                }
                self.slots[position] = slot;
            }
        }
        Ok(())
    }
}
