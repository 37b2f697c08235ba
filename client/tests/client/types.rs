//! Inferred types, and the spellings of numbers and dates.

use staffa_client::file::infer_columns;
use staffa_client::{DateOrder, DecimalMark, ReadingOptions};

use crate::{assert_mentions, load, load_new, refusal, survey};

/// A file whose second column holds `values`.
fn file_of(values: &[&str]) -> String {
    values.iter().fold("id,x\n".to_owned(), |file, value| file + &format!("1,\"{value}\"\n"))
}

#[track_caller]
fn assert_column(values: &[&str], type_name: &str, expected: &[&str]) {
    let loaded = load_new(file_of(values));
    let stored: Vec<_> = loaded.rows.iter().map(|row| &row[2..]).collect();
    assert_eq!((loaded.table[1].type_name().as_str(), stored.as_slice()), (type_name, expected));
}

#[test]
fn numbers_get_a_type_that_keeps_every_digit() {
    let unchanged: [(&[&str], &str); 8] = [
        (&["0", "-9223372036854775808"], "BIGINT"),
        (&["1", "9223372036854775808"], "LARGEINT"),
        (&["1", "170141183460469231731687303715884105728"], "STRING"),
        (&["0.10", "-1234567.89"], "DECIMAL(18,2)"),
        (&["1.234", "5.678"], "DECIMAL(18,3)"),
        (&["12345678901234567890.12"], "DECIMAL(38,2)"),
        (&["10.357019999999999", "8.05546"], "DOUBLE"),
        (&["0.123456789012345678901"], "DECIMAL(38,21)"),
    ];
    for (values, type_name) in unchanged {
        assert_column(values, type_name, values);
    }
    assert_column(&["1", "", "2.5e-2"], "DECIMAL(18,3)", &["1.000", "NULL", "0.025"]);
    assert_column(&["1,234,567", "1,234", "1'000"], "BIGINT", &["1234567", "1234", "1000"]);
    assert_column(&["1\u{a0}234,5", "1,234", "2,5-"], "DECIMAL(18,3)", &["1234.500", "1.234", "-2.500"]);
    assert_column(&["1012.3", "1e3"], "DECIMAL(18,1)", &["1012.3", "1000.0"]);
    assert_column(&["TRUE", "false"], "BOOLEAN", &["1", "0"]);
    assert_eq!(load_new(file_of(&["1.5e-300", "2e+300"])).table[1].type_name(), "DOUBLE");
}

#[test]
fn codes_stay_text() {
    for values in [
        &["12", "00123"][..],
        &["+15551234567"],
        &["12E3", "14"],
        &["192.168.100.200"],
        &["555 123 456"],
        &["1.2.10", "1.3.11"],
        &["(1)"],
        &[""],
    ] {
        assert_column(values, "STRING", values);
    }
    let options = ReadingOptions { text: vec!["X".to_owned()], ..ReadingOptions::default() };
    assert_eq!(load(file_of(&["1.10", "1.2"]), None, &options).unwrap().rows, ["1|1.10", "1|1.2"]);
}

#[test]
fn the_last_value_of_a_long_file_counts() {
    let file = format!("a,b,c,d\n{}2.5,x7,007,2024-01-02 03:04:05\n", "1,1,1,2024-01-02\n".repeat(70_000));
    let loaded = load_new(file);
    assert_eq!(loaded.columns(), "a DECIMAL(18,1), b STRING, c STRING, d DATETIME");
    assert_mentions(&loaded.notes, &["line 70002, column `b`: value 'x7' is not a number"]);
    assert!(loaded.is_verbatim);
}

#[test]
fn null_text_is_used_only_when_named() {
    let file = "n,code\n1,NA\nNA,\"NA\"\n3,b";
    assert_mentions(&load_new(file).notes, &["line 3, column `n`", "--null 'NA'"]);
    let options = ReadingOptions { null: Some("NA".to_owned()), ..ReadingOptions::default() };
    let loaded = load(file, None, &options).unwrap();
    assert_eq!(
        (loaded.columns().as_str(), loaded.rows.join(" ").as_str()),
        ("n BIGINT, code STRING", "1|NULL NULL|NA 3|b")
    );
    assert_mentions(&refusal(file, Some(&loaded.table)), &["line 3, column `n`", "--null 'NA'"]);
    assert_eq!(load("\"n\",\"code\"\n\"1\",\"NA\"", None, &options).unwrap().rows, ["1|NULL"]);
}

