//! JSON.

use staffa_common::schema::ColumnDefault;
use staffa_common::{DataType, Value};
use staffa_load::{Format, ReadOptions};

use crate::{assert_mentions, failure, id_and_name, load, rows, table};

fn json() -> ReadOptions {
    ReadOptions::new(Format::Json { by_line: false })
}

#[test]
fn lines_arrays_and_runs_of_objects_give_the_same_rows() {
    let (first, second) =
        (r#"{"id":1,"name":"}\"{"}"#, "{\n\"NAME\" : \"\\u00e9\\ud83d\\ude00\", \"more\":{\"id\":[9]}, \"id\" : 2 }");
    for body in [
        format!("{first}\r\n{second}\n"),
        format!("\u{feff}{first}{second}"),
        format!("[ {first} ,\n{second} ]"),
        format!("[{first}][][{second}]"),
    ] {
        assert_eq!(rows(&body, &id_and_name(), json()), ["1|}\"{", "2|é😀"], "{body}");
    }
}

#[test]
fn an_absent_key_takes_the_default_and_null_does_not() {
    let mut schema = table(&[("id", DataType::Int), ("tier", DataType::Int), ("tag", DataType::STRING)]);
    schema.columns[0].nullable = false;
    schema.columns[1].default = Some(ColumnDefault::Value(Value::Int(3)));
    schema.columns[2].default = Some(ColumnDefault::Value(Value::text("new")));
    let loaded =
        load(r#"[{"id":1},{"id":2,"tier":null,"tag":null},{"tier":8,"id":3,"tag":""},{"tier":1}]"#, &schema, json());
    assert_eq!(loaded.rows, ["1|3|new", "2|NULL|NULL", "3|8|"]);
    assert_mentions(&loaded.first_rejection, "line 1, column `id`: no value is given");
}

#[test]
fn numbers_keep_every_digit() {
    let schema = table(&[
        ("large", DataType::LargeInt),
        ("exact", DataType::Decimal { precision: 38, scale: 20 }),
        ("text", DataType::STRING),
    ]);
    let body = r#"{"large":170141183460469231731687303715884105727,"exact":123456789012345678.12345678901234567891,"text":1.50}
                  {"large":"-9223372036854775809","exact":1e-20,"text":1e999}"#;
    let expected = [
        "170141183460469231731687303715884105727|123456789012345678.12345678901234567891|1.50",
        "-9223372036854775809|0.00000000000000000001|1e999",
    ];
    assert_eq!(rows(body, &schema, json()), expected);
}

#[test]
fn a_json_column_holds_the_value_as_written() {
    let schema = table(&[("data", DataType::Json), ("text", DataType::STRING)]);
    let body = r#"{"data":{"a": ["\n", 1.10]},"text":[1, {}]} {"data":"x\"y","text":true} {"data":null,"text":"\\N"}"#;
    assert_eq!(rows(body, &schema, json()), [r#"{"a": ["\n", 1.10]}|[1, {}]"#, r#""x\"y"|true"#, r"NULL|\N"]);
}

#[test]
fn a_bad_object_is_one_bad_row() {
    let deep = format!(r#"{{"name":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(&[u8], &str); 10] = [
        (br#"{"id":"x"}"#, "line 3, column `id`: value 'x' is not a valid INT"),
        (br#"{"id":1.5}"#, "line 3, column `id`: value '1.5' has a fraction"),
        (br#"{"id":01}"#, "line 3: invalid JSON"),
        (br#"{"id":1,}"#, "line 3: invalid JSON"),
        (br#"{"name":"\ud800"}"#, "line 3: invalid JSON"),
        (br#"{"id":1,"ID":2}"#, "line 3: the key 'ID' repeats"),
        (br#"{"id":1,"__DORIS_SEQUENCE_COL__":1}"#, "line 3: the load column __DORIS_SEQUENCE_COL__ is not supported"),
        (br#"{"other":1}"#, "line 3: no key names a column"),
        (b"{\"name\":\"\xff\"}", "line 3: the text is not valid UTF-8"),
        (deep.as_bytes(), "line 3: values nest over 100 deep"),
    ];
    for (object, message) in cases {
        let loaded =
            crate::load_once(&[b"{\"id\":\n1}\n", object, b"\n{\"id\":2}"].concat(), &id_and_name(), json()).unwrap();
        assert_mentions(&loaded.first_rejection, message);
        assert_eq!((loaded.rows.len(), loaded.rejected), (2, 1));
    }
}

#[test]
fn broken_structure_fails_the_load() {
    let cases = [
        ("[{\"id\":1},\n{\"id\":2}", "line 2: invalid JSON: the outer array never ends"),
        ("{\"id\":1}\n{\"id\":2\n{\"id\":3}", "line 2: invalid JSON: an object never ends"),
        ("{\"name\":\"a}\n{\"name\":\"b}", "line 1: invalid JSON: a string does not end"),
        ("[{\"id\":1},]", "expected an object after the comma"),
        ("[{\"id\":1} {\"id\":2}]", "expected ',' or ']'"),
        ("[1,2]", "expected an object but found '1,2]'"),
    ];
    for (body, message) in cases {
        assert_mentions(&failure(body, &id_and_name(), json()), message);
    }
}

#[test]
fn by_line_a_broken_line_spoils_no_other() {
    let loaded = load(
        "{\"id\":1}\r\n\n{\"id\":\"2\n[]\n {\"id\":3}",
        &id_and_name(),
        ReadOptions::new(Format::Json { by_line: true }),
    );
    assert_eq!((loaded.rows, loaded.rejected), (vec!["1|NULL".to_owned(), "3|NULL".to_owned()], 2));
    assert_mentions(&loaded.first_rejection, "line 3: invalid JSON");
}

#[test]
fn listed_columns_limit_the_keys_read() {
    let listed = |name: &str| ReadOptions { columns: Some(vec![name.to_owned()]), ..json() };
    assert_eq!(rows(r#"{"id":1,"name":"oak"}"#, &id_and_name(), listed("name")), ["NULL|oak"]);
    let mistyped = ReadOptions { columns: Some(vec!["id".to_owned(), "nmae".to_owned()]), ..json() };
    assert_mentions(&failure("{}", &id_and_name(), mistyped), "Unknown column 'nmae'");
}
