//! What holds for every function and for whole batches.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::datatypes::{Float64Type, Int64Type};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use staffa_common::text::check_range;
use staffa_common::{DataType, ErrorKind, Value};
use staffa_functions::{Argument, Bound, functions, lookup};

use crate::cases::{UTC, evaluate, literal};

fn bind(name: &str, arguments: &[Argument]) -> Bound {
    lookup(name).unwrap().bind(arguments, &UTC).unwrap()
}

fn column(data_type: DataType) -> Argument {
    Argument { data_type, constant: None }
}

fn bigints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringViewArray::from(values.to_vec()))
}

#[test]
fn no_two_functions_share_a_name() {
    let mut seen = HashSet::new();
    assert_eq!(functions().flat_map(|function| function.names).find(|name| !seen.insert(**name)), None);
    assert_eq!(lookup("substr").unwrap().name, "substring");
}

#[test]
fn every_function_takes_nulls() {
    // These give an empty sketch, or count one.
    let reads_null_as_empty =
        |name: &str| ["_hash", "_hash64", "_count", "_cardinality"].iter().any(|end| name.ends_with(end));
    for function in functions().filter(|function| !reads_null_as_empty(function.name)) {
        for count in function.arity.clone().take(3).filter(|&count| count > 0) {
            let (result, _) = evaluate(function.name, &vec![literal("NULL"); count], None, &UTC).unwrap();
            assert_eq!(result.logical_null_count(), 3, "{}", function.name);
        }
    }
}

#[test]
fn extreme_arguments_give_an_error_or_a_value_of_the_right_type() {
    let extremes =
        "NULL 0 -1 2 38 -128 9223372036854775807 -9223372036854775808 BOOLEAN'1' 0.5 1e308 -1e-308 FLOAT'3e38'
        170141183460469231731687303715884105727 -170141183460469231731687303715884105728 DECIMAL(38,38)'-0.9'
        DECIMAL(38,0)'-99999999999999999999999999999999999999' DATE'0000-01-01' DATETIME'9999-12-31T23:59:59.999999'
        '' 'ö' 'week' 'year' '%x%v%W%j%' '+14:00' '$[0]' 'größer-als-zwölf-bytes' JSON'[{}]' BINARY'ab'";
    let extremes: Vec<_> = extremes.split_whitespace().map(literal).collect();
    let mut random = StdRng::seed_from_u64(7);
    for function in functions() {
        let (least, most) = (*function.arity.start(), *function.arity.end().min(&4));
        for _ in 0..100 * most.pow(2) {
            let count = random.random_range(least..=most);
            let arguments: Vec<_> = (0..count).map(|_| extremes.choose(&mut random).unwrap().clone()).collect();
            match evaluate(function.name, &arguments, Some(random.random_range(0..=count)), &UTC) {
                Err(error) => assert_ne!(error.kind, ErrorKind::Internal),
                Ok((result, data_type)) => {
                    let fits = Value::from_array(&result, 0)
                        .as_int()
                        .is_none_or(|value| check_range(value, data_type).is_ok());
                    assert!(fits, "{}{arguments:?}", function.name);
                }
            }
        }
    }
}

#[test]
fn a_null_slot_raises_no_error_whatever_it_holds() {
    let hidden: ArrayRef = Arc::new(Int64Array::new(vec![i64::MAX, 1].into(), Some(vec![false, true].into())));
    let sums =
        bind("add", &[column(DataType::BigInt), column(DataType::BigInt)]).call(&[hidden.clone(), bigints(&[1, 1])], 2);
    assert_eq!(sums.unwrap().as_primitive::<Int64Type>(), &Int64Array::from(vec![None, Some(2)]));
    let spaces = bind("space", &[column(DataType::BigInt)]).call(&[hidden], 2).unwrap();
    assert_eq!(spaces.as_string_view(), &StringViewArray::from(vec![None, Some(" ")]));
}

#[test]
fn patterns_may_differ_from_row_to_row() {
    let bound = bind("regexp_extract", &vec![column(DataType::STRING); 2]);
    let found = bound.call(&[texts(&["ab12"]), texts(&["([a-z]+)", "([a-z]+)", r"(\d+)"])], 3).unwrap();
    assert_eq!(&found, &texts(&["ab", "ab", "12"]));
}

#[test]
fn substrings_share_the_buffers_of_their_input() {
    let input =
        texts(&["skipped by the slice", "the first of two long texts", "the second of two long texts"]).slice(1, 2);
    let bound = bind("substring", &[column(DataType::STRING), column(DataType::BigInt)]);
    let result = bound.call(&[input.clone(), bigints(&[5])], 2).unwrap();
    assert_eq!(&result, &texts(&["first of two long texts", "second of two long texts"]));
    assert_eq!(result.as_string_view().data_buffers()[0].as_ptr(), input.as_string_view().data_buffers()[0].as_ptr());
}

#[test]
fn a_batch_cannot_grow_without_bound() {
    let error = bind("space", &[column(DataType::BigInt)]).call(&[bigints(&[1 << 20; 8192])], 8192).unwrap_err();
    assert_eq!(error.kind, ErrorKind::LimitExceeded);
}

#[test]
fn replacing_by_empty_groups_cannot_run_for_ever() {
    let arguments =
        [texts(&[&"a".repeat(1 << 20)]), texts(&["a()"]), texts(&[&format!(r"\1{}", r"\9".repeat(1 << 18))])];
    let error = bind("regexp_replace", &vec![column(DataType::STRING); 3]).call(&arguments, 1).unwrap_err();
    assert_eq!(error.kind, ErrorKind::LimitExceeded);
}

#[test]
fn volatile_functions_differ_in_each_row_and_a_seed_repeats() {
    let draw = |bound: &Bound, arguments: &[ArrayRef], rows| {
        bound.call(arguments, rows).unwrap().as_primitive::<Float64Type>().values().to_vec()
    };
    let unseeded = draw(&bind("rand", &[]), &[], 100);
    assert!(unseeded.iter().all(|number| (0.0..1.0).contains(number)) && unseeded[0] != unseeded[1]);

    let (seed, seeded) = ([bigints(&[42])], || bind("rand", &[literal("BIGINT'42'")]));
    let (whole, in_parts) = (draw(&seeded(), &seed, 4), seeded());
    assert_eq!(whole, [draw(&in_parts, &seed, 1), draw(&in_parts, &seed, 3)].concat());
    assert_ne!(whole[0], whole[1]);

    let ids = bind("uuid", &[]).call(&[], 2).unwrap();
    assert_eq!(ids.as_string_view().value(0).len(), 36);
    assert_ne!(ids.as_string_view().value(0), ids.as_string_view().value(1));
}
