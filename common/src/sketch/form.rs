//! The first byte of a stored sketch, which names its layout, and the numbers that follow it.

use crate::{DataType, Error, ErrorKind};

pub const MEMBER_LIST: u8 = 1;
pub const ROARING: u8 = 2;
pub const HASH_LIST: u8 = 3;
pub const REGISTERS: u8 = 4;
pub const LONE_VALUE: u8 = 5;
pub const HISTOGRAM: u8 = 6;
const NEWEST: u8 = HISTOGRAM;

pub fn unreadable(data_type: DataType, sketch: &[u8]) -> Error {
    match sketch.first() {
        Some(&form) if form > NEWEST => Error::new(
            ErrorKind::Unsupported,
            format!("a {data_type} has format {form}, and this binary reads formats up to {NEWEST}"),
        ),
        _ => Error::corrupt(format!("a stored {data_type} is malformed")),
    }
}

/// Seven bits to a byte, lowest first. The top bit says that more follow.
#[inline]
pub fn write_varint(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for (index, &byte) in bytes.iter().enumerate().take(10) {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Some(number);
        }
    }
    None
}

pub fn take_word(bytes: &mut &[u8]) -> Option<u64> {
    let (word, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u64::from_le_bytes(*word))
}
