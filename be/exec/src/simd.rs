//! Turns masks into row numbers without branching.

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
