//! Reading and writing values as text.

use chrono::{Datelike, NaiveDate};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use staffa_common::DataType::{self, *};
use staffa_common::Value;
use staffa_common::text::{ColumnText, civil_from_days, days_from_civil, format_value, parse_value};
use staffa_common::time_zone::TimeZone;

const MONEY: DataType = Decimal { precision: 5, scale: 2 };

/// The text of the value that was read, or the reason for refusing it.
fn read(text: &str, data_type: DataType, zone: TimeZone) -> String {
    parse_value(text.as_bytes(), data_type, zone)
        .map_or_else(|error| error.message, |value| format_value(&value, data_type))
}

fn check(data_type: DataType, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(read(text, data_type, TimeZone::UTC), *expected, "{text:?} as {data_type}");
    }
}

fn check_malformed(data_type: DataType, texts: &[&str]) {
    for text in texts {
        check(data_type, &[(text, &format!("is not a valid {data_type}"))]);
    }
}

#[test]
fn integers_are_exact() {
    check(
        Int,
        &[
            (" +5\t", "5"),
            ("-0", "0"),
            ("1e3", "1000"),
            ("3.0", "3"),
            ("3.", "3"),
            ("1500e-2", "15"),
            ("0e999999999999999999999", "0"),
        ],
    );
    check(
        Int,
        &[("000000000000000000000000000000000000000000007", "7"), ("3.7", "has a fraction, which INT cannot hold")],
    );
    check(
        TinyInt,
        &[("-128", "-128"), ("128", "is out of range for TINYINT"), ("1e99", "is out of range for TINYINT")],
    );
    check(
        LargeInt,
        &[
            (&i128::MIN.to_string(), &i128::MIN.to_string()),
            (&i128::MIN.to_string()[1..], "is out of range for LARGEINT"),
        ],
    );
    check(Boolean, &[("TRUE", "1"), (" false", "0"), ("1", "1"), ("2", "is out of range for BOOLEAN")]);
    check_malformed(Int, &["", " ", "-", ".", "1 2", "1,000", "1e", "e1", "--1", "1.2.3", "0x10", "12a", "true"]);
}

#[test]
fn decimals_round_half_away_from_zero() {
    check(
        MONEY,
        &[
            ("1", "1.00"),
            (".5", "0.50"),
            ("1.005", "1.01"),
            ("-1.005", "-1.01"),
            ("1.00499", "1.00"),
            ("-0.001", "0.00"),
        ],
    );
    check(
        MONEY,
        &[("5e-3", "0.01"), ("5e-4", "0.00"), ("999.994", "999.99"), ("999.995", "is out of range for DECIMAL(5,2)")],
    );
}

#[test]
fn floats_print_their_shortest_form() {
    check(
        Double,
        &[("2.50", "2.5"), ("3", "3"), ("1e15", "1000000000000000"), ("1e20", "1e+20"), ("-1.5e-7", "-1.5e-07")],
    );
    check(Float, &[("0.1", "0.1"), ("1e39", "is out of range for FLOAT")]);
    check_malformed(Double, &["", "nan", "inf", "1,5"]);
}

#[test]
fn dates_have_several_spellings() {
    for text in ["2024-01-02", " 2024/1/2 ", "2024.01.2", "20240102", "2024-01-02 00:00:00", "2024-01-02T00:00:00.000Z"]
    {
        check(Date, &[(text, "2024-01-02")]);
    }
    for text in [
        "2024-01-02T03:04:05",
        "2024/1/2  3:4:5",
        "20240102030405",
        "20240102T030405Z",
        "2024-01-02 08:34:05 +05:30",
        "2024-01-01 19:04:05-08",
    ] {
        check(DateTime, &[(text, "2024-01-02 03:04:05")]);
    }
    check(Date, &[("0000-01-01", "0000-01-01"), ("2024-01-02 00:00:01", "has a time of day, which DATE cannot hold")]);
    check(
        DateTime,
        &[("1969-12-31 23:59:59.5", "1969-12-31 23:59:59.500000"), ("2024-01-02 3:04", "2024-01-02 03:04:00")],
    );
    check(
        DateTime,
        &[
            ("9999-12-31 23:59:59.999999999", "9999-12-31 23:59:59.999999"),
            ("9999-12-31 23:00:00-02:00", "is out of range for DATETIME"),
        ],
    );
    check_malformed(
        DateTime,
        &[
            "",
            "2023-02-29",
            "0000-00-00",
            "24-01-02",
            "1/2/2024",
            "2024-01/02",
            "202401021",
            "2024-01-02 24:00:00",
            "2024-01-02 03:04:05 PM",
            "2024-01-02x",
        ],
    );
    assert_eq!(read("2024-01-02T20:00:00Z", DateTime, "+08:00".parse().unwrap()), "2024-01-03 04:00:00");
}

#[test]
fn text_is_checked_for_length_and_form() {
    check(Varchar(3), &[(" ö", " ö"), ("öö", "is too long for VARCHAR(3), whose length counts bytes")]);
    check(
        Json,
        &[("[1, {}]", "[1, {}]"), ("[1,", "is not a valid JSON"), (&"[".repeat(100_000), "is not a valid JSON")],
    );
    assert_eq!(parse_value(b"\xff", Varchar(3), TimeZone::UTC).unwrap_err().message, "is not valid UTF-8");
    assert_eq!(parse_value(b"\xff", Varbinary(3), TimeZone::UTC), Ok(Value::Bytes(vec![0xff])));
}

#[test]
fn the_calendar_agrees_with_chrono_on_every_day() {
    for date in NaiveDate::from_ymd_opt(0, 1, 1).unwrap().iter_days().take_while(|date| date.year() <= 9999) {
        let days = date.to_epoch_days();
        assert_eq!(civil_from_days(days), (date.year(), date.month(), date.day()));
        assert_eq!(days_from_civil(date.year(), date.month(), date.day()), Some(days));
    }
}

fn reads_back(value: Value, data_type: DataType) {
    let mut text = Vec::new();
    ColumnText::new(&value.repeat(data_type, 1), data_type).write(0, &mut text);
    assert_eq!(format_value(&value, data_type).as_bytes(), text);
    assert_eq!(parse_value(&text, data_type, TimeZone::UTC), Ok(value));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_written_reads_back(bits: i128, shift in 0..127u32, scale in 0..=38u8, float: f64) {
        for data_type in [Boolean, TinyInt, SmallInt, Int, BigInt, LargeInt, Decimal { precision: 38, scale }, Date, DateTime] {
            let (least, greatest) = data_type.integer_range().unwrap();
            reads_back(Value::Int((bits >> shift).clamp(least, greatest)), data_type);
        }
        reads_back(Value::Float(float), Double);
    }

    #[test]
    fn odd_text_is_read_as_the_standard_library_reads_it(text in "[-+]?[0-9]{0,6}[.]?[0-9]{0,4}(e[-+]?[0-9]?)?") {
        let ours = read(&text, Decimal { precision: 38, scale: 20 }, TimeZone::UTC);
        assert_eq!(ours.parse::<f64>().ok(), text.parse::<f64>().ok());
    }
}
