//! Encodes rows as a segment file.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float32Type, Float64Type};
use staffa_common::schema::Column;
use staffa_common::value::{byte_views, map_integers};
use staffa_common::{DataType, Error, ErrorKind, Result, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::block::Scratch;
use crate::codes::assign_codes;
use crate::dictionary::Dictionary;
use crate::footer::{ColumnMeta, ColumnSummary, DictionaryMeta, Extent, FORMAT_VERSION, Footer, MAGIC, PageMeta};
use crate::page::{PAGE_ROWS, Page};
use crate::sketch::DistinctSketch;
use crate::{MAX_SEGMENT_ROWS, float_to_ordered, join_halves, ordered_to_float};

/// Text bounds in the footer are cut to about this length.
const BOUND_BYTES: usize = 64;

/// The bytes of a whole segment file. `batch` has one array for each of `columns`, in the column's Arrow type.
pub fn encode(columns: &[Column], batch: &RecordBatch) -> Result<Vec<u8>> {
    encode_each(columns, batch.num_rows(), batch.columns().iter().cloned().map(Ok))
}

/// The same, with only one column in hand at a time.
pub fn encode_each(columns: &[Column], rows: usize, arrays: impl Iterator<Item = Result<ArrayRef>>) -> Result<Vec<u8>> {
    assert!(rows <= MAX_SEGMENT_ROWS, "a segment was given too many rows");
    let mut writer = Writer { file: [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat(), scratch: Scratch::default() };
    let columns = columns.iter().zip(arrays).map(|(column, array)| writer.column(column, &array?));
    let footer = Footer { rows: rows as u32, columns: columns.collect::<Result<_>>()? };
    let footer = postcard::to_stdvec(&footer).map_err(Error::internal)?;
    let mut file = writer.file;
    file.extend(&footer);
    file.extend((footer.len() as u32).to_le_bytes());
    file.extend(crc32fast::hash(&footer).to_le_bytes());
    Ok(file)
}

struct Writer {
    file: Vec<u8>,
    scratch: Scratch,
}

impl Writer {
    fn column(&mut self, column: &Column, array: &ArrayRef) -> Result<ColumnMeta> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let summary =
            ColumnSummary { min: Value::Null, max: Value::Null, nulls: array.null_count() as u32, distinct: 0 };
        let sketch = DistinctSketch::default();
        let mut meta = ColumnMeta { id: column.id, summary, sketch, streams: Default::default(), dictionary: None };
        let (min, max) = match column.data_type {
            data_type if data_type.is_float() => self.floats(array, nulls, &mut meta),
            data_type if data_type.integer_range().is_some() => self.integers(array, nulls, &mut meta),
            _ => self.text(&byte_views(array), column, &mut meta)?,
        };
        if let Some(nulls) = nulls {
            meta.streams[2] = self.stream(&nulls.iter().map(i64::from).collect::<Vec<_>>(), false);
        }
        if array.null_count() < array.len() {
            (meta.summary.min, meta.summary.max) = (min, max);
        }
        Ok(meta)
    }

    fn floats(&mut self, array: &ArrayRef, nulls: Option<&NullBuffer>, meta: &mut ColumnMeta) -> (Value, Value) {
        let ordered = match array.as_primitive_opt::<Float32Type>() {
            Some(floats) => floats.values().iter().map(|&float| float_to_ordered(float.into())).collect(),
            None => array.as_primitive::<Float64Type>().values().iter().copied().map(float_to_ordered).collect(),
        };
        let (min, max) = self.numbers(&fill_nulls(ordered, nulls), true, meta);
        (Value::Float(ordered_to_float(min)), Value::Float(ordered_to_float(max)))
    }

    fn integers(&mut self, array: &ArrayRef, nulls: Option<&NullBuffer>, meta: &mut ColumnMeta) -> (Value, Value) {
        let mut is_wide = false;
        let low = map_integers(array, |value| {
            is_wide |= value != i128::from(value as i64);
            value as i64
        });
        let low = fill_nulls(low, nulls);
        let (min, max) = self.numbers(&low, is_wide, meta);
        if is_wide {
            let high = fill_nulls(map_integers(array, |value| (value >> 64) as i64), nulls);
            // Only the slots of NULLs may have been wide.
            if high.iter().zip(&low).any(|(&high, &low)| high != low >> 63) {
                meta.streams[1] = self.stream(&high, true);
                let values = high.iter().zip(&low).map(|(&high, &low)| join_halves(high, low));
                return (Value::Int(values.clone().min().unwrap_or(0)), Value::Int(values.max().unwrap_or(0)));
            }
        }
        (Value::Int(min.into()), Value::Int(max.into()))
    }

    fn numbers(&mut self, values: &[i64], try_lz4: bool, meta: &mut ColumnMeta) -> (i64, i64) {
        meta.streams[0] = self.stream(values, try_lz4);
        let pages = meta.streams[0].iter();
        let (min, max) = pages.fold((i64::MAX, i64::MIN), |(min, max), page| (min.min(page.min), max.max(page.max)));
        meta.sketch = DistinctSketch::of_integers(values, min, max);
        meta.summary.distinct = (meta.sketch.estimate().round() as u32).min(values.len() as u32);
        (min, max)
    }

    fn text(&mut self, array: &BinaryViewArray, column: &Column, meta: &mut ColumnMeta) -> Result<(Value, Value)> {
        let too_long = || format!("column {} holds more than 2 GB of text in one segment", column.name);
        let (codes, distinct) = assign_codes(array).ok_or_else(|| Error::new(ErrorKind::LimitExceeded, too_long()))?;
        let entries: Vec<&[u8]> = (0..distinct.entries()).map(|code| distinct.entry(code)).collect();
        meta.sketch = DistinctSketch::of_hashes(entries.iter().map(|entry| xxh3_64(entry)));
        meta.summary.distinct = entries.len() as u32;
        meta.streams[0] = self.stream(&fill_nulls(codes, array.nulls()), false);
        let stored = Dictionary::encode(&distinct, &mut self.scratch);
        meta.dictionary = Some(DictionaryMeta { extent: self.append(&stored, false), entries: entries.len() as u32 });
        // Sketches have no order, and a bound on their bytes could be as long as one of them.
        if column.data_type.is_sketch() {
            return Ok((Value::Bytes(Vec::new()), Value::Bytes(vec![u8::MAX])));
        }
        let (min, max) = bounds(&entries);
        Ok((lower_bound(min, column.data_type), upper_bound(max, column.data_type)))
    }

    fn stream(&mut self, values: &[i64], try_lz4: bool) -> Vec<PageMeta> {
        let write_page = |values: &[i64]| {
            let page = Page::encode(values, &mut self.scratch);
            let headers = page.headers();
            let (min, max) =
                headers.fold((i64::MAX, i64::MIN), |(min, max), block| (min.min(block.min), max.max(block.max)));
            PageMeta { extent: self.append(page.bytes(), try_lz4), min, max }
        };
        values.chunks(PAGE_ROWS).map(write_page).collect()
    }

    fn append(&mut self, plain: &[u8], try_lz4: bool) -> Extent {
        let compressed = try_lz4.then(|| lz4_flex::compress(plain)).filter(|bytes| bytes.len() < plain.len() / 4 * 3);
        let stored = compressed.as_deref().unwrap_or(plain);
        let offset = self.file.len() as u64;
        self.file.extend_from_slice(stored);
        Extent {
            offset,
            stored_bytes: stored.len() as u32,
            plain_bytes: plain.len() as u32,
            checksum: crc32fast::hash(stored),
        }
    }
}

/// The least and greatest of one or more entries.
fn bounds<'a>(entries: &[&'a [u8]]) -> (&'a [u8], &'a [u8]) {
    // The first bytes settle most comparisons, with no call.
    let head = |entry: &[u8]| entry.first_chunk().copied().map(u128::from_be_bytes);
    let (mut min, mut max) = (entries[0], entries[0]);
    for &entry in entries {
        let is_within = matches!((head(min), head(entry), head(max)), (Some(low), Some(own), Some(high)) if low < own && own < high);
        if !is_within {
            (min, max) = (min.min(entry), max.max(entry));
        }
    }
    (min, max)
}

