//! Writes names and strings into SQL text.

use sqlparser::tokenizer::Token;
use staffa_common::Result;

use crate::ParseOptions;
use crate::lexer::{is_word, lex_statement};

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_text(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"");
    format!("\"{}\"", escaped.replace('\0', r"\0").replace('\n', r"\n").replace('\r', r"\r"))
}

/// The text of a query on one table, with `table` as that table's name wherever it had another.
pub fn with_table_named(query: &str, table: &str) -> Result<String> {
    let lexed = lex_statement(query, ParseOptions::default())?.tokens;
    let token = |index: usize| lexed.list.get(index).map_or(&Token::EOF, |own| &own.token);
    let is_qualifier = |index: usize| *token(index + 1) == Token::Period;
    // A FROM deeper in brackets belongs to a function such as EXTRACT.
    let mut depth = 0;
    let from = (0..lexed.list.len()).filter_map(|index| {
        depth += i32::from(*token(index) == Token::LParen) - i32::from(*token(index) == Token::RParen);
        is_word(token(index), "from").then_some((depth, index))
    });
    let Some((_, from)) = from.min() else { return Ok(query.to_owned()) };
    let first = (from + 1..).find(|&index| *token(index) != Token::LParen).unwrap_or(from);
    let place = (first..).step_by(2).find(|&index| !is_qualifier(index)).unwrap_or(first);
    let Token::Word(old) = token(place) else { return Ok(query.to_owned()) };
    let is_old = |index: usize| matches!(token(index), Token::Word(word) if word.value == old.value);
    let is_alias = is_old(place + 1) || (is_word(token(place + 1), "as") && is_old(place + 2));
    let qualifies_column =
        |index: usize| !is_alias && !(first..place).contains(&index) && is_qualifier(index) && !is_qualifier(index + 2);
    let mut text = query.to_owned();
    for index in (0..lexed.list.len()).rev().filter(|&index| old.value != table && is_old(index)) {
        if let Token::Word(word) = token(index)
            && (index == place || qualifies_column(index))
        {
            let written = word.quote_style.map_or(word.value.len(), |_| quote_name(&word.value).len());
            text.replace_range(lexed.offsets[index]..lexed.offsets[index] + written, &quote_name(table));
        }
    }
    Ok(text)
}
