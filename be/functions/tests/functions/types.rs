//! The types in which two values meet.

use staffa_functions::{common_type, comparison_type};

use crate::cases::data_type;

#[test]
fn types_meet_without_losing_values() {
    // The two types; then their common type, and those for equality and for order. A dash is an error.
    let table = "INT BIGINT BIGINT BIGINT BIGINT
        NULL DATE DATE DATE DATE
        BOOLEAN TINYINT TINYINT TINYINT TINYINT
        INT DECIMAL(5,2) DECIMAL(12,2) DECIMAL(12,2) DECIMAL(12,2)
        LARGEINT DECIMAL(38,0) LARGEINT LARGEINT LARGEINT
        LARGEINT DECIMAL(5,2) DECIMAL(38,2) DOUBLE DOUBLE
        DECIMAL(38,2) DECIMAL(38,8) DECIMAL(38,8) DOUBLE DOUBLE
        DECIMAL(5,2) FLOAT DOUBLE DOUBLE DOUBLE
        STRING BIGINT STRING DECIMAL(38,9) DOUBLE
        STRING DECIMAL(38,2) STRING DECIMAL(38,2) DOUBLE
        STRING LARGEINT STRING LARGEINT DOUBLE
        STRING DATE STRING DATETIME DATETIME
        STRING JSON STRING STRING STRING
        STRING BINARY BINARY BINARY BINARY
        DATE DATETIME DATETIME DATETIME DATETIME
        DATE INT - DATETIME DATETIME
        DATE BOOLEAN - - -";
    for line in table.lines() {
        let types: Vec<_> = line.split_whitespace().map(|name| (name != "-").then(|| data_type(name))).collect();
        for (left, right) in [(0, 1), (1, 0)].map(|(left, right)| (types[left].unwrap(), types[right].unwrap())) {
            let met =
                [common_type(left, right), comparison_type(left, right, true), comparison_type(left, right, false)];
            assert_eq!(met.map(Result::ok), types[2..], "{line}");
        }
    }
}
