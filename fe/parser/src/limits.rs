//! Bounds the depth of a statement's tree from its tokens, before the tree exists.
//!
//! sqlparser builds `a + b + c + ...` in a loop, but cloning or dropping the result recurses once for each operator.
//! So a tree that is too deep cannot even be thrown away, and must never be built.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};
use staffa_common::{Error, ErrorKind, Result};

use crate::dialect::infix_precedence;
use crate::lexer::keyword_of;

pub const MAX_TOKENS: usize = 5_000_000;
/// An operator or a pair of brackets is one level. A tree of this depth can be walked on a stack of 8 MB.
pub const MAX_DEPTH: usize = 1000;
/// A function call, a `CASE`, or brackets around tables.
const CALL_LEVELS: usize = 4;
/// A set operator or a join.
const COMBINATION_LEVELS: usize = 4;
const SUBQUERY_LEVELS: usize = 16;

/// How many tokens the parser may read, counting those that it reads again after a wrong guess.
pub(crate) fn work_budget(tokens: usize) -> usize {
    200_000 + 16 * tokens
}

pub(crate) fn too_complex() -> Error {
    let message = format!(
        "the statement is nested too deeply: the limit is {MAX_DEPTH} levels, where an operator or a bracket is 1, \
         a UNION or JOIN {COMBINATION_LEVELS}, a function call {CALL_LEVELS} and a subquery {SUBQUERY_LEVELS}"
    );
    Error::new(ErrorKind::LimitExceeded, message)
}

/// What lies between a pair of brackets, or between `CASE` and `END`: items, which are made of terms
/// joined by `AND` and `OR`.
#[derive(Default)]
struct Group {
    is_case: bool,
    levels: usize,
    /// How many times sqlparser may read each token here. It tries `((SELECT` as a query, then as a join or a list.
    readings: usize,
    deepest_item: usize,
    connectives: usize,
    deepest_term: usize,
    operators: usize,
    deepest_operand: usize,
    open_betweens: usize,
}

impl Group {
    fn end_term(&mut self) {
        self.deepest_term = self.deepest_term.max(self.operators + self.deepest_operand);
        (self.operators, self.deepest_operand) = (0, 0);
    }

    fn end_item(&mut self) {
        self.end_term();
        self.deepest_item = self.deepest_item.max(self.connectives + self.deepest_term);
        (self.connectives, self.deepest_term) = (0, 0);
    }

    fn depth(&self) -> usize {
        let term = self.deepest_term.max(self.operators + self.deepest_operand);
        self.levels + self.deepest_item.max(self.connectives + term)
    }

    fn enter(&mut self, outer: &mut Vec<Group>, inner: Group) {
        outer.push(std::mem::replace(self, inner));
    }

    fn leave(&mut self, outer: &mut Vec<Group>) {
        if let Some(parent) = outer.pop() {
            let depth = std::mem::replace(self, parent).depth();
            self.deepest_operand = self.deepest_operand.max(depth);
        }
    }
}

/// Opening brackets in a row. If a query follows, any of them may hold a query.
#[derive(Default)]
struct Run {
    start: usize,
    leads_to_query: bool,
    may_hold_tables: bool,
    /// Of the group around it.
    readings: usize,
}

impl Run {
    fn at(tokens: &[TokenWithSpan], start: usize, readings: usize) -> Self {
        let after = tokens[start..].iter().map(|next| &next.token).find(|token| **token != Token::LParen);
        let may_be_query = |token| starts_query(token) || matches!(keyword_of(token), Keyword::VALUE | Keyword::TABLE);
        let may_hold_tables = tokens[..start].last().is_some_and(|TokenWithSpan { token, .. }| {
            *token == Token::Comma || matches!(keyword_of(token), Keyword::FROM | Keyword::JOIN | Keyword::USING)
        });
        Self { start, leads_to_query: after.is_some_and(may_be_query), may_hold_tables, readings }
    }
}

pub(crate) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut group = Group { readings: 1, ..Group::default() };
    let mut outer = Vec::new();
    let mut run = Run::default();
    let mut work = 0usize;
    let mut previous = &Token::EOF;
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        if *token == Token::LParen && *previous != Token::LParen {
            run = Run::at(tokens, index, group.readings);
        }
        let plain = Group { readings: group.readings, ..Group::default() };
        // Where an operand is due, a word such as END is a name and closes nothing.
        let closes = !awaits_operand(previous);
        match (token, keyword_of(token)) {
            (Token::LParen, _) if run.leads_to_query => {
                let readings = run.readings.saturating_mul(index - run.start + 1);
                group.enter(&mut outer, Group { levels: SUBQUERY_LEVELS, readings, ..Group::default() });
            }
            (Token::LParen | Token::LBracket, _) => {
                let is_call = matches!(previous, Token::Word(_)) && !is_operator(previous)
                    || matches!(previous, Token::CustomBinaryOperator(_));
                let levels = if is_call || run.may_hold_tables { CALL_LEVELS } else { 1 };
                group.enter(&mut outer, Group { levels, ..plain });
            }
            (Token::RParen | Token::RBracket, _) => {
                while group.is_case {
                    group.leave(&mut outer);
                }
                group.leave(&mut outer);
            }
            (Token::Comma, _) => group.end_item(),
            (_, Keyword::CASE) => group.enter(&mut outer, Group { is_case: true, levels: CALL_LEVELS, ..plain }),
            (_, Keyword::WHEN | Keyword::THEN | Keyword::ELSE) if group.is_case && closes => group.end_item(),
            (_, Keyword::END) if group.is_case && closes => group.leave(&mut outer),
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::JOIN) => {
                group.levels += COMBINATION_LEVELS;
                if closes {
                    group.end_item();
                }
            }
            (_, Keyword::BETWEEN) => {
                group.operators += 1;
                group.open_betweens += 1;
            }
            (_, Keyword::AND) if group.open_betweens > 0 && closes => group.open_betweens -= 1,
            (_, Keyword::AND | Keyword::OR | Keyword::XOR) if closes => {
                group.end_term();
                group.connectives += 1;
            }
            // It brings its own pair of brackets.
            (Token::ExclamationMark, _) => group.operators += 2,
            _ if is_operator(token) => group.operators += 1,
            _ => {}
        }
        work = work.saturating_add(group.readings);
        if outer.len() + group.depth() > MAX_DEPTH || work > work_budget(tokens.len()) {
            return Err(too_complex());
        }
        previous = token;
    }
    // Brackets that were never closed still nest while they are parsed.
    while !outer.is_empty() {
        group.leave(&mut outer);
    }
    if group.depth() > MAX_DEPTH { Err(too_complex()) } else { Ok(()) }
}

pub(crate) fn starts_query(token: &Token) -> bool {
    matches!(
        keyword_of(token),
        Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::INSERT | Keyword::UPDATE | Keyword::DELETE
    )
}

fn is_operator(token: &Token) -> bool {
    infix_precedence(token) > 0
        || matches!(token, Token::ExclamationMark | Token::Tilde)
        || matches!(keyword_of(token), Keyword::NOT | Keyword::INTERVAL | Keyword::BINARY)
}

fn awaits_operand(token: &Token) -> bool {
    use Keyword::{CASE, COLLATE, ELSE, OVER, THEN, WHEN};
    is_operator(token) || matches!(keyword_of(token), CASE | WHEN | THEN | ELSE | OVER | COLLATE)
}