fn fill_nulls(mut values: Vec<i64>, nulls: Option<&NullBuffer>) -> Vec<i64> {
    if let Some(nulls) = nulls {
        let mut last = nulls.valid_indices().next().map_or(0, |row| values[row]);
        for (value, is_valid) in values.iter_mut().zip(nulls) {
            last = if is_valid { *value } else { last };
            *value = last;
        }
    }
    values
}

/// The length of a short prefix that ends between characters.
fn cut_point(text: &[u8], data_type: DataType) -> usize {
    let is_boundary = |&index: &usize| !data_type.is_text() || text[index] & 0xc0 != 0x80;
    (BOUND_BYTES..text.len()).find(is_boundary).unwrap_or(text.len())
}

fn lower_bound(text: &[u8], data_type: DataType) -> Value {
    Value::Bytes(text[..cut_point(text, data_type)].to_vec())
}

fn upper_bound(text: &[u8], data_type: DataType) -> Value {
    let cut = cut_point(text, data_type);
    // Raising an ASCII byte keeps the bound valid UTF-8.
    match text[..cut].iter().rposition(|&byte| byte < 0x7f).filter(|_| cut < text.len()) {
        Some(last) => Value::Bytes([&text[..last], &[text[last] + 1]].concat()),
        None => Value::Bytes(text.to_vec()),
    }
}
