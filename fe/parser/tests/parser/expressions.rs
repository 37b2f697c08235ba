//! The query dialect: literals, operators, clauses and types.

use sqlparser::ast::{Expr, SelectItem, Value};
use staffa_common::{DataType, Result};
use staffa_parser::{ParseOptions, Statement, Target, data_type_of, parse_first, parse_query};

use crate::{assert_refused, error_of};

fn expr_with(text: &str, options: ParseOptions) -> Expr {
    let Statement::Query(query) = parse_first(&format!("SELECT {text}"), options).expect(text).statement else {
        panic!()
    };
    let [SelectItem::UnnamedExpr(expr)] = &*query.body.as_select().unwrap().projection else { panic!("{query}") };
    expr.clone()
}

fn expr(text: &str) -> Expr {
    expr_with(text, ParseOptions::default())
}

/// Prints with brackets round every operator.
fn shape(expr: &Expr) -> String {
    match expr {
        Expr::BinaryOp { left, op, right } => format!("({} {op} {})", shape(left), shape(right)),
        Expr::UnaryOp { op, expr } => format!("({op} {})", shape(expr)),
        Expr::IsNull(expr) => format!("({} IS NULL)", shape(expr)),
        Expr::IsDistinctFrom(left, right) => format!("({} IS DISTINCT FROM {})", shape(left), shape(right)),
        Expr::Like { .. } | Expr::RLike { .. } | Expr::Between { .. } | Expr::InList { .. } => format!("({expr})"),
        Expr::Nested(inner) => shape(inner),
        other => other.to_string(),
    }
}

#[test]
fn operators_bind_as_in_mysql() {
    for (text, expected) in [
        ("a || b && c", "(a OR (b AND c))"),
        ("a = 1 || b = 2", "((a = 1) OR (b = 2))"),
        ("a OR b XOR c AND d", "(a OR (b XOR (c AND d)))"),
        ("a = 1 XOR b = 2", "((a = 1) XOR (b = 2))"),
        ("!a = b", "((NOT a) = b)"),
        ("NOT a = b", "(NOT (a = b))"),
        ("a DIV 60 * 60", "((a DIV 60) * 60)"),
        ("a div 2 + 1 > 3", "(((a DIV 2) + 1) > 3)"),
        ("a + b MOD (c)", "(a + (b % c))"),
        ("mod(a, 2) MOD 3", "(mod(a, 2) % 3)"),
        ("a | b & c << 1 + 2", "(a | (b & (c << (1 + 2))))"),
        ("-a ^ b * c", "(((- a) ^ b) * c)"),
        ("~a * b", "((~ a) * b)"),
        ("a<=>b", "(a <=> b)"),
        ("a<-1", "(a < (- 1))"),
        ("a--1", "(a - (- 1))"),
        ("a = b IS NULL", "((a = b) IS NULL)"),
        ("a LIKE b = c", "((a LIKE b) = c)"),
        ("a NOT REGEXP b AND c RLIKE d", "((a NOT REGEXP b) AND (c RLIKE d))"),
        ("a BETWEEN 1 AND 2 && b", "((a BETWEEN 1 AND 2) AND b)"),
        ("a NOT IN (1) || b", "((a NOT IN (1)) OR b)"),
        ("a IS DISTINCT FROM b AND c", "((a IS DISTINCT FROM b) AND c)"),
        ("a IS NOT DISTINCT FROM b AND c", "((a <=> b) AND c)"),
        ("BINARY a = b", "(CAST(a AS BINARY) = b)"),
        ("d - INTERVAL dayofweek(d) - 1 DAY + 1", "((d - INTERVAL dayofweek(d) - 1 DAY) + 1)"),
        ("DATE '1998-12-01' - INTERVAL '90' DAY (3)", "(DATE '1998-12-01' - INTERVAL '90' DAY (3))"),
        ("j -> '$.a' = 1", "((j -> '$.a') = 1)"),
    ] {
        assert_eq!(shape(&expr(text)), expected, "{text}");
    }
    assert_eq!(shape(&expr_with("a || b = c", ParseOptions { pipes_as_concat: true })), "((a || b) = c)");
}

