//! Tests of the parser.

mod expressions;
mod limits;
mod scripts;
mod statements;

use staffa_common::{Error, ErrorKind};
use staffa_parser::{ParseOptions, Statement, parse_first};

#[track_caller]
fn parse(sql: &str) -> Statement {
    match parse_first(sql, ParseOptions::default()) {
        Ok(parsed) => parsed.statement,
        Err(error) => panic!("{sql}: {error}"),
    }
}

#[track_caller]
fn error_of(sql: &str) -> Error {
    match parse_first(sql, ParseOptions::default()) {
        Ok(_) => panic!("parsed: {:.200}", sql),
        Err(error) => error,
    }
}

#[track_caller]
fn assert_refused(sql: &str, feature: &str) {
    let error = error_of(sql);
    assert_eq!(error.kind, ErrorKind::Unsupported, "{sql}: {error}");
    assert!(error.message.contains(&format!("{feature} is not supported")), "{sql}: {error}");
}
