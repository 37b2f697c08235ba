//! The quick readers of integers, regular CSV and flat JSON objects, against the plain ones.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use staffa_common::DataType;
use staffa_common::text::{format_value, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_load::csv::Dialect;
use staffa_load::{Format, ReadOptions};

use crate::{commas, csv_in, load_once, table};

const NUMBER: &str = r"-?[0-9]{1,19}|-?[0-9]{1,3}|-?[0-9]{1,6}\.[0-9]{0,4}|[-+0-9.e:/x]{1,9}";
const STRING: &str = r#""([a-z}{é ,]|\\n|\\"|\\\\|\t|[a-z]{20}){0,20}""#;
const FIELD: &str = r#"[a-zé\r]{0,16}|\\N|"([a-z,\r\né]|""){0,16}""#;

fn json_value() -> impl Strategy<Value = String> {
    prop_oneof![4 => NUMBER, 4 => STRING, 1 => r#"null|true|false|nul|nulls|\[1\]|\{"a":1\}"#]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn numbers_read_as_they_do_alone(texts in prop::collection::vec(NUMBER, 1..40)) {
        for data_type in [DataType::TinyInt, DataType::Int, DataType::BigInt, DataType::Decimal { precision: 7, scale: 2 }] {
            let alone = texts.iter().filter_map(|text| parse_value(text.as_bytes(), data_type, TimeZone::UTC).ok());
            let loaded = load_once(texts.join("\n").as_bytes(), &table(&[("n", data_type)]), commas()).unwrap();
            prop_assert_eq!(loaded.rows, Vec::from_iter(alone.map(|value| format_value(&value, data_type))));
        }
    }

    #[test]
    fn regular_csv_reads_as_any_other(
        rows in prop::collection::vec((FIELD, FIELD, FIELD, "\r?\n"), 1..30),
        fault in prop::option::weighted(0.3, (any::<prop::sample::Index>(), r#"[",\r\nx]"#)),
        chunk_bytes in 64..600usize,
    ) {
        let mut text = rows.iter().map(|(a, b, c, end)| format!("{a},{b},{c}{end}")).collect::<String>().into_bytes();
        fault.into_iter().for_each(|(at, byte)| text.insert(at.index(text.len()), byte.as_bytes()[0]));
        let schema = table(&[("a", DataType::STRING), ("b", DataType::Varchar(17)), ("c", DataType::STRING)]);
        // An escape byte that the text lacks changes nothing but the path.
        let plain = load_once(&text, &schema, csv_in(Dialect { escape: Some(b'~'), ..Dialect::new(b",") }));
        prop_assert_eq!(load_once(&text, &schema, ReadOptions { chunk_bytes, ..commas() }), plain);
    }

    #[test]
    fn text_reads_as_it_was_written(texts in prop::collection::vec("[a-zé€]{1,15}", 1..40)) {
        let loaded = load_once(texts.join("\n").as_bytes(), &table(&[("t", DataType::STRING)]), commas()).unwrap();
        prop_assert_eq!(loaded.rows, texts);
    }

    #[test]
    fn an_object_reads_the_same_after_one_like_it(values in prop::collection::vec([json_value(), json_value(), json_value()], 1..20)) {
        let schema = table(&[("a", DataType::STRING), ("a_key_that_is_longer_than_one_block", DataType::Json)]);
        let read = |text: String, by_line| load_once(text.as_bytes(), &schema, ReadOptions::new(Format::Json { by_line })).unwrap().rows;
        let object = |[a, b, c]: &[String; 3]| format!(r#"{{"a": {a},"other":{b}, "a_key_that_is_longer_than_one_block":{c} }}"#);
        let objects = Vec::from_iter(values.iter().map(object));
        // The first object of a load has none before it, and so takes the plain way.
        let alone = Vec::from_iter(objects.iter().flat_map(|object| read(object.clone(), true)));
        prop_assert_eq!(&read(objects.join("\n"), true), &alone);
        prop_assert_eq!(&read(format!("[{}]", objects.join(",")), false), &alone);
    }
}
