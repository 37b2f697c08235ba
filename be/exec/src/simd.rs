//! Turns masks into row numbers without branching, and prefetches.

/// For each byte, the positions of its set bits.
static BIT_POSITIONS: [[u8; 8]; 256] = {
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

/// The positions of the ones in a mask of zeros and ones.
pub fn set_rows(mask: &[u8]) -> Vec<u32> {
    let mut rows = Vec::new();
    append_set_rows(mask, 0, &mut rows);
    rows
}

/// Appends `first + position` for each one in `mask`, eight rows a step and with no branch on the data.
pub fn append_set_rows(mask: &[u8], first: u32, rows: &mut Vec<u32>) {
    const GATHER_LOW_BITS: u64 = 0x0102_0408_1020_4080;
    let ones: u32 =
        mask.chunks(128).map(|chunk| u32::from(chunk.iter().fold(0u8, |sum, &one| sum.wrapping_add(one)))).sum();
    let mut end = rows.len();
    let total = end + ones as usize;
    rows.resize(total + 8, 0);
    let (groups, tail) = mask.as_chunks::<64>();
    let mut base = first;
    for group in groups {
        // When few rows pass, most groups are empty and this branch is well predicted.
        if ones < 32 && *group == [0; 64] {
            base += 64;
            continue;
        }
        for &eight in group.as_chunks::<8>().0 {
            let bits = (u64::from_le_bytes(eight).wrapping_mul(GATHER_LOW_BITS) >> 56) as u8;
            rows[end..end + 8].copy_from_slice(&BIT_POSITIONS[usize::from(bits)].map(|bit| base + u32::from(bit)));
            end += bits.count_ones() as usize;
            base += 8;
        }
    }
    for (row, &one) in (base..).zip(tail) {
        rows[end] = row;
        end += usize::from(one);
    }
    rows.truncate(total);
}

/// Moves the rows whose mask byte is 1 to the front, and counts them.
pub fn compact(rows: &mut [u32], mask: &[u8]) -> usize {
    let mut kept = 0;
    for (position, &keep) in mask.iter().enumerate() {
        rows[kept] = rows[position];
        kept += usize::from(keep);
    }
    kept
}

/// Asks for the cache line of `slice[index]` ahead of its use. Any index is allowed.
#[inline(always)]
pub fn prefetch<T>(slice: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(slice.as_ptr().wrapping_add(index).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (slice, index);
}
