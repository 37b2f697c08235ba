//! Turns masks into row numbers without branching, and prefetches.

use staffa_common::bits;

/// The positions of the ones in a mask of zeros and ones.
pub fn set_rows(mask: &[u8]) -> Vec<u32> {
    let mut rows = Vec::new();
    bits::append_positions(&Vec::from_iter(bits::of_flags(mask)), 0, &mut rows);
    rows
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
