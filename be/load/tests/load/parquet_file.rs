//! Parquet.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array};
use arrow::datatypes::Int32Type;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use staffa_common::DataType;
use staffa_load::computed::{Assignment, Bind, Computation, Expressions};
use staffa_load::{Format, ReadOptions};

use crate::{assert_mentions, failure, id_and_name, load_once, table};

fn parquet() -> ReadOptions {
    ReadOptions::new(Format::Parquet { spool_dir: std::env::temp_dir() })
}

fn file(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(5000)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn list() -> ArrayRef {
    Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]))
}

#[test]
fn expressions_read_columns_in_their_own_types() {
    let body = file(vec![
        ("unused", arrow::compute::concat(&[&list(), &list()]).unwrap()),
        ("name", Arc::new(StringArray::from(vec!["a", "b"]))),
        ("Scratch", Arc::new(Int64Array::from(vec![7, 1 << 40]))),
    ]);
    let copy_field: Bind = Arc::new(|fields, assignments| {
        let field =
            fields.iter().position(|field| field.name.eq_ignore_ascii_case(&assignments[0].expression)).unwrap();
        assert_eq!(fields[field].data_type, DataType::BigInt);
        let evaluate = Box::new(move |fields: &[ArrayRef], _| Ok(fields[field].clone()));
        Ok(vec![Computation { data_type: DataType::BigInt, reads: vec![field], evaluate, readings: Vec::new() }])
    });
    let assignments = vec![Assignment { name: "id".to_owned(), expression: "scratch".to_owned() }];
    let options = ReadOptions { expressions: Some(Expressions { assignments, bind: copy_field }), ..parquet() };
    let listing = |name: &str| ReadOptions { columns: Some(vec![name.to_owned()]), ..options.clone() };
    let loaded = load_once(&body, &id_and_name(), options.clone()).unwrap();
    assert_eq!(loaded.rows, ["7|a"]);
    assert_eq!(loaded.first_rejection, "row 2, column `id`: value '1099511627776' is out of range for INT");
    assert_eq!(load_once(&body, &id_and_name(), listing("scratch")).unwrap().rows, ["7|NULL"]);
    assert_mentions(&failure(&body, &id_and_name(), listing("other")), "has no column `other`");
}

#[test]
fn columns_match_by_name_in_any_case_and_order() {
    let body = file(vec![
        ("unused", list()),
        ("At", Arc::new(TimestampMillisecondArray::from(vec![1500]).with_timezone("+05:00"))),
        ("local", Arc::new(TimestampMillisecondArray::from(vec![0]))),
        ("ID", Arc::new(UInt64Array::from(vec![u64::MAX]))),
    ]);
    let schema = table(&[
        ("id", DataType::LargeInt),
        ("name", DataType::STRING),
        ("at", DataType::DateTime),
        ("local", DataType::DateTime),
    ]);
    let loaded = load_once(&body, &schema, ReadOptions { zone: "+02:00".parse().unwrap(), ..parquet() }).unwrap();
    assert_eq!(loaded.rows, ["18446744073709551615|NULL|1970-01-01 02:00:01.500000|1970-01-01 00:00:00"]);
}

#[test]
fn a_misfit_is_named_by_row_column_and_value() {
    let ids = (1..=10_000).map(|id| if id == 9000 { 1 << 40 } else { id });
    let names = (1..=10_000).map(|id| if id == 9500 { "x".repeat(21) } else { "oak".to_owned() });
    let body = file(vec![
        ("id", Arc::new(Int64Array::from_iter_values(ids))),
        ("name", Arc::new(StringArray::from_iter_values(names))),
    ]);
    let strict = load_once(&body, &id_and_name(), parquet()).unwrap();
    assert_eq!(strict.first_rejection, "row 9000, column `id`: value '1099511627776' is out of range for INT");
    assert_eq!((strict.rows.len(), strict.rejected), (9998, 2));
    let lenient = load_once(&body, &id_and_name(), ReadOptions { strict: false, ..parquet() }).unwrap();
    assert_eq!((&*lenient.rows[8999], &*lenient.rows[9499], lenient.nulled), ("NULL|oak", "9500|NULL", 2));
}

#[test]
fn what_cannot_be_loaded_is_refused_by_name() {
    let whole = file(vec![("name", list())]);
    assert_mentions(&failure(&whole, &id_and_name(), parquet()), "of Parquet column `name` is not supported");
    assert_mentions(&failure(file(vec![("other", list())]), &id_and_name(), parquet()), "none of the columns 'other'");
    assert_mentions(
        &failure(&whole[..whole.len() - 1], &id_and_name(), parquet()),
        "does not end with a Parquet footer",
    );
    assert_mentions(&failure("", &id_and_name(), parquet()), "does not end with a Parquet footer");
}

#[test]
fn a_deep_schema_is_refused_without_exhausting_the_stack() {
    let nested = |depth: usize| {
        let write = move || {
            let text = format!(
                "message m {{ {} optional int32 id; {} }}",
                "optional group g {".repeat(depth),
                "}".repeat(depth)
            );
            let writer =
                SerializedFileWriter::new(Vec::new(), parse_message_type(&text).unwrap().into(), Default::default());
            writer.unwrap().into_inner().unwrap()
        };
        std::thread::Builder::new().stack_size(512 << 20).spawn(write).unwrap().join().unwrap()
    };
    assert_mentions(&failure(nested(4090), &id_and_name(), parquet()), "nests over 100 deep");
    assert_mentions(&failure(nested(5000), &id_and_name(), parquet()), "over 4096 fields");
}
