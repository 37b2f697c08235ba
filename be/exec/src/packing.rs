//! Batches as bytes. Integers take as few bytes as each batch's range needs; the transport then applies LZ4.

use std::sync::Arc;

use arrow::array::{BinaryViewArray, LargeBinaryArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use foldhash::HashMap;
use staffa_common::{Error, Result};
use staffa_segment::Dictionary;

use crate::vector::{Batch, Values, Vector, identity_coded};

/// Batches are sent together until they come to this much.
pub const MESSAGE_BYTES: usize = 128 << 10;
/// A batch with more text than this is sent in pieces.
const MAX_TEXT_BYTES: usize = 8 << 20;

const INT: u8 = 0;
const WIDE: u8 = 1;
const FLOAT: u8 = 2;
/// Each row's own text.
const TEXT: u8 = 3;
const CODED_TEXT: u8 = 4;
/// Codes into a dictionary that the receiver has.
const KNOWN_TEXT: u8 = 5;

/// The dictionaries that were sent ahead of the rows, under names that all nodes agree on.
#[derive(Default)]
pub struct Known {
    /// By the id that a dictionary has on this node.
    pub names: HashMap<u64, u64>,
    pub named: HashMap<u64, Arc<Dictionary>>,
}

pub fn pack_dictionary(dictionary: &Dictionary, out: &mut Vec<u8>) {
    out.extend((dictionary.entries() as u32).to_ne_bytes());
    pack_text(&Vec::from_iter(0..dictionary.entries() as u32), dictionary, out);
}

pub fn unpack_dictionary(bytes: &[u8]) -> Result<Arc<Dictionary>> {
    Reader(bytes).dictionary()
}

/// Gives the batch to `take` in one or more pieces, which can be laid end to end with any others.
pub fn pack(batch: &Batch, known: &Known, take: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
    if batch.rows > 1 && batch.columns.iter().map(text_bytes).sum::<usize>() > MAX_TEXT_BYTES {
        let half = batch.rows / 2;
        pack(&batch.slice(0, half), known, take)?;
        return pack(&batch.slice(half, batch.rows - half), known, take);
    }
    let mut out = Vec::with_capacity(batch.rows * batch.columns.len() * 4 + 64);
    out.extend(cast_slice::<u32, u8>(&[batch.rows as u32, batch.columns.len() as u32]));
    batch.columns.iter().for_each(|column| pack_column(column, known, &mut out));
    take(out)
}

fn length(dictionary: &Dictionary, code: u32) -> u32 {
    dictionary.values().views()[code as usize] as u32
}

fn text_bytes(column: &Vector) -> usize {
    let Values::Text(codes, dictionary) = &column.values else { return 0 };
    codes.iter().map(|&code| length(dictionary, code) as usize).sum()
}

fn pack_column(column: &Vector, known: &Known, out: &mut Vec<u8>) {
    let nulls = column.nulls.as_ref().filter(|nulls| nulls.null_count() > 0);
    out.push(nulls.is_some().into());
    nulls.iter().for_each(|nulls| out.extend(&nulls.inner().sliced()[..nulls.len().div_ceil(8)]));
    let mut tagged = |tag: u8, bytes: &[u8]| {
        out.push(tag);
        out.extend(bytes);
    };
    match &column.values {
        Values::Wide(values) => tagged(WIDE, cast_slice(values)),
        Values::Float(values) => tagged(FLOAT, cast_slice(values)),
        Values::Int(values) => {
            tagged(INT, &[]);
            pack_integers(values, out);
        }
        Values::Text(codes, dictionary) if known.names.contains_key(&dictionary.id()) => {
            tagged(KNOWN_TEXT, &known.names[&dictionary.id()].to_ne_bytes());
            pack_codes(codes, out);
        }
        Values::Text(codes, dictionary)
            if dictionary.entries() * 2 <= codes.len()
                && dictionary.values().total_buffer_bytes_used() <= MAX_TEXT_BYTES =>
        {
            tagged(CODED_TEXT, &[]);
            pack_dictionary(dictionary, out);
            pack_codes(codes, out);
        }
        Values::Text(codes, dictionary) => {
            tagged(TEXT, &[]);
            pack_text(codes, dictionary, out);
        }
    }
}

fn pack_codes(codes: &[u32], out: &mut Vec<u8>) {
    pack_integers(&Vec::from_iter(codes.iter().map(|&code| i64::from(code))), out);
}

fn pack_text(codes: &[u32], dictionary: &Dictionary, out: &mut Vec<u8>) {
    pack_integers(&Vec::from_iter(codes.iter().map(|&code| i64::from(length(dictionary, code)))), out);
    codes.iter().for_each(|&code| out.extend_from_slice(dictionary.values().value(code as usize)));
}

/// The least value, the bytes of each distance from it, and the distances.
fn pack_integers(values: &[i64], out: &mut Vec<u8>) {
    fn narrow<T: Pod>(values: &[i64], min: i64, cut: impl Fn(i64) -> T, out: &mut Vec<u8>) {
        out.push(size_of::<T>() as u8);
        out.extend_from_slice(cast_slice(&Vec::from_iter(values.iter().map(|value| cut(value.wrapping_sub(min))))));
    }
    let (min, max) = values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
    out.extend(min.to_ne_bytes());
    match max.abs_diff(min) {
        0 => out.push(0),
        1..=0xff => narrow(values, min, |distance| distance as u8, out),
        0x100..=0xffff => narrow(values, min, |distance| distance as u16, out),
        0x1_0000..=0xffff_ffff => narrow(values, min, |distance| distance as u32, out),
        _ => narrow(values, min, |distance| distance, out),
    }
}

pub fn unpack(bytes: &[u8], known: &Known, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
    let mut reader = Reader(bytes);
    while !reader.0.is_empty() {
        let (rows, columns) = (reader.value::<u32>()? as usize, reader.value::<u32>()?);
        emit(Batch { rows, columns: (0..columns).map(|_| reader.column(rows, known)).collect::<Result<_>>()? })?;
    }
    Ok(())
}

struct Reader<'a>(&'a [u8]);

