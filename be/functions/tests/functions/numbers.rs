//! Operators, rounding, mathematics and conditions.

use staffa_common::ErrorKind;
use staffa_functions::{decimal_quotient_scale, divide_decimal};

use crate::cases::check;

#[test]
fn integers_widen_and_never_wrap() {
    check(
        "add(127, 127) => 254 :: SMALLINT
        subtract(SMALLINT'-32768', 1) => -32769 :: INT
        multiply(2147483647, 2147483647) => 4611686014132420609 :: BIGINT
        add(BOOLEAN'1', BOOLEAN'1') => 2 :: SMALLINT
        add(NULL, 1) => NULL :: SMALLINT
        add(9223372036854775807, 1) => error add: overflow: the result for 9223372036854775807 and 1 is out of range for BIGINT
        subtract(-9223372036854775808, 1) => error overflow
        multiply(4294967296, 4294967296) => error overflow
        add(LARGEINT'9223372036854775807', 1) => 9223372036854775808 :: LARGEINT
        add(170141183460469231731687303715884105727, 1) => error overflow
        multiply(18446744073709551616, 18446744073709551616) => error overflow
        negate(-128) => 128 :: SMALLINT
        negate(-9223372036854775808) => error overflow
        abs(-2147483648) => 2147483648 :: BIGINT
        abs(-170141183460469231731687303715884105728) => error overflow
        add(DATE'2024-01-02', 1) => error argument 1 must be a number, not DATE
        add(1) => error add takes 2 arguments, not 1",
    );
}

#[test]
fn division_and_remainders() {
    check(
        "divide(5, 2) => 2.5 :: DOUBLE
        divide(5, 0) => NULL
        divide(5.0, 0.0) => NULL
        divide(5e0, 0e0) => NULL
        int_divide(-7, 2) => -3
        int_divide(7, 0) => NULL
        int_divide(-128, -1) => 128
        int_divide(-9223372036854775808, -1) => error overflow
        int_divide(7.5, 0.25) => 30 :: BIGINT
        int_divide(7.5e0, 2) => 3 :: BIGINT
        int_divide(7.5, 0) => NULL
        mod(-7, 3) => -1 :: TINYINT
        mod(7, 0) => NULL
        mod(-9223372036854775808, -1) => 0
        mod(7.5, 2) => 1.5 :: DECIMAL(4,1)
        mod(DECIMAL(38,0)'99999999999999999999999999999999999999', 0.07) => 0.02
        mod(-4e0, 2) => 0 :: DOUBLE
        pmod(-11, 5) => 4
        pmod(11, -5) => -4
        pmod(-11, -5) => -1
        pmod(-1.5, 2) => 0.5",
    );
}

#[test]
fn decimals_are_exact() {
    check(
        "add(0.1, 0.2) => 0.3 :: DECIMAL(3,1)
        add(DECIMAL(10,2)'1.25', INT'3') => 4.25 :: DECIMAL(13,2)
        subtract(1, DECIMAL(15,2)'0.04') => 0.96 :: DECIMAL(16,2)
        multiply(1.50, -2.5) => -3.750 :: DECIMAL(5,3)
        divide(1.0, 3) => 0.3333333 :: DECIMAL(38,7)
        divide(-2.00, 3) => -0.66666667
        divide(2, -3.0) => -0.666667 :: DECIMAL(38,6)
        divide(DECIMAL(20,8)'1', 8) => 0.125000000000
        divide(DECIMAL(38,20)'2', DECIMAL(38,20)'-3') => -0.66666666666666666667
        divide(DECIMAL(38,0)'1e37', 0.5) => error overflow
        add(DECIMAL(38,0)'99999999999999999999999999999999999999', 1) => error overflow
        add(DECIMAL(38,0)'18e36', DECIMAL(38,1)'-9e36') => 9000000000000000000000000000000000000.0
        multiply(DECIMAL(38,10)'1000000000', DECIMAL(38,10)'1000000000') => error out of range for DECIMAL(38,20)
        multiply(DECIMAL(38,20)'1', DECIMAL(38,20)'1') => error needs 40 decimals
        add(170141183460469231731687303715884105727, 0.5) => error overflow
        add(1.5, 1e0) => 2.5 :: DOUBLE
        add('1.5', 2) => 3.5 :: DOUBLE
        add('x', 2) => NULL
        multiply(1e308, 10) => error overflow
        negate(1.50) => -1.50 :: DECIMAL(3,2)
        negate(0e0) => 0",
    );
}

