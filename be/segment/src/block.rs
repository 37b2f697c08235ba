//! One block of integers: `value[i] = base + step * (packed[i] + (slope * i >> 11))`.
//!
//! `base` is the frame of reference. `step` takes out a common factor, as in timestamps of whole seconds.
//! `slope` does the work of delta encoding for rising values, and unlike it lets one value be read alone.
//! `packed` is bit-packed by fastlanes in the narrowest lane type that holds it.

use bytemuck::Pod;
use fastlanes::{BitPacking, FL_ORDER};

pub const BLOCK_ROWS: usize = 2048;
/// fastlanes packs this many values at a time.
const CHUNK_ROWS: usize = 1024;
const SLOPE_SHIFT: u32 = 11;
/// Up to this many rows, reading each alone is cheaper than unpacking the block.
const SPARSE_ROWS: usize = 64;

pub(crate) const HEADER_WORDS: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct BlockHeader {
    pub min: i64,
    pub max: i64,
    base: i64,
    step: u64,
    slope: i64,
    /// Where the packed values start, in words from the end of the page's headers.
    pub offset: u32,
    pub rows: u16,
    pub width: u16,
}

impl BlockHeader {
    pub fn from_words([min, max, base, step, slope, place]: [u64; HEADER_WORDS]) -> Self {
        let (offset, rows, width) = (place as u32, (place >> 32) as u16, (place >> 48) as u16);
        Self { min: min as i64, max: max as i64, base: base as i64, step, slope: slope as i64, offset, rows, width }
    }

    pub fn to_words(self) -> [u64; HEADER_WORDS] {
        let place = u64::from(self.offset) | u64::from(self.rows) << 32 | u64::from(self.width) << 48;
        [self.min as u64, self.max as u64, self.base as u64, self.step, self.slope as u64, place]
    }

    pub fn words(&self) -> usize {
        usize::from(self.rows).div_ceil(CHUNK_ROWS) * chunk_words(self.width.into())
    }
}

fn chunk_words(width: usize) -> usize {
    CHUNK_ROWS / 64 * width
}

/// A type that a block can be decoded into.
pub trait Decoded: Pod {
    fn from_stored(value: i64) -> Self;
}

impl Decoded for i64 {
    #[inline(always)]
    fn from_stored(value: i64) -> Self {
        value
    }
}

/// Dictionary codes.
impl Decoded for u32 {
    #[inline(always)]
    fn from_stored(value: i64) -> Self {
        value as u32
    }
}

trait Lane: BitPacking + Pod + Into<u64> {
    fn truncate(value: u64) -> Self;
    fn is_within(self, low: Self, span: Self) -> bool;
}

macro_rules! lanes {
    ($($type:ty),*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn is_within(self, low: Self, span: Self) -> bool {
                self.wrapping_sub(low) <= span
            }
        }
    )*};
}
lanes!(u8, u16, u32, u64);

/// Calls `function::<L>(..)` with the narrowest lane type `L` of at least `width` bits.
macro_rules! with_lane {
    ($width:expr, $($function:ident)::+ $(<$extra:ty>)? ($($argument:expr),*)) => {
        match $width {
            0..=8 => $($function)::+::<u8 $(, $extra)?>($($argument),*),
            9..=16 => $($function)::+::<u16 $(, $extra)?>($($argument),*),
            17..=32 => $($function)::+::<u32 $(, $extra)?>($($argument),*),
            _ => $($function)::+::<u64 $(, $extra)?>($($argument),*),
        }
    };
}

/// Room to unpack one block. Each thread reuses its own.
pub struct Scratch(Vec<u64>);

impl Default for Scratch {
    fn default() -> Self {
        Self(vec![0; BLOCK_ROWS])
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub(crate) header: BlockHeader,
    pub(crate) packed: &'a [u64],
}

impl Block<'_> {
    pub fn rows(&self) -> usize {
        self.header.rows.into()
    }

    /// The zone map: the least and greatest value.
    pub fn range(&self) -> (i64, i64) {
        (self.header.min, self.header.max)
    }

    /// Appends every value.
    pub fn decode<T: Decoded>(&self, scratch: &mut Scratch, out: &mut Vec<T>) {
        with_lane!(self.header.width, Self::decode_lanes<T>(self, scratch, out))
    }

    /// Appends the values at `rows`, which count from any multiple of [`BLOCK_ROWS`].
    pub fn gather<T: Decoded>(&self, rows: &[u32], scratch: &mut Scratch, out: &mut Vec<T>) {
        with_lane!(self.header.width, Self::gather_lanes<T>(self, rows, scratch, out))
    }

