//! Encodings and hashes. They work on the bytes of text or binary values.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use sha2::{Sha224, Sha256, Sha384, Sha512};
use staffa_common::DataType::{BigInt, Int, LargeInt};
use staffa_common::{DataType, Result};

use super::TEXT;
use super::search::of_bytes;
use crate::bind::{Bound, Call, Function, MANY, function};
use crate::coercion::BINARY;

/// The seed with which StarRocks and Doris hash.
pub const MURMUR_SEED: u32 = 104_729;

pub static FUNCTIONS: &[Function] = &[
    function(&["hex"], 1..=1, to_hex),
    function(&["unhex"], 1..=1, |call| {
        recode(call, BINARY, |digits, result| {
            result.resize(digits.len() / 2, 0);
            hex::decode_to_slice(digits, result).is_ok()
        })
    }),
    function(&["to_base64"], 1..=1, |call| {
        recode(call, TEXT, |bytes, result| {
            result.resize(bytes.len().div_ceil(3) * 4, 0);
            STANDARD.encode_slice(bytes, result).is_ok()
        })
    }),
    function(&["from_base64"], 1..=1, |call| {
        recode(call, BINARY, |text, result| STANDARD.decode_vec(text, result).is_ok())
    }),
    function(&["md5"], 1..=1, |call| recode(call, TEXT, write_digest::<Md5>)),
    function(&["sha2"], 2..=2, sha2),
    function(&["crc32"], 1..=1, |call| of_bytes(call, BigInt, |bytes| i64::from(crc32fast::hash(bytes)))),
    function(&["murmur_hash3_32"], 1..=MANY, |call| {
        call.strict(&[BINARY], Int, |input| {
            let parts: Vec<_> = (0..input.arrays.len()).map(|index| input.binaries(index)).collect();
            input.each(|row| Ok(Some(parts.iter().fold(MURMUR_SEED, |seed, part| murmur3(part.at(row), seed)) as i32)))
        })
    }),
];

/// `write` returns false for input that it cannot read, which gives NULL.
fn recode(call: &Call, result: DataType, write: fn(&[u8], &mut Vec<u8>) -> bool) -> Result<Bound> {
    call.strict(&[BINARY], result, move |input| {
        let values = input.binaries(0);
        input.build(|row, result| Ok(write(values.at(row), result)))
    })
}

fn write_hex(bytes: &[u8], result: &mut Vec<u8>) -> bool {
    result.resize(bytes.len() * 2, 0);
    hex::encode_to_slice(bytes, result).is_ok()
}

fn write_digest<Hash: Digest>(bytes: &[u8], result: &mut Vec<u8>) -> bool {
    write_hex(&Hash::digest(bytes), result)
}

/// A number gives its two's complement digits, and anything else those of its bytes.
fn to_hex(call: &Call) -> Result<Bound> {
    let (integer, mask) = match call.data_type(0) {
        LargeInt => (LargeInt, u128::MAX),
        number if number.is_numeric() || number == DataType::Boolean => (BigInt, u64::MAX.into()),
        _ => {
            return recode(call, TEXT, |bytes, result| {
                let written = write_hex(bytes, result);
                result.make_ascii_uppercase();
                written
            });
        }
    };
    call.strict(&[integer], TEXT, move |input| {
        let values = input.unscaled(0);
        input.build(|row, result| Ok(write!(result, "{:X}", values.at(row) as u128 & mask).map(|()| true)?))
    })
}

fn sha2(call: &Call) -> Result<Bound> {
    call.strict(&[BINARY, BigInt], TEXT, |input| {
        let (values, bits) = (input.binaries(0), input.bigints(1));
        input.build(|row, result| {
            Ok(match bits.at(row) {
                224 => write_digest::<Sha224>(values.at(row), result),
                0 | 256 => write_digest::<Sha256>(values.at(row), result),
                384 => write_digest::<Sha384>(values.at(row), result),
                512 => write_digest::<Sha512>(values.at(row), result),
                _ => false,
            })
        })
    })
}

/// MurmurHash3, in its 32-bit x86 form.
pub fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let scramble = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(seed, |hash, &word| {
        (hash ^ scramble(u32::from_le_bytes(word))).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^= scramble(tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))) ^ bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}