#[test]
fn literals() {
    let text = |text: &str| Value::SingleQuotedString(text.to_owned());
    let number = |digits: &str| Value::Number(digits.to_owned(), false);
    let hex = |digits: &str| Value::HexStringLiteral(digits.to_owned());
    for (written, expected) in [
        (r#""it's""#, text("it's")),
        (r#"'a''b\'c"'"#, text("a'b'c\"")),
        (r"'\0\b\n\r\t\Z\\\f\é'", text("\0\x08\n\r\t\x1a\\fé")),
        (r"'50\%\_'", text(r"50\%\_")),
        ("'; -- # /* ?'", text("; -- # /* ?")),
        ("_utf8mb4'é'", text("é")),
        ("N'a'", text("a")),
        (".5", number(".5")),
        ("1.e-3", number("1.e-3")),
        ("1E5", number("1E5")),
        ("0xabc", hex("0abc")),
        ("x'41'", hex("41")),
        ("_binary'A'", hex("41")),
    ] {
        assert_eq!(expr(written), Expr::value(expected), "{written}");
    }
}

#[test]
fn queries_print_back() {
    let same = [
        "SELECT `a b`, t.select, db.2024_sales.1st, top, start, end, format, user, date FROM db.2024_sales",
        "SELECT CASE WHEN end > start THEN end ELSE 0 END FROM t LIMIT 1, 2",
        "SELECT a, count(*) FILTER (WHERE b) FROM t GROUP BY a WITH ROLLUP",
        "SELECT a FROM t GROUP BY ROLLUP (a), CUBE (b), GROUPING SETS ((a), ())",
        "SELECT a FROM t QUALIFY row_number() OVER (PARTITION BY a ORDER BY b ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) = 1",
        "SELECT * FROM a LEFT SEMI JOIN b ON a.x = b.x RIGHT ANTI JOIN c ON a.x = c.x",
        "SELECT group_concat(DISTINCT a ORDER BY b DESC SEPARATOR '-'), left(a, 1), if(a, 1, 2), date(a) FROM t",
        "WITH c AS (SELECT 1) SELECT * FROM c WHERE EXISTS (SELECT 1) AND a IN (SELECT 2) INTERSECT (SELECT 3)",
        "SELECT EXTRACT(YEAR FROM d), SUBSTRING(a FROM 1 FOR 2), CURRENT_DATE, d + INTERVAL 1 QUARTER, t.* FROM t",
    ];
    let changed = [
        ("SELECT 1 FROM dual", "SELECT 1"),
        ("SELECT 1 MINUS SELECT 2", "SELECT 1 EXCEPT SELECT 2"),
        ("SELECT a AS \"time\", b \"x\" FROM t", "SELECT a AS 'time', b AS 'x' FROM t"),
        (
            "SELECT * FROM a JOIN [broadcast] b ON x LEFT JOIN [shuffle] c ON y",
            "SELECT * FROM a JOIN b ON x LEFT JOIN c ON y",
        ),
        ("SELECT SQL_NO_CACHE a FROM t FORCE INDEX (i)", "SELECT a FROM t"),
        (
            "/* c */ SELECT 1 # one\n, 2 -- two\n  --three\n/*! , 4 */ /*!40101 , 5*/ /*!99999 , 6 */",
            "SELECT 1, 2, 4, 5",
        ),
        ("SELECT ?, (SELECT ?) FROM t LIMIT ?", "SELECT $1, (SELECT $2) FROM t LIMIT $3"),
        ("SELECT * FROM t PARTITIONS (p, q) x", "SELECT * FROM t PARTITION (p, q) x"),
    ];
    for (sql, printed) in same.map(|sql| (sql, sql)).into_iter().chain(changed) {
        let unspaced = |text: &str| text.replace(" PARTITION", "PARTITION");
        assert_eq!(unspaced(&parse_query(sql).expect(sql).to_string()), unspaced(printed));
    }
}

#[test]
fn variables() {
    let name = |name: &str| name.to_owned();
    assert_eq!(Target::of(&expr("@Total")), Some(Target::User(name("total"))));
    assert_eq!(Target::of(&expr("@`a b`")), Some(Target::User(name("a b"))));
    assert_eq!(Target::of(&expr("@@Time_Zone")), Some(Target::Session(name("time_zone"))));
    assert_eq!(Target::of(&expr("@@session.sql_mode")), Some(Target::Session(name("sql_mode"))));
    assert_eq!(Target::of(&expr("@@GLOBAL.version")), Some(Target::Global(name("version"))));
    assert_eq!(Target::of(&expr("`@column`")), None);
}

fn cast_type(name: &str) -> Result<DataType> {
    let Expr::Cast { data_type, .. } = expr(&format!("CAST(x AS {name})")) else { panic!() };
    data_type_of(&data_type)
}

#[test]
fn type_names() {
    let decimal = |precision, scale| DataType::Decimal { precision, scale };
    for (name, expected) in [
        ("signed", DataType::BigInt),
        ("UNSIGNED INTEGER", DataType::BigInt),
        ("int(11)", DataType::Int),
        ("largeint", DataType::LargeInt),
        ("DECIMAL", decimal(10, 0)),
        ("decimalv3(38, 9)", decimal(38, 9)),
        ("DECIMAL64(12,2)", decimal(12, 2)),
        ("NUMERIC(5)", decimal(5, 0)),
        ("DATETIMEV2(3)", DataType::DateTime),
        ("datev2", DataType::Date),
        ("CHAR", DataType::STRING),
        ("VARCHAR", DataType::STRING),
        ("TEXT", DataType::STRING),
        ("string", DataType::STRING),
        ("CHAR(3)", DataType::Char(3)),
        ("VARBINARY(4)", DataType::Varbinary(4)),
        ("JSON", DataType::Json),
        ("DOUBLE PRECISION", DataType::Double),
    ] {
        assert_eq!(cast_type(name), Ok(expected), "{name}");
    }
    for (name, message) in [
        ("DECIMAL(39,0)", "the precision of DECIMAL(39,0) must be from 1 to 38"),
        ("DECIMAL(3,4)", "the scale of DECIMAL(3,4) must be from 0 to 3"),
        ("CHAR(256)", "the length of CHAR(256) must be from 1 to 255"),
        ("variant", "the type VARIANT is not supported"),
        ("INT UNSIGNED", "the type INT UNSIGNED is not supported"),
        ("DATETIME(7)", "the type DATETIME(7) is not supported"),
    ] {
        assert_eq!(cast_type(name).unwrap_err().message, message);
    }
}

#[test]
fn clauses_that_we_lack_are_refused() {
    for (sql, feature) in [
        ("SELECT CAST(a AS ARRAY<INT>)", "the type ARRAY"),
        ("SELECT CAST(a AS MAP<INT, INT>)", "the type MAP"),
        ("SELECT [1, 2]", "an ARRAY literal"),
        ("SELECT a[1]", "a nested value"),
        ("SELECT 1 FROM t FOR UPDATE", "FOR SHARE"),
        ("SELECT a INTO b FROM t", "SELECT ... INTO"),
        ("SELECT * FROM t TABLESAMPLE (10 PERCENT)", "TABLESAMPLE"),
        ("WITH c AS (DELETE FROM t) SELECT 1", "a write inside a query"),
    ] {
        assert_refused(sql, feature);
    }
}

#[test]
fn syntax_errors_name_their_place() {
    for (sql, message) in [
        ("select $$", "line 1, column 8: unexpected \"$\""),
        ("SELECT 'é',\n  FROM t", "line 2, column 3: expected an expression, found FROM"),
        ("SELECT 1 +", "line 1, column 11: expected an expression, found the end of the statement"),
        ("SELECT 1 2", "line 1, column 10: expected the end of the statement, found 2"),
        ("SELECT 'a", "line 1, column 8: the quote ' is not closed"),
        ("SELECT 1 /* a", "line 1, column 10: a comment is not closed"),
        ("SELECT * FROM (SELECT a FROM t WHERE a = ) x", "line 1, column 42: expected an expression, found )"),
        ("SELECT a IN (SELECT b FROM t GROUP b)", "line 1, column 30: expected ), found GROUP"),
        ("SELEC 1", "line 1, column 1: expected a statement, found SELEC"),
        ("CREATE TABLE t (a INT,\n b INT NOT)", "line 2, column 8: expected ), found NOT"),
    ] {
        assert_eq!(error_of(sql).message, format!("syntax error at {message}"));
    }
}
