//! Segments give back what they were given, and say so when they cannot.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use rand::prelude::*;
use staffa_common::fs::{DiskFileSystem, FileSystem};
use staffa_common::ids::ColumnId;
use staffa_common::schema::Column;
use staffa_common::value::array_of;
use staffa_common::{DataType, ErrorKind, Value};
use staffa_segment::{BLOCK_ROWS, BlockCache, PAGE_ROWS, Scratch, Segment, Stream, encode};

/// Flat, stepped, sloped and extreme runs of every width.
fn random_integers(rng: &mut StdRng, rows: usize) -> Vec<i64> {
    let noise = u64::MAX.checked_shr(rng.random_range(0..=64)).unwrap_or(0);
    let base = *[0, -5, i64::MIN, i64::MAX - 1000, rng.random()].choose(rng).unwrap();
    let step = *[1, 1, 7, 1_000_000].choose(rng).unwrap();
    let slope = *[0, 0, 1, -3, 1000, 1 << 28].choose(rng).unwrap();
    let mut value = |row: i64| {
        base.wrapping_add(((rng.random::<u64>() & noise) as i64).wrapping_add(row * slope).wrapping_mul(step))
    };
    (0..rows as i64).map(&mut value).collect()
}

fn random_values(rng: &mut StdRng, data_type: DataType, rows: usize) -> Vec<Value> {
    let null_rate = *[0.0, 0.0, 0.3, 1.0].choose(rng).unwrap();
    let shift = *[0, 63].choose(rng).unwrap();
    let prefix = ["", "né ", &"é".repeat(50), "https://example.com/"].choose(rng).unwrap().to_string();
    let value = |seed: i64| match data_type.integer_range() {
        _ if rng.random_bool(null_rate) => Value::Null,
        Some((min, max)) => Value::Int((i128::from(seed) << shift).clamp(min, max)),
        None if data_type.is_float() => Value::Float((seed as f32 / 8.0).into()),
        None => Value::text(format!("{prefix}{seed}")),
    };
    random_integers(&mut StdRng::seed_from_u64(rows as u64 ^ shift), rows).into_iter().map(value).collect()
}

fn file_of(data_type: DataType, values: &[Value]) -> (Column, ArrayRef, Vec<u8>) {
    let column = Column::new(ColumnId(1), "c", data_type);
    let array = array_of(data_type, values.iter());
    let batch = RecordBatch::try_from_iter([("c", array.clone())]).unwrap();
    let file = encode(std::slice::from_ref(&column), &batch).unwrap();
    (column, array, file)
}

#[test]
fn every_type_round_trips() {
    use DataType::*;
    let types =
        [Boolean, TinyInt, Int, BigInt, LargeInt, Float, Double, Date, DateTime, DataType::STRING, Varbinary(999)];
    for seed in 0..240 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let data_type = types.get(seed as usize % 12).copied().unwrap_or(Decimal { precision: 38, scale: 2 });
        let rows = if seed < 12 { PAGE_ROWS + 5 } else { rng.random_range(0..2 * BLOCK_ROWS + 9) };
        let values = random_values(rng, data_type, rows);
        let (column, array, file) = file_of(data_type, &values);
        let segment = Segment::in_memory(file).unwrap();
        assert_eq!(&segment.read(&column).unwrap(), &array, "seed {seed}");

        let density = *[0.005, 0.5].choose(rng).unwrap();
        let picked: Vec<u32> = (0..rows as u32).filter(|_| rng.random_bool(density)).collect();
        let expected = arrow::compute::take(&array, &UInt32Array::from(picked.clone()), None).unwrap();
        assert_eq!(&segment.take(&column, &picked).unwrap(), &expected, "seed {seed}");

        let summary = segment.summary(&column);
        let present: Vec<_> = values.iter().filter(|value| **value != Value::Null).collect();
        assert_eq!(summary.nulls as usize, rows - present.len());
        assert!(present.iter().all(|value| summary.min <= **value && **value <= summary.max), "seed {seed}");
    }
}