    /// Gives the values at `rows` to `take`, reading each alone.
    #[inline]
    pub(crate) fn each(&self, rows: &[u32], take: impl FnMut(i64)) {
        with_lane!(self.header.width, Self::each_lane<_>(self, rows, take))
    }

    /// Zeroes the byte of `mask` for each value outside `low..=high`. Values are compared as they are packed.
    pub fn mask_range(&self, low: i64, high: i64, scratch: &mut Scratch, mask: &mut [u8]) {
        with_lane!(self.header.width, Self::mask_lanes(self, low, high, scratch, mask))
    }

    #[inline(always)]
    fn value(&self, packed: u64, row: usize) -> i64 {
        let BlockHeader { base, step, slope, .. } = self.header;
        base.wrapping_add((packed as i64).wrapping_add((slope * row as i64) >> SLOPE_SHIFT).wrapping_mul(step as i64))
    }

    fn chunk<L: Lane>(&self, index: usize) -> &[L] {
        let words = chunk_words(self.header.width.into());
        bytemuck::cast_slice(&self.packed[index * words..][..words])
    }

    fn unpack<'s, L: Lane>(&self, scratch: &'s mut Scratch) -> &'s [L] {
        let lanes = &mut bytemuck::cast_slice_mut::<u64, L>(&mut scratch.0)[..BLOCK_ROWS];
        for (index, out) in lanes.chunks_exact_mut(CHUNK_ROWS).take(self.rows().div_ceil(CHUNK_ROWS)).enumerate() {
            // SAFETY: fastlanes takes a run-time width only unchecked. `with_lane` keeps the width within the lane,
            // `chunk` has the packed length for that width, and `out` has 1,024 lanes.
            unsafe { L::unchecked_unpack(self.header.width.into(), self.chunk(index), out) };
        }
        lanes
    }

    fn decode_lanes<L: Lane, T: Decoded>(&self, scratch: &mut Scratch, out: &mut Vec<T>) {
        let BlockHeader { base, step, slope, .. } = self.header;
        let lanes = self.unpack::<L>(scratch)[..self.rows()].iter().map(|&lane| lane.into());
        match (step, slope) {
            (1, 0) => out.extend(lanes.map(|lane: u64| T::from_stored(base.wrapping_add(lane as i64)))),
            (_, 0) => out.extend(lanes.map(|lane| T::from_stored(base.wrapping_add(lane.wrapping_mul(step) as i64)))),
            _ => out.extend(lanes.enumerate().map(|(row, lane)| T::from_stored(self.value(lane, row)))),
        }
    }

    #[inline]
    fn each_lane<L: Lane, Take: FnMut(i64)>(&self, rows: &[u32], mut take: Take) {
        let (width, bits) = (usize::from(self.header.width), 8 * size_of::<L>());
        let (lanes, packed) = (CHUNK_ROWS / bits, bytemuck::cast_slice::<u64, L>(self.packed));
        let mask = !u64::MAX.unbounded_shl(width as u32);
        // The layout of fastlanes, with no call and no branch, so that the cache misses of many rows overlap.
        for row in rows.iter().map(|&row| row as usize % BLOCK_ROWS) {
            let (chunk, lane) = (row / CHUNK_ROWS, row % lanes);
            let first_bit = (FL_ORDER[(row % 128 - lane) / 16] * 8 + row % CHUNK_ROWS / 128) * width;
            let word =
                |bit: usize| packed.get((chunk * width + bit / bits) * lanes + lane).map_or(0, |&word| word.into());
            let (low, high): (u64, u64) = (word(first_bit), word(first_bit + width.saturating_sub(1)));
            let shift = first_bit % bits;
            take(self.value((low >> shift | high.unbounded_shl((bits - shift) as u32)) & mask, row));
        }
    }

    fn gather_lanes<L: Lane, T: Decoded>(&self, rows: &[u32], scratch: &mut Scratch, out: &mut Vec<T>) {
        let BlockHeader { base, step, slope, .. } = self.header;
        if rows.len() <= SPARSE_ROWS {
            return self.each_lane::<L, _>(rows, |value| out.push(T::from_stored(value)));
        }
        let rows = rows.iter().map(|&row| row as usize % BLOCK_ROWS);
        let lanes = &self.unpack::<L>(scratch)[..BLOCK_ROWS];
        if (step, slope) == (1, 0) {
            out.extend(rows.map(|row| T::from_stored(base.wrapping_add(lanes[row].into() as i64))));
        } else {
            out.extend(rows.map(|row| T::from_stored(self.value(lanes[row].into(), row))));
        }
    }

    fn mask_lanes<L: Lane>(&self, low: i64, high: i64, scratch: &mut Scratch, mask: &mut [u8]) {
        let BlockHeader { min, max, step, slope, .. } = self.header;
        let (low, high) = (low.max(min), high.min(max));
        let first = low.abs_diff(min).div_ceil(step);
        let last = high.abs_diff(min) / step;
        if low > high || first > last {
            return mask.fill(0);
        }
        let slots = mask.iter_mut().zip(&self.unpack::<L>(scratch)[..self.rows()]);
        if slope == 0 {
            let (first, span) = (L::truncate(first), L::truncate(last - first));
            slots.for_each(|(keep, lane)| *keep &= u8::from(lane.is_within(first, span)));
        } else {
            for (row, (keep, &lane)) in slots.enumerate() {
                *keep &= u8::from((low..=high).contains(&self.value(lane.into(), row)));
            }
        }
    }
}

