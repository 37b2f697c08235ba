//! BITMAP: an exact set of `u64`. A sparse set is stored as the gaps between its members, and a dense one as roaring.

use roaring::{RoaringBitmap, RoaringTreemap};

use super::form::{MEMBER_LIST, ROARING, take_varint, unreadable, write_varint};
use crate::{DataType, Result};

/// A block is the range of one roaring container.
const BLOCK_SHIFT: u32 = 16;
const BLOCK_BYTES: usize = (1 << BLOCK_SHIFT) / 8;
/// Roaring allocates for each block, which pays only with more members than this in the average one.
const LISTED_PER_BLOCK: u64 = 128;
/// The most that the window may grow by for each loose member that it takes in.
const WINDOW_BYTES_PER_MEMBER: u64 = 32;
const FIRST_TIDY: usize = 64;
/// What a container costs beyond its stored bytes.
const CONTAINER_BYTES: u64 = 48;

pub fn read(sketch: &[u8]) -> Result<RoaringTreemap> {
    let set = match sketch {
        [MEMBER_LIST, gaps @ ..] => {
            let mut members = Vec::new();
            each_listed(gaps, |member| members.push(member))
                .and_then(|()| RoaringTreemap::from_sorted_iter(members).ok())
        }
        _ => read_roaring(sketch),
    };
    set.ok_or_else(|| unreadable(DataType::Bitmap, sketch))
}

/// The number of members, without reading them.
pub fn count(sketch: &[u8]) -> Result<u64> {
    let count = match sketch {
        [MEMBER_LIST, gaps @ ..] => Some(gaps.iter().filter(|&&byte| byte < 0x80).count() as u64),
        [ROARING, body @ ..] => take_varint(&mut &*body),
        _ => None,
    };
    count.ok_or_else(|| unreadable(DataType::Bitmap, sketch))
}

/// Appends the stored form.
pub fn write(set: &RoaringTreemap, bytes: &mut Vec<u8>) {
    if set.len() <= LISTED_PER_BLOCK * blocks_of(set) {
        return write_list(set.iter(), bytes);
    }
    // `optimize` leaves a container as it is on a tie, so each must start from the same kind.
    let canonical = set.bitmaps().filter(|(_, part)| !part.is_empty()).map(|(high, part)| {
        let mut part = part.clone();
        part.remove_run_compression();
        part.optimize();
        (high, part)
    });
    bytes.push(ROARING);
    write_varint(set.len(), bytes);
    RoaringTreemap::from_bitmaps(canonical).serialize_into(bytes).expect("writing to memory cannot fail");
}

fn blocks_of(set: &RoaringTreemap) -> u64 {
    set.bitmaps().map(|(_, part)| u64::from(part.statistics().n_containers)).sum()
}

fn write_list(members: impl Iterator<Item = u64>, bytes: &mut Vec<u8>) {
    bytes.push(MEMBER_LIST);
    let mut last = 0;
    members.for_each(|member| write_varint(member - std::mem::replace(&mut last, member), bytes));
}

#[inline]
fn each_listed(mut gaps: &[u8], mut visit: impl FnMut(u64)) -> Option<()> {
    let mut member = 0u64;
    while !gaps.is_empty() {
        member = member.checked_add(take_varint(&mut gaps)?)?;
        visit(member);
    }
    Some(())
}

fn read_roaring(sketch: &[u8]) -> Option<RoaringTreemap> {
    let mut body = sketch.strip_prefix(&[ROARING])?;
    let count = take_varint(&mut body)?;
    RoaringTreemap::deserialize_from(&mut body).ok().filter(|set| body.is_empty() && set.len() == count)
}

/// A set in the making, in three parts that may overlap. Adding to roaring one member at a time would be slow.
#[derive(Clone, Default)]
pub struct Members {
    /// Plain bits for whole blocks, from `first_block` on.
    window: Vec<u8>,
    first_block: u64,
    /// Members outside the window, perhaps repeated.
    loose: Vec<u64>,
    tidy_at: usize,
    merged: RoaringTreemap,
}

impl Members {
    #[inline(always)]
    pub(super) fn insert(&mut self, member: u64) {
        let offset = member.wrapping_sub(self.first_block << BLOCK_SHIFT);
        match self.window.get_mut((offset / 8) as usize) {
            Some(byte) => *byte |= 1 << (offset % 8),
            None => {
                self.loose.push(member);
                if self.loose.len() >= self.tidy_at.max(FIRST_TIDY) {
                    self.tidy();
                }
            }
        }
    }

    /// Widens the window over the loose members if they are dense enough, and otherwise drops their repeats.
    #[inline(never)]
    fn tidy(&mut self) {
        let blocks = (self.window.len() / BLOCK_BYTES) as u64;
        let covered = if blocks == 0 { (u64::MAX, 0) } else { (self.first_block, self.first_block + blocks - 1) };
        let loose_blocks = self.loose.iter().map(|member| member >> BLOCK_SHIFT);
        let (first, last) = loose_blocks.fold(covered, |(first, last), block| (first.min(block), last.max(block)));
        if (last - first + 1 - blocks) * BLOCK_BYTES as u64 <= self.loose.len() as u64 * WINDOW_BYTES_PER_MEMBER {
            let mut window = vec![0; (last - first + 1) as usize * BLOCK_BYTES];
            let start = if blocks == 0 { 0 } else { (self.first_block - first) as usize * BLOCK_BYTES };
            window[start..][..self.window.len()].copy_from_slice(&self.window);
            (self.window, self.first_block) = (window, first);
            std::mem::take(&mut self.loose).into_iter().for_each(|member| self.insert(member));
        } else {
            self.sort_loose();
        }
        self.tidy_at = (2 * self.loose.len()).max(self.window.len() / 64);
    }

    fn sort_loose(&mut self) {
        // The stable sort makes use of what the last one left in order.
        self.loose.sort();
        self.loose.dedup();
    }

    fn add_window_to(&self, set: &mut RoaringTreemap) {
        for (bits, block) in self.window.chunks(BLOCK_BYTES).zip(self.first_block..) {
            let start = block << BLOCK_SHIFT;
            let part = RoaringBitmap::from_lsb0_bytes(start as u32, bits);
            *set |= &RoaringTreemap::from_bitmaps([((start >> 32) as u32, part)]);
        }
    }

    pub(super) fn merge(&mut self, sketch: &[u8]) -> Option<()> {
        match sketch {
            [MEMBER_LIST, gaps @ ..] => each_listed(gaps, |member| self.insert(member)),
            _ => read_roaring(sketch).map(|set| self.merged |= set),
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.loose.iter().for_each(|&member| self.insert(member));
        other.add_window_to(&mut self.merged);
        self.merged |= &other.merged;
    }

    pub(super) fn write(&mut self, bytes: &mut Vec<u8>) {
        self.sort_loose();
        let blocks = self.loose.chunk_by(|left, right| left >> BLOCK_SHIFT == right >> BLOCK_SHIFT).count() as u64;
        if self.window.is_empty() && self.merged.is_empty() && self.loose.len() as u64 <= LISTED_PER_BLOCK * blocks {
            return write_list(self.loose.iter().copied(), bytes);
        }
        let mut set = RoaringTreemap::from_sorted_iter(self.loose.iter().copied()).expect("they were just sorted");
        self.add_window_to(&mut set);
        set |= &self.merged;
        write(&set, bytes);
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let merged = self.merged.serialized_size() + (blocks_of(&self.merged) * CONTAINER_BYTES) as usize;
        size_of::<Self>() + self.window.capacity() + 8 * self.loose.capacity() + merged
    }
}
