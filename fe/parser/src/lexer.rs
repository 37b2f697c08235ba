//! Cuts the first statement of a text into sqlparser's tokens, by MySQL's rules.
//!
//! sqlparser's own tokenizer always reads to the end of the text, which would make a long script quadratic.
//! Spellings of one thing are also made one token here: `"a"` and `'a'`, `&&` and `AND`, `MINUS` and `EXCEPT`.

use std::fmt::Display;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Word};
use staffa_common::session::MYSQL_VERSION;
use staffa_common::{Error, ErrorKind, Result};

use crate::ParseOptions;
use crate::limits::MAX_TOKENS;

/// Keywords of other dialects that would keep sqlparser from taking them as names.
const FOREIGN_KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[
        ARRAY, CLUSTER, CONNECT, DISTRIBUTE, EXCLUDE, FORMAT, GLOBAL, MERGE, OPEN, OUTPUT, PIVOT, PREWHERE, RETURNING,
        SAMPLE, SETTINGS, SORT, START, TOP, UNPIVOT,
    ]
};

pub(crate) struct Lexed<'a> {
    pub tokens: Tokens<'a>,
    pub text: &'a str,
    pub rest: Option<&'a str>,
    pub parameter_count: u16,
    /// The bodies of the hint comments that name `SET_VAR`.
    pub hints: Vec<&'a str>,
}

pub(crate) struct Tokens<'a> {
    /// Ends with `EOF`, and holds no whitespace.
    pub list: Vec<TokenWithSpan>,
    /// Where each token starts in `source`.
    pub offsets: Vec<usize>,
    /// The text up to the end of the last token.
    pub source: &'a str,
}

pub(crate) fn syntax_error(place: Location, problem: impl Display) -> Error {
    Error::new(ErrorKind::Syntax, format!("syntax error at line {}, column {}: {problem}", place.line, place.column))
}

pub(crate) fn keyword_of(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Whether `token` is the unquoted word `text`, in any case.
pub(crate) fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

pub(crate) fn lex_statement(sql: &str, options: ParseOptions) -> Result<Lexed<'_>> {
    let mut lexer = Lexer::new(sql, options);
    lexer.skip_empty_statements()?;
    let mut offsets = Vec::new();
    let mut tokens_end = 0;
    while !lexer.rest.is_empty() && !lexer.rest.starts_with(';') {
        if lexer.tokens.len() == MAX_TOKENS {
            return Err(Error::new(ErrorKind::LimitExceeded, format!("a statement has at most {MAX_TOKENS} tokens")));
        }
        let (offset, start) = (lexer.offset(), lexer.place);
        let token = lexer.token()?;
        lexer.push(token, start)?;
        offsets.truncate(lexer.tokens.len());
        offsets.resize(lexer.tokens.len(), offset);
        tokens_end = lexer.offset();
        lexer.skip_blanks()?;
    }
    if lexer.in_executable_comment {
        return Err(syntax_error(lexer.place, "a comment is not closed"));
    }
    offsets.push(tokens_end);
    lexer.tokens.push(TokenWithSpan::at(Token::EOF, lexer.place, lexer.place));

    let (text, after) = sql.split_at(lexer.offset());
    let is_separator = |letter: char| letter == ';' || letter.is_whitespace();
    let mut following = Lexer::new(after, options);
    let is_last = following.skip_empty_statements().is_ok() && following.rest.is_empty();
    Ok(Lexed {
        tokens: Tokens { list: lexer.tokens, offsets, source: &sql[..tokens_end] },
        text: text.trim_start_matches(is_separator).trim_end(),
        rest: (!is_last).then(|| after.trim_start_matches(is_separator)),
        parameter_count: lexer.parameter_count,
        hints: lexer.hints,
    })
}

struct Lexer<'a> {
    sql: &'a str,
    rest: &'a str,
    place: Location,
    options: ParseOptions,
    /// Inside `/*! ... */`, whose content counts as part of the statement.
    in_executable_comment: bool,
    tokens: Vec<TokenWithSpan>,
    parameter_count: u16,
    hints: Vec<&'a str>,
}

