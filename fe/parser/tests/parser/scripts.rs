//! Splitting scripts, and what comes back beside the statement.

use staffa_parser::{ParseOptions, Statement, may_hold_password, parse_first, parse_query};

use crate::{error_of, parse};

fn split(mut script: &str) -> Vec<&str> {
    let mut texts = Vec::new();
    loop {
        let parsed = parse_first(script, ParseOptions::default()).unwrap();
        texts.push(parsed.text);
        let Some(rest) = parsed.rest else { return texts };
        script = rest;
    }
}

#[test]
fn semicolons_split_only_outside_quotes_and_comments() {
    let script = "; SELECT ';', `;` /* ; */ ;;\n SELECT 2 -- ;\n; /*! SELECT 3 */; # the end;";
    assert_eq!(split(script), ["SELECT ';', `;` /* ; */", "SELECT 2 -- ;", "/*! SELECT 3 */"]);
}

#[test]
fn a_statement_is_parsed_without_reading_those_after_it() {
    let parsed = parse_first("SELECT 1; SELECT 'not closed", ParseOptions::default()).unwrap();
    assert_eq!(parsed.rest, Some("SELECT 'not closed"));
    assert_eq!(split(&"COMMIT;".repeat(50_000)).len(), 50_000);
    assert!(parse_query("SELECT 1; SELECT 2").is_err());
}

#[test]
fn comments_alone_do_nothing_and_nothing_is_an_error() {
    assert_eq!(parse("-- a note"), Statement::Set(Vec::new()));
    assert_eq!(error_of(" \n").message, "Query was empty");
}

#[test]
fn parameters_and_hints() {
    let sql = "SELECT /*+ LEADING(a b) SET_VAR(Query_Timeout = 5, exec_mem_limit=2G) set_var('time_zone'=\"+08:00\") */ ?, '?', ?";
    let parsed = parse_first(sql, ParseOptions::default()).unwrap();
    assert_eq!(parsed.parameter_count, 2);
    let settings: Vec<_> = parsed.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(settings, ["query_timeout=5", "exec_mem_limit='2G'", "time_zone='+08:00'"]);
    assert!(error_of("SELECT /*+ SET_VAR(a) */ 1").message.starts_with("in a SET_VAR hint: syntax error"));
}

#[test]
fn passwords_are_recognised_even_in_statements_that_fail() {
    for sql in ["SET PASSWORD = 'x'", "alter user root identified by 'x", "SELECT 1; SET PASSWORD = 'x'"] {
        assert!(may_hold_password(sql), "{sql}");
    }
    assert!(!may_hold_password("SELECT password FROM accounts"));
}