#[test]
fn encoded_blocks_decode_and_filter_as_plain_values_do() {
    for seed in 0..600 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let rows = rng.random_range(1..=BLOCK_ROWS);
        let values = random_integers(rng, rows);
        let (column, _, file) =
            file_of(DataType::BigInt, &values.iter().map(|&v| Value::Int(v.into())).collect::<Vec<_>>());
        let segment = Segment::in_memory(file).unwrap();
        let page = segment.page(segment.column(column.id).unwrap(), Stream::Values, 0).unwrap();
        let mut decoded: Vec<i64> = Vec::new();
        page.decode(&mut Scratch::default(), &mut decoded);
        assert_eq!(decoded, values, "seed {seed}");

        let [low, high] = [(); 2].map(|()| values.choose(rng).unwrap().saturating_add(rng.random_range(-1..=1)));
        let mut mask = vec![1; rows];
        page.block(0).mask_range(low, high, &mut Scratch::default(), &mut mask);
        let expected: Vec<u8> = values.iter().map(|value| u8::from((low..=high).contains(value))).collect();
        assert_eq!(mask, expected, "seed {seed}");
    }
}

#[test]
fn a_column_added_later_reads_as_its_backfill() {
    let (_, _, file) = file_of(DataType::Int, &[Value::Int(1), Value::Int(2)]);
    let added = Column { backfill: Value::text("old"), ..Column::new(ColumnId(2), "tag", DataType::STRING) };
    assert_eq!(&Segment::in_memory(file).unwrap().read(&added).unwrap(), &added.backfill.repeat(DataType::STRING, 2));
}

#[test]
fn any_flipped_byte_is_an_error() {
    let values: Vec<_> = (0..40).map(|row| Value::text(format!("row {}", row % 7))).collect();
    let (_, _, file) = file_of(DataType::STRING, &values);
    for index in 0..file.len() {
        let mut damaged = file.clone();
        damaged[index] ^= 0x10;
        assert!(Segment::in_memory(damaged).is_err(), "byte {index}");
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (_, _, mut file) = file_of(DataType::Int, &[Value::Int(1)]);
    file[4] = 9;
    let error = Segment::in_memory(file).err().unwrap();
    assert_eq!(error.kind, ErrorKind::Unsupported);
    assert!(error.message.contains("format version 9"), "{error}");
}

#[test]
fn a_file_larger_than_the_cache_is_read_within_its_bound() {
    let rng = &mut StdRng::seed_from_u64(1);
    let values: Vec<_> = (0..6 * PAGE_ROWS).map(|_| Value::Int(rng.random::<u8>().into())).collect();
    let (column, array, file) = file_of(DataType::Int, &values);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("segment");
    DiskFileSystem.create(&path).unwrap().write_at(0, &file).unwrap();
    let capacity = file.len() as u64 / 2;
    let cache = BlockCache::new(capacity);
    let segment = Segment::open(Arc::new(DiskFileSystem), path, cache.clone()).unwrap();
    assert_eq!(&segment.take(&column, &(0..segment.rows()).collect::<Vec<_>>()).unwrap(), &array);
    assert!((1..=capacity).contains(&cache.used_bytes()));
    drop(segment);
    assert_eq!(cache.used_bytes(), 0);
}

#[test]
fn compressed_text_of_any_bytes_round_trips() {
    for seed in 0..12 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let word = |rng: &mut StdRng| Vec::from_iter((0..rng.random_range(1..12)).map(|_| rng.random::<u8>() & 0x83));
        let words = Vec::from_iter((0..40).map(|_| word(rng)));
        let mut value = |_| {
            let mut bytes: Vec<u8> = (0..6).flat_map(|_| words.choose(rng).unwrap().clone()).collect();
            bytes.push(rng.random());
            Value::Bytes(bytes)
        };
        let values = Vec::from_iter((0..3000 + 500 * seed).map(&mut value));
        let (column, array, file) = file_of(DataType::Varbinary(999), &values);
        assert!(file.len() < 25 * values.len(), "seed {seed}: {} bytes", file.len());
        assert_eq!(&Segment::in_memory(file).unwrap().read(&column).unwrap(), &array, "seed {seed}");
    }
}
