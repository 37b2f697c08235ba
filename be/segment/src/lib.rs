//! The segment: an immutable, checksummed run of rows, stored by column.
//!
//! Every column is a stream of 64-bit integers. Text is codes into a dictionary, floats are mapped to integers
//! of the same order, 128-bit values take a second stream, and NULLs a third. A stream is cut into pages, the
//! unit of reading and caching, and a page into blocks, the unit of encoding and filtering.

mod block;
mod cache;
mod codes;
mod dictionary;
mod footer;
mod page;
mod reader;
mod seek;
mod sketch;
mod symbols;
mod writer;

pub use block::{BLOCK_ROWS, Block, Decoded, Scratch};
pub use cache::BlockCache;
pub use dictionary::Dictionary;
pub use footer::{ColumnMeta, ColumnSummary, PageMeta, Stream};
pub use page::{PAGE_ROWS, Page};
pub use reader::Segment;
pub use seek::ColumnReader;
pub use sketch::DistinctSketch;
pub use writer::{encode, encode_each};

pub const MAX_SEGMENT_ROWS: usize = 1 << 20;

/// An integer that sorts as `value` does. Both zeros map to 0.
#[inline]
pub fn float_to_ordered(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { -(bits & i64::MAX) } else { bits }
}

#[inline]
pub fn ordered_to_float(ordered: i64) -> f64 {
    f64::from_bits(ordered.unsigned_abs() | (ordered & i64::MIN) as u64)
}

/// Puts together a 128-bit value from its two streams.
#[inline]
pub fn join_halves(high: i64, low: i64) -> i128 {
    (i128::from(high) << 64) | i128::from(low as u64)
}