#[test]
fn dates_in_other_spellings() {
    assert_column(&["01.02.2024", "13.02.2024"], "DATE", &["2024-02-01", "2024-02-13"]);
    assert_column(&["05/05/2024"], "DATE", &["2024-05-05"]);
    assert_column(&["1-FEB-2024", "Sept 3 2024", "2024-03-04"], "DATE", &["2024-02-01", "2024-09-03", "2024-03-04"]);
    assert_column(
        &["1/2/2024 12:05 AM", "1/13/2024 1:02:03 pm"],
        "DATETIME",
        &["2024-01-02 00:05:00", "2024-01-13 13:02:03"],
    );
    assert_column(
        &["2013-01-01T10:00:00Z", "31/01/2013 10:00+02:00"],
        "DATETIME",
        &["2013-01-01 10:00:00", "2013-01-31 08:00:00"],
    );
    for values in [&["2024-01-01", "2024-02-30"][..], &["2024-01-01 00:00:00.123456789"], &["13/01/2024", "01/13/2024"]]
    {
        assert_column(values, "STRING", values);
    }
}

#[test]
fn an_ambiguous_value_is_refused_until_something_settles_it() {
    let (dates, none) = (file_of(&["01/01/2024", "01/02/2024"]), ReadingOptions::default);
    assert_mentions(
        &refusal(&dates, None),
        &["line 3, column `x`: value '01/02/2024'", "--date-order dmy or --date-order mdy"],
    );
    let in_order = |order| ReadingOptions { date_order: Some(order), ..none() };
    assert_eq!(load(&dates, None, &in_order(DateOrder::Mdy)).unwrap().rows[1], "1|2024-01-02");
    assert_eq!(load(file_of(&["01/02/69"]), None, &in_order(DateOrder::Dmy)).unwrap().rows, ["1|2069-02-01"]);
    assert_eq!(load_new("a,b\n01/02/2024,13/02/2024").rows, ["2024-02-01|2024-02-13"]);

    assert_mentions(
        &refusal(file_of(&["12", "1,234"]), None),
        &["line 3", "'1,234'", "--decimal-mark point or --decimal-mark comma"],
    );
    assert_mentions(&refusal("a;b\nx;1.234", None), &["line 2", "'1.234'", "--decimal-mark"]);
    let comma = ReadingOptions { decimal_mark: Some(DecimalMark::Comma), ..none() };
    assert_eq!(load("a;b\nx;1.234", None, &comma).unwrap().rows, ["x|1234"]);
    assert_eq!(load_new("a;b\n0,5;1.234").rows, ["0.5|1234"]);

    let table = load_new("n,day\n1,2024-01-01").table;
    assert_mentions(&refusal("n\tday\n1.000\t2024-01-01", Some(&table)), &["'1.000'", "--decimal-mark"]);
    assert_mentions(&refusal("n,day\n1,31/01/24", Some(&table)), &["'31/01/24'", "--date-order"]);
    assert_mentions(&refusal("n,day\n1,31/01/2024\n2,soon", Some(&table)), &["line 3, column `day`: value 'soon'"]);
    assert_mentions(&refusal("n,day\n1,45293", Some(&table)), &["line 2, column `day`: value '45293'"]);
}

#[test]
fn json_types_come_from_the_values() {
    let loaded =
        load_new(r#"{"zip":"123","n":1,"ok":true,"tags":[1],"mixed":1} {"n":1e2,"tags":"a","mixed":"b","late":null}"#);
    assert_eq!(loaded.columns(), "zip STRING, n BIGINT, ok BOOLEAN, tags JSON, mixed STRING, late STRING");
    assert_eq!(loaded.rows, ["123|1|1|[1]|1|NULL", "NULL|100|NULL|\"a\"|b|NULL"]);
}

#[test]
fn a_new_table_holds_the_values_of_every_file() {
    let options = ReadingOptions::default();
    let surveys = ["a,b,c\n1,2024-01-01,5", "C;A;B;D\nx;1,25;13.01.2024 10:00;1"]
        .map(|file| survey(file, None, &options).unwrap());
    let table = infer_columns(&[&surveys[0], &surveys[1]], &options, &mut drop).unwrap();
    let types: Vec<_> = table.iter().map(|column| column.type_name()).collect();
    assert_eq!(types, ["DECIMAL(18,2)", "DATETIME", "STRING", "BIGINT"]);
}
