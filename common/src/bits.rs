//! Masks with one bit for each row or byte, the first in the lowest bit of the first word.

use bytemuck::Pod;
use wide::u8x64;

/// For each byte, the positions of its ones.
static POSITIONS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < 256 {
        let (mut rest, mut found) = (byte, 0);
        while rest != 0 {
            table[byte][found] = rest.trailing_zeros() as u8;
            (rest, found) = (rest & (rest - 1), found + 1);
        }
        byte += 1;
    }
    table
};

/// Which of the bytes equal `byte`.
#[inline(always)]
pub fn equal_to(bytes: &[u8; 64], byte: u8) -> u64 {
    u8x64::from_array(*bytes).simd_eq(u8x64::splat(byte)).to_bitmask()
}

/// The mask of bytes that are each 0 or 1.
#[inline]
pub fn of_flags(flags: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, tail) = flags.as_chunks::<64>();
    let last = (!tail.is_empty()).then(|| tail.iter().rev().fold(0, |word, &flag| word << 1 | u64::from(flag)));
    whole.iter().map(|flags| equal_to(flags, 1)).chain(last)
}

#[inline]
pub fn count(mask: &[u64]) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum()
}

/// Appends `first + position` for each one, with few branches on the data.
pub fn append_positions(mask: &[u64], first: u32, positions: &mut Vec<u32>) {
    let (ones, mut end) = (count(mask), positions.len());
    positions.resize(end + ones + 8, 0);
    let words = mask.iter().copied().zip((first..).step_by(64));
    if ones >= 12 * mask.len() {
        for (word, base) in words {
            for (byte, offset) in word.to_le_bytes().into_iter().zip([0, 8, 16, 24, 32, 40, 48, 56]) {
                let found = POSITIONS[usize::from(byte)].map(|bit| base + offset + u32::from(bit));
                positions[end..end + 8].copy_from_slice(&found);
                end += byte.count_ones() as usize;
            }
        }
    } else {
        for (mut word, base) in words {
            while word != 0 {
                let found = word.count_ones().min(8) as usize;
                for position in &mut positions[end..end + 8] {
                    *position = base + word.trailing_zeros();
                    word &= word.wrapping_sub(1);
                }
                end += found;
            }
        }
    }
    positions.truncate(end);
}

/// Keeps the values whose bit is one. The mask covers them all, and has no ones past them.
pub fn retain<T: Pod>(values: &mut Vec<T>, mask: &[u64]) {
    assert!(values.len() <= 64 * mask.len());
    #[cfg(target_arch = "x86_64")]
    let (done, mut kept) = match matches!(size_of::<T>(), 4 | 8) && is_x86_feature_detected!("avx512f") {
        // SAFETY: the processor has the instructions.
        true => unsafe { retain_by_vectors(values, mask) },
        false => (0, 0),
    };
    #[cfg(not(target_arch = "x86_64"))]
    let (done, mut kept) = (0, 0);
    for row in done..values.len() {
        values[kept] = values[row];
        kept += (mask[row / 64] >> (row % 64) & 1) as usize;
    }
    values.truncate(kept);
}

/// Does the whole words of the mask, some six times as fast as a value at a time. Gives the rows done and kept.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn retain_by_vectors<T: Pod>(values: &mut [T], mask: &[u64]) -> (usize, usize) {
    use std::arch::x86_64::{
        _mm512_loadu_si512, _mm512_mask_compress_epi32, _mm512_mask_compress_epi64, _mm512_storeu_si512,
    };
    let (words, lanes, start, mut kept) = (values.len() / 64, 64 / size_of::<T>(), values.as_mut_ptr(), 0);
    for (index, word) in mask[..words].iter().enumerate() {
        for lane in (0..64).step_by(lanes) {
            let bits = word >> lane & ((1 << lanes) - 1);
            // SAFETY: the load lies within `values`. The store starts no later, so it covers only what has been read.
            unsafe {
                let all = _mm512_loadu_si512(start.add(64 * index + lane).cast());
                let packed = match lanes {
                    8 => _mm512_mask_compress_epi64(all, bits as u8, all),
                    _ => _mm512_mask_compress_epi32(all, bits as u16, all),
                };
                _mm512_storeu_si512(start.add(kept).cast(), packed);
            }
            kept += bits.count_ones() as usize;
        }
    }
    (64 * words, kept)
}
