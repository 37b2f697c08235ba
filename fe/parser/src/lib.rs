//! Parses the StarRocks and Doris dialects.
//!
//! `lexer` cuts one statement into tokens, and `limits` checks that its tree will be shallow enough to walk.
//! `grammar` then reads the statement by hand, and passes queries and expressions to sqlparser under `dialect`.

pub mod definition;
mod dialect;
mod grammar;
pub mod jobs;
mod lexer;
mod limits;
mod normalize;
mod reader;
mod statement;
mod text;
mod types;

pub use definition::{BuildViews, CreateTable, CreateView, DdlStatement};
pub use limits::{MAX_DEPTH, MAX_TOKENS};
pub use sqlparser;
use sqlparser::ast::{Expr, Query};
use staffa_common::{Error, ErrorKind, Result};
pub use statement::*;
pub use text::{quote_name, quote_text, with_table_named};
pub use types::{data_type_of, is_utf8};

use crate::lexer::lex_statement;
use crate::reader::Reader;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ParseOptions {
    /// `||` joins strings instead of meaning `OR`.
    pub pipes_as_concat: bool,
}

#[derive(Clone, Debug)]
pub struct Parsed<'a> {
    pub statement: Statement,
    /// The statement's own text, without the semicolon.
    pub text: &'a str,
    /// The text after it, if that holds more statements.
    pub rest: Option<&'a str>,
    pub parameter_count: u16,
    /// What `/*+ SET_VAR(name = value) */` hints set for this statement alone.
    pub settings: Vec<(String, Expr)>,
}

/// Parses the first statement of `sql`, and reads no further than the start of the second.
/// Text that holds only comments is a `SET` of nothing.
pub fn parse_first(sql: &str, options: ParseOptions) -> Result<Parsed<'_>> {
    if sql.trim_start().is_empty() {
        return Err(Error::new(ErrorKind::Syntax, "Query was empty"));
    }
    // sqlparser grows its stack when this little is left. Unoptimised, it can use 155 KB between two checks.
    recursive::set_minimum_stack_size(512 << 10);
    let lexed = lex_statement(sql, options)?;
    let statement = Reader::read_all(lexed.tokens, |reader| reader.statement())?;
    let mut settings = Vec::new();
    for hint in lexed.hints {
        let read = || Reader::read_all(lex_statement(hint, options)?.tokens, |reader| reader.hint_settings());
        settings.extend(read().map_err(|error| error.at("in a SET_VAR hint"))?);
    }
    Ok(Parsed { statement, text: lexed.text, rest: lexed.rest, parameter_count: lexed.parameter_count, settings })
}

/// Parses text that holds exactly one query.
pub fn parse_query(sql: &str) -> Result<Query> {
    match parse_first(sql, ParseOptions::default())? {
        Parsed { statement: Statement::Query(query), rest: None, .. } => Ok(*query),
        _ => Err(Error::new(ErrorKind::Syntax, "syntax error: expected exactly one query")),
    }
}

/// Parses text that holds exactly one expression.
pub fn parse_expression(text: &str) -> Result<Expr> {
    let lexed = lex_statement(text, ParseOptions::default())?;
    if lexed.rest.is_some() || lexed.parameter_count > 0 {
        return Err(Error::new(ErrorKind::Syntax, "syntax error: expected exactly one expression, with no ?"));
    }
    Reader::read_all(lexed.tokens, |reader| reader.expr())
}

/// Whether `sql` is a statement that may carry a password, and so must not be shown or logged.
pub fn may_hold_password(sql: &str) -> bool {
    let lower = sql.to_ascii_lowercase();
    let is_data = |parsed: Parsed| {
        let sets_secret =
            matches!(parsed.statement, Statement::Ddl(DdlStatement::SetPassword { .. }) | Statement::Job(_));
        parsed.rest.is_none() && !sets_secret
    };
    ["password", "identified", "key.pem"].iter().any(|word| lower.contains(word))
        && !parse_first(sql, ParseOptions::default()).is_ok_and(is_data)
}