#[test]
fn averages_divide_with_rounding() {
    assert_eq!([0, 6, 7, 12, 13].map(decimal_quotient_scale), [6, 12, 12, 12, 13]);
    assert_eq!(divide_decimal(200, 2, 3, 0, 8), Ok(Some(66_666_667)));
    assert_eq!(divide_decimal(-25, 2, 1, 0, 1), Ok(Some(-3)));
    assert_eq!(divide_decimal(1, 0, 0, 0, 6), Ok(None));
    assert_eq!(divide_decimal(10i128.pow(37), 0, 1, 0, 6).unwrap_err().kind, ErrorKind::Overflow);
}

#[test]
fn bits() {
    check(
        "bitand(12, 10) => 8 :: TINYINT
        bitor(12, 1000) => 1004 :: SMALLINT
        bitxor(-1, 18446744073709551616) => -18446744073709551617 :: LARGEINT
        bitand(7.9, '3') => 3 :: BIGINT
        bitnot(0) => -1
        bit_shift_left(1, 10) => 1024 :: BIGINT
        bit_shift_left(1, 64) => 0
        bit_shift_left(LARGEINT'1', 64) => 18446744073709551616
        bit_shift_left(1, -1) => 0
        bit_shift_right(-8, 1) => -4
        bit_shift_right(-8, 200) => -1
        bit_shift_right_logical(-1, 1) => 9223372036854775807",
    );
}

#[test]
fn rounding() {
    check(
        "round(2.5) => 3
        round(-2.5) => -3
        round(3.14, 1) => 3.1 :: DECIMAL(3,1)
        round(9.99, 1) => 10.0
        round(13.14, -1) => 10
        round(1.5, 3) => 1.500
        round(1.5, -100) => 0
        round(1255, -1) => 1260 :: BIGINT
        round(7, 2) => 7
        round(9223372036854775807, -1) => error overflow
        round(2.5e0) => 3 :: BIGINT
        round(1e30) => error overflow
        round(1.2345e0, 2) => 1.23 :: DOUBLE
        round(-0.4e0, 0) => 0
        round(1250e0, -2) => 1300
        round(1.5e0, 1000) => 1.5
        round(1.5e0, -1000) => 0
        truncate(-1.99, 1) => -1.9
        truncate(0.29e0, 2) => 0.29
        truncate(199, -2) => 100
        floor(-1.5) => -2 :: BIGINT
        ceil(-1.5) => -1
        ceiling(1.01) => 2
        ceil(2.00) => 2
        floor(DECIMAL(38,2)'1e30') => 1000000000000000000000000000000 :: DECIMAL(37,0)
        floor('1.5') => 1",
    );
}

#[test]
fn mathematics() {
    check(
        "sign(-0.5) => -1
        sign(0) => 0
        pow(2, 10) => 1024 :: DOUBLE
        pow(0, -1) => NULL
        pow(-8, 0.5) => NULL
        pow(10, 400) => error overflow
        sqrt(2.25) => 1.5
        sqrt(-1) => NULL
        exp(0) => 1
        ln(0) => NULL
        log(2.718281828459045e0) => 1
        log(2, 8) => 3
        log(1, 8) => NULL
        log2(1024) => 10
        log10(1000) => 3
        pi() => 3.141592653589793
        e() => 2.718281828459045
        cos(0) => 1
        cot(0) => NULL
        asin(2) => NULL
        atan2(0, -1) => 3.141592653589793
        degrees(3.141592653589793e0) => 180
        sqrt(DATE'2024-01-02') => error must be a number",
    );
}

#[test]
fn conditions() {
    check(
        "coalesce(NULL, NULL, 3, 4.5) => 3.0 :: DECIMAL(4,1)
        coalesce(NULL) => NULL :: NULL
        ifnull(NULL, 'a text that is not short') => a text that is not short
        nvl(1, 'x') => 1
        ifnull(DATE'2024-01-02', DATETIME'2024-01-03') => 2024-01-02 00:00:00
        ifnull(DECIMAL(38,0)'1e37', 0.25) => error overflow
        nullif(1, 1.0) => NULL :: TINYINT
        nullif(1, NULL) => 1
        nullif(NULL, 1) => NULL
        nullif('a', 'b') => a
        greatest(1, 300, 2.5) => 300.0
        greatest(1, NULL) => NULL
        greatest('10', 9) => 10 :: DOUBLE
        least('b', 'ab') => ab
        least(DATE'2024-01-02', '2024-1-1') => 2024-01-01 00:00:00
        coalesce(DATE'2024-01-02', 1) => error no common type",
    );
}
