//! A cursor over one statement's tokens. Words are matched by their text, since sqlparser lacks many of our keywords.

use std::fmt::Display;
use std::str::FromStr;

use sqlparser::ast::{Expr, Query, VisitMut};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};
use staffa_common::{Error, ErrorKind, Result};

use crate::dialect::StaffaDialect;
use crate::lexer::{Tokens, is_word, syntax_error};
use crate::limits::{MAX_DEPTH, check_depth, starts_query, too_complex, work_budget};
use crate::normalize::normalize;
use crate::statement::{TableName, check_catalog};
use crate::text::{quote_name, quote_text};

pub(crate) struct Reader<'a> {
    parser: Parser<'a>,
    dialect: &'a StaffaDialect,
    offsets: Vec<usize>,
    source: &'a str,
    /// What is left may hold a secret, so an error gives its place and not its text.
    pub hides_text: bool,
}

impl Reader<'_> {
    /// Runs `read`, which must use up every token.
    pub fn read_all<T>(tokens: Tokens, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        check_depth(&tokens.list)?;
        let dialect = StaffaDialect::new(work_budget(tokens.list.len()));
        let parser = Parser::new(&dialect).with_recursion_limit(MAX_DEPTH + 2).with_tokens_with_locations(tokens.list);
        let mut reader =
            Reader { parser, dialect: &dialect, offsets: tokens.offsets, source: tokens.source, hides_text: false };
        let result = read(&mut reader)?;
        if reader.at_end() { Ok(result) } else { Err(reader.expected("the end of the statement")) }
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.token_at(self.parser.index() + ahead).token
    }

    pub fn skip(&mut self) {
        self.parser.advance_token();
    }

    pub fn at_end(&self) -> bool {
        *self.peek(0) == Token::EOF
    }

    /// The tokens that are left.
    pub fn remaining(&self) -> impl Iterator<Item = &Token> {
        (0..).map(|ahead| self.peek(ahead)).take_while(|token| **token != Token::EOF)
    }

    /// The text of the tokens that are left.
    pub fn remaining_text(&self) -> &str {
        self.offsets.get(self.parser.index()).map_or("", |&offset| &self.source[offset..])
    }

    /// Whether `words`, which are separated by spaces, come next.
    pub fn at(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    pub fn at_query(&self) -> bool {
        self.remaining().find(|token| **token != Token::LParen).is_some_and(starts_query)
    }

    pub fn take(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.skip());
        }
        found
    }

    pub fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.take(words))
    }

    /// Takes the first choice that comes next, and gives what it stands for.
    pub fn choose<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(words, _)| self.take(words)).map(|(_, meaning)| meaning.clone())
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub fn take_symbol(&mut self, symbol: Token) -> bool {
        self.parser.consume_token(&symbol)
    }

    pub fn expect_symbol(&mut self, symbol: Token) -> Result<()> {
        if self.parser.consume_token(&symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    pub fn expected(&self, what: impl Display) -> Error {
        let TokenWithSpan { token, span } = self.parser.token_at(self.parser.index().min(self.offsets.len() - 1));
        if self.hides_text {
            return syntax_error(span.start, format_args!("expected {what}"));
        }
        syntax_error(span.start, format_args!("expected {what}, found {}", describe(&token.to_string())))
    }

    /// Refuses whichever of `features` comes next, naming it after `context`.
    pub fn refuse(&self, context: &str, features: &[&str]) -> Result<()> {
        match features.iter().find(|feature| self.at(feature)) {
            Some(feature) => Err(Error::unsupported(format!("{context} {feature}").trim_start())),
            None => Ok(()),
        }
    }

    pub fn name(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if word.quote_style.is_some() || !word.value.starts_with('@') => {
                let name = word.value.clone();
                self.skip();
                Ok(name)
            }
            _ => Err(self.expected("a name")),
        }
    }

    pub fn take_string(&mut self) -> Option<String> {
        let Token::SingleQuotedString(text) = self.peek(0) else { return None };
        let text = text.clone();
        self.skip();
        Some(text)
    }

    pub fn string(&mut self) -> Result<String> {
        self.take_string().ok_or_else(|| self.expected("a string"))
    }

    pub fn name_or_string(&mut self) -> Result<String> {
        self.take_string().map_or_else(|| self.name(), Ok)
    }

    /// A whole number, bare or quoted.
    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let number = match self.peek(0) {
            Token::Number(digits, _) | Token::SingleQuotedString(digits) => digits.parse().ok(),
            _ => None,
        };
        let number = number.ok_or_else(|| self.expected("a whole number in range"))?;
        self.skip();
        Ok(number)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_symbol(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn bracketed<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_symbol(Token::LParen)?;
        let result = inside(self)?;
        self.expect_symbol(Token::RParen)?;
        Ok(result)
    }

    pub fn bracketed_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.bracketed(|reader| reader.list(item))
    }

    /// Takes `()`.
    pub fn take_empty_brackets(&mut self) -> bool {
        *self.peek(1) == Token::RParen && self.take_symbol(Token::LParen) && self.take_symbol(Token::RParen)
    }

    pub fn names(&mut self) -> Result<Vec<String>> {
        self.bracketed_list(Self::name)
    }

    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.name()?];
        while self.take_symbol(Token::Period) {
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        TableName::from_parts(self.dotted_name()?)
    }

    /// Takes `database` or `default_catalog.database`.
    pub fn database_name(&mut self) -> Result<String> {
        let first = self.name_or_string()?;
        if !self.take_symbol(Token::Period) {
            return Ok(first);
        }
        check_catalog(&first)?;
        self.name()
    }

    pub fn expr(&mut self) -> Result<Expr> {
        self.delegate(|parser| parser.parse_expr())
    }

    /// An expression as text for a load to bind later. A user variable in it stands for a field of that name.
    pub fn expr_text(&mut self) -> Result<String> {
        let start = self.parser.index();
        self.expr()?;
        let spell = |index| match &self.parser.token_at(index).token {
            Token::SingleQuotedString(text) => quote_text(text),
            Token::Word(word) if word.quote_style.is_some() || is_user_variable(&word.value) => quote_name(&word.value),
            token => token.to_string(),
        };
        Ok(Vec::from_iter((start..self.parser.index()).map(spell)).join(" "))
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        self.delegate(|parser| parser.parse_query())
    }

    /// Lets sqlparser read what comes next.
    pub fn delegate<T: VisitMut>(&mut self, parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
        let start = self.parser.index();
        match parse(&mut self.parser) {
            _ if self.dialect.is_exhausted() => Err(too_complex()),
            Ok(tree) => normalize(tree),
            Err(error) => Err(translate(self.subquery_error(start).unwrap_or(error))),
        }
    }

    /// sqlparser answers a mistake in a subquery by trying to read it as something else, and reports that failure.
    /// This finds the real one, by parsing subqueries alone, innermost first.
    fn subquery_error(&self, start: usize) -> Option<ParserError> {
        let mut open = Vec::new();
        for end in start..self.offsets.len() {
            match self.parser.token_at(end).token {
                Token::LParen => open.push(end + 1),
                Token::RParen => {
                    let first = open.pop().filter(|&first| starts_query(&self.parser.token_at(first).token));
                    let Some(first) = first else { continue };
                    let tokens = (first..=end).map(|index| self.parser.token_at(index).clone()).collect();
                    let parser = Parser::new(self.dialect).with_recursion_limit(MAX_DEPTH);
                    let mut parser = parser.with_tokens_with_locations(tokens);
                    if let Err(error) = parser.parse_query().and_then(|_| parser.expect_token(&Token::RParen)) {
                        return (!self.dialect.is_exhausted()).then_some(error);
                    }
                }
                _ => {}
            }
        }
        None
    }
}

pub(crate) fn is_user_variable(word: &str) -> bool {
    word.starts_with('@') && !word.starts_with("@@")
}

fn describe(token: &str) -> String {
    if token == "EOF" { "the end of the statement".to_owned() } else { token.chars().take(80).collect() }
}

/// Rewords sqlparser's "Expected: a, found: b at Line: 1, Column: 2".
fn translate(error: ParserError) -> Error {
    let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
        return too_complex();
    };
    let (problem, place) = match message.rsplit_once(" at Line: ") {
        Some((problem, place)) => (problem, format!(" at line {}", place.replace("Column:", "column"))),
        None => (message.as_str(), String::new()),
    };
    let problem = match problem.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
        Some((wanted, found)) => format!("expected {wanted}, found {}", describe(found)),
        None => problem.to_owned(),
    };
    Error::new(ErrorKind::Syntax, format!("syntax error{place}: {problem}"))
}
