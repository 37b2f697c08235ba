//! String functions. Positions and lengths count characters from 1, except in `length`, which counts bytes.

pub mod build;
pub mod encode;
pub mod search;
pub mod slice;

use staffa_common::DataType;

const TEXT: DataType = DataType::STRING;

/// A count that a user gave; a negative one is 0.
#[inline]
fn count(number: i64) -> usize {
    usize::try_from(number).unwrap_or(0)
}

/// Splits after `characters` characters, or at the end if there are fewer.
#[inline(always)]
fn split_after(text: &str, characters: usize) -> (&str, &str) {
    if characters >= text.len() {
        return (text, "");
    }
    if text.as_bytes()[..characters].is_ascii() {
        return text.split_at(characters);
    }
    text.split_at(text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset))
}
