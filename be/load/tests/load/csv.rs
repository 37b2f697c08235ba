//! Delimited text.

use staffa_common::schema::ColumnDefault;
use staffa_common::{DataType, Value};
use staffa_load::csv::Dialect;
use staffa_load::{Format, MAX_ROW_BYTES, ReadOptions};

use crate::{assert_mentions, commas, csv_in, failure, id_and_name, load, load_once, rows, table};

fn named(columns: &[&str]) -> ReadOptions {
    ReadOptions { columns: Some(columns.iter().map(|&name| name.to_owned()).collect()), ..commas() }
}

#[test]
fn byte_order_mark_line_ends_and_empty_rows_are_no_data() {
    for body in ["\u{feff}11,oak\n12,elm\n", "11,oak\r\n12,elm\r\n", "\n11,oak\r\n\r\n  \n12,elm", "11,oak\n12,elm\r"] {
        assert_eq!(rows(body, &id_and_name(), commas()), ["11|oak", "12|elm"], "{body:?}");
    }
    assert!(rows("", &id_and_name(), commas()).is_empty());
}

#[test]
fn the_last_closing_quote_is_dropped_under_either_line_end() {
    for end in ["\r\n", "\n"] {
        let dialect = Dialect { row_delimiter: end.into(), ..Dialect::new(b",") };
        assert_eq!(rows(format!("1,\"a,b\"{end}2,\"c\"{end}"), &id_and_name(), csv_in(dialect)), ["1|a,b", "2|c"]);
    }
}

#[test]
fn long_delimiters_survive_every_cut() {
    let dialect = Dialect { row_delimiter: b"<EOL>".into(), ..Dialect::new(b"<|>") };
    let body = "1<|>x<EOL>2<|><EO<|\n<EOL>3<|>y";
    assert_eq!(rows(body, &id_and_name(), csv_in(dialect)), ["1|x", "2|<EO<|\n", "3|y"]);
    let dialect = Dialect { row_delimiter: b"|\n".into(), ..Dialect::new(b"|") };
    assert_eq!(rows("1|x|\n2||\n", &id_and_name(), csv_in(dialect)), ["1|x", "2|"]);
}

#[test]
fn only_comma_and_semicolon_files_have_quotes_by_default() {
    assert_eq!(
        rows("1;\"a;\"\"b\"\"\"\n2;5\" pipe", &id_and_name(), csv_in(Dialect::new(b";"))),
        ["1|a;\"b\"", "2|5\" pipe"]
    );
    assert_eq!(rows("1\t\"a\n2\t\"b\"", &id_and_name(), csv_in(Dialect::new(b"\t"))), ["1|\"a", "2|\"b\""]);
}

#[test]
fn escapes_work_in_and_out_of_quotes() {
    let dialect = Dialect { escape: Some(b'\\'), ..Dialect::new(b",") };
    let body = "1,\"a\\\"b\"\n2,a\\,b\n3,\\N\n4,\\\\N\n5,a\\\nb\n6,c:\\dir\nx,y";
    let loaded = load(body, &id_and_name(), csv_in(dialect));
    assert_eq!(loaded.rows, ["1|a\"b", "2|a,b", "3|NULL", "4|\\N", "5|a\nb", "6|c:\\dir"]);
    assert_mentions(&loaded.first_rejection, "line 8,");
}

#[test]
fn trimming_spares_what_is_in_quotes() {
    let spaces = Dialect { trim_space: true, ..Dialect::new(b",") };
    assert_eq!(rows(" 1 ,  a b \n2, \" c, \" \n", &id_and_name(), csv_in(spaces)), ["1|a b", "2| c, "]);
    let quotes = Dialect { trim_quotes: true, ..Dialect::new(b"\t") };
    assert_eq!(rows("\"1\"\t\"a\"\n2\t\"", &id_and_name(), csv_in(quotes)), ["1|a", "2|\""]);
}

