//! Large statements parse, deep ones are refused, and no text makes the parser panic.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sqlparser::ast::SetExpr;
use staffa_common::ErrorKind;
use staffa_parser::{MAX_DEPTH, ParseOptions, Statement, parse_first};

use crate::{error_of, parse};

/// A start, what opens each level, the middle, and what closes each level.
const SHAPES: &[[&str; 4]] = &[
    ["SELECT ", "1 + ", "1", ""],
    ["SELECT ", "a = 1 OR ", "b", ""],
    ["SELECT ", "a DIV ", "1", ""],
    ["SELECT ", "", "a", " IS NULL"],
    ["SELECT ", "", "a", " NOT IN (1, 2)"],
    ["SELECT ", "", "a", " BETWEEN 1 AND 2"],
    ["SELECT ", "a + CASE WHEN end THEN end END + ", "1", ""],
    ["SELECT ", "NOT ", "a", ""],
    ["SELECT ", "!", "a", ""],
    ["SELECT ", "(", "1", ")"],
    ["SELECT ", "(", "a", " OR b)"],
    ["SELECT ", "f(", "1", ")"],
    ["SELECT ", "mod(", "1", ", 2)"],
    ["SELECT ", "CAST(", "1", " AS INT)"],
    ["SELECT ", "CASE WHEN a THEN ", "1", " END"],
    ["SELECT ", "sum(a) OVER (ORDER BY ", "1", ")"],
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT ", "a IN (SELECT ", "1", ")"],
    ["", "SELECT 1, 2 UNION ALL ", "SELECT 1, 2", ""],
    ["", "(", "SELECT 1", ")"],
    ["SELECT 1 UNION ", "(", "VALUE (1)", ")"],
    ["", "(", "SELECT 1", ") UNION SELECT 2"],
    ["", "SELECT * FROM (", "SELECT 1", ") t"],
    ["", "WITH c AS (", "SELECT 1", ") SELECT 1"],
    ["SELECT * FROM ", "(", "a", " JOIN b)"],
    ["SELECT * FROM ", "(", "a JOIN b", ")"],
    ["SELECT * FROM c, ", "(", "a JOIN b", ")"],
    ["SELECT * FROM ", "a JOIN (", "b JOIN c", ")"],
];

fn nested([start, open, middle, close]: &[&str; 4], levels: usize) -> String {
    format!("{start}{}{middle}{}", open.repeat(levels), close.repeat(levels))
}

fn on_stack<T: Send>(megabytes: usize, name: &str, work: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().name(name.to_owned()).stack_size(megabytes << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap())
}

fn deepest_accepted(shape: &[&str; 4]) -> Statement {
    assert_eq!(error_of(&nested(shape, 20 * MAX_DEPTH)).kind, ErrorKind::LimitExceeded);
    let levels: Vec<_> = (0..=MAX_DEPTH).collect();
    let refused =
        levels.partition_point(|&levels| parse_first(&nested(shape, levels), ParseOptions::default()).is_ok());
    assert!(refused > 40, "refused at {refused}");
    assert_eq!(error_of(&nested(shape, refused)).kind, ErrorKind::LimitExceeded);
    parse(&nested(shape, refused - 1))
}

#[test]
fn the_deepest_accepted_trees_can_be_walked() {
    for shape in SHAPES {
        let name = shape.concat();
        // sqlparser grows its own stack when 128 KB are left, which its unoptimised frames can overshoot.
        let Statement::Query(query) = on_stack(8, &name, || deepest_accepted(shape)) else { panic!() };
        // The promise is 8 MB. Some of that is left for the callers.
        on_stack(6, &name, move || assert!(query.clone() == query && query.to_string().len() > 40));
    }
}

#[test]
fn backtracking_is_bounded() {
    for shape in [
        ["SELECT ", "substring(", "1 1", ")"],
        ["SELECT ", "ceil(", ",", ")"],
        ["SELECT ", "position(", "a", ", b)"],
        ["SELECT * FROM ", "((SELECT * FROM ", "?", ") a JOIN b)"],
        ["SELECT ", "a IN ((SELECT ", "1", "), 2)"],
    ] {
        assert_eq!(on_stack(8, "parser", || error_of(&nested(&shape, 40))).kind, ErrorKind::LimitExceeded, "{shape:?}");
    }
}

#[test]
fn wide_statements_are_not_deep() {
    let sql = format!("INSERT INTO t VALUES {}(0, 'z')", "(-1, 'a'), ".repeat(99_999));
    let Statement::Insert { source, .. } = parse(&sql) else { panic!() };
    assert!(matches!(*source.body, SetExpr::Values(values) if values.rows.len() == 100_000));
    parse(&format!("SELECT a IN ({}0)", "-1, ".repeat(10_000)));
    parse(&format!("SELECT CASE {} END", "WHEN a = 1 AND b = 2 THEN c + 1 ".repeat(5_000)));
    parse(&format!("SELECT {} TRUE", "a + 1 = b AND ".repeat(900)));
    assert_eq!(error_of(&format!("SELECT {}?", "?, ".repeat(65_535))).kind, ErrorKind::LimitExceeded);
}

const PIECES: &str = "SELECT FROM WHERE ( ( ) ) [ ] , . ; * + - ! a `b` 'c' \"é 1 1e 0x .5 ? @ @@ /* /*! /*+ */ -- # \\ CASE WHEN END \
    JOIN IS NOT DISTINCT IN INTERVAL DAY CAST AS INT DIV SET_VAR = DEFAULT PARTITION BY VALUES KEY WITH x' _binary";
const STARTS: &[&str] = &[
    "",
    "SELECT ",
    "SET ",
    "SHOW ",
    "CREATE TABLE t (a INT",
    "ALTER TABLE t ADD ",
    "INSERT INTO t ",
    "CREATE VIEW v AS ",
];

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_parses_or_fails_cleanly(
        start in prop::sample::select(STARTS),
        pieces in prop::collection::vec((prop::sample::select(PIECES.split(' ').collect::<Vec<_>>()), any::<bool>()), 0..10),
    ) {
        let sql = pieces.iter().fold(start.to_owned(), |sql, (piece, spaced)| sql + piece + if *spaced { " " } else { "" });
        match parse_first(&sql, ParseOptions::default()) {
            Ok(parsed) => prop_assert!(parsed.rest.is_none_or(|rest| rest.len() < sql.len() && sql.ends_with(rest))),
            Err(error) => prop_assert_ne!(error.kind, ErrorKind::Internal),
        }
    }
}
