//! Sorting and hashing whole arrays agrees with doing so a value at a time, for keys of any types and width.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use staffa_common::fs::FaultyFileSystem;
use staffa_common::manifest::Step;
use staffa_common::partition::bucket_hash;
use staffa_common::rows::hash_rows;
use staffa_common::value::array_of;
use staffa_common::{DataType, Value};

use crate::node::{file, manifest, open, schema, tablet};

const TYPES: [DataType; 11] = [
    DataType::Boolean,
    DataType::TinyInt,
    DataType::BigInt,
    DataType::LargeInt,
    DataType::Decimal { precision: 38, scale: 3 },
    DataType::Date,
    DataType::DateTime,
    DataType::Float,
    DataType::Double,
    DataType::STRING,
    DataType::Varbinary(100),
];

fn random_value(data_type: DataType, random: &mut StdRng) -> Value {
    if let Some((least, greatest)) = data_type.integer_range() {
        let any = random.random_range(least..=greatest);
        return Value::Int(*[least, greatest, 0, 1, any].choose(random).unwrap());
    }
    if data_type.is_float() {
        return Value::Float(*[f64::NEG_INFINITY, -2.5, 0.0, 0.125, 1e9].choose(random).unwrap());
    }
    Value::text(*["", "\0", "a", "a\0", "one long prefix", "one long prefix, and more", "é"].choose(random).unwrap())
}

#[tokio::test]
async fn any_sort_key_sorts_stably() {
    let storage = open(&FaultyFileSystem::new()).unwrap();
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let width = random.random_range(1..6);
        let mut types: Vec<_> = (0..width).map(|_| *TYPES.choose(&mut random).unwrap()).collect();
        let (count, null_odds) = (random.random_range(1..300), *[0.0, 0.2, 0.9].choose(&mut random).unwrap());
        let mut value =
            |&data_type| if random.random_bool(null_odds) { Value::Null } else { random_value(data_type, &mut random) };
        let mut rows: Vec<Vec<_>> =
            (0..count).map(|row| types.iter().map(&mut value).chain([Value::Int(row)]).collect()).collect();
        types.push(DataType::Int);

        let schema = schema(&types, width);
        let columns =
            types.iter().enumerate().map(|(place, &data_type)| array_of(data_type, rows.iter().map(|row| &row[place])));
        let meta = storage.stage_segment(schema.clone(), file(seed), tablet(&schema, columns.collect())).await.unwrap();
        let view = storage.view(&manifest(Step::Segment(meta)), &schema).unwrap();
        let columns: Vec<_> = schema.columns.iter().map(|column| view.parts[0].segment.read(column).unwrap()).collect();
        let read = |row| columns.iter().map(|array| Value::from_array(array, row)).collect::<Vec<_>>();
        // The last column is the row's number, so sorting whole rows is a stable sort.
        rows.sort();
        assert_eq!((0..rows.len()).map(read).collect::<Vec<_>>(), rows, "seed {seed}");
    }
}

#[test]
fn whole_arrays_hash_as_their_values_do() {
    let mut random = StdRng::seed_from_u64(0);
    let mut row = |_| {
        TYPES
            .map(|data_type| if random.random_ratio(1, 4) { Value::Null } else { random_value(data_type, &mut random) })
    };
    let rows: Vec<_> = (0..100).map(&mut row).collect();
    let columns: Vec<_> =
        (0..TYPES.len()).map(|place| array_of(TYPES[place], rows.iter().map(|row| &row[place]))).collect();
    assert_eq!(hash_rows(0, &columns), rows.iter().map(|row| row.iter().fold(0, bucket_hash)).collect::<Vec<_>>());
}