/// Appends the packed form of `values` to `words`.
pub(crate) fn encode_block(values: &[i64], scratch: &mut Scratch, words: &mut Vec<u64>) -> BlockHeader {
    let (min, max) = values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
    if min == max {
        let (offset, rows) = (words.len() as u32, values.len() as u16);
        return BlockHeader { min, max, base: min, step: 1, slope: 0, offset, rows, width: 0 };
    }
    let step = common_step(values, min);
    let units = &mut scratch.0[..values.len()];
    let slots = units.iter_mut().zip(values);
    if step == 1 {
        slots.for_each(|(unit, value)| *unit = value.wrapping_sub(min) as u64);
    } else {
        slots.for_each(|(unit, value)| *unit = value.wrapping_sub(min) as u64 / step);
    }
    let (offset, rows) = (words.len() as u32, values.len() as u16);
    let mut header =
        BlockHeader { min, max, base: min, step, slope: 0, offset, rows, width: bits(max.abs_diff(min) / step) };
    take_out_slope(units, &mut header);
    with_lane!(header.width, pack(units, header.width.into(), words));
    header
}

fn bits(value: u64) -> u16 {
    (u64::BITS - value.leading_zeros()) as u16
}

fn common_step(values: &[i64], min: i64) -> u64 {
    let mut step = 0;
    for value in values {
        let mut rest = value.abs_diff(min);
        if rest == 0 || (step != 0 && rest % step == 0) {
            continue;
        }
        while rest != 0 {
            (step, rest) = (rest, step % rest);
        }
        if step == 1 {
            break;
        }
    }
    step.max(1)
}

/// A sloped block decodes more slowly, so it must halve the width.
fn take_out_slope(units: &mut [u64], header: &mut BlockHeader) {
    const WIDEST: u16 = 40; // keeps `slope * row` far from overflow
    if !(6..=WIDEST).contains(&header.width) {
        return;
    }
    let rise = units[units.len() - 1] as i64 - units[0] as i64;
    if bits(rise.unsigned_abs()) < header.width {
        return;
    }
    let slope = (rise << SLOPE_SHIFT) / (units.len() as i64 - 1);
    let residual = |row: usize, unit: u64| unit as i64 - ((slope * row as i64) >> SLOPE_SHIFT);
    let residuals = units.iter().enumerate().map(|(row, &unit)| residual(row, unit));
    let (low, high) = residuals.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let width = bits(high.abs_diff(low));
    if width * 2 <= header.width {
        units.iter_mut().enumerate().for_each(|(row, unit)| *unit = (residual(row, *unit) - low) as u64);
        header.base = header.min.wrapping_add(low.wrapping_mul(header.step as i64));
        (header.slope, header.width) = (slope, width);
    }
}

fn pack<L: Lane>(units: &[u64], width: usize, words: &mut Vec<u64>) {
    for chunk in units.chunks(CHUNK_ROWS).filter(|_| width > 0) {
        let mut lanes = [L::truncate(0); CHUNK_ROWS];
        lanes.iter_mut().zip(chunk).for_each(|(lane, &unit)| *lane = L::truncate(unit));
        let start = words.len();
        words.resize(start + chunk_words(width), 0);
        // SAFETY: as in `Block::unpack`, with the two sides exchanged.
        unsafe { L::unchecked_pack(width, &lanes, bytemuck::cast_slice_mut(&mut words[start..])) };
    }
}
