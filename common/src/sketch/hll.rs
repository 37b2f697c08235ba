//! HLL: a count of distinct values. It keeps their hashes while those are few, and then HyperLogLog registers.

use foldhash::HashSet;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::form::{self, HASH_LIST, unreadable};
use crate::{DataType, Result};

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_RANK: usize = (u64::BITS - INDEX_BITS) as usize + 1;
/// As many hashes as take the room of the registers.
pub const MAX_EXACT: usize = REGISTERS / 8;
/// Keeps the bytes of a number apart from the same bytes as text.
const NUMBER_SEED: u64 = 1;

/// The item for an integer, or for any other value that is held as one.
#[inline]
pub fn hash_integer(value: i128) -> u64 {
    match i64::try_from(value) {
        Ok(narrow) => xxh3_64_with_seed(&narrow.to_le_bytes(), NUMBER_SEED),
        Err(_) => xxh3_64_with_seed(&value.to_le_bytes(), NUMBER_SEED),
    }
}

#[inline]
pub fn hash_float(value: f64) -> u64 {
    // Adding zero makes the two zeros one.
    hash_integer(i128::from((value + 0.0).to_bits() as i64))
}

/// An integer's own spelling hashes as that integer, so that a field of a file and a column count as one value.
#[inline]
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let spelled = matches!(bytes, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let integer = spelled.then(|| str::from_utf8(bytes).ok()?.parse().ok()).flatten();
    integer.map_or_else(|| xxh3_64(bytes), hash_integer)
}

pub fn count(sketch: &[u8]) -> Result<u64> {
    match Stored::read(sketch).ok_or_else(|| unreadable(DataType::Hll, sketch))? {
        Stored::Hashes(hashes) => Ok(hashes.len() as u64),
        Stored::Registers(registers) => Ok((estimate(registers).round() as u64).max(MAX_EXACT as u64 + 1)),
    }
}

/// The improved estimator of Ertl (arXiv 1702.01284), which needs no table of biases.
/// Its correction for full registers matters only near 2^64 values, and is left out.
fn estimate(registers: &[u8; REGISTERS]) -> f64 {
    let mut counts = [0u32; MAX_RANK + 1];
    registers.iter().for_each(|&rank| counts[usize::from(rank).min(MAX_RANK)] += 1);
    let size = REGISTERS as f64;
    let sum = counts[1..].iter().rev().fold(0.0, |sum, &count| (sum + f64::from(count)) / 2.0);
    let mut power = f64::from(counts[0]) / size;
    let mut sigma = power;
    for step in 0..32 {
        power *= power;
        sigma += power * (1u64 << step) as f64;
    }
    size * size / (2.0 * std::f64::consts::LN_2 * (sum + size * sigma))
}

enum Stored<'a> {
    Hashes(&'a [[u8; 8]]),
    Registers(&'a [u8; REGISTERS]),
}

impl<'a> Stored<'a> {
    fn read(sketch: &'a [u8]) -> Option<Self> {
        match sketch {
            [HASH_LIST, body @ ..] if body.len() % 8 == 0 => Some(Self::Hashes(body.as_chunks().0)),
            [form::REGISTERS, body @ ..] => body.try_into().ok().map(Self::Registers),
            _ => None,
        }
    }
}

/// A sketch in the making.
#[derive(Clone, Default)]
pub struct Hashes {
    /// Empty once there are registers.
    exact: HashSet<u64>,
    registers: Option<Box<[u8; REGISTERS]>>,
}

#[inline(always)]
fn raise(registers: &mut [u8; REGISTERS], hash: u64) {
    let rank = ((hash >> INDEX_BITS) | 1 << (MAX_RANK - 1)).trailing_zeros() as u8 + 1;
    let register = &mut registers[hash as usize % REGISTERS];
    *register = rank.max(*register);
}

impl Hashes {
    #[inline(always)]
    pub(super) fn insert(&mut self, hash: u64) {
        match &mut self.registers {
            Some(registers) => raise(registers, hash),
            None => {
                if !self.exact.contains(&hash) && self.exact.insert(hash) && self.exact.len() > MAX_EXACT {
                    self.registers();
                }
            }
        }
    }

    #[inline(never)]
    fn registers(&mut self) -> &mut [u8; REGISTERS] {
        self.registers.get_or_insert_with(|| {
            let mut registers = Box::new([0; REGISTERS]);
            std::mem::take(&mut self.exact).into_iter().for_each(|hash| raise(&mut registers, hash));
            registers
        })
    }

    fn merge_registers(&mut self, other: &[u8; REGISTERS]) {
        self.registers().iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own));
    }

    pub(super) fn merge(&mut self, sketch: &[u8]) -> Option<()> {
        Stored::read(sketch).map(|stored| match stored {
            Stored::Hashes(hashes) => hashes.iter().for_each(|&hash| self.insert(u64::from_le_bytes(hash))),
            Stored::Registers(registers) => self.merge_registers(registers),
        })
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.exact.iter().for_each(|&hash| self.insert(hash));
        other.registers.iter().for_each(|registers| self.merge_registers(registers));
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        if let Some(registers) = &self.registers {
            bytes.push(form::REGISTERS);
            return bytes.extend_from_slice(&registers[..]);
        }
        let mut hashes: Vec<u64> = self.exact.iter().copied().collect();
        hashes.sort_unstable();
        bytes.push(HASH_LIST);
        hashes.iter().for_each(|hash| bytes.extend_from_slice(&hash.to_le_bytes()));
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + if self.registers.is_some() { REGISTERS } else { 11 * self.exact.capacity() }
    }
}