fn garbled() -> Error {
    Error::internal("another node sent garbled rows")
}

impl<'a> Reader<'a> {
    fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(garbled)
    }

    fn value<T: Pod>(&mut self) -> Result<T> {
        self.bytes(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn values<T: Pod>(&mut self, count: usize) -> Result<Vec<T>> {
        self.bytes(count * size_of::<T>()).map(pod_collect_to_vec)
    }

    fn column(&mut self, rows: usize, known: &Known) -> Result<Vector> {
        let nulls = (self.value::<u8>()? == 1).then(|| self.bytes(rows.div_ceil(8))).transpose()?;
        let nulls = nulls.map(|bits| NullBuffer::new(BooleanBuffer::new(Buffer::from(bits), 0, rows)));
        let values = match self.value()? {
            INT => Values::Int(self.integers(rows)?.into()),
            WIDE => Values::Wide(self.values(rows)?.into()),
            FLOAT => Values::Float(self.values(rows)?.into()),
            TEXT => identity_coded(self.text(rows)?),
            tag @ (CODED_TEXT | KNOWN_TEXT) => {
                let dictionary = match tag {
                    CODED_TEXT => self.dictionary()?,
                    _ => known.named.get(&self.value()?).ok_or_else(garbled)?.clone(),
                };
                Values::Text(self.integers(rows)?.into_iter().map(|code| code as u32).collect(), dictionary)
            }
            _ => return Err(garbled()),
        };
        Ok(Vector { values, nulls })
    }

    fn dictionary(&mut self) -> Result<Arc<Dictionary>> {
        let entries = self.value::<u32>()? as usize;
        Ok(Arc::new(Dictionary::new(self.text(entries)?, false)))
    }

    fn text(&mut self, rows: usize) -> Result<BinaryViewArray> {
        let offsets = OffsetBuffer::<i64>::from_lengths(self.integers(rows)?.into_iter().map(|length| length as usize));
        let bytes = Buffer::from(self.bytes(offsets[rows] as usize)?);
        Ok(BinaryViewArray::from(&LargeBinaryArray::try_new(offsets, bytes, None)?))
    }

    fn integers(&mut self, rows: usize) -> Result<Vec<i64>> {
        fn widen<T: Into<i64>>(distances: Vec<T>, min: i64) -> Vec<i64> {
            distances.into_iter().map(|distance| min.wrapping_add(distance.into())).collect()
        }
        let min = self.value()?;
        Ok(match self.value::<u8>()? {
            0 => vec![min; rows],
            1 => widen(self.values::<u8>(rows)?, min),
            2 => widen(self.values::<u16>(rows)?, min),
            4 => widen(self.values::<u32>(rows)?, min),
            8 => widen(self.values::<i64>(rows)?, min),
            _ => return Err(garbled()),
        })
    }
}