#[test]
fn null_text_and_empty_fields() {
    assert_eq!(rows("\\N,\\N\n,\"\"\n\"\\N\",\"\\N\"", &id_and_name(), commas()), ["NULL|NULL", "NULL|", "NULL|\\N"]);
    let options = ReadOptions { null_text: Some(b"NA".into()), ..commas() };
    assert_eq!(rows("NA,NA\n1,\"NA\"\n2,\\N", &id_and_name(), options), ["NULL|NULL", "1|NA", "2|\\N"]);
}

#[test]
fn every_type_is_read_exactly() {
    use DataType::*;
    let types = [
        Boolean,
        TinyInt,
        LargeInt,
        Float,
        Double,
        Decimal { precision: 38, scale: 10 },
        Char(2),
        Varbinary(2),
        Json,
        Date,
        DateTime,
    ];
    let names: Vec<_> = (0..types.len()).map(|index| format!("c{index}")).collect();
    let schema = table(&names.iter().map(String::as_str).zip(types).collect::<Vec<_>>());
    let body = "true,-128,-170141183460469231731687303715884105728,0.1,0.1,1234567890123456789012345678.0123456789,é,ab,[1],0001-01-01,2013-01-01T10:00:00Z";
    let expected = "1|-128|-170141183460469231731687303715884105728|0.1|0.1|1234567890123456789012345678.0123456789|é|ab|[1]|0001-01-01|2013-01-01 19:00:00";
    assert_eq!(rows(body, &schema, ReadOptions { zone: "+09:00".parse().unwrap(), ..commas() }), [expected]);
}

#[test]
fn a_bad_row_is_named_by_line_column_and_value() {
    let mut schema = table(&[("id", DataType::TinyInt), ("name", DataType::Varchar(3)), ("data", DataType::Json)]);
    schema.columns[0].nullable = false;
    let cases: [(&[u8], &str); 8] = [
        (b"abc,a,1", "line 4, column `id`: value 'abc' is not a valid TINYINT"),
        (b"128,a,1", "line 4, column `id`: value '128' is out of range for TINYINT"),
        (b"\\N,a,1", "line 4, column `id`: value NULL is not allowed"),
        ("1,éé,1".as_bytes(), "line 4, column `name`: value 'éé' is too long for VARCHAR(3)"),
        (b"1,\xe9,1", "line 4, column `name`: value '\u{fffd}' is not valid UTF-8"),
        (b"1,a,{", "line 4, column `data`: value '{' is not a valid JSON"),
        (b"1,a", "line 4: expected 3 fields separated by ',' but found 2 in '1,a'"),
        (b"1,\"a\"b,1", "line 4: text follows a closing quote"),
    ];
    for (row, message) in cases {
        let loaded = load([b"1,\"a\nb\",1\n\n", row, b"\n2,b,2\nx,y,z"].concat(), &schema, commas());
        assert_mentions(&loaded.first_rejection, message);
        assert_eq!((loaded.rows, loaded.rejected), (vec!["1|a\nb|1".to_owned(), "2|b|2".to_owned()], 2));
    }
}

#[test]
fn without_strict_mode_misfits_become_null_and_are_counted() {
    let mut schema = table(&[("id", DataType::Int), ("size", DataType::Int)]);
    schema.columns[0].nullable = false;
    let loaded = load("1,x\ny,2\n3,3\nz,z", &schema, ReadOptions { strict: false, ..commas() });
    assert_eq!(loaded.rows, ["1|NULL", "3|3"]);
    assert_eq!((loaded.nulled, loaded.rejected), (1, 2));
}

