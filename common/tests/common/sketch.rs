//! Sketches: their bytes follow from their items alone, their errors are bounded, and damage is an error.

use std::collections::BTreeSet;

use rand::prelude::*;
use staffa_common::DataType::{self, Bitmap, Hll, Percentile};
use staffa_common::ErrorKind;
use staffa_common::sketch::{Union, bitmap, hll, percentile, union, write_item};

const TYPES: [DataType; 3] = [Bitmap, Hll, Percentile];

fn union_of(data_type: DataType, items: &[u64]) -> Union {
    let mut union = Union::Null;
    items.iter().for_each(|&item| union.insert(data_type, item));
    union
}

fn stored(data_type: DataType, mut union: Union) -> Vec<u8> {
    let mut bytes = Vec::new();
    union.write(data_type, &mut bytes);
    bytes
}

fn sketch(data_type: DataType, items: &[u64]) -> Vec<u8> {
    stored(data_type, union_of(data_type, items))
}

/// Sparse, dense and consecutive values, in counts on both sides of where a form changes.
fn random_items(data_type: DataType, random: &mut StdRng) -> Vec<u64> {
    let count = *[0, 1, 2, 3, 70, 128, 129, 700, 2048, 2049, 4096, 4097, 9000].choose(random).unwrap();
    let span = *[1, 5, 300, 5000, 70_000, 1 << 22, 1 << 40].choose(random).unwrap();
    let start = *[0, 65_000, (1 << 32) - 900, u64::MAX - (1 << 40)].choose(random).unwrap();
    let is_consecutive = random.random_bool(0.3);
    let item = |index: u64| {
        let offset = if is_consecutive { index } else { random.random_range(0..span) };
        match data_type {
            Bitmap if start > 1 << 40 => u64::MAX - offset,
            Bitmap => start + offset,
            Hll => hll::hash_integer(offset.into()),
            _ => percentile::item((offset as f64 - 100.0) / 7.0).unwrap(),
        }
    };
    (0..count).map(item).collect()
}

/// Cuts the items at random, and joins the parts both stored and unstored.
fn in_random_groups(data_type: DataType, items: &[u64], depth: u32, random: &mut StdRng) -> Union {
    if depth == 0 {
        return union_of(data_type, items);
    }
    let (left, right) = items.split_at(random.random_range(0..=items.len()));
    let [mut left, right] = [left, right].map(|part| in_random_groups(data_type, part, depth - 1, random));
    if random.random() {
        left.absorb(data_type, &right);
    } else {
        left.merge(data_type, &stored(data_type, right)).unwrap();
    }
    left
}

#[test]
fn the_order_and_grouping_of_unions_never_show() {
    let mut random = StdRng::seed_from_u64(1);
    for (round, data_type) in (0..180).zip(TYPES.into_iter().cycle()) {
        let mut items = random_items(data_type, &mut random);
        if random.random() {
            items.extend(random_items(data_type, &mut random));
        }
        let whole = sketch(data_type, &items);
        items.shuffle(&mut random);
        let regrouped = stored(data_type, in_random_groups(data_type, &items, 3, &mut random));
        assert!(regrouped == whole, "round {round}: a {data_type} of {} items", items.len());
        assert!(union(data_type, [&whole[..]].into_iter()).unwrap() == whole, "round {round}");
        if data_type == Bitmap {
            let (set, members) = (bitmap::read(&whole).unwrap(), BTreeSet::from_iter(items));
            assert!(set.iter().eq(members.iter().copied()), "round {round}");
            assert_eq!(bitmap::count(&whole).unwrap(), members.len() as u64);
        }
    }
}

#[test]
fn a_sketch_of_one_item_fits_inside_a_view() {
    for data_type in TYPES {
        let mut bytes = Vec::new();
        write_item(data_type, Some(u64::MAX - 1), &mut bytes);
        assert!(bytes.len() <= 12);
        assert_eq!(bytes, sketch(data_type, &[u64::MAX - 1]));
    }
}

/// Stored sketches must mean the same to every later binary.
#[test]
fn hashes_and_layouts_are_fixed() {
    assert_eq!(sketch(Bitmap, &[300, 5, 5]), [1, 5, 0xa7, 2]);
    assert_eq!(sketch(Percentile, &[1f64.to_bits()]), [5, 0, 0, 0, 0, 0, 0, 0xf0, 0x3f]);
    assert_eq!(hll::hash_bytes(b"hello"), 10_760_762_337_991_515_389);
    assert_eq!(hll::hash_bytes(b"-12"), hll::hash_integer(-12));
    let spellings = ["12", "012", "+12", "12 ", "0", "-0"].map(|text| hll::hash_bytes(text.as_bytes()));
    assert_eq!(BTreeSet::from(spellings).len(), spellings.len());
}

