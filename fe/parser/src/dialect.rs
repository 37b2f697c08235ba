//! Teaches sqlparser our expressions: MySQL's operators and precedence, with the analytic clauses switched on.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{CastKind, DataType, Expr, Interval, ObjectName, UnaryOperator};
use sqlparser::dialect::{Dialect, MySqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::lexer::keyword_of;

const NOT: u8 = 15;
const PREDICATE: u8 = 20;
const UNARY: u8 = 60;

/// How tightly `token` binds between two operands, or 0 if it is no such operator.
pub(crate) fn infix_precedence(token: &Token) -> u8 {
    match token {
        Token::Word(word) => match word.keyword {
            Keyword::OR => 5,
            Keyword::XOR => 7,
            Keyword::AND => 10,
            Keyword::IS => 19,
            Keyword::IN | Keyword::BETWEEN | Keyword::LIKE | Keyword::ILIKE | Keyword::REGEXP | Keyword::RLIKE => {
                PREDICATE
            }
            _ => 0,
        },
        Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq | Token::Spaceship => 19,
        Token::CustomBinaryOperator(name) if name.starts_with("IS ") => 19,
        Token::Pipe => 22,
        Token::Ampersand => 24,
        Token::ShiftLeft | Token::ShiftRight => 26,
        Token::Plus | Token::Minus => 30,
        Token::Mul | Token::Div | Token::Mod | Token::CustomBinaryOperator(_) => 40,
        Token::Caret => 45,
        Token::StringConcat => 50,
        Token::Arrow | Token::LongArrow => 70,
        _ => 0,
    }
}

/// Whether `keyword` must be in backticks to be a name in an expression.
fn is_reserved(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(
        keyword,
        SELECT
            | FROM
            | WHERE
            | GROUP
            | HAVING
            | ORDER
            | BY
            | LIMIT
            | UNION
            | EXCEPT
            | INTERSECT
            | JOIN
            | ON
            | AS
            | AND
            | OR
            | WHEN
            | THEN
            | ELSE
            | INTO
            | WITH
            | IN
            | IS
            | BETWEEN
            | DISTINCT
    )
}

#[derive(Debug)]
pub(crate) struct StaffaDialect {
    /// Operands that may still be read. sqlparser backtracks, and some nestings would take it exponential time.
    budget: Cell<usize>,
}

impl StaffaDialect {
    pub fn new(budget: usize) -> Self {
        Self { budget: Cell::new(budget) }
    }

    pub fn is_exhausted(&self) -> bool {
        self.budget.get() == 0
    }
}

macro_rules! supported {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for StaffaDialect {
    /// sqlparser keeps `PARTITION (p)` and `SEPARATOR` for the dialect with this id.
    fn dialect(&self) -> TypeId {
        TypeId::of::<MySqlDialect>()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        MySqlDialect {}.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        MySqlDialect {}.is_identifier_part(letter)
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        MySqlDialect {}.is_table_factor_alias(explicit, keyword, parser)
    }

    supported!(
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_cross_join_constraint,
        supports_data_type_signed_suffix,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_limit_comma,
        supports_match_against,
        supports_parens_around_table_factor,
        supports_select_modifiers,
        supports_select_wildcard_except,
        supports_table_hints,
        supports_window_function_null_treatment_arg,
    );

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::UnaryNot => NOT,
            Precedence::Like | Precedence::Between => PREDICATE,
            other => MySqlDialect {}.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let next = &parser.peek_token_ref().token;
        if keyword_of(next) != Keyword::NOT {
            return Some(Ok(infix_precedence(next)));
        }
        Some(Ok(if infix_precedence(&parser.peek_nth_token_ref(1).token) == PREDICATE { PREDICATE } else { 0 }))
    }

    /// Takes the common operands directly. sqlparser would first try each as a type, and format an error.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        use Keyword::*;
        if self.is_exhausted() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        self.budget.set(self.budget.get() - 1);
        let next = &parser.peek_nth_token_ref(1).token;
        let is_call = *next == Token::LParen;
        Some(match &parser.peek_token_ref().token {
            Token::Number(..) | Token::SingleQuotedString(_) | Token::HexStringLiteral(_) | Token::Placeholder(_) => {
                parser.parse_value().map(Expr::Value)
            }
            Token::Minus => unary(parser, UnaryOperator::Minus),
            Token::Plus => unary(parser, UnaryOperator::Plus),
            Token::Tilde => unary(parser, UnaryOperator::BitwiseNot),
            // `!` binds tighter than NOT. The brackets keep that when the tree is printed.
            Token::ExclamationMark => unary(parser, UnaryOperator::Not).map(|not| Expr::Nested(Box::new(not))),
            Token::CustomBinaryOperator(name) if is_call && name.eq_ignore_ascii_case("mod") => {
                let name = ObjectName::from(vec![name.as_str().into()]);
                parser.advance_token();
                parser.parse_function(name)
            }
            Token::Word(word) => match word.keyword {
                _ if *next == Token::Period => parser.parse_identifier().map(Expr::Identifier),
                NULL | TRUE | FALSE => parser.parse_value().map(Expr::Value),
                CASE => past_keyword(parser).parse_case_expr(),
                CAST if is_call => past_keyword(parser).parse_cast_expr(CastKind::Cast),
                INTERVAL => interval(past_keyword(parser)),
                BINARY => binary(past_keyword(parser)),
                NOT | EXISTS | CURRENT_DATE | CURRENT_TIME | CURRENT_TIMESTAMP | LOCALTIME | LOCALTIMESTAMP => {
                    return None;
                }
                CONVERT | TRY_CAST | EXTRACT | CEIL | FLOOR | POSITION | SUBSTR | SUBSTRING | TRIM | MATCH
                    if is_call =>
                {
                    return None;
                }
                DATE | DATETIME | TIMESTAMP | TIME if matches!(next, Token::SingleQuotedString(_)) => return None,
                keyword if is_reserved(keyword) => parser.expected_ref("an expression", parser.peek_token_ref()),
                _ if is_call => parser.parse_identifier().and_then(|name| parser.parse_function(vec![name].into())),
                _ => parser.parse_identifier().map(Expr::Identifier),
            },
            _ => return None,
        })
    }
}

fn past_keyword<'p, 'a>(parser: &'p mut Parser<'a>) -> &'p mut Parser<'a> {
    parser.advance_token();
    parser
}

fn unary(parser: &mut Parser, op: UnaryOperator) -> Result<Expr, ParserError> {
    parser.advance_token();
    Ok(Expr::UnaryOp { op, expr: Box::new(parser.parse_subexpr(UNARY)?) })
}

fn binary(parser: &mut Parser) -> Result<Expr, ParserError> {
    let expr = Box::new(parser.parse_subexpr(UNARY)?);
    Ok(Expr::Cast { kind: CastKind::Cast, expr, data_type: DataType::Binary(None), array: false, format: None })
}

fn interval(parser: &mut Parser) -> Result<Expr, ParserError> {
    let value = Box::new(parser.parse_subexpr(PREDICATE)?);
    if !parser.next_token_is_temporal_unit() {
        return parser.expected_ref("a unit such as DAY", parser.peek_token_ref());
    }
    Ok(Expr::Interval(Interval {
        value,
        leading_field: Some(parser.parse_date_time_field()?),
        leading_precision: parser.parse_optional_precision()?,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}