#[test]
fn listed_columns_bind_in_order_and_the_rest_take_defaults() {
    let mut schema = table(&[
        ("id", DataType::Int),
        ("tier", DataType::Int),
        ("at", DataType::DateTime),
        ("name", DataType::STRING),
    ]);
    schema.columns[0].nullable = false;
    schema.columns[1].default = Some(ColumnDefault::Value(Value::Int(3)));
    schema.columns[2].default = Some(ColumnDefault::CurrentTimestamp);
    let options =
        ReadOptions { now_micros: 1_500_000, zone: "+01:00".parse().unwrap(), ..named(&["NAME", "scratch", "id"]) };
    assert_eq!(rows("oak,x,1", &schema, options), ["1|3|1970-01-01 01:00:01|oak"]);
    assert_mentions(&failure("oak", &schema, named(&["name"])), "column `id`: no value is given");
    assert_mentions(&failure("1,1", &schema, named(&["id", "ID"])), "named twice");
    assert_mentions(&failure("1,1", &schema, named(&["id", "__DORIS_SEQUENCE_COL__"])), "COL__ is not supported");
}

#[test]
fn skipped_lines_and_names_keep_their_line_numbers() {
    let options = ReadOptions::new(Format::Csv { dialect: Dialect::new(b","), skip_lines: 2, has_names: true });
    let loaded = load("\"title\n\nName,ID\noak,1\nelm,x", &id_and_name(), options.clone());
    assert_eq!(loaded.rows, ["1|oak"]);
    assert_mentions(&loaded.first_rejection, "line 5, column `id`");
    assert_eq!(rows("\n\nnumber,tree\n1,oak", &id_and_name(), options), ["1|oak"]);
}

#[test]
fn an_open_quote_or_an_endless_row_fails_the_load() {
    assert_mentions(&failure("1,a\n2,\"b\n3,c\n", &id_and_name(), commas()), "line 2: a quote is never closed");
    let body = [b"1,a\n", &*vec![b'x'; MAX_ROW_BYTES + 1]].concat();
    assert_mentions(&failure(body, &id_and_name(), commas()), "line 2: the row is longer than 16 MiB");
}

#[test]
fn delimiters_that_clash_are_refused() {
    assert_mentions(&failure("", &id_and_name(), csv_in(Dialect::new(b"\n"))), "holds the row delimiter");
    assert_mentions(&failure("", &id_and_name(), csv_in(Dialect::new(b""))), "1 to 50 bytes");
}

#[test]
fn many_chunks_keep_their_order() {
    let body: String = (0..20_000).map(|id| format!("{id},\"n\n{id}\"\n")).collect();
    let loaded =
        load_once(format!("{body}x,y").as_bytes(), &id_and_name(), ReadOptions { chunk_bytes: 1000, ..commas() })
            .unwrap();
    assert!(loaded.rows.into_iter().eq((0..20_000).map(|id| format!("{id}|n\n{id}"))));
    assert_mentions(&loaded.first_rejection, "line 40001,");
}

#[test]
fn input_is_read_only_a_little_ahead_of_the_rows_taken() {
    let body = "1,a\n".repeat(1 << 20);
    let mut unread = body.as_bytes();
    let options = ReadOptions { chunk_bytes: 100, ..commas() };
    assert!(staffa_load::read(&mut unread, id_and_name().into(), options).unwrap().next().unwrap().is_ok());
    assert!(body.len() - unread.len() <= 100 * 2 * std::thread::available_parallelism().unwrap().get());
}

#[test]
fn a_header_does_not_swallow_lines_that_end_in_a_carriage_return() {
    for (skip_lines, has_names) in [(1, false), (0, true)] {
        let options = ReadOptions::new(Format::Csv { dialect: Dialect::new(b","), skip_lines, has_names });
        assert_mentions(
            &failure("id,name\r1,a\r2,b\r", &id_and_name(), options),
            "line 1: lines end in a carriage return",
        );
    }
}

#[test]
fn a_row_of_bare_separators_is_loaded_only_if_it_is_sure_to_mean_nulls() {
    let loaded = load("1,a\n,\n2,\n", &id_and_name(), commas());
    assert_eq!(loaded.rows, ["1|a", "2|"]);
    assert_mentions(&loaded.first_rejection, "line 2: the row has only separators");
    assert_eq!(rows(",\n", &id_and_name(), ReadOptions { is_empty_null: true, ..commas() }), ["NULL|NULL"]);
}