#[test]
fn distinct_counts_are_exact_while_small_and_then_close() {
    let (mut union, mut next_check) = (Union::Null, 1);
    for count in 1..=1_000_000u64 {
        union.insert(Hll, hll::hash_integer(count.into()));
        if count == next_check || count == hll::MAX_EXACT as u64 {
            next_check = count + count / 4 + 1;
            let error = hll::count(&stored(Hll, union.clone())).unwrap().abs_diff(count);
            assert!(error <= if count <= hll::MAX_EXACT as u64 { 0 } else { count / 40 }, "{error} in {count}");
        }
    }
}

fn quantile(values: &[f64], fraction: f64) -> Option<f64> {
    let items: Vec<u64> = values.iter().copied().filter_map(percentile::item).collect();
    percentile::quantile(&sketch(Percentile, &items), fraction).unwrap()
}

#[test]
fn small_percentiles_interpolate_between_the_middles_of_values() {
    let found = [0.0, 0.1, 0.25, 0.5, 0.625, 1.0].map(|fraction| quantile(&[4.0, -1.0, 2.0, 3.0], fraction).unwrap());
    assert_eq!(found, [-1.0, -1.0, 0.5, 2.5, 3.0, 4.0]);
    assert_eq!(quantile(&[f64::NAN, f64::INFINITY], 0.5), None);
    assert_eq!(quantile(&[0.0, -0.0, 0.0], 0.5), Some(0.0));
}

#[test]
fn large_percentiles_are_close_and_their_extremes_exact() {
    let mut random = StdRng::seed_from_u64(2);
    // Values over this many powers of two, and the relative error that the manual gives for them.
    for (octaves, bound) in [(1.0, 0.0005), (16.0, 0.004), (64.0, 0.016), (1000.0, 0.25)] {
        let mut values: Vec<f64> = (0..50_000).map(|_| random.random_range(0.0..octaves)).map(f64::exp2).collect();
        let sketch = sketch(Percentile, &values.iter().map(|value| value.to_bits()).collect::<Vec<_>>());
        values.sort_by(f64::total_cmp);
        for place in [1, 500, 12_345, 25_000, 49_500, 49_998] {
            let found = percentile::quantile(&sketch, (place as f64 + 0.5) / 50_000.0).unwrap().unwrap();
            assert!((found / values[place] - 1.0).abs() <= bound, "{found} for {} in {octaves}", values[place]);
        }
        assert_eq!(
            [0.0, 1.0].map(|end| percentile::quantile(&sketch, end).unwrap().unwrap()),
            [values[0], values[49_999]]
        );
    }
}

#[test]
fn percentiles_of_every_magnitude_stay_finite() {
    let mut random = StdRng::seed_from_u64(3);
    let values: Vec<f64> = (0..40_000).map(|_| f64::from_bits(random.random())).chain([f64::MAX, f64::MIN]).collect();
    let found = [0.0, 0.0001, 0.3, 0.7, 0.9999, 1.0].map(|fraction| quantile(&values, fraction).unwrap());
    assert!(found.is_sorted() && found.iter().all(|value| value.is_finite()), "{found:?}");
}

#[test]
fn damaged_bytes_are_an_error_or_a_sketch_but_never_a_panic() {
    let (mut random, mut errors) = (StdRng::seed_from_u64(4), 0);
    for data_type in TYPES.into_iter().cycle().take(60) {
        let whole = sketch(data_type, &random_items(data_type, &mut random));
        for _ in 0..20 {
            let mut bytes = whole.clone();
            let place = random.random_range(0..bytes.len().min(40));
            bytes[place] = random.random();
            if random.random() {
                bytes.truncate(random.random_range(0..=bytes.len()));
            }
            errors += usize::from(union(data_type, [&bytes[..], &whole].into_iter()).is_err());
            let _ =
                (bitmap::read(&bytes), bitmap::count(&bytes), hll::count(&bytes), percentile::quantile(&bytes, 0.5));
        }
    }
    assert!(errors > 200, "{errors}");
}

#[test]
fn another_type_or_a_newer_form_is_refused() {
    let refusal = |bytes: &[u8]| union(Bitmap, [bytes].into_iter()).unwrap_err();
    assert_eq!(refusal(&sketch(Hll, &[1, 2])).kind, ErrorKind::Corrupt);
    assert_eq!(refusal(&[7]).message, "a BITMAP has format 7, and this binary reads formats up to 6");
}
