//! `CAST` and assignment.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal256Array, DictionaryArray, Int32Array, StringArray,
    TimestampNanosecondArray, UInt64Array,
};
use arrow::datatypes::{Int8Type, i256};
use staffa_common::DataType::{self, *};
use staffa_common::cast::{cast_exact, cast_exact_in, cast_or_null};
use staffa_common::text::{format_value, parse_value};
use staffa_common::time_zone::TimeZone;
use staffa_common::value::array_of;
use staffa_common::{ErrorKind, Value};

const TEXT: DataType = DataType::STRING;

fn decimal(precision: u8, scale: u8) -> DataType {
    Decimal { precision, scale }
}

fn texts(array: &ArrayRef, data_type: DataType) -> Vec<String> {
    assert_eq!(array.data_type(), &data_type.arrow());
    (0..array.len()).map(|row| format_value(&Value::from_array(array, row), data_type)).collect()
}

#[test]
fn cast_and_assignment_differ_only_where_a_value_would_bend() {
    // The value and its type, the wanted type, what CAST gives, and what assignment gives or why it refuses.
    let cases = [
        ("300", Int, TinyInt, "NULL", "is out of range for TINYINT"),
        ("-7", TinyInt, BigInt, "-7", "-7"),
        ("-7", TinyInt, LargeInt, "-7", "-7"),
        ("1", Boolean, Double, "1", "1"),
        ("2", Int, Boolean, "1", "is out of range for BOOLEAN"),
        ("0.4", decimal(2, 1), Boolean, "1", "0"),
        ("-3.5", decimal(2, 1), Int, "-3", "-4"),
        ("3.5", Double, Int, "3", "4"),
        ("1e30", Double, BigInt, "NULL", "is out of range for BIGINT"),
        ("1e300", Double, Float, "NULL", "is out of range for FLOAT"),
        ("1.005", Double, decimal(5, 2), "1.01", "1.01"),
        ("0.1", Float, decimal(20, 12), "0.100000000000", "0.100000000000"),
        ("-1.255", decimal(4, 3), decimal(3, 2), "-1.26", "-1.26"),
        ("9.99", decimal(3, 2), decimal(2, 1), "NULL", "is out of range for DECIMAL(2,1)"),
        ("1.5", decimal(2, 1), decimal(9, 1), "1.5", "1.5"),
        ("0.3", decimal(38, 37), Double, "0.3", "0.3"),
        ("100", Int, decimal(38, 37), "NULL", "is out of range for DECIMAL(38,37)"),
        (" 12 ", TEXT, Int, "12", "12"),
        ("3.7", TEXT, Int, "NULL", "has a fraction, which INT cannot hold"),
        ("abc", TEXT, Double, "NULL", "is not a valid DOUBLE"),
        ("5", TEXT, Boolean, "1", "is out of range for BOOLEAN"),
        ("abcd", TEXT, Varchar(3), "abcd", "is too long for VARCHAR(3), whose length counts bytes"),
        ("1.50", decimal(3, 2), TEXT, "1.50", "1.50"),
        ("{", TEXT, Json, "NULL", "is not a valid JSON"),
        ("[1]", TEXT, Json, "[1]", "[1]"),
        ("ab", TEXT, Varbinary(2), "ab", "ab"),
        ("1969-01-02 03:04:05", TEXT, Date, "1969-01-02", "has a time of day, which DATE cannot hold"),
        ("1969-01-02 03:04:05", DateTime, Date, "1969-01-02", "1969-01-02"),
        ("2024-01-02", Date, DateTime, "2024-01-02 00:00:00", "2024-01-02 00:00:00"),
        ("2024-01-02", Date, Int, "20240102", "20240102"),
        ("2024-01-02 03:04:05", DateTime, Double, "20240102030405", "20240102030405"),
        ("2024-01-02 03:04:05", DateTime, Int, "NULL", "is out of range for INT"),
        ("20240102", Int, Date, "2024-01-02", "2024-01-02"),
        ("20241302", Int, Date, "NULL", "is not a valid DATE"),
    ];
    for (text, from, to, cast, assigned) in cases {
        let value = parse_value(text.as_bytes(), from, TimeZone::UTC).unwrap();
        let array = array_of(from, [&value, &Value::Null, &value].into_iter()).slice(1, 2);
        assert_eq!(texts(&cast_or_null(&array, to).unwrap(), to), ["NULL", cast], "{text} from {from} to {to}");
        match cast_exact(&array, to).unwrap() {
            Ok(array) => assert_eq!(texts(&array, to), ["NULL", assigned], "{text} from {from} to {to}"),
            Err(misfit) => {
                assert_eq!((misfit.row, misfit.value, &*misfit.reason), (1, format_value(&value, from), assigned))
            }
        }
    }
}

#[test]
fn arrays_from_files_convert() {
    let cases: [(ArrayRef, _, _); 5] = [
        (Arc::new(StringArray::from(vec!["7"])), Int, "7"),
        (Arc::new(DictionaryArray::<Int8Type>::from_iter(["red"])), Varchar(3), "red"),
        (Arc::new(UInt64Array::from(vec![u64::MAX])), LargeInt, "18446744073709551615"),
        (Arc::new(BinaryArray::from_vec(vec![b"ab"])), TEXT, "ab"),
        (
            Arc::new(TimestampNanosecondArray::from(vec![1_500_000_000]).with_timezone("+08:00")),
            DateTime,
            "1970-01-01 00:00:01.500000",
        ),
    ];
    for (array, to, expected) in cases {
        assert_eq!(texts(&cast_exact(&array, to).unwrap().unwrap(), to), [expected]);
    }
}

#[test]
fn values_beyond_their_own_type_are_refused() {
    let far: ArrayRef = Arc::new(Date32Array::from(vec![0, i32::MAX]));
    assert_eq!(cast_exact(&far, Date).unwrap().unwrap_err().row, 1);
    let bytes: ArrayRef = Arc::new(BinaryArray::from_vec(vec![b"a", b"\xff"]));
    assert_eq!(cast_exact(&bytes, TEXT).unwrap().unwrap_err().reason, "is not valid UTF-8");
    assert_eq!(texts(&cast_or_null(&bytes, TEXT).unwrap(), TEXT), ["a", "NULL"]);
    let wide =
        Decimal256Array::from(vec![i256::from_i128(i128::MAX) + i256::ONE]).with_precision_and_scale(49, 0).unwrap();
    assert_eq!(cast_exact(&(Arc::new(wide) as ArrayRef), LargeInt).unwrap_err().kind, ErrorKind::Overflow);
}

#[test]
fn a_null_slot_is_never_a_misfit() {
    let hidden: ArrayRef = Arc::new(Int32Array::new(vec![999, 1].into(), Some(vec![false, true].into())));
    assert_eq!(texts(&cast_exact(&hidden, TinyInt).unwrap().unwrap(), TinyInt), ["NULL", "1"]);
}

#[test]
fn an_offset_moves_into_the_given_zone() {
    let text = Value::text("2024-01-02T00:00:00Z").repeat(TEXT, 1);
    let moved = cast_exact_in(&text, DateTime, "+08:00".parse().unwrap()).unwrap().unwrap();
    assert_eq!(texts(&moved, DateTime), ["2024-01-02 08:00:00"]);
}

#[test]
fn some_types_have_no_conversion() {
    let error = cast_or_null(&Value::Int(1).repeat(Boolean, 1), Date).unwrap_err();
    assert_eq!(error.message, "converting BOOLEAN to DATE is not supported");
}