impl<'a> Lexer<'a> {
    fn new(sql: &'a str, options: ParseOptions) -> Self {
        Self {
            sql,
            rest: sql,
            place: Location::new(1, 1),
            options,
            in_executable_comment: false,
            tokens: Vec::new(),
            parameter_count: 0,
            hints: Vec::new(),
        }
    }

    fn offset(&self) -> usize {
        self.sql.len() - self.rest.len()
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        for letter in taken.chars() {
            let Location { line, column } = self.place;
            self.place = if letter == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        taken
    }

    fn advance_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        self.advance(run_length(self.rest.as_bytes(), wanted))
    }

    fn starts_line(&self) -> bool {
        self.sql[..self.offset()].trim_end_matches([' ', '\t']).bytes().next_back().is_none_or(|byte| byte == b'\n')
    }

    /// The token `distance` places before the next one.
    fn behind(&self, distance: usize) -> &Token {
        self.tokens.len().checked_sub(distance).map_or(&Token::EOF, |index| &self.tokens[index].token)
    }

    fn skip_empty_statements(&mut self) -> Result<()> {
        self.skip_blanks()?;
        while !self.advance_while(|byte| byte == b';').is_empty() {
            self.skip_blanks()?;
        }
        Ok(())
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            match self.rest.as_bytes() {
                [b'#', ..] | [b'-', b'-'] => self.advance_while(|byte| byte != b'\n'),
                // `a--1` is a subtraction, which drivers produce when they inline a negative parameter.
                [b'-', b'-', next, ..]
                    if next.is_ascii_whitespace() || (self.starts_line() && !next.is_ascii_digit()) =>
                {
                    self.advance_while(|byte| byte != b'\n')
                }
                [b'*', b'/', ..] if self.in_executable_comment => {
                    self.in_executable_comment = false;
                    self.advance(2)
                }
                [b'/', b'*', ..] => self.block_comment()?,
                _ => return Ok(()),
            };
        }
    }

    fn block_comment(&mut self) -> Result<&'a str> {
        let inside = &self.rest[2..];
        if let Some(code) = inside.strip_prefix('!') {
            let digits = Some(run_length(code.as_bytes(), |byte| byte.is_ascii_digit())).filter(|&count| count >= 5);
            if digits.is_none_or(|digits| is_reached(&code[..digits])) {
                self.in_executable_comment = true;
                return Ok(self.advance(3 + digits.unwrap_or(0)));
            }
        }
        let length = inside.find("*/").ok_or_else(|| syntax_error(self.place, "a comment is not closed"))?;
        let hint = inside[..length].strip_prefix('+');
        self.hints.extend(hint.filter(|hint| hint.to_ascii_lowercase().contains("set_var")));
        Ok(self.advance(length + 4))
    }

    fn token(&mut self) -> Result<Token> {
        let follows_period = *self.behind(1) == Token::Period;
        let touches_name = self.sql[..self.offset()].bytes().next_back().is_some_and(|b| is_name_byte(b) || b == b'`');
        match self.rest.as_bytes() {
            [b'\'' | b'"', ..] => self.quoted().map(Token::SingleQuotedString),
            [b'`', ..] => Ok(name_token(self.quoted()?, Some('`'))),
            [b'@', ..] => self.variable(),
            [b'?', ..] => self.placeholder(),
            [b'.', b'0'..=b'9', ..] if !touches_name => Ok(self.number()),
            [b'0'..=b'9', ..] if !follows_period => Ok(self.number()),
            [first, ..] if is_name_byte(*first) && *first != b'$' => {
                let word = self.advance_while(is_name_byte);
                if follows_period { Ok(name_token(word.to_owned(), None)) } else { self.word(word) }
            }
            _ => self.symbol(),
        }
    }

    /// Reads a string or a backticked name. The quote is doubled to stand for itself.
    fn quoted(&mut self) -> Result<String> {
        let quote = char::from(self.rest.as_bytes()[0]);
        let mut text = String::new();
        let mut letters = self.rest[1..].chars();
        while let Some(letter) = letters.next() {
            if letter == '\\' && quote != '`' {
                match letters.next() {
                    Some('0') => text.push('\0'),
                    Some('b') => text.push('\x08'),
                    Some('n') => text.push('\n'),
                    Some('r') => text.push('\r'),
                    Some('t') => text.push('\t'),
                    Some('Z') => text.push('\x1a'),
                    Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                    other => text.extend(other),
                }
            } else if letter != quote {
                text.push(letter);
            } else if letters.as_str().starts_with(quote) {
                text.extend(letters.next());
            } else {
                self.advance(self.rest.len() - letters.as_str().len());
                return Ok(text);
            }
        }
        Err(syntax_error(self.place, format_args!("the quote {quote} is not closed")))
    }

    fn variable(&mut self) -> Result<Token> {
        let start = self.place;
        let signs = self.advance_while(|byte| byte == b'@');
        let is_quoted = self.rest.starts_with(['\'', '"', '`']);
        let name = if is_quoted { self.quoted()? } else { self.advance_while(is_name_byte).to_owned() };
        if signs.len() > 2 || name.is_empty() || name.starts_with('@') {
            return Err(syntax_error(start, "expected a variable's name"));
        }
        Ok(name_token(format!("{signs}{name}"), None))
    }

    fn placeholder(&mut self) -> Result<Token> {
        self.advance(1);
        self.parameter_count = self.parameter_count.checked_add(1).ok_or_else(|| {
            Error::new(ErrorKind::LimitExceeded, format!("a statement has at most {} parameters", u16::MAX))
        })?;
        Ok(Token::Placeholder(format!("${}", self.parameter_count)))
    }

    /// Reads a number, or a name that starts with digits.
    fn number(&mut self) -> Token {
        let bytes = self.rest.as_bytes();
        let past_digits = |from: usize| from + run_length(&bytes[from..], |byte| byte.is_ascii_digit());
        let whole = past_digits(0);
        let fraction = if bytes.get(whole) == Some(&b'.') { past_digits(whole + 1) } else { whole };
        let end = match bytes[fraction..] {
            [b'e' | b'E', b'0'..=b'9', ..] => past_digits(fraction + 1),
            [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => past_digits(fraction + 2),
            _ => fraction,
        };
        if end > whole || !bytes.get(end).copied().is_some_and(is_name_byte) {
            return Token::Number(self.advance(end).to_owned(), false);
        }
        let word = self.advance_while(is_name_byte);
        match word.strip_prefix("0x").filter(|digits| !digits.is_empty() && is_hex(digits)) {
            Some(digits) => Token::HexStringLiteral(format!("{}{digits}", "0".repeat(digits.len() % 2))),
            None => name_token(word.to_owned(), None),
        }
    }

    fn word(&mut self, word: &str) -> Result<Token> {
        let is = |text: &str| word.eq_ignore_ascii_case(text);
        if self.rest.starts_with('\'') && (is("x") || is("n") || is("b")) {
            let start = self.place;
            return match self.quoted()? {
                _ if is("b") => Err(Error::unsupported("a bit literal")),
                text if is("n") => Ok(Token::SingleQuotedString(text)),
                digits if is_hex(&digits) && digits.len().is_multiple_of(2) => Ok(Token::HexStringLiteral(digits)),
                _ => Err(syntax_error(start, "expected pairs of hexadecimal digits")),
            };
        }
        // sqlparser has no way to add an operator but this one. `normalize` turns these into real operators.
        if is("div") || is("mod") {
            return Ok(Token::CustomBinaryOperator(word.to_owned()));
        }
        let mut token = Token::make_word(word, None);
        if let Token::Word(Word { keyword, .. }) = &mut token {
            match *keyword {
                Keyword::MINUS => *keyword = Keyword::EXCEPT,
                Keyword::PARTITIONS if self.rest.trim_start().starts_with('(') => *keyword = Keyword::PARTITION,
                foreign if FOREIGN_KEYWORDS.contains(&foreign) => *keyword = Keyword::NoKeyword,
                _ => {}
            }
        }
        Ok(token)
    }

    fn symbol(&mut self) -> Result<Token> {
        let (length, token) = match self.rest.as_bytes() {
            [b',', ..] => (1, Token::Comma),
            [b'(', ..] => (1, Token::LParen),
            [b')', ..] => (1, Token::RParen),
            [b'[', ..] => (1, Token::LBracket),
            [b']', ..] => (1, Token::RBracket),
            [b'.', ..] => (1, Token::Period),
            [b'<', b'=', b'>', ..] => (3, Token::Spaceship),
            [b'<', b'=', ..] => (2, Token::LtEq),
            [b'>', b'=', ..] => (2, Token::GtEq),
            [b'<', b'>', ..] | [b'!', b'=', ..] => (2, Token::Neq),
            [b'<', b'<', ..] => (2, Token::ShiftLeft),
            [b'>', b'>', ..] => (2, Token::ShiftRight),
            [b'-', b'>', b'>', ..] => (3, Token::LongArrow),
            [b'-', b'>', ..] => (2, Token::Arrow),
            [b':', b'=', ..] => (2, Token::Assignment),
            [b'&', b'&', ..] => (2, Token::make_keyword("AND")),
            [b'|', b'|', ..] if self.options.pipes_as_concat => (2, Token::StringConcat),
            [b'|', b'|', ..] => (2, Token::make_keyword("OR")),
            [b'=', ..] => (1, Token::Eq),
            [b'<', ..] => (1, Token::Lt),
            [b'>', ..] => (1, Token::Gt),
            [b'+', ..] => (1, Token::Plus),
            [b'-', ..] => (1, Token::Minus),
            [b'*', ..] => (1, Token::Mul),
            [b'/', ..] => (1, Token::Div),
            [b'%', ..] => (1, Token::Mod),
            [b'&', ..] => (1, Token::Ampersand),
            [b'|', ..] => (1, Token::Pipe),
            [b'^', ..] => (1, Token::Caret),
            [b'~', ..] => (1, Token::Tilde),
            [b'!', ..] => (1, Token::ExclamationMark),
            _ => return Err(syntax_error(self.place, format_args!("unexpected {:?}", &self.rest[..1]))),
        };
        self.advance(length);
        Ok(token)
    }

    /// Adds a token, first merging it with those before it where several make one.
    fn push(&mut self, token: Token, start: Location) -> Result<()> {
        let follows = |distance: usize, word: &str| is_word(self.behind(distance), word);
        let (replaced, token) = match token {
            Token::SingleQuotedString(text) if follows(1, "_binary") => (1, Token::HexStringLiteral(hex::encode(text))),
            Token::HexStringLiteral(_) if follows(1, "_binary") => (1, token),
            Token::SingleQuotedString(_) if follows(1, "_utf8") || follows(1, "_utf8mb4") => (1, token),
            // sqlparser would take all of `b AND c` as the right side of `a IS DISTINCT FROM b AND c`.
            Token::Word(_) if is_word(&token, "from") && follows(1, "distinct") && follows(2, "is") => {
                (2, Token::CustomBinaryOperator("IS DISTINCT FROM".to_owned()))
            }
            Token::Word(_)
                if is_word(&token, "from") && follows(1, "distinct") && follows(2, "not") && follows(3, "is") =>
            {
                (3, Token::Spaceship)
            }
            // A hint such as `JOIN [broadcast]`.
            Token::RBracket if *self.behind(2) == Token::LBracket && follows(3, "join") => (3, self.behind(3).clone()),
            // StarRocks reads a synchronous view by name only with this hint.
            Token::RBracket if *self.behind(2) == Token::LBracket && follows(1, "_sync_mv_") => {
                self.tokens.truncate(self.tokens.len() - 2);
                return Ok(());
            }
            Token::Lt if follows(1, "array") || (follows(2, "as") && (follows(1, "map") || follows(1, "struct"))) => {
                return Err(Error::unsupported(format_args!("the type {}", self.behind(1).to_string().to_uppercase())));
            }
            _ => (0, token),
        };
        self.tokens.truncate(self.tokens.len() - replaced);
        self.tokens.push(TokenWithSpan::new(token, Span::new(start, self.place)));
        Ok(())
    }
}

/// Whether the MySQL version that we report is at least `version`, which is written as 80033 for 8.0.33.
fn is_reached(version: &str) -> bool {
    let ours =
        MYSQL_VERSION.split('.').filter_map(|part| part.parse::<u32>().ok()).fold(0, |sum, part| sum * 100 + part);
    version.parse().is_ok_and(|version: u32| version <= ours)
}

fn name_token(value: String, quote_style: Option<char>) -> Token {
    Token::Word(Word { value, quote_style, keyword: Keyword::NoKeyword })
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

fn is_hex(digits: &str) -> bool {
    digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn run_length(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| wanted(byte)).count()
}
