//! Arrow's 16-byte views of text, made with fewer branches than its builders take.

use arrow::array::{BooleanBufferBuilder, MAX_INLINE_VIEW_LEN};
use arrow::buffer::NullBuffer;

/// Text of up to this length is all in its view.
pub const INLINE_BYTES: usize = MAX_INLINE_VIEW_LEN as usize;

/// The view of `text`, which if it is long lies at that offset of that buffer.
#[inline(always)]
pub fn view_at(text: &[u8], buffer: u32, offset: u32) -> u128 {
    let (length, word) =
        (text.len(), |at: usize| u32::from_le_bytes([text[at], text[at + 1], text[at + 2], text[at + 3]]));
    // Pieces may overlap, since they then agree.
    let rest = match length {
        0 => 0,
        1..4 => [0, length / 2, length - 1].iter().fold(0, |all, &at| all | u128::from(text[at]) << (8 * at)),
        4..=INLINE_BYTES => {
            [0, (length - 4) / 2, length - 4].iter().fold(0, |all, &at| all | u128::from(word(at)) << (8 * at))
        }
        _ => u128::from(word(0)) | u128::from(buffer) << 32 | u128::from(offset) << 64,
    };
    rest << 32 | length as u128
}

/// Long text is added to `long`, the array's one buffer.
#[inline(always)]
pub fn view_in(text: &[u8], long: &mut Vec<u8>) -> u128 {
    let view = view_at(text, 0, long.len() as u32);
    if text.len() > INLINE_BYTES {
        long.extend_from_slice(text);
    }
    view
}

/// The NULLs of an array in which just these rows are.
pub fn nulls_at(length: usize, rows: impl IntoIterator<Item = usize>) -> Option<NullBuffer> {
    let mut rows = rows.into_iter().peekable();
    rows.peek()?;
    let mut valid = BooleanBufferBuilder::new(length);
    valid.append_n(length, true);
    rows.for_each(|row| valid.set_bit(row, false));
    Some(NullBuffer::new(valid.finish()))
}
